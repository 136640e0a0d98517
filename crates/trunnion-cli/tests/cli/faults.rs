//! Kernels that fault on the CPU.

use std::fs;

use trunnion_testkit::{Target, compile};

use crate::fixture::{Fixture, Outcome};

/// This token's row is 512 GiB before the embedding table, far from any mapped memory.
const BAD_TOKEN: &str = "--function=embed --input=4096xi32=-2147483648 --input=16x64xf32";

fn fixture(flags: &[&str]) -> Fixture {
    let fixture = Fixture::new();
    let module = compile(include_str!("faults.mlir"), Target::Cpu, flags);
    fs::copy(module, fixture.path("faults.vmfb")).unwrap();
    fixture
}

#[test]
fn a_token_out_of_range_names_the_dispatch_and_its_line() {
    let phrases = ["error: dispatch \"embed_dispatch_0", "\" at source.mlir:5 faulted", "token id"];
    let plain = fixture(&[]);
    for command in ["run", "bench"] {
        for device in ["local-sync", "local-task"] {
            let line = format!("{command} faults.vmfb --device={device} {BAD_TOKEN}");
            let outcome = Outcome::of(plain.command(&line).env("TRUNNION_CPU_THREADS", "8"));
            assert_eq!(outcome.assert_exit(1, &phrases).stderr.lines().count(), 1);
        }
    }
    let phrases = [phrases[0], "\" at source.mlir:"];
    for flag in ["--iree-execution-model=inline-dynamic", "--iree-llvmcpu-link-embedded=false"] {
        fixture(&[flag]).trunnion(&format!("run faults.vmfb {BAD_TOKEN}")).assert_exit(1, &phrases);
    }
}

#[test]
fn without_a_source_map_the_functions_line_is_reported() {
    fixture(&["--iree-vm-bytecode-module-strip-source-map"])
        .trunnion(&format!("run faults.vmfb {BAD_TOKEN}"))
        .assert_exit(1, &["error: dispatch \"embed_dispatch_0", "\" at source.mlir:1 faulted"]);
}

#[test]
fn a_division_by_zero_is_identified_and_saves_nothing() {
    let fixture = fixture(&[]);
    let before = fixture.files();
    let line = "run faults.vmfb --function=divide --input=1xi32=7 --input=1xi32=0 --output=@a.npy";
    fixture.trunnion(line).assert_exit(1, &["\"divide_dispatch_0", "source.mlir:19 ", "by zero"]);
    assert!(fixture.files() == before);
}
