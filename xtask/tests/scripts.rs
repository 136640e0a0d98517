//! Runs the tests of the Python scripts.

use trunnion_testkit::{Target, python, stdout_of, workload};

#[test]
fn python_tests_pass() {
    let mut python = python();
    python.arg("tests/scripts.py").current_dir(env!("CARGO_MANIFEST_DIR"));
    python.env("PYTHONPATH", "../scripts:../benchmarks");
    python.env("ADD_FLAGS", workload("add", Target::Cpu).flagfile);
    stdout_of(&mut python);
}
