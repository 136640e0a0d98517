//! Applications that use HIP themselves, and machines with two GPUs or none.

use std::ptr;

use trunnion_hal::{ErrorKind, MemoryKind, NativeHandle};
use trunnion_sys::hip::*;

use super::spy::hip;
use super::{open, rig};
use crate::cases::{cases, machines};
use crate::rig::*;

cases![external_memory_and_streams_work_with_ours, ranges_that_overlap_are_not_both_registered];

machines! {
    "CHIP,CHIP": a_thread_keeps_its_device_and_its_capture_mode,
    "CHIP,CHIP": memory_stays_with_its_gpu_and_can_be_copied,
    "none": a_machine_without_a_gpu_reports_the_reason,
}

fn external_memory_and_streams_work_with_ours() {
    let rig = rig();
    let (mut memory, mut stream) = (ptr::null_mut(), ptr::null_mut());
    let result = rig.allocate(MemoryKind::Host, ROW).unwrap();
    assert_eq!(rig.native_handle(NativeHandle::Device).unwrap(), 0);
    assert_error(rig.native_handle(NativeHandle::Context), ErrorKind::Unsupported, &["hip:0"]);
    // SAFETY: each call matches HIP's declaration, and the streams' uses of the memory are ordered.
    unsafe {
        hip!(hipMalloc(&mut memory, ROW));
        hip!(hipStreamCreateWithFlags(&mut stream, hipStreamNonBlocking));
        let import = |kind, len| rig.import_raw(kind, memory as u64, len, ());
        let invalid = ErrorKind::InvalidArgument;
        assert_error(import(MemoryKind::Host, ROW), invalid, &["to HIP, the first byte is Device"]);
        assert_error(import(MemoryKind::Device, 1 << 40), invalid, &["the last byte is unknown"]);
        let row = import(MemoryKind::Device, ROW).unwrap();

        hip!(hipMemsetD32Async(memory, 5, ROW / 4, stream));
        rig.wait_for_stream(stream as u64).unwrap();
        rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
        rig.make_stream_wait(stream as u64).unwrap();
        hip!(hipMemcpyAsync(result.address() as *mut _, memory, ROW, hipMemcpyDefault, stream));
        hip!(hipStreamSynchronize(stream));
        assert_row(&result, stepped(5, &[1]));

        hip!(hipMemsetD32Async(memory, 7, ROW / 4, stream));
        rig.wait_for_all_streams().unwrap();
        hip!(hipStreamQuery(stream));
        assert_row(&row, 7);

        hip!(hipStreamSynchronize(rig.native_handle(NativeHandle::Queue).unwrap() as hipStream_t));
        drop(row);
        rig.wait_idle().unwrap();
        hip!(hipStreamDestroy(stream));
        hip!(hipFree(memory));
    }
}

fn ranges_that_overlap_are_not_both_registered() {
    let (rig, mut memory) = (rig(), vec![0u8; 4 * ROW]);
    let start = memory.as_mut_ptr().expose_provenance();
    // SAFETY: the memory outlives the buffers, of which only the last is used.
    let import = |first: usize, rows: usize| unsafe {
        rig.import_raw(MemoryKind::Host, (start + first * ROW) as u64, rows * ROW, ())
    };
    let middle = import(1, 2).unwrap();
    assert_eq!(import(2, 1).unwrap().address(), middle.address() + ROW as u64);
    for (first, rows) in [(0, 2), (2, 2), (0, 4)] {
        assert_error(import(first, rows), ErrorKind::InvalidArgument, &["registered already"]);
    }
    drop(middle);
    let (whole, mut recorder) = (import(0, 4).unwrap(), rig.record_once());
    recorder.fill(&whole, &[9]).unwrap();
    rig.submit(&recorder.finish().unwrap(), &[&whole]).unwrap().wait().unwrap();
    drop(whole);
    assert_eq!(memory, [9; 4 * ROW]);
}

fn a_thread_keeps_its_device_and_its_capture_mode() {
    for (ours, theirs) in [(1, 0), (0, 1)] {
        let (mut device, mut mode) = (-1, hipStreamCaptureModeGlobal);
        // SAFETY: the calls touch only the thread's state, and write one value each.
        unsafe {
            hip!(hipSetDevice(theirs));
            let rig = Rig::new(open(ours).unwrap()).unwrap();
            let row = rig.row(1);
            rig.submit(&rig.stages(&[&[0]]), &[&row]).unwrap();
            assert_row(&row, 32);
            drop((row, rig));
            hip!(hipGetDevice(&mut device));
            hip!(hipThreadExchangeStreamCaptureMode(&mut mode));
        }
        assert_eq!((device, mode), (theirs, hipStreamCaptureModeGlobal));
    }
}

fn memory_stays_with_its_gpu_and_can_be_copied() {
    let [first, second] = [0, 1].map(|index| Rig::new(open(index).unwrap()).unwrap());
    let (source, target) = (first.row(3), second.row(0));
    // SAFETY: the import is rejected, so the memory is never accessed.
    let outcome = unsafe { second.import_raw(MemoryKind::Device, source.address(), ROW, ()) };
    assert_error(outcome, ErrorKind::InvalidArgument, &["is on hip:0, not on hip:1"]);
    first.submit(&first.stages(&[&[0]]), &[&source]).unwrap();
    source.copy_to(&target).unwrap();
    assert_row(&target, stepped(3, &[1]));
}

fn a_machine_without_a_gpu_reports_the_reason() {
    for _ in 0..2 {
        assert_error(trunnion_drivers::open("hip"), ErrorKind::Unavailable, &["/dev/kfd"]);
    }
}
