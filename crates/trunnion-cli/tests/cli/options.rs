//! Device options, `--verbose`, and what the CLI adds to the library's errors.

use trunnion_testkit::{Target, compile};

use crate::scene::{Outcome, Scene};

const ADD: &str = "run values.vmfb --function=add --input=@a.npy --input=@a.npy";

#[test]
fn the_threads_flag_overrides_the_environment() {
    let scene = Scene::new();
    let run =
        |line: &str, threads| Outcome::of(scene.command(line).env("TRUNNION_CPU_THREADS", threads));
    assert!(run("run --dump_devices=local-task", "3").quiet().contains(" 3 threads"));
    assert!(run("run --dump_devices=local-task --threads=5", "3").quiet().contains(" 5 threads"));
    run(&format!("{ADD} --device=cpu"), "many").says(1, &["TRUNNION_CPU_THREADS"]);
    let flags = "--threads=2 --move_workers --cache_dir= --cuda_rewrite=false";
    run(&format!("{ADD} --device=cpu {flags}"), "many").quiet();
    run(&format!("{ADD} {flags}"), "many").says(0, &["running on local-task"]);
    scene.trunnion(&format!("{ADD} --threads=0")).says(2, &["--threads"]);
}

#[test]
fn verbose_explains_a_fallback() {
    let scene = Scene::new();
    // A safetensors header is padded only to 8 bytes, so this weight cannot be used in place.
    let header = br#"{"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    let header = [&header[..], &[b' '; 64][header.len()..]].concat();
    scene.write("w.safetensors", [&64u64.to_le_bytes()[..], &header, &[0; 16]].concat());
    let line = "weighted.vmfb --device=local-sync --input=4xf32 --parameters=model=w.safetensors \
                --parameters=b.safetensors";
    let results = scene.trunnion(&format!("run {line}")).quiet();
    for flag in ["-v", "-vv", "--verbose"] {
        let outcome = scene.trunnion(&format!("run {flag} --module={line}"));
        let phrases = ["opened local-sync", "copying 16 imported bytes", "not aligned"];
        assert_eq!(outcome.says(0, &phrases).stdout, results);
    }
}

#[test]
fn the_cause_of_an_error_is_printed_once() {
    let scene = Scene::new();
    let outcome = scene.trunnion("run missing.vmfb").says(1, &["cannot read missing.vmfb"]);
    assert_eq!(outcome.stderr.matches("No such file").count(), 1, "{outcome:?}");
}

#[test]
fn a_module_for_several_devices_gets_a_hint() {
    let source = "
        func.func @double(%a: tensor<4xf32>) -> tensor<4xf32> {
          %double = arith.addf %a, %a : tensor<4xf32>
          return %double : tensor<4xf32>
        }";
    let flags = [
        "--iree-hal-target-device=local[1]",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=generic",
    ];
    let scene = Scene::new();
    scene.write("second.vmfb", std::fs::read(compile(source, Target::Vm, &flags)).unwrap());
    for device in ["", " --device=cpu"] {
        let outcome = scene.trunnion(&format!("run second.vmfb --input=4xf32{device}"));
        outcome.says(1, &["hint: name each device with --device=A --device=B"]);
    }
}
