//! Compares `trunnion run` with `iree-run-module`.

use std::fs::File;

use trunnion_testkit::tool;

use crate::fixture::{Fixture, Outcome};

/// Calls that succeed in `iree-run-module`.
const CALLS: &[&str] = &[
    "add --input=2x2xf32=1 2 3 4 --input=2x2xf32=[[0.5, 1e10][-1e-7, inf]]",
    "add --input=2x2xf32=7 --input=2x2xf32",
    "add --input=\"2x2xf32=1 2 3 4\" --input=2x2xf32=",
    "add --input=@a.npy --input=@a.npy",
    "add --input=@both.npy --input=+both.npy",
    "add --input=+both.npy --input=@both.npy",
    "add --input=*both.npy",
    "add --input=@both.npy --input=*both.npy --input=*both.npy",
    "add --input=2x2xf32=@both.bin --input=2x2xf32=+both.bin",
    "add --input=2x2xf32=@both.bin --input=2x2xf32=@both.bin",
    "add --input=2x2xf32=@/dev/zero --input=@a.npy",
    "add --input=*both.npy --output_max_element_count=3",
    "add --input=*both.npy --output_max_element_count=0",
    "pair --input=@ints.npy --input=f32=1.5",
    "pair --input=0xi32= --input=f32=nan",
    "pair --input=2000xi32=4 --input=f32=3",
    "pair --input=2000xi32=4 --input=f32=3 --output_max_element_count=-1",
    "fenced --input=4xf32=1 2 3 4",
    "into --input=4xf32=1 2 3 4 --input=&4xf32",
    "numbers --input=-1 --input=0x10 --input=1e-7 --input=nan",
    "numbers --input=2147483647 --input=-9000000000 --input=-inf --input=123456.789",
    "numbers --input=(null) --input=(null) --input=(ignored) --input=(null)",
    "view --input=(null)",
    "view --input=2x1x2xbf16=1 2.5 -3 4",
    "view --input=3xui8=0 128 255",
    "view --input=@ints.npy",
    "view --input=4xi32=@a.bin",
    "buffer --input=&4xf32=1",
    "bytes",
    "list --input=2xi8=1 --input=3",
    "nothing",
    "\"nothing\"",
    "add --function=nothing",
    // Outputs. The files that these calls write are compared too.
    "add --input=*both.npy --output=-",
    "add --input=*both.npy --output=",
    "add --input=*both.npy --output=@sum.npy",
    "add --input=*both.npy --output=@both.npy",
    "add --input=*both.npy --output=+both.npy",
    "add --input=*both.npy --output=+new.bin",
    "pair --input=3xi32=4 --input=f32=3 --output=@out.npy --output=+out.npy",
    "pair --input=3xi32=4 --input=f32=3 --output=+a.bin --output=+./a.bin",
    "numbers --input=1 --input=2 --input=3 --input=4 --output=@n.npy --output=+n.npy --output=- \
     --output=@n.bin",
    "buffer --input=&2x2xf32=@a.bin --output=@copy.npy",
    "view --input=(null) --output=@null.npy",
    "list --input=2xi8=1 --input=3 --output=-",
    // Expected outputs.
    "add --input=*both.npy --expected_output=2x2xf32=11 22 33 44.0001",
    "add --input=*both.npy --expected_output=2x2xf32=11 22 33 44.5 --expected_f32_threshold=0.6",
    "add --input=*both.npy --expected_output=2x2xf32=11 22 33 44.4 --expected_rtol=0.01",
    "add --input=@a.npy --input=2x2xf32 --expected_output=@a.npy --equality_mode=exact",
    "add --input=@a.npy --input=2x2xf32 --expected_output=2x2xf32=@a.bin --output=-",
    "pair --input=2xi32=4 --input=f32=3 --expected_output=(ignored) --expected_output=f32=9",
    "view --input=1xf16=1 --expected_output=1xf16=1.25 --expected_f16_threshold=0.3",
    "view --input=1xbf16=1 --expected_output=1xbf16=1.25 --expected_bf16_threshold=0.3",
    "view --input=1xf64=1 --expected_output=1xf64=1.25 --expected_f64_threshold=0.3",
    "view --input=1xf32=1 --expected_output=(null)",
];

/// Calls that fail in `iree-run-module`.
const FAILURES: &[&str] = &[
    "add --input=*both.npy --expected_output=2x2xf32=11 22 33 44.5",
    "add --input=*both.npy --expected_output=2x2xf32=11 22 33 44.0001 --equality_mode=exact",
    "add --input=*both.npy --expected_output=4xf32=11 22 33 44",
    "add --input=*both.npy --expected_output=2x2xf64=11 22 33 44",
    "pair --input=2xi32=4 --input=f32=3 --expected_output=2xi32=8 9 --expected_output=f32=8",
    "pair --input=2000xi32=4 --input=f32=3 --expected_output=2000xi32=9 --expected_output=f32=9 \
     --output_max_element_count=2",
    "pair --input=2xi32=4 --input=f32=3 --expected_output=2xi32=8",
    "view --input=1xf16=1 --expected_output=1xf16=1.25 --expected_f32_threshold=0.3",
    "view --input=(null) --expected_output=1xf32=1",
    "view --input=1xf32=1 --expected_output=&1xf32=1",
    "buffer --input=&1xf32=1 --expected_output=1xf32=1",
    "add --input=4xf32=1 --input=@a.npy",
    "add --input=2x2xi32=1 --input=@a.npy",
    "add --input=2x2xf32=1 2 3 --input=@a.npy",
    "add --input=@a.npy --input=+a.npy",
    "add --input=@a.npy --input=@missing.npy",
    "add --input=*both.npy --input=@a.npy",
    "view --input=5xf32=@a.bin",
    "view --input=",
    "numbers --input=one --input=2 --input=3 --input=4",
    "missing",
];

/// Runs both programs in separate directories, with `values.vmfb` on stdin, and asserts that their
/// exit status, stdout and files are equal.
#[track_caller]
fn compare(flags: &str, status: i32) {
    let flags = format!("--device=local-sync {flags}");
    let ours = Fixture::new();
    let theirs = Fixture::new();
    let commands = [
        ours.command(&format!("run {flags}")),
        theirs.command_for(tool("iree-run-module"), &flags),
    ];
    let [our, their] = commands.map(|mut command| {
        Outcome::of(command.stdin(File::open(ours.path("values.vmfb")).unwrap()))
    });
    assert_eq!(their.status, Some(status), "{flags}: iree-run-module returned {their:#?}");
    assert_eq!((our.status, &our.stdout), (their.status, &their.stdout), "{flags}: {our:#?}");
    assert!(ours.files() == theirs.files(), "{flags}: the files differ from iree-run-module's");
}

#[test]
fn successful_calls_print_and_save_the_same_as_iree() {
    CALLS.iter().for_each(|call| compare(&format!("--module=values.vmfb --function={call}"), 0));
}

#[test]
fn failed_calls_print_the_same_as_iree() {
    FAILURES.iter().for_each(|call| compare(&format!("--module=values.vmfb --function={call}"), 1));
}

#[test]
fn module_and_parameter_flags_work_as_in_iree() {
    compare("--module=- --function=add --input=*both.npy", 0);
    compare("--module=counter.vmfb --module=importer.vmfb", 0);
    let weighted = "--module=weighted.vmfb --input=4xf32=2 --parameters=b.safetensors";
    compare(&format!("{weighted} --parameters=model=w.safetensors"), 0);
    compare(&format!("{weighted} --parameters=w.safetensors"), 1);
}

#[test]
fn tolerances_and_mismatch_messages_match_iree() {
    let settings = [
        "--equality_mode=approximate",
        "--equality_mode=exact",
        "--expected_rtol=0",
        "--expected_f16_threshold=1",
        "--expected_bf16_threshold=1",
        "--expected_f32_threshold=inf",
        "--expected_f64_threshold=1",
    ];
    let pairs = [
        ("2x2xf32=1 2 3 4", "2x2xf32=1 2 3.5 5"),
        ("2xf32=1", "2xf32=1.0001 1.00012"),
        ("2xf32=1e6", "2xf32=1000010 1000011"),
        ("2xf64=0", "2xf64=1e-4 1.01e-4"),
        ("2xf16=1", "2xf16=1.001 1.002"),
        ("2xbf16=1", "2xbf16=1.008 1.016"),
        ("f32=0", "f32=-0"),
        ("f32=nan", "f32=-nan"),
        ("f32=1", "f32=nan"),
        ("f32=nan", "f32=1"),
        ("f16=1", "f16=nan"),
        ("2xf64=inf", "2xf64=inf -inf"),
        ("f32=inf", "f32=3e38"),
        ("f32=3e38", "f32=inf"),
        ("2xi64=9007199254740993", "2xi64=9007199254740993 9007199254740992"),
        ("2xi1=00 01", "2xi1=00 00"),
        ("f8E5M2=0", "f8E5M2=-0"),
        ("cf64=0000803F00000040", "cf64=0100803F00000040"),
        ("0x3xf32", "0x3xf32"),
        ("2x3xf32", "3x2xf32"),
        ("1xf32=1", "f32=1"),
        ("2xi32", "2xf32"),
        ("2xsi8=-1", "2xui8=255"),
    ];
    let fixture = Fixture::new();
    let verdict = |outcome: Outcome| {
        let mismatch = outcome.stdout.lines().find(|line| line.starts_with("[FAILED] result[0]: "));
        assert_eq!(outcome.status == Some(0), mismatch.is_none(), "{outcome:#?}");
        mismatch.map(str::to_owned)
    };
    for setting in settings {
        for (expected, actual) in pairs {
            let flags = format!(
                "--module=values.vmfb --device=local-sync --function=view --input={actual} \
                 --expected_output={expected} {setting}"
            );
            let ours = fixture.trunnion(&format!("run {flags}"));
            let theirs = Outcome::of(&mut fixture.command_for(tool("iree-run-module"), &flags));
            assert_eq!(verdict(ours), verdict(theirs), "{flags}");
        }
    }
}

/// `iree-run-module` reports a mismatch for every expected number or buffer, even an equal one.
#[test]
fn numbers_and_buffers_are_compared_by_value() {
    let fixture = Fixture::new();
    let numbers = "--function=numbers --input=-1 --input=2 --input=0.5 --input=4 \
        --expected_output=-1 --expected_output=(ignored) --expected_output=f32=0.50001";
    assert!(
        fixture.run(&format!("{numbers} --expected_output=4")).quiet_stdout().contains("[SUCCESS]")
    );
    let failed =
        fixture.run(&format!("{numbers} --expected_output=5")).assert_exit(1, &["do not match"]);
    assert!(failed.stdout.contains("[FAILED] result[3]: element at index 0 (4)"), "{failed:#?}");

    fixture.run("--function=bytes --expected_output=&3xi8=1 2 3").quiet_stdout();
    fixture.run("--function=bytes --expected_output=&3xi8=1 2 4").assert_exit(1, &["do not match"]);
    fixture
        .run("--function=buffer --input=&2xf32=1 --expected_output=&2xf32=1.00001")
        .quiet_stdout();
    fixture
        .run("--function=buffer --input=&2xf32=1 --expected_output=&3xf32=1")
        .assert_exit(1, &[]);
}

#[test]
fn a_value_may_follow_its_flag_as_the_next_word() {
    let fixture = Fixture::new();
    let mut command = fixture.command("run");
    command
        .args("values.vmfb --device cpu --function pair --input 1xi32=-1 --input f32=3".split(' '));
    command.args(["--output", "", "--output", "-", "--output_max_element_count", "-1"]);
    assert_eq!(Outcome::of(&mut command).quiet_stdout(), "EXEC @pair\nhal.buffer_view\nf32=9\n");
}
