//! Host reads and writes copy outside the submit lock, and still exclude other uses of their
//! buffer.

use std::cell::Cell;

use shuttle::thread::{self, scope};

use super::mock::Mock;
use super::*;
use crate::memory::write_all;

std::thread_local! {
    /// Runs in the middle of a copy. The model checker runs all its threads on one system thread.
    static DURING_COPY: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Copies one byte at a time, and lets other threads run in between.
fn copy_slowly(target: &mut [u8], source: &[u8]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target = *source;
        DURING_COPY.take().into_iter().for_each(|action| action());
        thread::yield_now();
    }
}

#[test]
fn other_buffers_can_be_used_during_a_write() {
    explore(|| {
        let (device, _) = Mock::eager();
        let pair = buffer_with(&device, MemoryKind::Host, &[0, 0]);
        let other = zero_byte(&device);
        // If the write held the submit lock, this would deadlock.
        DURING_COPY.set(Some(Box::new(move || {
            device.submit(&mark(&device, 7), &[&other]).unwrap();
            assert_eq!(other.to_vec().unwrap(), [7]);
        })));
        write_all(&[(&pair, 0, &[1, 2])], copy_slowly, drop).unwrap();
        assert!(DURING_COPY.take().is_none());
        assert_eq!(pair.to_vec().unwrap(), [1, 2]);
    });
}

#[test]
fn no_submission_read_or_mapping_sees_half_of_a_write() {
    explore(|| {
        let (device, _) = Mock::eager();
        let [pair, snapshot] = [(); 2].map(|()| buffer_with(&device, MemoryKind::Host, &[0, 0]));
        let assert_whole = |bytes: &[u8]| assert_eq!(bytes[0], bytes[1]);
        scope(|s| {
            s.spawn(|| write_all(&[(&pair, 0, &[1, 1])], copy_slowly, drop).unwrap());
            s.spawn(|| write_all(&[(&pair, 0, &[2, 2])], copy_slowly, drop).unwrap());
            s.spawn(|| pair.copy_to(&snapshot).unwrap());
            assert_whole(&pair.to_vec().unwrap());
        });
        assert_whole(&snapshot.to_vec().unwrap());
        scope(|s| {
            // The write is rejected if the mapping comes first.
            s.spawn(|| drop(write_all(&[(&pair, 0, &[3, 3])], copy_slowly, drop)));
            assert_whole(&pair.map().unwrap());
        });
    });
}

#[test]
fn a_release_waits_for_a_write_before_the_memory_is_reused() {
    explore(|| {
        let (device, _) = Mock::eager();
        let pair = buffer_with(&device, MemoryKind::Host, &[0, 0]);
        let successor = scope(|s| {
            s.spawn(|| drop(write_all(&[(&pair, 0, &[1, 1])], copy_slowly, drop)));
            device.queue(&[], &[]).release(&pair).unwrap();
            buffer_with(&device, MemoryKind::Host, &[2, 2])
        });
        assert_eq!(successor.to_vec().unwrap(), [2, 2]);
    });
}
