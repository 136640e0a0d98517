//! `trunnion completions`.

use std::process::Command;

use trunnion_testkit::{stdout_of, workspace_binary};

#[test]
fn bash_completes_commands_and_flags() {
    let script =
        stdout_of(workspace_binary(env!("CARGO_BIN_EXE_trunnion")).args(["completions", "bash"]));
    let complete = |line: &str| {
        let ask = format!(
            r#"COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _trunnion trunnion "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        stdout_of(Command::new("bash").arg("-c").arg(format!("{script}{ask}")))
    };
    assert_eq!(complete("trunnion ins"), "inspect\n");
    assert_eq!(complete("trunnion run --expected_ou"), "--expected_output\n");
}
