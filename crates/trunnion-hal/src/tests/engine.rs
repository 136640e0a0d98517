//! What only a device that holds its work back, or is lost on demand, can show.

use super::mock::{FAULT, Mock, REFUSED};
use super::*;
use crate::Semaphore;

// gfx-rs/wgpu#3806
#[test]
fn a_submitter_is_kept_from_running_far_ahead() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let (commands, target, time) = (mark(&device, 1), byte(&device), Semaphore::new(0));
        let mut most = (0, 0);
        for value in 1..=1600 {
            device.queue(&[], &[time.at(value)]).submit(&commands, &[&target]).unwrap();
            most = (most.0.max(mock.in_flight()), most.1.max(time.promises()));
        }
        assert_eq!(most, (1024, 1024));
    });
}

// gfx-rs/wgpu#3806
#[test]
fn barriers_behind_slow_work_keep_nothing() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let time = Semaphore::new(0);
        device.queue(&[], &[time.at(1)]).submit(&mark(&device, 1), &[&byte(&device)]).unwrap();
        for value in 1..100 {
            device.queue(&[time.at(value)], &[time.at(value + 1)]).barrier().unwrap();
        }
        assert_eq!((time.promises(), time.query().unwrap()), (1, 0));
        time.wait(100).unwrap();
        assert_eq!(mock.marks(), [1]);
    });
}

#[test]
fn a_signal_below_one_in_flight_is_refused_however_slow_the_device() {
    once(|| {
        let (device, _) = Mock::lazy();
        let time = Semaphore::new(0);
        device.queue(&[], &[time.at(5)]).submit(&mark(&device, 1), &[&byte(&device)]).unwrap();
        let refusals = || {
            [time.signal(5), device.queue(&[], &[time.at(4)]).barrier()]
                .map(|outcome| outcome.unwrap_err().to_string())
        };
        let in_flight = refusals();
        time.wait(5).unwrap();
        assert_eq!(in_flight, refusals());
    });
}

/// Leaves an import in flight whose owner, when dropped, submits work and signals a semaphore.
fn leave_busy_owner(device: &Device, target: &Buffer) -> Semaphore {
    let given_back = Semaphore::new(0);
    let (signal, commands, own) = (given_back.at(1), mark(device, 2), byte(device));
    let same_device = device.clone();
    let on_drop = move || {
        let signals = [signal.clone()];
        same_device.queue(&[], &signals).submit(&commands, &[&own]).unwrap();
    };
    let source = device.import(&lent(1, on_drop)).unwrap();
    device.submit(&copy(device), &[&source, target]).unwrap();
    given_back
}

#[test]
fn an_owner_may_use_the_device_as_it_is_dropped() {
    // The work is seen to end as other work is issued, or as the host waits to use a buffer.
    explore(|| {
        let (device, _) = Mock::eager();
        let (target, commands) = (byte(&device), mark(&device, 3));
        let given_back = shuttle::thread::scope(|s| {
            s.spawn(|| target.to_vec().unwrap());
            leave_busy_owner(&device, &target)
        });
        device.submit(&commands, &[&target]).unwrap().wait().unwrap();
        given_back.wait(1).unwrap();
    });
    // Or as a submitter is held back.
    once(|| {
        let (device, _) = Mock::lazy();
        let (target, commands) = (byte(&device), mark(&device, 3));
        let given_back = leave_busy_owner(&device, &target);
        (0..1100).for_each(|_| drop(device.submit(&commands, &[&target]).unwrap()));
        given_back.wait(1).unwrap();
    });
}

#[test]
fn a_semaphore_is_not_locked_while_it_closes_a_device() {
    for fails in [false, true] {
        once(move || {
            let (device, mock) = Mock::lazy();
            let (time, target) = (Semaphore::new(0), byte(&device));
            device.queue(&[], &[time.at(1)]).submit(&mark(&device, 1), &[&target]).unwrap();
            let handle = time.clone();
            let source = device.import(&lent(1, move || drop(handle.query()))).unwrap();
            device.submit(&copy(&device), &[&source, &target]).unwrap();
            drop((device, source, target));
            match fails {
                true => time.fail(crate::error!(Io, "no input")),
                false => time.wait(1).unwrap(),
            }
            assert_eq!(mock.bytes_held(), 0);
        });
    }
}

#[test]
fn a_loss_is_reported_by_every_later_call() {
    once(|| {
        let (device, _) = Mock::lazy();
        let (host, commands) = (byte(&device), mark(&device, 1));
        let staged = device.allocate(MemoryKind::Device, 1).unwrap();
        let lost = device.submit(&mark(&device, FAULT), &[&host]).unwrap().wait().unwrap_err();
        assert_eq!(lost.to_string(), "mock is lost, and runs nothing more: a kernel faulted");
        let outcomes = [
            device.submit(&commands, &[&host]).map(drop),
            device.queue(&[], &[]).barrier(),
            device.allocate(MemoryKind::Host, 1).map(drop),
            device.import(&lent(1, || ())).map(drop),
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
fn a_mistake_reads_the_same_with_and_without_staging() {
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
fn staged_transfers_cross_their_pieces_in_bounded_memory() {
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
fn a_refused_issue_leaves_no_trace() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let (target, done) = (byte(&device), Semaphore::new(0));
        let refused = device.queue(&[], &[done.at(1)]).submit(&mark(&device, REFUSED), &[&target]);
        assert_eq!(kind_of(refused), Some(ErrorKind::Failed));
        assert_eq!((target.to_vec().unwrap(), done.query().unwrap()), (vec![0], 0));
        device.queue(&[], &[done.at(1)]).submit(&mark(&device, 1), &[&target]).unwrap();
        done.wait(1).unwrap();
        assert_eq!((mock.marks(), device.statistics().submissions), (vec![1], 1));
    });
}

#[test]
fn constants_tell_executables_apart() {
    once(|| {
        let (device, _) = Mock::lazy();
        let load = |constants| {
            // SAFETY: there is no code.
            unsafe { device.load(crate::Image::from(mock::image()).with_constants(constants)) }
                .unwrap()
        };
        let _loaded = [&[][..], &[0], &[1], &[0], &[]].map(load);
        assert_eq!(device.statistics().executables_loaded, 3);
    });
}

#[test]
fn work_goes_behind_work_of_its_own_device_without_waiting_for_it() {
    explore(|| {
        let (device, mock) = Mock::lazy();
        let (time, gate, target) = (Semaphore::new(0), Semaphore::new(0), byte(&device));
        let commands = mark(&device, 1);
        device.queue(&[], &[time.at(1)]).submit(&commands, &[&target]).unwrap();
        device.queue(&[time.at(1)], &[time.at(2)]).submit(&commands, &[&target]).unwrap();
        device.queue(&[time.at(2), gate.at(1)], &[]).submit(&commands, &[&target]).unwrap();
        gate.signal(1).unwrap();
        assert_eq!(mock.in_flight(), 3);
    });
}
