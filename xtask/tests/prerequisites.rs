//! `cargo xtask test` on a machine that lacks a program which the tests need.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use trunnion_testkit::temp_dir;

/// Runs `xtask` with only `programs` on `PATH`. Each is a mock that succeeds or fails as stated.
/// Asserts that the task fails before it runs a build or installs anything, and returns its error.
fn error_with(args: &[&str], programs: &[(&str, bool)]) -> String {
    let path = temp_dir();
    let cache = temp_dir();
    for &(name, succeeds) in programs {
        symlink(if succeeds { "/bin/true" } else { "/bin/false" }, path.path().join(name)).unwrap();
    }
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.args(args).env("PATH", path.path()).env_remove("CARGO");
    let output = xtask.env("XDG_CACHE_HOME", cache.path()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    // xtask prints each build command before it runs it.
    assert!(stderr.starts_with("error: install these first:"), "{stderr}");
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    stderr
}

#[test]
fn every_missing_program_is_reported_at_once() {
    let error = error_with(&["test"], &[]);
    for advice in ["add rustfmt", "add clippy", "python3-venv", "micromamba", "g++", "bash"] {
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn only_the_missing_program_is_reported() {
    let installed = ["cargo", "python3", "cc", "bash"].map(|name| (name, true));
    for args in [&["test"][..], &["test", "vulkan"]] {
        let error = error_with(args, &installed);
        assert!(error.contains("micromamba") && error.lines().count() == 3, "{error}");
    }
}

#[test]
fn an_old_python_is_reported_and_linting_does_not_need_micromamba() {
    let error = error_with(&["lint"], &[("cargo", true), ("python3", false)]);
    assert!(error.contains("3.11 or later") && error.lines().count() == 3, "{error}");
}
