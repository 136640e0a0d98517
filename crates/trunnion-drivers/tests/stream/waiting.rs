//! Waits, threads, and coexistence with an application that uses CUDA itself.

use std::thread;
use std::time::Duration;

use trunnion_hal::{ErrorKind, MemoryKind};

use crate::mock::{assert_thread_is_untouched, calls_of, gpu, open, with_gpu, with_rig};
use crate::rig::*;

#[test]
fn a_wait_is_not_delayed_by_later_work() {
    with_rig(|rig| {
        let (commands, row) = (rig.stages(&[&[0]]), rig.row(0));
        let completions = [(); 3].map(|()| rig.submit(&commands, &[&row]).unwrap());
        for (completion, left) in completions.iter().zip([2, 1, 0]) {
            completion.wait().unwrap();
            assert_eq!(gpu().pending(), left);
        }
    });
}

#[test]
fn a_wait_with_a_timeout_ends_at_completion_or_at_the_timeout() {
    with_rig(|rig| {
        let (commands, row) = (rig.stages(&[&[0], &[0]]), rig.row(0));
        gpu().is_slow = true;
        let completions = [(); 2].map(|()| rig.submit(&commands, &[&row]).unwrap());
        for completion in &completions {
            assert!(!completion.is_done().unwrap());
            assert_error(
                completion.wait_timeout(Duration::from_millis(15)),
                ErrorKind::TimedOut,
                &[],
            );
        }
        gpu().is_slow = false;
        for (completion, left) in completions.iter().zip([2, 0]) {
            completion.wait_timeout(Duration::MAX).unwrap();
            assert_eq!(gpu().pending(), left);
        }
    });
}

#[test]
fn unawaited_work_reuses_events() {
    with_rig(|rig| {
        let (commands, row) = (rig.stages(&[&[0]]), rig.row(0));
        let submit_many = || (0..5000).for_each(|_| drop(rig.submit(&commands, &[&row]).unwrap()));
        submit_many();
        let calls = calls_of(submit_many);
        assert!(calls.iter().all(|&(name, _)| name != "cuEventCreate"), "{calls:?}");
        assert_row(&row, stepped(0, &[1; 10_000]));
    });
}

#[test]
fn any_thread_may_submit_wait_and_drop() {
    with_gpu(|| {
        let rig = Rig::new(open().unwrap()).unwrap();
        let commands = rig.stages(&[&[0]]);
        let work = |word| {
            let row = rig.row(word);
            for round in 0..100 {
                let completion = rig.submit(&commands, &[&row]).unwrap();
                if round % 4 == word {
                    completion.wait().unwrap();
                }
            }
            assert_row(&row, stepped(word, &[1; 100]));
            assert_thread_is_untouched();
        };
        thread::scope(|scope| (0..4).for_each(|word| drop(scope.spawn(move || work(word)))));
        thread::spawn(move || drop((rig, commands))).join().unwrap();
    });
}

#[test]
fn a_capture_by_the_program_is_left_intact() {
    with_gpu(|| {
        gpu().is_capturing = true;
        let rig = Rig::new(open().unwrap()).unwrap();
        let row = rig.row(1);
        rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
        assert_row(&row, 32);
    });
}

#[test]
fn shared_memory_is_pinned_without_concurrent_managed_access() {
    for (lacks, call) in [(false, "cuMemAllocManaged"), (true, "cuMemHostAlloc")] {
        with_gpu(|| {
            gpu().lacks_concurrent_managed_access = lacks;
            let device = open().unwrap();
            let calls = calls_of(|| drop(device.allocate(MemoryKind::Shared, ROW).unwrap()));
            assert!(calls.contains(&(call, 1)), "{calls:?}");
        });
    }
}
