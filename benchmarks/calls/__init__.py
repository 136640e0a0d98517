"""The benchmark suite `calls`, which is the default of `cargo xtask bench`.

numpy is the only third-party package that these modules import at load time, because a machine that
runs a pack may have no other.
"""
