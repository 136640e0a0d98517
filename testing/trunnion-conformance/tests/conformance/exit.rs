//! The process exits while a thread of ours is at work.

use std::sync::OnceLock;
use std::thread;

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.add_alone(the_vendors_library_stays_until_our_threads_have_left_it);
    suite.add_alone_on(&["local-sync"], a_callback_that_never_returns_is_left_behind);
}

/// The last to be registered runs first.
fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is part of this program.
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

/// The process that runs this must still end, and with success.
fn a_callback_that_never_returns_is_left_behind(rig: &Rig) {
    let sleep_for_good = || loop {
        thread::park();
    };
    rig.queue(&[], &[]).call(sleep_for_good).unwrap();
}
