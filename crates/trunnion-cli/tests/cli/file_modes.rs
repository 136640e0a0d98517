//! Modules and weights that are overwritten while a command uses them.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Output, Stdio};

use trunnion_testkit::stdout_of;

use crate::fixture::Fixture;

/// Runs `line`, and modifies the module file after the CLI has opened it. The CLI's input is a
/// named pipe, which pauses the CLI at that point.
fn with_the_module_overwritten(line: &str) -> Output {
    let fixture = Fixture::new();
    stdout_of(Command::new("mkfifo").arg(fixture.path("pipe")));
    let flags = "--device=local-sync --function=add --input=2x2xf32=@pipe --input=2x2xf32=1";
    let mut command = fixture.command(&format!("{line} {flags} --expected_output=2x2xf32=2 3 4 5"));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Opening the pipe blocks until the CLI reads its inputs, which is after it opens the module.
    let mut pipe = File::options().write(true).open(fixture.path("pipe")).unwrap();
    if line.contains("bench") || line.contains("preload") {
        fs::write(fixture.path("values.vmfb"), "").unwrap();
    } else {
        // Append, because truncating a mapped file would cause SIGBUS.
        File::options()
            .append(true)
            .open(fixture.path("values.vmfb"))
            .unwrap()
            .write_all(b"x")
            .unwrap();
    }
    pipe.write_all(&fixture.read("a.bin")).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_preloaded_module_may_be_truncated() {
    for line in ["bench values.vmfb --time=0.01", "run values.vmfb --module_mode=preload"] {
        let output = with_the_module_overwritten(line);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_run_whose_mapped_module_was_written_reports_no_result() {
    let output = with_the_module_overwritten("run values.vmfb");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("values.vmfb was written during the run"), "{output:?}");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"EXEC @add\n"[..]));
}
