//! Work starts when the timepoints that it waits for are reached, whatever order it was queued in.

use std::thread;

use trunnion_hal::{Semaphore, Timepoint};

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add(work_waits_for_a_signal_that_comes_later);
    suite.add(work_waits_for_all_and_signals_all);
    suite.add(parked_work_holds_up_nothing_else);
    suite.add(parked_work_keeps_the_table_it_was_given);
    suite.add(a_chain_in_reverse_order_completes);
    suite.add(a_long_chain_needs_no_deep_stack);
    suite.add(threads_queue_one_chain_in_any_order);
    suite.add(the_host_and_the_device_take_turns);
    suite.add(two_devices_take_turns);
}

fn work_waits_for_a_signal_that_comes_later(rig: &Rig) {
    let (gate, done, row) = (Semaphore::new(0), Semaphore::new(0), rig.row(0));
    rig.queue(&[gate.at(5)], &[done.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    gate.signal(4).unwrap();
    rig.wait_idle().unwrap();
    assert_eq!(done.query().unwrap(), 0);
    row.write(0, &bytes_of(&[2; ROW_WORDS])).unwrap();
    gate.signal(9).unwrap();
    done.wait(1).unwrap();
    assert_row(&row, 63);
}

fn work_waits_for_all_and_signals_all(rig: &Rig) {
    let [host, device, first, second] = [(); 4].map(|()| Semaphore::new(0));
    let (waits, signals) = ([host.at(1), device.at(1), host.at(2)], [first.at(3), second.at(4)]);
    let row = rig.row(0);
    rig.queue(&waits, &signals).submit(&rig.step_of_slot_0(2), &[&row]).unwrap();
    rig.queue(&[], &[device.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    host.signal(1).unwrap();
    assert_row(&row, 1);
    host.signal(2).unwrap();
    Timepoint::wait_all(&signals, None).unwrap();
    assert_eq!((first.query().unwrap(), second.query().unwrap()), (3, 4));
    assert_row(&row, 33);
}

fn parked_work_holds_up_nothing_else(rig: &Rig) {
    let (time, row) = (Semaphore::new(0), rig.row(0));
    rig.queue(&[time.at(2)], &[time.at(3)]).submit(&rig.step_of_slot_0(2), &[&row]).unwrap();
    rig.queue(&[], &[time.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    time.wait(1).unwrap();
    rig.trim().unwrap();
    assert_row(&row, 1);
    time.signal(2).unwrap();
    time.wait(3).unwrap();
    assert_row(&row, 33);
}

fn parked_work_keeps_the_table_it_was_given(rig: &Rig) {
    let (gate, done) = (Semaphore::new(0), Semaphore::new(0));
    let outputs = [(); 10].map(|()| rig.row(0));
    let copy = rig.commands(|recorder| recorder.copy(row_in(1), row_in(0)).unwrap());
    for (call, output) in (1..).zip(&outputs) {
        let table = [output, &rig.row(call)];
        rig.queue(&[gate.at(1)], &[done.at(call.into())]).submit(&copy, &table).unwrap();
    }
    drop(copy);
    let _litter = [(); 10].map(|()| rig.row(99));
    gate.signal(1).unwrap();
    done.wait(10).unwrap();
    (1..).zip(&outputs).for_each(|(call, output)| assert_row(output, call));
}

// iree-org/iree#15673
fn a_chain_in_reverse_order_completes(rig: &Rig) {
    const LINKS: u32 = 100;
    let shared = Semaphore::new(0);
    let on_one: Vec<_> = (0..=LINKS).map(|link| shared.at(u64::from(link) + 1)).collect();
    let on_many = (0..=LINKS).map(|_| Semaphore::new(0).at(1)).collect();
    for points in [on_one, on_many] {
        let row = rig.row(0);
        for (link, ends) in (0..LINKS).zip(points.windows(2)).rev() {
            rig.queue(&ends[..1], &ends[1..]).submit(&rig.step_of_slot_0(link), &[&row]).unwrap();
        }
        let spin = rig.commands(|recorder| rig.spin(recorder, &rig.row(1)));
        rig.queue(&[], &points[..1]).submit(&spin, NO_SLOTS).unwrap();
        points[LINKS as usize].wait().unwrap();
        assert_row(&row, (0..LINKS).fold(0, stepped));
    }
}

// iree-org/iree#15673
fn a_long_chain_needs_no_deep_stack(rig: &Rig) {
    let chain = || {
        let first = Semaphore::new(0);
        let mut last = first.clone();
        for _ in 0..50_000 {
            let next = Semaphore::new(0);
            rig.queue(&[last.at(1)], &[next.at(1)]).barrier().unwrap();
            last = next;
        }
        (first, last)
    };
    let (first, last) = chain();
    first.signal(1).unwrap();
    last.wait(1).unwrap();
    let (first, last) = chain();
    first.fail(mishap());
    assert_mishap(last.wait(1));
    let (first, last) = chain();
    drop(first);
    assert!(last.wait(1).is_err());
}

fn threads_queue_one_chain_in_any_order(rig: &Rig) {
    let (time, row) = (&Semaphore::new(0), &rig.row(0));
    let mut links: Vec<u32> = (0..200).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut links);
    thread::scope(|scope| {
        for share in links.chunks(50) {
            scope.spawn(move || {
                for &link in share {
                    let [wait, signal] = [link, link + 1].map(|value| [time.at(value.into())]);
                    rig.queue(&wait, &signal).submit(&rig.step_of_slot_0(link), &[row]).unwrap();
                }
            });
        }
        time.wait(200).unwrap();
    });
    assert_row(row, (0..200).fold(0, stepped));
}

fn the_host_and_the_device_take_turns(rig: &Rig) {
    let (time, row, step) = (Semaphore::new(0), rig.row(0), rig.step_of_slot_0(1));
    let turns = (1..100).step_by(2);
    for turn in turns.clone() {
        rig.queue(&[time.at(turn)], &[time.at(turn + 1)]).submit(&step, &[&row]).unwrap();
    }
    for turn in turns {
        row.write(0, &bytes_of(&[turn as u32; ROW_WORDS])).unwrap();
        time.signal(turn).unwrap();
        time.wait(turn + 1).unwrap();
        assert_row(&row, stepped(turn as u32, 1));
    }
}

/// The host waits only for the last link's semaphore, so the HAL alone must advance the chain.
fn two_devices_take_turns(rig: &Rig) {
    for other in [rig.another(), Rig::open("local-task").unwrap()] {
        let (time, done) = (Semaphore::new(0), Semaphore::new(0));
        let sides = [rig, &other].map(|side| (side, side.step_of_slot_0(1), side.row(0)));
        for turn in (1..=20).rev() {
            let (side, step, row) = &sides[turn as usize % 2];
            side.queue(&[time.at(turn)], &[time.at(turn + 1)]).submit(step, &[row]).unwrap();
        }
        other.queue(&[time.at(21)], &[done.at(1)]).barrier().unwrap();
        let slow = rig.keep_busy();
        rig.queue(&[], &[time.at(1)]).submit(&rig.commands(|_| {}), NO_SLOTS).unwrap();
        drop(time);
        done.wait(1).unwrap();
        assert!(slow.is_done().unwrap());
        for (_, _, row) in &sides {
            assert_row(row, (0..10).fold(0, |word, _| stepped(word, 1)));
        }
    }
}
