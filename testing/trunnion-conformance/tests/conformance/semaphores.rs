//! Timeline semaphores: values, timeouts and failure.

use std::thread;
use std::time::Duration;

use trunnion_hal::{Error, ErrorKind, MemoryKind, Semaphore, Timepoint};

use crate::fixture::*;
use crate::suite::Suite;

const SHORT_TIMEOUT: Duration = Duration::from_millis(2);

pub fn register(suite: &mut Suite) {
    suite.add(a_value_only_increases);
    suite.add(a_query_after_a_wait_returns_at_least_that_value);
    suite.add(polling_alone_observes_completion);
    suite.add(a_wait_that_times_out_can_be_retried);
    suite.add(a_completion_times_out_or_is_done);
    suite.add(every_waiting_thread_wakes);
    suite.add(a_failure_reaches_every_waiter);
    suite.add(a_failure_propagates_while_other_waits_are_pending);
    suite.add(work_queued_after_a_failure_fails);
    suite.add(a_semaphore_that_is_dropped_fails_its_waiters);
}

fn a_value_only_increases(fixture: &Fixture) {
    let timeline = Semaphore::new(5);
    assert_rejected(timeline.signal(5), &["at 5", "must increase"]);
    assert_rejected(fixture.queue(&[], &[timeline.at(4)]).barrier(), &["at 5", "to 4"]);
    timeline.wait(3).unwrap();

    fixture.keep_busy();
    let nothing = fixture.commands(|_| {});
    fixture.queue(&[], &[timeline.at(6)]).submit(&nothing, NO_SLOTS).unwrap();
    timeline.signal(1 << 40).unwrap();
    fixture.wait_idle().unwrap();
    assert_eq!(timeline.query().unwrap(), 1 << 40);
    fixture.queue(&[], &[timeline.at(u64::MAX)]).submit(&nothing, NO_SLOTS).unwrap();
    timeline.wait(u64::MAX).unwrap();
}

// Guards against the failure in iree-org/iree#17073.
fn a_query_after_a_wait_returns_at_least_that_value(fixture: &Fixture) {
    let timeline = Semaphore::new(0);
    let step = fixture.step_of_slot_0(1);
    let row = fixture.row(0);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for value in 1..=500 {
                    timeline.wait(value).unwrap();
                    assert!(timeline.query().unwrap() >= value);
                }
            });
        }
        for value in 1..=500 {
            fixture.queue(&[], &[timeline.at(value)]).submit(&step, &[&row]).unwrap();
        }
    });
}

fn polling_alone_observes_completion(fixture: &Fixture) {
    let done = Semaphore::new(0);
    let row = fixture.row(1);
    let spin = fixture.commands(|recorder| fixture.spin(recorder, &row));
    fixture.queue(&[], &[done.at(1)]).submit(&spin, NO_SLOTS).unwrap();
    while !done.at(1).is_reached().unwrap() {
        thread::yield_now();
    }
    let completion = fixture.submit(&spin, NO_SLOTS).unwrap();
    while !completion.is_done().unwrap() {
        thread::yield_now();
    }
    assert_eq!(words_of(&row)[0], spun(spun(1)));
}

fn a_wait_that_times_out_can_be_retried(fixture: &Fixture) {
    let timeline = Semaphore::new(1);
    let other = Semaphore::new(1);
    let row = fixture.row(0);
    fixture
        .queue(&[timeline.at(2)], &[timeline.at(3)])
        .submit(&fixture.step_of_slot_0(1), &[&row])
        .unwrap();
    for timeout in [Duration::ZERO, SHORT_TIMEOUT] {
        timeline.wait_timeout(1, timeout).unwrap();
        assert_error(
            timeline.wait_timeout(3, timeout),
            ErrorKind::TimedOut,
            &["reached 3", "at 1"],
        );
        for both in [[timeline.at(3), other.at(1)], [other.at(1), timeline.at(3)]] {
            assert_error(Timepoint::wait_all(&both, Some(timeout)), ErrorKind::TimedOut, &[]);
        }
    }
    fixture.keep_busy();
    timeline.signal(2).unwrap();
    timeline.wait_timeout(3, Duration::MAX).unwrap();
    Timepoint::wait_all(&[], Some(Duration::ZERO)).unwrap();
    assert_row(&row, 1);
}

fn a_completion_times_out_or_is_done(fixture: &Fixture) {
    for timeout in [Duration::ZERO, SHORT_TIMEOUT, Duration::MAX] {
        let completion = fixture.keep_busy();
        while let outcome @ Err(_) = completion.wait_timeout(timeout) {
            assert_ne!(timeout, Duration::MAX);
            assert_error(outcome, ErrorKind::TimedOut, &[&fixture.info().name]);
        }
        assert!(completion.is_done().unwrap());
    }
}

fn every_waiting_thread_wakes(fixture: &Fixture) {
    let timeline = &Semaphore::new(0);
    let row = &fixture.row(0);
    let step = fixture.step_of_slot_0(1);
    thread::scope(|scope| {
        for value in 1..=6 {
            scope.spawn(move || {
                timeline.wait(value).unwrap();
                assert_row(row, 1);
            });
        }
        fixture.keep_busy();
        fixture.queue(&[], &[timeline.at(6)]).submit(&step, &[row]).unwrap();
    });
}

// Guards against the failure in iree-org/iree#17962.
fn a_failure_reaches_every_waiter(fixture: &Fixture) {
    let all = [(); 6].map(|()| Semaphore::new(0));
    let [gate, left, right, joined, allocated, elsewhere] = all.each_ref().map(|s| [s.at(1)]);
    let step = fixture.step_of_slot_0(1);
    let row = fixture.row(0);
    let other = fixture.another();
    fixture.queue(&gate, &left).submit(&step, &[&row]).unwrap();
    fixture.queue(&gate, &right).barrier().unwrap();
    fixture.queue(&[left, right].concat(), &joined).submit(&step, &[&row]).unwrap();
    fixture.queue(&joined, &allocated).allocate(MemoryKind::Device, ROW).unwrap();
    other.queue(&allocated, &elsewhere).barrier().unwrap();
    thread::scope(|scope| {
        for semaphore in &all {
            scope.spawn(|| assert_injected_error(semaphore.wait(1)));
        }
        all[0].fail(injected_error());
    });
    for semaphore in &all {
        semaphore.fail(Error::new(ErrorKind::Failed, "a later failure"));
        assert_injected_error(semaphore.query());
        assert_injected_error(semaphore.signal(2));
        assert_injected_error(semaphore.wait_timeout(1, Duration::ZERO));
    }
    fixture.submit(&step, &[&row]).unwrap();
    assert_row(&row, 1);
}

// Guards against the failure in iree-org/iree#17962.
fn a_failure_propagates_while_other_waits_are_pending(fixture: &Fixture) {
    let [never, failing, done] = [(); 3].map(|()| Semaphore::new(0));
    let waits = [never.at(1), failing.at(1)];
    let row = fixture.row(0);
    fixture.queue(&waits, &[done.at(1)]).submit(&fixture.step_of_slot_0(1), &[&row]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_injected_error(Timepoint::wait_all(&waits, None)));
        failing.fail(injected_error());
    });
    assert_injected_error(done.wait(1));
    never.signal(1).unwrap();
    assert_row(&row, 0);
}

fn work_queued_after_a_failure_fails(fixture: &Fixture) {
    let failed = Semaphore::new(0);
    let done = Semaphore::new(0);
    let row = fixture.row(0);
    failed.fail(injected_error());
    fixture
        .queue(&[failed.at(1)], &[done.at(1)])
        .submit(&fixture.step_of_slot_0(1), &[&row])
        .unwrap();
    assert_injected_error(done.wait(1));
    assert_row(&row, 0);
}

fn a_semaphore_that_is_dropped_fails_its_waiters(fixture: &Fixture) {
    let tracked = TrackedRows::default();
    let done = Semaphore::new(0);
    let copy = fixture.commands(|recorder| recorder.copy(row_in(0), row_in(1)).unwrap());
    let table = vec![fixture.import(&tracked.row(1)).unwrap(), fixture.row(0)];
    fixture.queue(&[Semaphore::new(0).at(1)], &[done.at(1)]).submit(&copy, &table).unwrap();
    drop(table);
    assert_error(done.wait(1), ErrorKind::Failed, &["dropped"]);
    assert_eq!(tracked.live_rows(), 0);
}
