//! Model checks that a device is closed by the time its last handle has been dropped. A helper
//! thread that was left to close it could be inside the vendor's library while the process exits.

use std::pin::Pin;
use std::task::{Context, Waker};

use super::mock::{FAULT, Mock};
use super::*;
use crate::DeviceGroup;

/// Queues work on two devices, so that the work on `second` waits for the work on `first`.
fn queue_across_devices(first: &Device, second: &Device, first_mark: u8) -> [Semaphore; 2] {
    let [first_done, done] = semaphores();
    queue_mark(second, &[(&first_done, 1)], (&done, 1), 2);
    queue_mark(first, &[], (&first_done, 1), first_mark);
    [first_done, done]
}

#[test]
fn a_watcher_keeps_no_device_open() {
    for (first_mark, failure) in [(1, None), (FAULT, Some(ErrorKind::DeviceLost))] {
        explore(move || {
            let ((a, on_a), (b, on_b)) = (Mock::lazy(), Mock::eager());
            for semaphore in queue_across_devices(&a, &b, first_mark) {
                assert_eq!(kind_of(semaphore.wait(1)), failure);
            }
            drop((a, b));
            assert!(on_a.is_closed() && on_b.is_closed());
        });
    }
}

#[test]
fn work_that_holds_the_last_handle_closes_the_device_before_it_signals() {
    explore(|| {
        let ((a, on_a), (b, on_b)) = (Mock::lazy(), Mock::lazy());
        let [_, done] = queue_across_devices(&a, &b, 1);
        drop((a, b));
        assert!(on_a.is_closed());
        done.wait(1).unwrap();
        assert!(on_b.is_closed());
        assert_eq!((on_a.marks(), on_b.marks()), (vec![1], vec![2]));
    });
}

#[test]
fn a_task_that_has_waited_leaves_no_device_open() {
    explore(|| {
        let (device, mock) = Mock::lazy();
        let mut completion = device.submit(&mark(&device, 1), &[&zero_byte(&device)]).unwrap();
        let _ = Pin::new(&mut completion).poll(&mut Context::from_waker(Waker::noop()));
        completion.wait().unwrap();
        drop((completion, device));
        assert!(mock.is_closed());
    });
}

#[test]
fn a_callback_keeps_no_device_open() {
    explore(|| {
        let ((device, mock), [gate, done]) = (Mock::lazy(), semaphores());
        device.submit(&mark(&device, 1), &[&zero_byte(&device)]).unwrap();
        device.queue(&[], &[gate.at(1)]).call(|| Ok(())).unwrap();
        device.queue(&[gate.at(1)], &[done.at(1)]).call(|| Ok(())).unwrap();
        DeviceGroup::new(vec![device]).close().unwrap();
        assert!(mock.is_closed());
        done.wait(1).unwrap();
    });
}

#[test]
fn a_semaphore_reports_the_outcome_of_work_on_a_closed_device() {
    for (mark_byte, outcome) in [(1, Ok(1)), (FAULT, Err(ErrorKind::DeviceLost))] {
        once(move || {
            let ((device, mock), [done]) = (Mock::lazy(), semaphores());
            queue_mark(&device, &[], (&done, 1), mark_byte);
            drop(device);
            assert!(mock.is_closed());
            assert_eq!(done.query().map_err(|error| error.kind()), outcome);
        });
    }
}

/// Whichever thread sees the work complete drops the owner, possibly while that thread holds an
/// `AccessGuard` for the device.
#[test]
fn the_owner_of_imported_memory_may_hold_the_last_handle() {
    explore(|| {
        let ((device, mock), [done]) = (Mock::lazy(), semaphores());
        let mut kept = Some(device.clone());
        let source = device.import(&bytes_with_drop_hook(1, move || drop(kept.take()))).unwrap();
        device
            .queue(&[], &[done.at(1)])
            .submit(&copy(&device), &[&source, &zero_byte(&device)])
            .unwrap();
        drop((source, device));
        shuttle::thread::scope(|s| {
            s.spawn(|| done.wait(1).unwrap());
            done.wait(1).unwrap();
        });
        assert!(mock.is_closed());
    });
}
