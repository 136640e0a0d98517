//! Every strategy of the bare replay computes numpy's result, and a wrong result is not timed.

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::{fs, thread};

use trunnion_testkit::{Target, workload};

fn replay(name: &str, threads: usize, more: &[String]) -> Output {
    let workload = workload(name, Target::Cpu);
    let call = fs::read_to_string(&workload.flagfile).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_trunnion-bare-replay"));
    command.args([&threads.to_string(), "0"]).args(more).args(call.lines());
    command.args(&workload.check_flags).output().unwrap()
}

#[test]
fn every_strategy_computes_the_expected_result() {
    let cores = thread::available_parallelism().unwrap().get().min(3);
    for name in ["chain", "fan", "decode"] {
        for threads in [1, cores] {
            let done = replay(name, threads, &[]);
            assert!(done.status.success(), "{name}: {}", String::from_utf8_lossy(&done.stderr));
            let strategies: BTreeMap<String, f64> = serde_json::from_slice(&done.stdout).unwrap();
            assert_eq!(strategies.len(), if threads == 1 { 1 } else { 3 }, "{strategies:?}");
            assert!(strategies.contains_key("static schedule"), "{strategies:?}");
        }
    }
}

#[test]
fn a_wrong_result_is_not_timed() {
    let call = fs::read_to_string(workload("add", Target::Cpu).flagfile).unwrap();
    let an_input = call.lines().find_map(|line| line.strip_prefix("--input=")).unwrap();
    let done = replay("add", 1, &[format!("--expected_output={an_input}")]);
    let stderr = String::from_utf8_lossy(&done.stderr);
    assert!(!done.status.success() && done.stdout.is_empty());
    assert!(stderr.contains("computed a wrong result"), "{stderr}");
}
