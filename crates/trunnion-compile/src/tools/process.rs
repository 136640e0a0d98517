//! Runs a child process that can be cancelled.

use std::io::{self, Read, Write};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

/// How long a cancellation may go unnoticed.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `command` to completion with `input` on its stdin. Returns `None` if the run was cancelled.
pub(super) fn run(
    mut command: Command,
    input: &[u8],
    cancel_flag: Option<&AtomicBool>,
) -> io::Result<Option<Output>> {
    let is_cancelled = || cancel_flag.is_some_and(|flag| flag.load(Relaxed));
    if is_cancelled() {
        return Ok(None);
    }
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    let out_pipe = child.stdout.take();
    let error_pipe = child.stderr.take();
    let mut stdout = Ok(Vec::new());
    let mut stderr = Ok(Vec::new());
    let started = thread::scope(|scope| {
        // Nothing is sent: the channel disconnects when both readers have reached end of file.
        let (reading, finished) = mpsc::channel::<()>();
        let stdout = &mut stdout;
        let stderr = &mut stderr;
        let also_reading = reading.clone();
        let start = || {
            // A write error is ignored: if the child stops reading, its stderr explains why.
            thread::Builder::new()
                .spawn_scoped(scope, || stdin.map(|mut pipe| pipe.write_all(input)))?;
            thread::Builder::new().spawn_scoped(scope, move || {
                *stdout = read_all(out_pipe);
                drop(reading);
            })?;
            thread::Builder::new().spawn_scoped(scope, move || {
                *stderr = read_all(error_pipe);
                drop(also_reading);
            })
        };
        let started = start().map(drop);
        while finished.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if started.is_err() || is_cancelled() {
                kill_tree(child.id());
            }
        }
        started
    });
    let status = child.wait()?;
    started?;
    let output = Output { status, stdout: stdout?, stderr: stderr? };
    Ok((!is_cancelled()).then_some(output))
}

fn read_all(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes))?;
    Ok(bytes)
}

/// Kills a child that has not been waited for, and its descendants, such as the native compiler
/// behind a wrapper script.
///
/// A separate process group would be simpler, but the child would then miss the terminal's signals
/// and any signal that is sent to this process's group.
fn kill_tree(pid: u32) {
    // Stop the process first, so that it starts no more children and cannot free their ids for
    // reuse by reaping them.
    send_signal(pid, libc::SIGSTOP);
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(|&id| parent_of(id) == Some(pid)).for_each(kill_tree);
    send_signal(pid, libc::SIGKILL);
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The state and the parent's id follow the program's name, which may contain any character.
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

fn send_signal(pid: u32, signal: libc::c_int) {
    // The result is ignored: a process that has already ended needs no signal.
    // SAFETY: `kill` takes only integers, and accesses no memory of this process.
    unsafe { libc::kill(pid.cast_signed(), signal) };
}
