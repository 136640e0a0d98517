//! Kernels that fault on the CPU.

use std::fs;

use trunnion_testkit::{Target, compile};

use crate::scene::{Outcome, Scene};

/// Its row lies 512 GiB before the table. Nothing is mapped so far from the rest.
const BAD_TOKEN: &str = "--function=embed --input=4096xi32=-2147483648 --input=16x64xf32";

fn scene(flags: &[&str]) -> Scene {
    let scene = Scene::new();
    let module = compile(include_str!("faults.mlir"), Target::Cpu, flags);
    fs::copy(module, scene.path("faults.vmfb")).unwrap();
    scene
}

#[test]
fn a_token_out_of_range_names_the_dispatch_and_its_line() {
    let phrases = ["error: dispatch \"embed_dispatch_0", "\" at source.mlir:5 faulted", "token id"];
    let plain = scene(&[]);
    for command in ["run", "bench"] {
        for device in ["local-sync", "local-task"] {
            let line = format!("{command} faults.vmfb --device={device} {BAD_TOKEN}");
            let outcome = Outcome::of(plain.command(&line).env("TRUNNION_CPU_THREADS", "8"));
            assert_eq!(outcome.says(1, &phrases).stderr.lines().count(), 1);
        }
    }
    let phrases = [phrases[0], "\" at source.mlir:"];
    for flag in ["--iree-execution-model=inline-dynamic", "--iree-llvmcpu-link-embedded=false"] {
        scene(&[flag]).trunnion(&format!("run faults.vmfb {BAD_TOKEN}")).says(1, &phrases);
    }
}

#[test]
fn a_module_with_no_source_map_has_the_line_of_the_function() {
    scene(&["--iree-vm-bytecode-module-strip-source-map"])
        .trunnion(&format!("run faults.vmfb {BAD_TOKEN}"))
        .says(1, &["error: dispatch \"embed_dispatch_0", "\" at source.mlir:1 faulted"]);
}

#[test]
fn a_division_by_zero_is_told_apart_and_saves_nothing() {
    let scene = scene(&[]);
    let before = scene.files();
    let line = "run faults.vmfb --function=divide --input=1xi32=7 --input=1xi32=0 --output=@a.npy";
    scene.trunnion(line).says(1, &["\"divide_dispatch_0", "source.mlir:19 ", "by zero"]);
    assert!(scene.files() == before);
}
