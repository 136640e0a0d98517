//! Timeline semaphores: values, timeouts and failure.

use std::thread;
use std::time::Duration;

use trunnion_hal::{Error, ErrorKind, MemoryKind, Semaphore, Timepoint};

use crate::rig::*;
use crate::suite::Suite;

const BRIEF: Duration = Duration::from_millis(2);

pub fn register(suite: &mut Suite) {
    suite.add(a_value_only_goes_up);
    suite.add(a_query_after_a_wait_gives_at_least_as_much);
    suite.add(polling_alone_sees_the_end);
    suite.add(a_wait_that_times_out_can_be_made_again);
    suite.add(a_completion_times_out_or_is_done);
    suite.add(every_waiting_thread_wakes);
    suite.add(a_failure_reaches_every_waiter);
    suite.add(a_failure_needs_no_other_wait_to_end);
    suite.add(work_queued_after_a_failure_fails);
    suite.add(a_semaphore_that_is_dropped_fails_its_waiters);
}

fn a_value_only_goes_up(rig: &Rig) {
    let time = Semaphore::new(5);
    assert_refused(time.signal(5), &["at 5", "must increase"]);
    assert_refused(rig.queue(&[], &[time.at(4)]).barrier(), &["at 5", "to 4"]);
    time.wait(3).unwrap();

    rig.keep_busy();
    let nothing = rig.commands(|_| {});
    rig.queue(&[], &[time.at(6)]).submit(&nothing, NO_SLOTS).unwrap();
    time.signal(1 << 40).unwrap();
    rig.wait_idle().unwrap();
    assert_eq!(time.query().unwrap(), 1 << 40);
    rig.queue(&[], &[time.at(u64::MAX)]).submit(&nothing, NO_SLOTS).unwrap();
    time.wait(u64::MAX).unwrap();
}

// iree-org/iree#17073
fn a_query_after_a_wait_gives_at_least_as_much(rig: &Rig) {
    let (time, step, row) = (Semaphore::new(0), rig.step_of_slot_0(1), rig.row(0));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for value in 1..=500 {
                    time.wait(value).unwrap();
                    assert!(time.query().unwrap() >= value);
                }
            });
        }
        for value in 1..=500 {
            rig.queue(&[], &[time.at(value)]).submit(&step, &[&row]).unwrap();
        }
    });
}

fn polling_alone_sees_the_end(rig: &Rig) {
    let (done, row) = (Semaphore::new(0), rig.row(1));
    let spin = rig.commands(|recorder| rig.spin(recorder, &row));
    rig.queue(&[], &[done.at(1)]).submit(&spin, NO_SLOTS).unwrap();
    while !done.at(1).is_reached().unwrap() {
        thread::yield_now();
    }
    let completion = rig.submit(&spin, NO_SLOTS).unwrap();
    while !completion.is_done().unwrap() {
        thread::yield_now();
    }
    assert_eq!(words_of(&row)[0], spun(spun(1)));
}

fn a_wait_that_times_out_can_be_made_again(rig: &Rig) {
    let (time, other, row) = (Semaphore::new(1), Semaphore::new(1), rig.row(0));
    rig.queue(&[time.at(2)], &[time.at(3)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    for timeout in [Duration::ZERO, BRIEF] {
        time.wait_timeout(1, timeout).unwrap();
        assert_error(time.wait_timeout(3, timeout), ErrorKind::TimedOut, &["reached 3", "at 1"]);
        for both in [[time.at(3), other.at(1)], [other.at(1), time.at(3)]] {
            assert_error(Timepoint::wait_all(&both, Some(timeout)), ErrorKind::TimedOut, &[]);
        }
    }
    rig.keep_busy();
    time.signal(2).unwrap();
    time.wait_timeout(3, Duration::MAX).unwrap();
    Timepoint::wait_all(&[], Some(Duration::ZERO)).unwrap();
    assert_row(&row, 1);
}

fn a_completion_times_out_or_is_done(rig: &Rig) {
    for timeout in [Duration::ZERO, BRIEF, Duration::MAX] {
        let completion = rig.keep_busy();
        while let outcome @ Err(_) = completion.wait_timeout(timeout) {
            assert_ne!(timeout, Duration::MAX);
            assert_error(outcome, ErrorKind::TimedOut, &[&rig.info().name]);
        }
        assert!(completion.is_done().unwrap());
    }
}

fn every_waiting_thread_wakes(rig: &Rig) {
    let (time, row) = (&Semaphore::new(0), &rig.row(0));
    let step = rig.step_of_slot_0(1);
    thread::scope(|scope| {
        for value in 1..=6 {
            scope.spawn(move || {
                time.wait(value).unwrap();
                assert_row(row, 1);
            });
        }
        rig.keep_busy();
        rig.queue(&[], &[time.at(6)]).submit(&step, &[row]).unwrap();
    });
}

// iree-org/iree#17962
fn a_failure_reaches_every_waiter(rig: &Rig) {
    let all = [(); 6].map(|()| Semaphore::new(0));
    let [gate, left, right, joined, allocated, elsewhere] = all.each_ref().map(|s| [s.at(1)]);
    let (step, row, other) = (rig.step_of_slot_0(1), rig.row(0), rig.another());
    rig.queue(&gate, &left).submit(&step, &[&row]).unwrap();
    rig.queue(&gate, &right).barrier().unwrap();
    rig.queue(&[left, right].concat(), &joined).submit(&step, &[&row]).unwrap();
    rig.queue(&joined, &allocated).allocate(MemoryKind::Device, ROW).unwrap();
    other.queue(&allocated, &elsewhere).barrier().unwrap();
    thread::scope(|scope| {
        for semaphore in &all {
            scope.spawn(|| assert_mishap(semaphore.wait(1)));
        }
        all[0].fail(mishap());
    });
    for semaphore in &all {
        semaphore.fail(Error::new(ErrorKind::Failed, "a later failure"));
        assert_mishap(semaphore.query());
        assert_mishap(semaphore.signal(2));
        assert_mishap(semaphore.wait_timeout(1, Duration::ZERO));
    }
    rig.submit(&step, &[&row]).unwrap();
    assert_row(&row, 1);
}

// iree-org/iree#17962
fn a_failure_needs_no_other_wait_to_end(rig: &Rig) {
    let [never, failing, done] = [(); 3].map(|()| Semaphore::new(0));
    let (waits, row) = ([never.at(1), failing.at(1)], rig.row(0));
    rig.queue(&waits, &[done.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_mishap(Timepoint::wait_all(&waits, None)));
        failing.fail(mishap());
    });
    assert_mishap(done.wait(1));
    never.signal(1).unwrap();
    assert_row(&row, 0);
}

fn work_queued_after_a_failure_fails(rig: &Rig) {
    let (failed, done, row) = (Semaphore::new(0), Semaphore::new(0), rig.row(0));
    failed.fail(mishap());
    rig.queue(&[failed.at(1)], &[done.at(1)]).submit(&rig.step_of_slot_0(1), &[&row]).unwrap();
    assert_mishap(done.wait(1));
    assert_row(&row, 0);
}

fn a_semaphore_that_is_dropped_fails_its_waiters(rig: &Rig) {
    let (lender, done) = (Lender::default(), Semaphore::new(0));
    let copy = rig.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    let table = vec![rig.import(&lender.row(1)).unwrap(), rig.row(0)];
    rig.queue(&[Semaphore::new(0).at(1)], &[done.at(1)]).submit(&copy, &table).unwrap();
    drop(table);
    assert_error(done.wait(1), ErrorKind::Failed, &["dropped"]);
    assert_eq!(lender.rows_out(), 0);
}
