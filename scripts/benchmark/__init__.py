"""The parts of `cargo xtask bench`.

Only numpy is imported up front, as a machine that runs a pack may have nothing else.
"""
