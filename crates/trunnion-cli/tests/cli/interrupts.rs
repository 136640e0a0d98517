//! A signal ends `trunnion compile`, and the compiler with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::scene::Scene;

/// Like pip's script, this leaves the work to a child, which makes a temporary file and goes on.
const ENDLESS_COMPILER: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
sh -c 'touch "$TMPDIR/linked.o"; echo $$ > pid.new; mv pid.new pid; exec sleep 600'
exit 1
"#;

#[test]
fn a_signal_ends_the_compiler_and_leaves_no_temporary_file() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (scene, temporary) = (Scene::new(), trunnion_testkit::temp_dir());
        scene.write("m.mlir", "");
        scene.write("iree-compile", ENDLESS_COMPILER);
        fs::set_permissions(scene.path("iree-compile"), fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = scene.command("compile m.mlir --device=cpu");
        command.env("PATH", scene.path("")).env("TMPDIR", temporary.path()).stderr(Stdio::null());
        // A shell makes its background jobs, and so perhaps this test, ignore SIGINT.
        // SAFETY: `signal` is safe to call between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut cli = command.spawn().unwrap();
        while !scene.path("pid").exists() {
            assert_eq!(cli.try_wait().unwrap(), None, "the CLI ended before its compiler started");
            sleep(Duration::from_millis(5));
        }

        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(cli.id().cast_signed(), signal) };
        assert_eq!(cli.wait().unwrap().signal(), Some(signal));
        let compiler = String::from_utf8(scene.read("pid")).unwrap();
        // A process that has ended, but that nobody has waited for, has no command line.
        let command_line = fs::read(format!("/proc/{}/cmdline", compiler.trim()));
        assert_eq!(command_line.unwrap_or_default(), b"");
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
        assert!(!scene.path("m.vmfb").exists());
    }
}
