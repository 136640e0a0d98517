//! Tests that need a device which delays its work, or is lost on demand.

use super::mock::{FAULT, Mock, REJECTED};
use super::*;
use crate::Semaphore;

// gfx-rs/wgpu#3806
#[test]
fn a_submitter_is_throttled_at_the_in_flight_limit() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let (commands, target, timeline) =
            (mark(&device, 1), zero_byte(&device), Semaphore::new(0));
        let mut peak = (0, 0);
        for value in 1..=1600 {
            device.queue(&[], &[timeline.at(value)]).submit(&commands, &[&target]).unwrap();
            peak = (peak.0.max(mock.in_flight()), peak.1.max(timeline.pending_signals()));
        }
        assert_eq!(peak, (1024, 1024));
    });
}

// gfx-rs/wgpu#3806
#[test]
fn barriers_behind_slow_work_share_one_pending_signal() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let timeline = Semaphore::new(0);
        device
            .queue(&[], &[timeline.at(1)])
            .submit(&mark(&device, 1), &[&zero_byte(&device)])
            .unwrap();
        for value in 1..100 {
            device.queue(&[timeline.at(value)], &[timeline.at(value + 1)]).barrier().unwrap();
        }
        assert_eq!((timeline.pending_signals(), timeline.query().unwrap()), (1, 0));
        timeline.wait(100).unwrap();
        assert_eq!(mock.marks(), [1]);
    });
}

#[test]
fn a_signal_below_a_pending_signal_is_rejected_however_slow_the_device() {
    once(|| {
        let (device, _) = Mock::lazy();
        let timeline = Semaphore::new(0);
        device
            .queue(&[], &[timeline.at(5)])
            .submit(&mark(&device, 1), &[&zero_byte(&device)])
            .unwrap();
        let rejections = || {
            [timeline.signal(5), device.queue(&[], &[timeline.at(4)]).barrier()]
                .map(|outcome| outcome.unwrap_err().to_string())
        };
        let in_flight = rejections();
        timeline.wait(5).unwrap();
        assert_eq!(in_flight, rejections());
    });
}

/// Leaves an import in flight whose owner, when dropped, submits work and signals a semaphore.
fn submit_import_with_reentrant_owner(device: &Device, target: &Buffer) -> Semaphore {
    let owner_dropped = Semaphore::new(0);
    let (signal, commands, scratch) = (owner_dropped.at(1), mark(device, 2), zero_byte(device));
    let same_device = device.clone();
    let on_drop = move || {
        let signals = [signal.clone()];
        same_device.queue(&[], &signals).submit(&commands, &[&scratch]).unwrap();
    };
    let source = device.import(&bytes_with_drop_hook(1, on_drop)).unwrap();
    device.submit(&copy(device), &[&source, target]).unwrap();
    owner_dropped
}

#[test]
fn an_owner_may_use_the_device_as_it_is_dropped() {
    // The owner is dropped while other work is issued, or while the host waits to read a buffer.
    explore(|| {
        let (device, _) = Mock::eager();
        let (target, commands) = (zero_byte(&device), mark(&device, 3));
        let owner_dropped = shuttle::thread::scope(|s| {
            s.spawn(|| target.to_vec().unwrap());
            submit_import_with_reentrant_owner(&device, &target)
        });
        device.submit(&commands, &[&target]).unwrap().wait().unwrap();
        owner_dropped.wait(1).unwrap();
    });
    // The owner is dropped when a submitter is throttled.
    once(|| {
        let (device, _) = Mock::lazy();
        let (target, commands) = (zero_byte(&device), mark(&device, 3));
        let owner_dropped = submit_import_with_reentrant_owner(&device, &target);
        (0..1100).for_each(|_| drop(device.submit(&commands, &[&target]).unwrap()));
        owner_dropped.wait(1).unwrap();
    });
}

#[test]
fn a_semaphore_is_not_locked_while_it_closes_a_device() {
    for fails in [false, true] {
        once(move || {
            let (device, mock) = Mock::lazy();
            let (timeline, target) = (Semaphore::new(0), zero_byte(&device));
            device.queue(&[], &[timeline.at(1)]).submit(&mark(&device, 1), &[&target]).unwrap();
            let handle = timeline.clone();
            let source =
                device.import(&bytes_with_drop_hook(1, move || drop(handle.query()))).unwrap();
            device.submit(&copy(&device), &[&source, &target]).unwrap();
            drop((device, source, target));
            if fails {
                timeline.fail(crate::error!(Io, "no input"));
            } else {
                timeline.wait(1).unwrap();
            }
            assert_eq!(mock.bytes_held(), 0);
        });
    }
}

#[test]
fn a_loss_is_reported_by_every_later_call() {
    once(|| {
        let (device, _) = Mock::lazy();
        let (host, commands) = (zero_byte(&device), mark(&device, 1));
        let staged = device.allocate(MemoryKind::Device, 1).unwrap();
        let lost = device.submit(&mark(&device, FAULT), &[&host]).unwrap().wait().unwrap_err();
        assert_eq!(lost.to_string(), "mock is lost, and runs nothing more: a kernel faulted");
        let outcomes = [
            device.submit(&commands, &[&host]).map(drop),
            device.queue(&[], &[]).barrier(),
            device.allocate(MemoryKind::Host, 1).map(drop),
            device.import(&bytes_with_drop_hook(1, || ())).map(drop),
            device.record().finish().map(drop),
            device.wait_idle(),
            device.trim(),
            host.map().map(drop),
            host.write(0, &[1]),
            staged.write(0, &[]),
            staged.read(0, &mut []),
        ];
        for (call, outcome) in outcomes.into_iter().enumerate() {
            assert_eq!(outcome.map_err(|e| e.to_string()), Err(lost.to_string()), "call {call}");
        }
    });
}

#[test]
fn errors_are_identical_with_and_without_staging() {
    once(|| {
        let (device, _) = Mock::lazy();
        let [direct, staged] = [MemoryKind::Host, MemoryKind::Device].map(|kind| {
            let buffer = device.allocate(kind, 1).unwrap();
            device.queue(&[], &[]).release(&buffer).unwrap();
            [buffer.write(0, &[1]), buffer.write(0, &[]), buffer.read(0, &mut [0])]
                .map(|outcome| outcome.map_err(|error| error.to_string()))
        });
        assert_eq!(direct, staged);
    });
}

#[test]
fn staged_transfers_of_many_chunks_use_bounded_memory() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let data = (0..251).collect::<Vec<u8>>().repeat(200_000);
        let buffer = device.allocate(MemoryKind::Device, data.len() + 3).unwrap();
        let held = mock.bytes_held();
        buffer.write(3, &data).unwrap();
        assert!(mock.bytes_held() - held <= 8 << 20);
        let held = mock.bytes_held();
        assert!(buffer.slice(3, data.len()).unwrap().to_vec().unwrap() == data);
        assert!(mock.bytes_held() - held <= 16 << 20);
    });
}

#[test]
fn a_rejected_submission_has_no_effect() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let (target, done) = (zero_byte(&device), Semaphore::new(0));
        let rejected =
            device.queue(&[], &[done.at(1)]).submit(&mark(&device, REJECTED), &[&target]);
        assert_eq!(kind_of(rejected), Some(ErrorKind::Failed));
        assert_eq!((target.to_vec().unwrap(), done.query().unwrap()), (vec![0], 0));
        device.queue(&[], &[done.at(1)]).submit(&mark(&device, 1), &[&target]).unwrap();
        done.wait(1).unwrap();
        assert_eq!((mock.marks(), device.statistics().submissions), (vec![1], 1));
    });
}

#[test]
fn constants_are_part_of_the_executable_cache_key() {
    once(|| {
        let (device, _) = Mock::lazy();
        let load = |constants| {
            // SAFETY: the image contains no code.
            unsafe { device.load(crate::Image::from(mock::image()).with_constants(constants)) }
                .unwrap()
        };
        let _loaded = [&[][..], &[0], &[1], &[0], &[]].map(load);
        assert_eq!(device.statistics().executables_loaded, 3);
    });
}

#[test]
fn work_that_depends_on_the_same_queue_is_issued_without_a_host_wait() {
    explore(|| {
        let (device, mock) = Mock::lazy();
        let (timeline, gate, target) = (Semaphore::new(0), Semaphore::new(0), zero_byte(&device));
        let commands = mark(&device, 1);
        device.queue(&[], &[timeline.at(1)]).submit(&commands, &[&target]).unwrap();
        device.queue(&[timeline.at(1)], &[timeline.at(2)]).submit(&commands, &[&target]).unwrap();
        device.queue(&[timeline.at(2), gate.at(1)], &[]).submit(&commands, &[&target]).unwrap();
        gate.signal(1).unwrap();
        assert_eq!(mock.in_flight(), 3);
    });
}
