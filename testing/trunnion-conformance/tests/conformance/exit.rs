//! The process exits while one of the HAL's threads is running a callback.

use std::sync::OnceLock;
use std::thread;

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add_isolated(exit_waits_for_callbacks_before_the_vendors_handlers_run);
    suite.add_isolated_on(&["local-sync"], a_callback_that_never_returns_does_not_block_exit);
}

/// Registers an exit handler. Handlers run in reverse order of registration.
fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a function of this program, so it is still valid at exit.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

fn exit_waits_for_callbacks_before_the_vendors_handlers_run(fixture: &Fixture) {
    static EXITING: OnceLock<()> = OnceLock::new();
    static READ_BACK: OnceLock<u32> = OnceLock::new();
    extern "C" fn announce_exit() {
        EXITING.set(()).unwrap();
    }
    extern "C" fn just_before_the_vendors_handlers() {
        assert_eq!(READ_BACK.get(), Some(&33));
    }

    let row = fixture.row(1);
    fixture.submit(&fixture.step_of_slot_0(2), &[&row]).unwrap();
    assert_row(&row, 33);
    at_exit(just_before_the_vendors_handlers);
    let read_and_close = move || {
        EXITING.wait();
        let word = words_of(&row)[0];
        drop(row);
        READ_BACK.set(word).unwrap();
        Ok(())
    };
    fixture.queue(&[], &[]).call(read_and_close).unwrap();
    at_exit(announce_exit);
}

/// The test passes if its process still exits, and does so successfully.
fn a_callback_that_never_returns_does_not_block_exit(fixture: &Fixture) {
    let sleep_forever = || loop {
        thread::park();
    };
    fixture.queue(&[], &[]).call(sleep_forever).unwrap();
}
