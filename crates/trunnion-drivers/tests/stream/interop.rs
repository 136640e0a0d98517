//! The application's own memory and streams.

use trunnion_hal::{BINDING_ALIGNMENT, ErrorKind, MemoryKind, NativeHandle};

use crate::mock::{CONTEXT, EXTERNAL_STREAM, calls_of, gpu, with_rig};
use crate::rig::*;

#[test]
fn streams_are_ordered_both_ways_and_the_host_does_not_wait() {
    with_rig(|rig| {
        assert_eq!(rig.native_handle(NativeHandle::Context).unwrap(), CONTEXT as u64);
        assert_eq!(rig.native_handle(NativeHandle::Device).unwrap(), 0);
        let (ours, row) = (rig.native_handle(NativeHandle::Queue).unwrap() as usize, rig.row(1));
        // SAFETY: the stream is alive.
        unsafe {
            rig.wait_for_stream(EXTERNAL_STREAM as u64).unwrap();
            rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
            rig.make_stream_wait(EXTERNAL_STREAM as u64).unwrap();
        }
        assert_eq!(gpu().waits, [(ours, EXTERNAL_STREAM), (EXTERNAL_STREAM, ours)]);
        assert_eq!(gpu().pending(), 1);
        assert_row(&row, 32);
    });
}

#[test]
fn imported_memory_must_be_of_the_stated_kind_up_to_its_last_byte() {
    with_rig(|rig| {
        let (row, managed) = (rig.row(0), rig.allocate(MemoryKind::Shared, ROW).unwrap());
        for (kind, address, len, phrase) in [
            (MemoryKind::Host, row.address(), ROW, "the first byte is Device memory"),
            (MemoryKind::Device, managed.address(), ROW, "the first byte is Shared memory"),
            (MemoryKind::Device, row.address(), 1 << 50, "the last byte is unknown"),
        ] {
            // SAFETY: the import is rejected, so the memory is never accessed.
            let outcome = unsafe { rig.import_raw(kind, address, len, ()) };
            assert_error(outcome, ErrorKind::InvalidArgument, &[phrase]);
        }
    });
}

#[test]
fn host_memory_is_registered_once_and_until_its_work_completes() {
    with_rig(|rig| {
        let mut memory = vec![1u32; 2 * ROW];
        let skipped = memory.as_ptr().align_offset(BINDING_ALIGNMENT);
        let memory = &mut memory[skipped..];
        let start = memory.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the memory outlives the buffers, of which only one is used.
        let import = |len| unsafe { rig.import_raw(MemoryKind::Host, start, len, ()) };
        let row = import(ROW).unwrap();
        assert_eq!(calls_of(|| drop(import(ROW / 2).unwrap())), [("cuPointerGetAttributes", 2)]);
        assert_error(import(2 * ROW), ErrorKind::InvalidArgument, &["registered already"]);

        let completion = rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
        assert_eq!(calls_of(|| drop(row)), []);
        assert!(calls_of(|| completion.wait().unwrap()).contains(&("cuMemHostUnregister", 1)));
        assert_eq!(memory[..ROW / 4 + 1], [&[32; ROW / 4][..], &[1]].concat());
    });
}
