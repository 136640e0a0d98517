//! The process exits while one of the HAL's threads is running a callback.

use std::sync::OnceLock;
use std::thread;

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add_alone(the_vendors_library_stays_until_our_threads_have_left_it);
    suite.add_alone_on(&["local-sync"], a_callback_that_never_returns_is_left_behind);
}

/// Registers an exit handler. Handlers run in reverse order of registration.
fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a function of this program, so it is still valid at exit.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

fn the_vendors_library_stays_until_our_threads_have_left_it(rig: &Rig) {
    static EXITING: OnceLock<()> = OnceLock::new();
    static READ_BACK: OnceLock<u32> = OnceLock::new();
    extern "C" fn announce_exit() {
        EXITING.set(()).unwrap();
    }
    extern "C" fn just_before_the_vendors_handlers() {
        assert_eq!(READ_BACK.get(), Some(&33));
    }

    let row = rig.row(1);
    rig.submit(&rig.step_of_slot_0(2), &[&row]).unwrap();
    assert_row(&row, 33);
    at_exit(just_before_the_vendors_handlers);
    let read_and_close = move || {
        EXITING.wait();
        let word = words_of(&row)[0];
        drop(row);
        READ_BACK.set(word).unwrap();
        Ok(())
    };
    rig.queue(&[], &[]).call(read_and_close).unwrap();
    at_exit(announce_exit);
}

/// The test passes if its process still exits, and does so successfully.
fn a_callback_that_never_returns_is_left_behind(rig: &Rig) {
    let sleep_for_good = || loop {
        thread::park();
    };
    rig.queue(&[], &[]).call(sleep_for_good).unwrap();
}
