//! The progress bar. These tests make a load slow by delaying the module on stdin.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use trunnion_testkit::{python, stdout_of};

use crate::fixture::Fixture;

const ON_A_TERMINAL: &str = r"
import os, pty, select, subprocess, sys

terminal, slave = pty.openpty()
command = [sys.argv[1], 'run', '-']
rejected = subprocess.run(command, stdin=slave, capture_output=True, timeout=120)
assert rejected.returncode == 1 and b'pipe one in' in rejected.stderr, rejected

child = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=slave)
shown = b''

def read_until(text: bytes) -> None:
    global shown
    while text not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 4096)

read_until(b'loading')
child.communicate(open('counter.vmfb', 'rb').read())
read_until(b'running on')
assert child.returncode == 0 and shown.split(b'running on')[0].endswith(b'\x1b[2K'), shown
";

#[test]
fn a_terminal_shows_progress_and_then_erases_it() {
    let fixture = Fixture::new();
    let mut script = fixture.command_for(python(), "");
    script.env("TERM", "xterm").args(["-c", ON_A_TERMINAL]).arg(fixture.command("").get_program());
    assert_eq!(stdout_of(&mut script), "EXEC @next\nresult[0]: i32=1\n");
}

#[test]
fn a_pipe_gets_no_progress() {
    let fixture = Fixture::new();
    let mut command = fixture.command("run - --device=cpu");
    command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    child.stdin.take().unwrap().write_all(&fixture.read("counter.vmfb")).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
