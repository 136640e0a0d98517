//! The checks that CI runs.

use trunnion_testkit::tool;

use crate::{Result, cargo, root, run};

pub fn lint() -> Result {
    trunnion_testkit::install()?;
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    run(cargo("doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings"))?;
    run(tool("ruff").arg("check").current_dir(root()))?;
    run(tool("ruff").args(["format", "--check"]).current_dir(root()))?;
    run(tool("mypy").current_dir(root()))
}

pub fn test() -> Result {
    run(&mut cargo("test --workspace --locked --no-fail-fast"))
}
