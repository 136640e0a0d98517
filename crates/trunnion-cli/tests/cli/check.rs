//! `trunnion check`.

use std::fs;

use trunnion_testkit::{Target, compile};

use crate::fixture::Fixture;

/// Adds `checks.vmfb`, in which each function's name says whether its checks hold or fail.
fn fixture() -> Fixture {
    let fixture = Fixture::new();
    let module = compile(include_str!("checks.mlir"), Target::Cpu, &[]);
    fixture.write("checks.vmfb", fs::read(module).unwrap());
    fixture
}

#[test]
fn each_function_passes_or_fails_and_checks_are_counted() {
    let outcome = fixture().trunnion("check checks.vmfb --device=local-sync");
    let stdout = outcome.assert_exit(1, &["9 of 13 tests failed"]).stdout;
    let lines: Vec<_> = stdout.lines().collect();
    let expected = [
        ("ok      holds_numbers (2 checks)", ""),
        ("ok      holds_tensors (3 checks)", ""),
        ("ok      holds_once (1 check)", ""),
        ("ok      holds_once_too (1 check)", ""),
        ("FAILED  fails_true: ", "expect_true does not hold"),
        ("FAILED  fails_false: ", "the value is 7"),
        ("FAILED  fails_all_true: ", "index 1 is 0"),
        ("FAILED  fails_eq: ", "index 2 (3) does not match the expected (4)"),
        ("FAILED  fails_eq_by_sign: ", "(-0) does not match the expected (0)"),
        ("FAILED  fails_near: ", "index 1 (2) does not match the expected (2.5)"),
        ("FAILED  fails_near_by_nan: ", "index 0"),
        ("FAILED  fails_near_in_f8: ", "(1) does not match the expected (1.5)"),
        ("FAILED  fails_by_shape: ", "metadata is 2xi32"),
        ("4 passed, 9 failed; 16 checks ran", ""),
    ];
    assert_eq!(lines.len(), expected.len(), "{stdout}");
    for (line, (start, reason)) in lines.into_iter().zip(expected) {
        assert!(line.starts_with(start) && line.contains(reason), "{line}");
    }
}

#[test]
fn one_function_may_be_picked() {
    let outcome = fixture().trunnion("check checks.vmfb --device=cpu --function=holds_numbers");
    let summary = "1 passed, 0 failed; 2 checks ran";
    assert_eq!(outcome.quiet_stdout(), format!("ok      holds_numbers (2 checks)\n{summary}\n"));
}

#[test]
fn a_module_that_checks_nothing_does_not_pass() {
    Fixture::new().trunnion("check counter.vmfb").assert_exit(1, &["no check ran"]);
    Fixture::new()
        .trunnion("check weighted.vmfb")
        .assert_exit(1, &["takes inputs", "trunnion run"]);
}

#[test]
fn run_does_not_skip_checks() {
    fixture()
        .trunnion("run checks.vmfb --function=fails_eq")
        .assert_exit(1, &["expect_eq does not hold"]);
}
