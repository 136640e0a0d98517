//! Model checks in which threads race with each other and with the device, under many schedules. A
//! blocking wait on a semaphore never times out here, so a lost wakeup shows up as a deadlock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use shuttle::thread::scope;

use super::mock::{FAULT, Mock, REJECTED};
use super::*;
use crate::error;
use crate::memory::{UploadPlan, upload_batched};

#[test]
fn waits_and_their_signals_come_from_several_threads() {
    explore(|| {
        let ((device, mock), [gate, timeline]) = (Mock::eager(), semaphores());
        scope(|s| {
            s.spawn(|| queue_mark(&device, &[(&timeline, 2)], (&timeline, 3), 3));
            s.spawn(|| queue_mark(&device, &[(&timeline, 1), (&gate, 1)], (&timeline, 2), 2));
            s.spawn(|| queue_mark(&device, &[], (&timeline, 1), 1));
            s.spawn(|| gate.signal(1).unwrap());
            timeline.wait(3).unwrap();
            assert_eq!(mock.marks(), [1, 2, 3]);
        });
    });
}

#[test]
fn work_whose_waits_end_at_once_runs_once() {
    explore(|| {
        let ((device, mock), [left, right, done]) = (Mock::eager(), semaphores());
        scope(|s| {
            s.spawn(|| left.signal(1).unwrap());
            s.spawn(|| right.signal(1).unwrap());
            queue_mark(&device, &[(&left, 1), (&right, 1)], (&done, 1), 7);
            done.wait(1).unwrap();
            assert_eq!((left.query().unwrap(), right.query().unwrap()), (1, 1));
        });
        device.wait_idle().unwrap();
        assert_eq!(mock.marks(), [7]);
    });
}

// iree-org/iree#15673
#[test]
fn a_chain_in_reverse_order_completes() {
    explore(|| {
        let ((device, mock), points) = (Mock::eager(), semaphores::<4>());
        scope(|s| {
            s.spawn(|| points[0].signal(1).unwrap());
            s.spawn(|| {
                for at in (0..3).rev() {
                    queue_mark(&device, &[(&points[at], 1)], (&points[at + 1], 1), at as u8);
                }
            });
            points[3].wait(1).unwrap();
            assert_eq!(mock.marks(), [0, 1, 2]);
        });
    });
}

#[test]
fn a_barrier_is_reached_only_with_its_waits() {
    explore(|| {
        let ((device, mock), [first, second, joined]) = (Mock::eager(), semaphores());
        scope(|s| {
            s.spawn(|| queue_mark(&device, &[], (&first, 1), 1));
            s.spawn(|| queue_mark(&device, &[], (&second, 1), 2));
            device.queue(&[first.at(1), second.at(1)], &[joined.at(1)]).barrier().unwrap();
            joined.wait(1).unwrap();
            assert_eq!(mock.marks().len(), 2);
        });
    });
}

/// No caller waits for `timeline`, so the watcher thread must issue each device's dependent work.
#[test]
fn work_chains_across_devices_without_a_waiting_caller() {
    explore(|| {
        let ((a, on_a), (b, on_b), [timeline, done]) = (Mock::eager(), Mock::lazy(), semaphores());
        scope(|s| {
            s.spawn(|| queue_mark(&a, &[(&timeline, 2)], (&done, 1), 3));
            s.spawn(|| queue_mark(&b, &[(&timeline, 1)], (&timeline, 2), 2));
            queue_mark(&a, &[], (&timeline, 1), 1);
        });
        drop(timeline);
        done.wait(1).unwrap();
        assert_eq!((on_a.marks(), on_b.marks()), (vec![1, 3], vec![2]));
    });
}

// iree-org/iree#17073
#[test]
fn a_query_after_a_wait_returns_at_least_the_awaited_value() {
    explore(|| {
        let ((device, mock), [timeline]) = (Mock::eager(), semaphores());
        scope(|s| {
            for value in 1..=2 {
                let (timeline, mock) = (&timeline, &mock);
                s.spawn(move || {
                    let before = timeline.query().unwrap();
                    assert!(mock.marks().len() as u64 >= before, "reached too soon");
                    timeline.wait(value).unwrap();
                    assert!(timeline.query().unwrap() >= value.max(before));
                    assert!(mock.marks().len() as u64 >= value, "woken too soon");
                });
            }
            (1..=2).for_each(|value| queue_mark(&device, &[], (&timeline, value), 0));
        });
    });
}

// iree-org/iree#17962
#[test]
fn a_failure_reaches_every_waiter() {
    explore(|| {
        let ((device, mock), [never, gate, middle, end]) = (Mock::eager(), semaphores());
        scope(|s| {
            for semaphore in [&gate, &middle, &end, &end] {
                s.spawn(|| assert_eq!(kind_of(semaphore.wait(1)), Some(ErrorKind::Io)));
            }
            s.spawn(|| gate.fail(error!(Io, "no input")));
            s.spawn(|| queue_mark(&device, &[(&middle, 1)], (&end, 1), 2));
            queue_mark(&device, &[(&never, 1), (&gate, 1)], (&middle, 1), 1);
        });
        never.signal(1).unwrap();
        device.wait_idle().unwrap();
        assert_eq!(mock.marks(), b"");
    });
}

// iree-org/iree#17962
#[test]
fn a_fault_reaches_every_waiter_on_every_device() {
    explore(|| {
        let ((a, on_a), (b, on_b)) = (Mock::eager(), Mock::eager());
        let [gate, faulted, next, elsewhere] = semaphores();
        queue_mark(&a, &[(&gate, 1)], (&faulted, 1), FAULT);
        queue_mark(&a, &[(&faulted, 1)], (&next, 1), 1);
        let target = zero_byte(&a);
        scope(|s| {
            for semaphore in [&faulted, &elsewhere] {
                s.spawn(|| assert_eq!(kind_of(semaphore.wait(1)), Some(ErrorKind::DeviceLost)));
            }
            s.spawn(|| queue_mark(&b, &[(&next, 1)], (&elsewhere, 1), 2));
            gate.signal(1).unwrap();
        });
        assert_eq!(kind_of(target.to_vec()), Some(ErrorKind::DeviceLost));
        assert_eq!((on_a.marks(), on_b.marks()), (vec![], vec![]));
        b.wait_idle().unwrap();
    });
}

#[test]
fn a_submission_that_races_a_fault_ends_or_fails() {
    explore(|| {
        let ((device, mock), [done]) = (Mock::eager(), semaphores());
        let (faulty, valid, target) = (mark(&device, FAULT), mark(&device, 1), zero_byte(&device));
        scope(|s| {
            s.spawn(|| device.submit(&faulty, &[&target]).unwrap().wait().unwrap_err());
            s.spawn(|| drop(device.queue(&[], &[done.at(1)]).submit(&valid, &[&target])));
            match done.wait(1) {
                Ok(()) => assert_eq!(mock.marks(), [1]),
                Err(error) => assert_eq!(error.kind(), ErrorKind::DeviceLost),
            }
        });
    });
}

/// Uploads about seven batches with three threads, and returns the number of bytes reported.
fn write_in_batches(targets: &[Buffer; 3], data: &[u8]) -> Result<usize> {
    let writes = targets.each_ref().map(|target| (target, 0, &data[..target.len()]));
    let mut reported = 0;
    let plan = UploadPlan { threads: 3, chunk_len: 256, batch_len: 768 };
    upload_batched(&writes, plan, <[u8]>::copy_from_slice, |len| reported += len).map(|()| reported)
}

fn targets_and_data(device: &Device) -> ([Buffer; 3], Vec<u8>) {
    let targets = [1000, 3, 3500].map(|len| device.allocate(MemoryKind::Device, len).unwrap());
    (targets, (0..251).cycle().take(3500).collect())
}

#[test]
fn a_batch_is_never_filled_while_the_one_before_it_is_read() {
    explore(|| {
        let (device, _mock) = Mock::eager();
        let (targets, data) = targets_and_data(&device);
        assert_eq!(write_in_batches(&targets, &data).unwrap(), 4503);
        targets.iter().for_each(|it| assert!(it.to_vec().unwrap() == data[..it.len()]));
    });
}

#[test]
fn a_fault_stops_every_thread_that_fills_batches() {
    explore(|| {
        let (device, _mock) = Mock::eager();
        let (targets, data) = targets_and_data(&device);
        device.submit(&mark(&device, FAULT), &[&zero_byte(&device)]).unwrap();
        assert_eq!(kind_of(write_in_batches(&targets, &data)), Some(ErrorKind::DeviceLost));
    });
}

#[test]
fn a_rejected_submission_fails_only_its_own_signals() {
    explore(|| {
        let ((device, mock), [gate, rejected, done]) = (Mock::eager(), semaphores());
        queue_mark(&device, &[(&gate, 1)], (&rejected, 1), REJECTED);
        scope(|s| {
            s.spawn(|| gate.signal(1).unwrap());
            s.spawn(|| queue_mark(&device, &[(&gate, 1)], (&done, 1), 1));
            assert_eq!(kind_of(rejected.wait(1)), Some(ErrorKind::Failed));
            done.wait(1).unwrap();
        });
        assert_eq!(mock.marks(), [1]);
    });
}

/// One thread frees a buffer that a copy in flight reads, while another allocates and writes.
#[test]
fn a_freed_range_is_written_only_after_its_ticket() {
    // The large buffer has a dedicated slab.
    for (len, releases) in [(1, false), (1, true), (9 << 20, false)] {
        explore(move || {
            let (device, _) = Mock::eager();
            let (target, copy) = (buffer_with(&device, MemoryKind::Shared, &[0]), copy(&device));
            let filled = |value| {
                let buffer = device.allocate(MemoryKind::Shared, len).unwrap();
                buffer.write(0, &[value]).unwrap();
                buffer
            };
            let source = filled(1);
            scope(|s| {
                s.spawn(|| {
                    device.submit(&copy, &[&source, &target]).unwrap();
                    if releases {
                        device.queue(&[], &[]).release(&source).unwrap();
                    }
                    drop(source);
                });
                assert_eq!(filled(2).map().unwrap()[0], 2);
            });
            assert_eq!(target.to_vec().unwrap(), [1]);
        });
    }
}

#[test]
fn a_release_races_a_submission() {
    explore(|| {
        let (device, _) = Mock::eager();
        let (buffer, commands) = (buffer_with(&device, MemoryKind::Shared, &[0]), mark(&device, 1));
        let successor = scope(|s| {
            s.spawn(|| drop(device.submit(&commands, &[&buffer])));
            device.queue(&[], &[]).release(&buffer).unwrap();
            buffer_with(&device, MemoryKind::Shared, &[2])
        });
        device.wait_idle().unwrap();
        assert_eq!(successor.to_vec().unwrap(), [2]);
    });
}

/// Writes both bytes of a pair, one command after the other.
fn mark_both(device: &Device, value: u8) -> CommandBuffer {
    let mut recorder = device.record();
    (0..2).for_each(|offset| recorder.fill(Slot(0).span(offset, 1), &[value]).unwrap());
    recorder.finish().unwrap()
}

#[test]
fn reads_and_writes_never_see_half_of_a_submission() {
    for kind in [MemoryKind::Host, MemoryKind::Device] {
        explore(move || {
            let (device, _) = Mock::eager();
            let (pair, commands) = (buffer_with(&device, kind, &[0, 0]), mark_both(&device, 1));
            let assert_whole = || assert!(matches!(pair.to_vec().unwrap()[..], [a, b] if a == b));
            scope(|s| {
                s.spawn(|| device.submit(&commands, &[&pair]).unwrap());
                s.spawn(|| pair.write(0, &[2, 2]).unwrap());
                assert_whole();
            });
            assert_whole();
        });
    }
}

#[test]
fn a_mapping_and_a_submission_exclude_each_other() {
    explore(|| {
        let (device, mock) = Mock::eager();
        let (pair, commands) =
            (buffer_with(&device, MemoryKind::Host, &[0, 0]), mark_both(&device, 1));
        scope(|s| {
            s.spawn(|| match device.submit(&commands, &[&pair]) {
                Ok(completion) => completion.wait().unwrap(),
                Err(error) => assert!(error.to_string().contains("mapped")),
            });
            for value in [2, 3] {
                let (pair, mock) = (&pair, &mock);
                s.spawn(move || {
                    let Ok(mut mapping) = pair.map_mut() else { return };
                    mapping.fill(value);
                    assert_eq!(mock.in_flight(), 0);
                    assert_eq!(*mapping, [value; 2]);
                });
            }
        });
    });
}

// coreylowman/cudarc#314, iree-org/iree#20849. The mock checks that nothing is freed too early or
// too late.
#[test]
fn everything_is_dropped_in_flight_from_several_threads() {
    explore(|| {
        let ((device, mock), [gate, done]) = (Mock::eager(), semaphores());
        let drops = Arc::new(AtomicUsize::new(0));
        let counter = drops.clone();
        let source = device
            .import(&bytes_with_drop_hook(1, move || _ = counter.fetch_add(1, Relaxed)))
            .unwrap();
        let (commands, target) = (copy(&device), device.allocate(MemoryKind::Device, 9 << 20));
        let table = vec![source, target.unwrap()];
        device.queue(&[gate.at(1)], &[done.at(1)]).submit(&commands, &table).unwrap();
        let (completion, trimmer) = (device.submit(&commands, &table).unwrap(), device.clone());
        scope(|s| {
            s.spawn(move || drop((table, device)));
            s.spawn(move || drop((commands, done)));
            s.spawn(move || gate.signal(1).unwrap());
            s.spawn(move || completion.wait().unwrap());
            s.spawn(move || trimmer.trim().unwrap());
        });
        assert_eq!((drops.load(Relaxed), mock.bytes_held()), (1, 0));
    });
}

#[test]
fn a_retired_object_is_dropped_once_its_work_is_seen_to_complete() {
    explore(|| {
        let (device, mock) = Mock::eager();
        let (commands, target) = (copy(&device), zero_byte(&device));
        let held = mock.bytes_held();
        let source = device.import(&bytes_with_drop_hook(1, || ())).unwrap();
        let completion = device.submit(&commands, &[&source, &target]).unwrap();
        scope(|s| {
            s.spawn(move || drop(source));
            s.spawn(|| device.submit(&mark(&device, 1), &[&target]).unwrap());
            completion.wait().unwrap();
        });
        assert_eq!(mock.bytes_held(), held);
    });
}

#[test]
fn a_semaphore_is_dropped_as_its_signal_is_queued() {
    explore(|| {
        let ((device, mock), [middle, done]) = (Mock::eager(), semaphores());
        let (device, handle) = (&device, middle.clone());
        scope(|s| {
            s.spawn(move || queue_mark(device, &[], (&handle, 1), 1));
            queue_mark(device, &[(&middle, 1)], (&done, 1), 2);
            drop(middle);
            done.wait(1).unwrap();
        });
        assert_eq!(mock.marks(), [1, 2]);
    });
}

#[test]
fn racing_threads_load_an_image_once() {
    explore(|| {
        let (device, _) = Mock::eager();
        let _kernels = scope(|s| {
            let other = s.spawn(|| mock::kernel(&device));
            (mock::kernel(&device), other.join().unwrap())
        });
        assert_eq!(device.statistics().executables_loaded, 1);
    });
}
