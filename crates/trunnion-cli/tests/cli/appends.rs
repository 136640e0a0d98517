//! `--output=+FILE` with concurrent runs, and the outputs of a run that fails or is interrupted.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use trunnion_formats::npy;

use crate::fixture::{Fixture, Outcome, wait_until};

const PAIR: &str = "run values.vmfb --device=local-sync --function=pair";

fn spawn(fixture: &Fixture, line: &str) -> Child {
    fixture.command(line).stdout(Stdio::null()).spawn().unwrap()
}

fn is_waiting_for_a_lock(pid: u32) -> bool {
    let locks = fs::read_to_string("/proc/locks").unwrap();
    locks.lines().any(|line| line.contains("->") && line.contains(&format!(" {pid} ")))
}

#[test]
fn parallel_appends_lose_nothing() {
    let fixture = Fixture::new();
    let start = |n: i32| {
        let inputs = format!("--input=5000xi32={n} --input=f32={n}");
        spawn(&fixture, &format!("{PAIR} {inputs} --output=+twice.npy --output=+squares.bin"))
    };
    let runs: Vec<_> = (0..40).map(start).collect();
    assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));

    let run_of = |array: trunnion_formats::Result<trunnion_formats::Array>| {
        let data = array.unwrap().data().clone();
        assert_eq!(data, data[..4].repeat(5000));
        i32::from_le_bytes(data[..4].try_into().unwrap()) / 2
    };
    let mut order: Vec<_> =
        npy::Reader::new(fixture.read("twice.npy").into()).unwrap().map(run_of).collect();
    let squares: Vec<_> = order.iter().flat_map(|n| ((n * n) as f32).to_le_bytes()).collect();
    assert_eq!(fixture.read("squares.bin"), squares, "the files list the runs in one order");
    order.sort_unstable();
    assert_eq!(order, Vec::from_iter(0..40));
}

#[test]
fn an_append_is_made_in_place_even_through_two_names() {
    let fixture = Fixture::new();
    fixture.write("log", "old");
    fs::hard_link(fixture.path("log"), fixture.path("same")).unwrap();
    let inode = || fs::metadata(fixture.path("log")).unwrap().ino();
    let before = inode();
    fixture
        .trunnion(&format!("{PAIR} --input=1xi32 --input=f32 --output=+log --output=+same"))
        .quiet_stdout();
    assert_eq!((fixture.read("log"), inode()), (b"old\0\0\0\0\0\0\0\0".into(), before));
}

#[test]
fn an_append_reopens_a_file_that_was_replaced_during_the_lock_wait() {
    let fixture = Fixture::new();
    let lock = File::create(fixture.path("log")).unwrap();
    lock.lock().unwrap();
    let mut run = spawn(&fixture, "run values.vmfb --device=cpu --function=bytes --output=+log");
    wait_until(&mut run, is_waiting_for_a_lock);
    fixture.write("next", "new");
    fs::rename(fixture.path("next"), fixture.path("log")).unwrap();
    lock.unlock().unwrap();
    assert!(run.wait().unwrap().success());
    assert_eq!(fixture.read("log"), b"new\x01\x02\x03");
}

#[test]
fn a_failed_append_is_undone_in_every_file() {
    let fixture = Fixture::new();
    let before = fixture.files();
    // Exceeding the file size limit raises SIGXFSZ, or fails the write if that signal is ignored.
    for (trap, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        for [large, small] in [["a.bin", "both.bin"], ["both.bin", "a.bin"], ["new", "newer"]] {
            let mut limited = Command::new("sh");
            limited.args(["-c", &format!("{trap} ulimit -c 0; ulimit -f 8; exec \"$@\""), "sh"]);
            limited.arg(fixture.command("").get_program());
            let line =
                format!("{PAIR} --input=99999xi32 --input=f32 --output=+{large} --output=+{small}");
            assert_eq!(Outcome::of(&mut fixture.command_for(limited, &line)).status, status);
            assert!(fixture.files() == before, "{trap} {large}");
        }
    }
}

#[test]
fn a_signal_leaves_no_temporary_file_and_changes_none() {
    let fixture = Fixture::new();
    let before = fixture.files();
    let lock = File::open(fixture.path("a.bin")).unwrap();
    lock.lock().unwrap();
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let outputs = "--output=@a.npy --output=+a.bin --trace=trace.json";
        let mut command = fixture.command(&format!("{PAIR} --input=1xi32 --input=f32 {outputs}"));
        // A shell starts background jobs with SIGINT ignored, so restore the default action.
        // SAFETY: the closure only calls `signal`, which is async-signal-safe.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut run = command.stdout(Stdio::null()).spawn().unwrap();
        wait_until(&mut run, is_waiting_for_a_lock);
        assert_eq!(fixture.files().len(), before.len() + 1, "the replacement of a.npy is waiting");
        // SAFETY: `kill` takes no pointers. The child is not reaped yet, so the pid is still valid.
        unsafe { libc::kill(run.id() as i32, signal) };
        assert_eq!(run.wait().unwrap().signal(), Some(signal));
        assert!(fixture.files() == before);
    }
}
