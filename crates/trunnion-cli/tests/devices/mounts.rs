//! Writes outputs to a bind-mounted file, which is how a container receives a single file.

use std::fs;
use std::process::Command;

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Target, Trial, compile, stdout_of, temp_dir, workspace_binary};

const BYTES: &str = "
util.func public @bytes() -> !util.buffer {
  %bytes = util.buffer.constant : !util.buffer = dense<[1, 2, 3]> : tensor<3xi8>
  util.return %bytes : !util.buffer
}";

pub fn test() -> Trial {
    Trial::ignorable_test("an_output_may_be_a_bind_mounted_file", || {
        if !in_a_mount_namespace("true").output().is_ok_and(|output| output.status.success()) {
            return Ok(Completion::ignored_with("`unshare` cannot make a mount namespace here"));
        }
        for directory_mode in ["rw", "ro"] {
            assert_eq!(after_output("@", directory_mode), b"\x01\x02\x03");
            assert_eq!(after_output("+", directory_mode), b"earlier\x01\x02\x03");
        }
        Ok(Completion::Completed)
    })
}

fn in_a_mount_namespace(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", script, "sh"]);
    command
}

/// Returns the contents of a file after the CLI has written to it through a bind mount.
fn after_output(mark: &str, directory_mode: &str) -> Vec<u8> {
    let directory = temp_dir();
    fs::write(directory.path().join("outside"), "earlier").unwrap();
    let mut command = in_a_mount_namespace(&format!(
        r#"mkdir inside; mount -t tmpfs none inside; touch inside/out; mount --bind outside inside/out
        mount -o remount,bind,{directory_mode} inside; "$@"; ls -A inside"#
    ));
    command
        .current_dir(&directory)
        .arg(workspace_binary(env!("CARGO_BIN_EXE_trunnion")).get_program());
    command.args(["run", "--device=cpu", &format!("--output={mark}inside/out")]);
    assert_eq!(stdout_of(command.arg(compile(BYTES, Target::Vm, &[]))), "EXEC @bytes\nout\n");
    fs::read(directory.path().join("outside")).unwrap()
}
