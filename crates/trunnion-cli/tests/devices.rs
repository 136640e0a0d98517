//! The workloads and the sample model, through the binary, on each device.

use std::process::{Command, ExitCode};

use trunnion::Device;
use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{
    DEVICES, Devices, Target, TempDir, Trial, WORKLOADS, has_workload, own_binary, run_trials,
    temp_dir, workload,
};

const SUCCESS: &str = "[SUCCESS] all function outputs matched their expected values.\n";

fn main() -> ExitCode {
    let devices = Devices::new(|name| Device::open(name).map(|_| name));
    let mut trials = vec![Trial::test("the_sample_needs_no_device_or_function", || {
        the_sample_needs_no_device_or_function();
        Ok(())
    })];
    trials.extend(devices.trials("sample", |device| {
        let folder = sample_folder();
        check_on(device, |command| command.current_dir(&folder).args(SAMPLE));
    }));
    for (device, name) in DEVICES.into_iter().flat_map(|device| WORKLOADS.map(|w| (device, w))) {
        let (target, trial) = (Target::for_device(device), format!("workload::{name}"));
        if !has_workload(name, target) {
            let ignored = || Ok(Completion::ignored_with("it is not in this pack"));
            trials.push(Trial::ignorable_test(format!("{device}::{trial}"), ignored));
            continue;
        }
        trials.extend(devices.trials_on(&[device], &trial, move |device| {
            let workload = workload(name, target);
            check_on(device, |command| {
                command.arg("--flagfile").arg(&workload.flagfile).args(&workload.check_flags)
            });
        }));
    }
    run_trials(trials)
}

fn trunnion(subcommand: &str) -> Command {
    let mut command = own_binary(env!("CARGO_BIN_EXE_trunnion"));
    command.arg(subcommand);
    command
}

/// The stdout and stderr of a command that must succeed.
fn succeed(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    [stdout, stderr]
}

/// `add_flags` adds a call and its expected result.
fn check_on(device: &str, add_flags: impl Fn(&mut Command) -> &mut Command) {
    let [stdout, stderr] = succeed(add_flags(trunnion("run").args(["--device", device])));
    assert!(stdout.ends_with(SUCCESS) && stderr.is_empty(), "{stdout}{stderr}");

    // `bench` warns if a later call gives another result than the first.
    let flags = ["--device", device, "--time=0.001", "--json"];
    let [report, stderr] = succeed(add_flags(trunnion("bench").args(flags)));
    assert_eq!(stderr, "");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(report["device"].as_str().unwrap().starts_with(device), "{report}");
}

const SAMPLE: [&str; 3] =
    ["digits.vmfb", "--input=@seven.npy", "--expected_output=@seven.expected.npy"];

fn sample_folder() -> TempDir {
    let folder = temp_dir();
    macro_rules! write_out {
        ($($name:literal),*) => {$(
            let contents = include_bytes!(concat!("../../../models/digits/", $name));
            std::fs::write(folder.path().join($name), contents).unwrap();
        )*};
    }
    write_out!("digits.vmfb", "seven.npy", "seven.expected.npy");
    folder
}

fn the_sample_needs_no_device_or_function() {
    let folder = sample_folder();
    let [stdout, stderr] = succeed(trunnion("run").current_dir(&folder).args(SAMPLE));
    assert_eq!(stdout, format!("EXEC @main\n{SUCCESS}"));
    let best = if Device::open("cuda").is_ok() { "cuda" } else { "local-task" };
    assert!(stderr.starts_with(&format!("running on {best}")), "{stderr}");
}
