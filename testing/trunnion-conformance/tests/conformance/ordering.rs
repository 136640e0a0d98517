//! Work starts when the timepoints that it waits for are reached, whatever order it was queued in.

use std::thread;

use trunnion_hal::{Semaphore, Timepoint};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(work_waits_for_a_signal_that_comes_later);
    suite.add(work_waits_for_all_and_signals_all);
    suite.add(blocked_work_does_not_delay_other_work);
    suite.add(blocked_work_keeps_its_binding_table);
    suite.add(a_chain_in_reverse_order_completes);
    suite.add(a_long_chain_needs_no_deep_stack);
    suite.add(threads_queue_one_chain_in_any_order);
    suite.add(a_chain_alternates_between_host_and_device);
    suite.add(a_chain_alternates_between_two_devices);
}

fn work_waits_for_a_signal_that_comes_later(fixture: &Fixture) {
    let gate = Semaphore::new(0);
    let done = Semaphore::new(0);
    let row = fixture.row(0);
    fixture
        .queue(&[gate.at(5)], &[done.at(1)])
        .submit(&fixture.step_of_slot_0(1), &[&row])
        .unwrap();
    gate.signal(4).unwrap();
    fixture.wait_idle().unwrap();
    assert_eq!(done.query().unwrap(), 0);
    row.write(0, &bytes_of(&[2; ROW_WORDS])).unwrap();
    gate.signal(9).unwrap();
    done.wait(1).unwrap();
    assert_row(&row, 63);
}

fn work_waits_for_all_and_signals_all(fixture: &Fixture) {
    let [host, device, first, second] = [(); 4].map(|()| Semaphore::new(0));
    let waits = [host.at(1), device.at(1), host.at(2)];
    let signals = [first.at(3), second.at(4)];
    let row = fixture.row(0);
    fixture.queue(&waits, &signals).submit(&fixture.step_of_slot_0(2), &[&row]).unwrap();
    fixture.queue(&[], &[device.at(1)]).submit(&fixture.step_of_slot_0(1), &[&row]).unwrap();
    host.signal(1).unwrap();
    assert_row(&row, 1);
    host.signal(2).unwrap();
    Timepoint::wait_all(&signals, None).unwrap();
    assert_eq!((first.query().unwrap(), second.query().unwrap()), (3, 4));
    assert_row(&row, 33);
}

fn blocked_work_does_not_delay_other_work(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let row = fixture.row(0);
    fixture
        .queue(&[timeline.at(2)], &[timeline.at(3)])
        .submit(&fixture.step_of_slot_0(2), &[&row])
        .unwrap();
    fixture.queue(&[], &[timeline.at(1)]).submit(&fixture.step_of_slot_0(1), &[&row]).unwrap();
    timeline.wait(1).unwrap();
    fixture.trim().unwrap();
    assert_row(&row, 1);
    timeline.signal(2).unwrap();
    timeline.wait(3).unwrap();
    assert_row(&row, 33);
}

fn blocked_work_keeps_its_binding_table(fixture: &Fixture) {
    let gate = Semaphore::new(0);
    let done = Semaphore::new(0);
    let outputs = [(); 10].map(|()| fixture.row(0));
    let copy = fixture.commands(|recorder| recorder.copy(row_in(1), row_in(0)).unwrap());
    for (call, output) in (1..).zip(&outputs) {
        let table = [output, &fixture.row(call)];
        fixture.queue(&[gate.at(1)], &[done.at(call.into())]).submit(&copy, &table).unwrap();
    }
    drop(copy);
    let _reusing_freed_memory = [(); 10].map(|()| fixture.row(99));
    gate.signal(1).unwrap();
    done.wait(10).unwrap();
    (1..).zip(&outputs).for_each(|(call, output)| assert_row(output, call));
}

// Guards against the failure in iree-org/iree#15673.
fn a_chain_in_reverse_order_completes(fixture: &Fixture) {
    const LINKS: u32 = 100;
    let shared = Semaphore::new(0);
    let on_one: Vec<_> = (0..=LINKS).map(|link| shared.at(u64::from(link) + 1)).collect();
    let on_many = (0..=LINKS).map(|_| Semaphore::new(0).at(1)).collect();
    for points in [on_one, on_many] {
        let row = fixture.row(0);
        for (link, ends) in (0..LINKS).zip(points.windows(2)).rev() {
            fixture
                .queue(&ends[..1], &ends[1..])
                .submit(&fixture.step_of_slot_0(link), &[&row])
                .unwrap();
        }
        let spin = fixture.commands(|recorder| fixture.spin(recorder, &fixture.row(1)));
        fixture.queue(&[], &points[..1]).submit(&spin, NO_SLOTS).unwrap();
        points[LINKS as usize].wait().unwrap();
        assert_row(&row, (0..LINKS).fold(0, stepped));
    }
}

// Guards against the failure in iree-org/iree#15673.
fn a_long_chain_needs_no_deep_stack(fixture: &Fixture) {
    let chain = || {
        let first = Semaphore::new(0);
        let mut last = first.clone();
        for _ in 0..50_000 {
            let next = Semaphore::new(0);
            fixture.queue(&[last.at(1)], &[next.at(1)]).barrier().unwrap();
            last = next;
        }
        (first, last)
    };
    let (first, last) = chain();
    first.signal(1).unwrap();
    last.wait(1).unwrap();
    let (first, last) = chain();
    first.fail(injected_error());
    assert_injected_error(last.wait(1));
    let (first, last) = chain();
    drop(first);
    assert!(last.wait(1).is_err());
}

fn threads_queue_one_chain_in_any_order(fixture: &Fixture) {
    let timeline = &Semaphore::new(0);
    let row = &fixture.row(0);
    let mut links: Vec<u32> = (0..200).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut links);
    thread::scope(|scope| {
        for chunk in links.chunks(50) {
            scope.spawn(move || {
                for &link in chunk {
                    let [wait, signal] = [link, link + 1].map(|value| [timeline.at(value.into())]);
                    fixture
                        .queue(&wait, &signal)
                        .submit(&fixture.step_of_slot_0(link), &[row])
                        .unwrap();
                }
            });
        }
        timeline.wait(200).unwrap();
    });
    assert_row(row, (0..200).fold(0, stepped));
}

fn a_chain_alternates_between_host_and_device(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let row = fixture.row(0);
    let step = fixture.step_of_slot_0(1);
    let turns = (1..100).step_by(2);
    for turn in turns.clone() {
        fixture
            .queue(&[timeline.at(turn)], &[timeline.at(turn + 1)])
            .submit(&step, &[&row])
            .unwrap();
    }
    for turn in turns {
        row.write(0, &bytes_of(&[turn as u32; ROW_WORDS])).unwrap();
        timeline.signal(turn).unwrap();
        timeline.wait(turn + 1).unwrap();
        assert_row(&row, stepped(turn as u32, 1));
    }
}

/// The host waits only for the last link's semaphore, so the HAL alone must advance the chain.
fn a_chain_alternates_between_two_devices(fixture: &Fixture) {
    for other in [fixture.another(), Fixture::open("local-task").unwrap()] {
        let timeline = Semaphore::new(0);
        let done = Semaphore::new(0);
        let sides = [fixture, &other].map(|side| (side, side.step_of_slot_0(1), side.row(0)));
        for turn in (1..=20).rev() {
            let (side, step, row) = &sides[turn as usize % 2];
            side.queue(&[timeline.at(turn)], &[timeline.at(turn + 1)])
                .submit(step, &[row])
                .unwrap();
        }
        other.queue(&[timeline.at(21)], &[done.at(1)]).barrier().unwrap();
        let slow = fixture.keep_busy();
        fixture.queue(&[], &[timeline.at(1)]).submit(&fixture.commands(|_| {}), NO_SLOTS).unwrap();
        drop(timeline);
        done.wait(1).unwrap();
        assert!(slow.is_done().unwrap());
        for (_, _, row) in &sides {
            assert_row(row, (0..10).fold(0, |word, _| stepped(word, 1)));
        }
    }
}
