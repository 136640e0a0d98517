//! Fault injection: each Level Zero call is made to fail in turn.

use std::collections::BTreeSet;
use std::fs;

use trunnion::ErrorKind;
use trunnion_testkit::level_zero::{fail_call, fail_call_of, failed_call, functions};

use super::scenario::{Images, expected, run_scenario};
use super::*;

super::cases![
    each_call_fails_in_turn_and_nothing_leaks,
    a_device_keeps_working_after_a_failed_call
];

/// Calls are numbered per function. The driver skips a wait if the GPU has already finished, so a
/// call's position among all calls varies between runs of the scenario.
fn each_call_fails_in_turn_and_nothing_leaks() {
    let images = Images::new();
    let cache = std::env::var_os("TRUNNION_CACHE_DIR").unwrap();
    assert_eq!(run_scenario(&images).unwrap(), expected());
    let mut failed = BTreeSet::new();
    for function in functions().filter(|function| count(function) > 0) {
        for nth in 1.. {
            let _ = fs::remove_dir_all(&cache);
            fail_call_of(function, nth);
            let outcome = run_scenario(&images);
            let call = format!("call {nth} of {function}");
            assert_eq!(count("objects"), 0, "after {call}");
            match outcome {
                // The scenario may still succeed: some calls have a fallback, and the pools retry.
                Ok(words) => assert_eq!(words, expected(), "after {call}"),
                Err(error) if failed_call().is_none() => panic!("with no failure: {error}"),
                Err(error) => assert!(error.to_string().contains("failed with"), "{call}: {error}"),
            }
            let Some(name) = failed_call() else { break };
            assert_eq!(name, function);
            failed.insert(name);
        }
    }
    fail_call(0);
    for call in ["zeDeviceGet", "zeModuleCreate", "zeEventCreate", "zeCommandQueueDestroy"] {
        assert!(failed.contains(call), "{call} is not among {failed:?}");
    }
}

fn a_device_keeps_working_after_a_failed_call() {
    let device = open();
    let step = kernel(&device, "step", WORDS);
    let rows = [row(&device, 0), row(&device, 0)];
    let reusable = step_of_slot_0(&device, 1);
    let mut expected = [0; 2];
    for is_reusable in [true, false] {
        for nth in 1.. {
            let mut once = device.record_once();
            record_step(&mut once, &step, row_in(0), 1);
            let commands = if is_reusable { reusable.clone() } else { once.finish().unwrap() };
            let index = nth as usize % 2;
            // Freeing native memory makes the command lists stale, so that every submission records
            // them again and makes the full sequence of calls.
            drop(device.allocate(trunnion::MemoryKind::Device, 9 << 20).unwrap());
            device.trim().unwrap();
            fail_call(nth);
            let outcome = device.submit(&commands, &[&rows[index]]);
            let has_failed = failed_call().is_some();
            fail_call(0);
            if has_failed {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfMemory);
                assert_row(&rows[index], expected[index]);
                device.submit(&commands, &[&rows[index]]).unwrap();
            }
            expected[index] = stepped(expected[index], 1);
            assert_row(&rows[index], expected[index]);
            if !has_failed {
                assert!(nth > 7);
                break;
            }
        }
    }
}
