//! Device options, `--verbose`, and what the CLI adds to the library's errors.

use trunnion_testkit::{Target, compile};

use crate::fixture::{Fixture, Outcome};

const ADD: &str = "run values.vmfb --function=add --input=@a.npy --input=@a.npy";

#[test]
fn the_threads_flag_overrides_the_environment() {
    let fixture = Fixture::new();
    let run = |line: &str, threads| {
        Outcome::of(fixture.command(line).env("TRUNNION_CPU_THREADS", threads))
    };
    assert!(run("run --dump_devices=local-task", "3").quiet_stdout().contains(" 3 threads"));
    assert!(
        run("run --dump_devices=local-task --threads=5", "3").quiet_stdout().contains(" 5 threads")
    );
    run(&format!("{ADD} --device=cpu"), "many").assert_exit(1, &["TRUNNION_CPU_THREADS"]);
    let flags = "--threads=2 --move_workers --cache_dir= --cuda_rewrite=false";
    run(&format!("{ADD} --device=cpu {flags}"), "many").quiet_stdout();
    run(&format!("{ADD} {flags}"), "many").assert_exit(0, &["running on local-task"]);
    fixture.trunnion(&format!("{ADD} --threads=0")).assert_exit(2, &["--threads"]);
}

#[test]
fn an_invalid_thread_count_fails_device_selection() {
    let fixture = Fixture::new();
    let outcome = Outcome::of(fixture.command(ADD).env("TRUNNION_CPU_THREADS", "many"));
    outcome.assert_exit(1, &["TRUNNION_CPU_THREADS"]);
}

#[test]
fn verbose_explains_a_fallback() {
    let fixture = Fixture::new();
    // A safetensors header is padded only to 8 bytes, so this weight cannot be used in place.
    let header = br#"{"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    let header = [&header[..], &[b' '; 64][header.len()..]].concat();
    fixture.write("w.safetensors", [&64u64.to_le_bytes()[..], &header, &[0; 16]].concat());
    let line = "weighted.vmfb --device=local-sync --input=4xf32 --parameters=model=w.safetensors \
                --parameters=b.safetensors";
    let results = fixture.trunnion(&format!("run {line}")).quiet_stdout();
    for flag in ["-v", "-vv", "--verbose"] {
        let outcome = fixture.trunnion(&format!("run {flag} --module={line}"));
        let phrases = ["opened local-sync", "copying 16 imported bytes", "not aligned"];
        assert_eq!(outcome.assert_exit(0, &phrases).stdout, results);
    }
}

#[test]
fn the_cause_of_an_error_is_printed_once() {
    let fixture = Fixture::new();
    let outcome =
        fixture.trunnion("run missing.vmfb").assert_exit(1, &["cannot read missing.vmfb"]);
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
    let fixture = Fixture::new();
    fixture.write("second.vmfb", std::fs::read(compile(source, Target::Vm, &flags)).unwrap());
    for device in ["", " --device=cpu"] {
        let outcome = fixture.trunnion(&format!("run second.vmfb --input=4xf32{device}"));
        outcome.assert_exit(1, &["hint: name each device with --device=A --device=B"]);
    }
}
