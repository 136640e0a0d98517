//! Each user mistake produces the right exit status, and a message with the cause and the fix.

use std::fs::File;
use std::process::Stdio;

use crate::fixture::{Fixture, Outcome};

#[test]
fn usage_errors_exit_with_status_2() {
    let fixture = Fixture::new();
    for (line, phrase) in [
        ("", "Usage: trunnion <COMMAND>"),
        ("runn", "'run'"),
        ("run", "<MODULE|--module <FILE>>"),
        ("run values.vmfb --inptu=1", "'--input'"),
        ("run values.vmfb counter.vmfb", "unexpected argument 'counter.vmfb'"),
        ("run values.vmfb --time=1", "unexpected argument '--time'"),
        ("run values.vmfb --expected_rtol=nan", "0 or more"),
        ("run values.vmfb --expected_f32_threshold=-1", "0 or more"),
        ("run values.vmfb --equality_mode=close", "approximate, exact"),
        ("run values.vmfb --output_max_element_count=all", "invalid value 'all'"),
        ("run --module=", "a value is required"),
        ("run --flagfile", "--flagfile=FILE"),
        ("bench values.vmfb --time=0", "seconds above 0"),
        ("bench values.vmfb --time=-1", "seconds above 0"),
        ("bench values.vmfb --time=inf", "seconds above 0"),
        ("inspect", "<MODULE|--module <FILE>>"),
    ] {
        assert_eq!(fixture.trunnion(line).assert_exit(2, &[phrase]).stdout, "");
    }
}

#[test]
fn help_and_version_go_to_stdout() {
    let fixture = Fixture::new();
    assert!(fixture.trunnion("run --help").quiet_stdout().contains("--expected_f32_threshold"));
    let version = concat!("trunnion ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(fixture.trunnion("--version").quiet_stdout(), version);
}

#[test]
fn a_model_that_cannot_be_loaded_says_why() {
    let fixture = Fixture::new();
    fixture.write("values.mlir", include_str!("values.mlir"));
    fixture.write("short.vmfb", &fixture.read("values.vmfb")[..500]);
    let mut flipped = fixture.read("values.vmfb");
    flipped[500] ^= 1;
    fixture.write("bytecode.vmfb", flipped);
    let weighted = "run weighted.vmfb --input=4xf32 --parameters=b.safetensors";
    let cases: &[(&str, &[&str])] = &[
        ("run missing.vmfb", &["cannot read missing.vmfb", "No such file"]),
        ("inspect .", &["cannot read .", "directory"]),
        ("run /proc/self/exe", &["a native library or program", "native modules"]),
        ("inspect bytecode.vmfb", &["bytecode.vmfb", "the checksum of its bytecode"]),
        ("run values.mlir", &["MLIR text", "iree-compile"]),
        ("inspect short.vmfb", &["short.vmfb", "cut short"]),
        ("run -", &["from stdin", "empty"]),
        ("run values.vmfb", &["add(2x2xf32, 2x2xf32) -> 2x2xf32", "--function=NAME"]),
        ("run values.vmfb --function=sub", &["\"sub\" not found", "add(2x2xf32"]),
        ("run importer.vmfb", &["counter"]),
        ("run counter.vmfb --device=tpu", &["\"tpu\"", "local-sync"]),
        ("run counter.vmfb --device=cpu:7", &["cpu:7", "has only local-task"]),
        (weighted, &["scope \"model\"", "--parameters=model=FILE"]),
        (&format!("{weighted} --parameters=model="), &["--parameters=[SCOPE=]FILE"]),
        (&format!("{weighted} --parameters=model=w.irpa"), &["cannot read w.irpa"]),
        (&format!("{weighted} --parameters=model=a.npy"), &["a.npy", ".safetensors"]),
        (&format!("{weighted} --parameters=model=b.safetensors"), &["\"w\"", "there are: \"b\""]),
    ];
    for (line, phrases) in cases {
        assert_eq!(fixture.trunnion(line).assert_exit(1, phrases).stdout, "");
    }
}

#[test]
fn an_invalid_value_or_output_is_reported_with_a_fix() {
    let fixture = Fixture::new();
    fixture.write("short.npy", &fixture.read("a.npy")[..130]);
    let cases: &[(&str, &[&str])] = &[
        ("add --input=@a.npy", &["takes 2 inputs, but was given 1", "--input"]),
        ("nothing --input=3", &["takes 0 inputs, but was given 1"]),
        ("view --input=*both.npy", &["takes 1 input, but was given 2"]),
        ("view --input=", &["input 0: the value is empty", "@FILE.npy"]),
        ("view --input=3.5", &["input 0", "\"3.5\"", "2x3xf32"]),
        ("view --input=a.npy", &["write @a.npy"]),
        ("view --input=2xf33=1", &["f33"]),
        ("view --input=2xi8=300", &["\"300\"", "to 255"]),
        ("view --input=2xf32=1 2 3", &["2 elements, but 3 values"]),
        ("view --input=99999999999999999xf32", &["no memory"]),
        ("view --input=99999999999999999xf32=@a.bin", &["a.bin has only 16"]),
        ("view --input=@missing.npy", &["cannot read missing.npy", "No such file"]),
        ("view --input=@short.npy", &["cannot read short.npy", "cut short"]),
        ("view --input=@a.bin", &["cannot read a.bin", "numpy.save", "2x2xf32=@FILE"]),
        ("view --input=4xf32=@missing.bin", &["cannot read missing.bin"]),
        ("view --input=2x2xf32=@a.npy", &["write just @a.npy"]),
        ("add --input=@a.npy --input=+a.npy", &["input 1: a.npy has no more arrays", "@a.npy"]),
        ("add --input=2x2xf32=@a.bin --input=2x2xf32=+a.bin", &["input 1", "only 0 more"]),
        ("add --input=@a.npy --input=4xf32", &["2x2xf32", "4xf32"]),
        ("add --input=@a.npy --input=&2x2xf32", &["input 1 must be 2x2xf32, but is a buffer"]),
        ("add --input=@a.npy --input=(null)", &["input 1 must be 2x2xf32, but is null"]),
        ("list --input=1xi8 --input=1.5", &["input 1", "\"1.5\"", "integer"]),
        ("list --input=1xi8 --input=,", &["input 1", "\",\"", "integer"]),
        ("list --input=1xi8 --input=@a.npy", &["one i32 here, not a 2x2xf32 tensor"]),
        ("list --input=1xi8 --input=&i32=1", &["remove the &"]),
        ("bytes --expected_output=@missing.npy", &["expected output 0: cannot read"]),
        ("bytes --output=- --output=-", &["has 1 result, not 2", "--output="]),
        ("bytes --output=out.npy", &["--output=out.npy", "@FILE"]),
        ("bytes --output=@", &["@FILE"]),
        ("bytes --output=@out.npz", &["out.npz", ".npy"]),
        ("bytes --output=@no/out.npy", &["there is no directory no"]),
        ("bytes --output=@.", &[". is a directory; name a file"]),
        ("bytes --output=@new/", &["new/ is a directory; name a file"]),
        ("bytes --output=@/dev/full", &["/dev/full", "No space left"]),
        ("list --input=1xi8 --input=1 --output=@list.npy", &["vm.list", "--output=-"]),
        ("view --input=2xi4=1 --output=@i4.npy", &["i4.npy", "raw bytes"]),
    ];
    let before = fixture.files();
    for (call, phrases) in cases {
        fixture.run(&format!("--function={call}")).assert_exit(1, phrases);
    }
    assert!(fixture.files() == before);
}

#[test]
fn a_path_cannot_control_the_terminal() {
    let outcome = Fixture::new().trunnion("run \x1b[2J.vmfb").assert_exit(1, &["\\u{1b}[2J.vmfb"]);
    assert!(!outcome.stderr.contains('\x1b'));
}

fn closed_pipe() -> Stdio {
    let mut pipe = std::io::pipe().unwrap().1;
    // A child that another test has forked holds the read end until it calls `exec`, so write
    // until the pipe is really closed.
    while std::io::Write::write(&mut pipe, &[0]).is_ok() {}
    pipe.into()
}

fn full_disk() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

#[test]
fn a_closed_pipe_or_a_full_disk_is_an_error() {
    let fixture = Fixture::new();
    let bench = "bench counter.vmfb --time=0.001";
    for line in ["run counter.vmfb", bench, "devices", "inspect counter.vmfb", "--help"] {
        for (stdout, cause) in [(closed_pipe(), "Broken pipe"), (full_disk(), "No space left")] {
            Outcome::of(fixture.command(line).stdout(stdout))
                .assert_exit(1, &["cannot write to stdout", cause]);
        }
    }
}

#[test]
fn the_exit_status_does_not_depend_on_stderr() {
    let fixture = Fixture::new();
    for (line, status) in [("run counter.vmfb", 0), ("run missing.vmfb", 1), ("run", 2)] {
        for stderr in [closed_pipe(), full_disk()] {
            Outcome::of(fixture.command(line).stderr(stderr)).assert_exit(status, &[]);
        }
    }
}
