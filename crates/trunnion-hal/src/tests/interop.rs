//! Model checks of callbacks, futures, and copies between devices.

use shuttle::future::block_on;
use shuttle::thread::scope;

use super::mock::{FAULT, Mock};
use super::*;
use crate::sync::Mutex;

#[test]
fn callbacks_from_racing_threads_each_run_once_between_their_neighbours() {
    explore(|| {
        let ((device, mock), timeline, other) =
            (Mock::lazy(), Semaphore::new(0), Semaphore::new(0));
        let (seen, buffer) = (Arc::new(Mutex::new(Vec::new())), zero_byte(&device));
        let (log, marks) = (seen.clone(), mock.clone());
        let log_marks = move || {
            log.lock().push(marks.marks());
            Ok(())
        };
        let queue_mark = |value: u64| {
            let (waits, signals) = ([timeline.at(value - 1)], [timeline.at(value)]);
            let commands = mark(&device, value as u8);
            device.queue(&waits, &signals).submit(&commands, &[&buffer]).unwrap();
        };
        scope(|s| {
            s.spawn(|| queue_mark(3));
            s.spawn(|| device.queue(&[timeline.at(1)], &[timeline.at(2)]).call(log_marks).unwrap());
            s.spawn(|| device.queue(&[], &[other.at(1)]).call(|| Ok(())).unwrap());
            queue_mark(1);
        });
        timeline.wait(3).unwrap();
        other.wait(1).unwrap();
        assert_eq!((seen.lock().clone(), mock.marks()), (vec![vec![1]], vec![1, 3]));
    });
}

#[test]
fn a_callback_after_a_fault_never_runs_and_fails_its_signal() {
    explore(|| {
        let ((device, _), done) = (Mock::lazy(), Semaphore::new(0));
        device.submit(&mark(&device, FAULT), &[&zero_byte(&device)]).unwrap();
        device.queue(&[], &[done.at(1)]).call(|| Ok(())).unwrap();
        drop(device);
        assert_eq!(kind_of(done.wait(1)), Some(ErrorKind::DeviceLost));
    });
}

/// The device runs only work that is waited for, and only the watcher thread waits.
#[test]
fn tasks_on_several_threads_are_each_woken() {
    explore(|| {
        let ((device, mock), [gate, timeline]) = (Mock::lazy(), [0; 2].map(Semaphore::new));
        let buffer = zero_byte(&device);
        scope(|s| {
            for value in 1..=2 {
                let (device, mock, buffer) = (&device, &mock, &buffer);
                s.spawn(move || {
                    block_on(device.submit(&mark(device, value), &[buffer]).unwrap()).unwrap();
                    assert!(mock.marks().contains(&value));
                });
            }
            s.spawn(|| gate.signal(1).unwrap());
            let commands = mark(&device, 3);
            device.queue(&[gate.at(1)], &[timeline.at(1)]).submit(&commands, &[&buffer]).unwrap();
            block_on(timeline.at(1)).unwrap();
            assert!(mock.marks().contains(&3));
        });
    });
}

#[test]
fn a_fault_wakes_a_task() {
    explore(|| {
        let (device, _) = Mock::eager();
        let completion = device.submit(&mark(&device, FAULT), &[&zero_byte(&device)]).unwrap();
        drop(device);
        assert_eq!(kind_of(block_on(completion)), Some(ErrorKind::DeviceLost));
    });
}

#[test]
fn copies_between_devices_run_in_both_directions_at_once() {
    explore(|| {
        let devices = [Mock::eager().0, Mock::lazy().0];
        let on_each =
            || devices.each_ref().map(|device| buffer_with(device, MemoryKind::Host, &[0]));
        let (sources, targets) = (on_each(), on_each());
        scope(|s| {
            for (from, to) in [(0, 1), (1, 0)] {
                let (device, source, target) = (&devices[from], &sources[from], &targets[to]);
                s.spawn(move || {
                    device.submit(&mark(device, from as u8 + 1), &[source]).unwrap();
                    source.copy_to(target).unwrap();
                    device.submit(&mark(device, 9), &[source]).unwrap();
                });
            }
        });
        assert_eq!(targets.map(|target| target.to_vec().unwrap()), [[2], [1]]);
    });
}
