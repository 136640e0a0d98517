//! A signal terminates both `trunnion compile` and the compiler that it started.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::fixture::Fixture;

/// A mock compiler. Like the launcher that pip installs, it starts a child process. The child
/// creates a temporary file and keeps running.
const ENDLESS_COMPILER: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
sh -c 'touch "$TMPDIR/linked.o"; echo $$ > pid.new; mv pid.new pid; exec sleep 600'
exit 1
"#;

#[test]
fn a_signal_ends_the_compiler_and_leaves_no_temporary_file() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let fixture = Fixture::new();
        let temporary = trunnion_testkit::temp_dir();
        fixture.write("m.mlir", "");
        fixture.write("iree-compile", ENDLESS_COMPILER);
        fs::set_permissions(fixture.path("iree-compile"), fs::Permissions::from_mode(0o755))
            .unwrap();
        let mut command = fixture.command("compile m.mlir --device=cpu");
        command.env("PATH", fixture.path("")).env("TMPDIR", temporary.path()).stderr(Stdio::null());
        // A shell starts background jobs with SIGINT ignored, so restore the default action.
        // SAFETY: `signal` is safe to call between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut cli = command.spawn().unwrap();
        while !fixture.path("pid").exists() {
            assert_eq!(cli.try_wait().unwrap(), None, "the CLI ended before its compiler started");
            sleep(Duration::from_millis(5));
        }

        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(cli.id().cast_signed(), signal) };
        assert_eq!(cli.wait().unwrap().signal(), Some(signal));
        let compiler = String::from_utf8(fixture.read("pid")).unwrap();
        // A zombie process still has a /proc entry, but its command line is empty.
        let command_line = fs::read(format!("/proc/{}/cmdline", compiler.trim()));
        assert_eq!(command_line.unwrap_or_default(), b"");
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
        assert!(!fixture.path("m.vmfb").exists());
    }
}
