//! Old libraries, memory that runs out, calls that fail, and faults.

use std::cell::RefCell;

use trunnion_hal::{ErrorKind, MemoryKind, Recorder, Result};
use trunnion_sys::LoadError;
use trunnion_sys::cuda::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_OUT_OF_MEMORY};

use crate::mock::{MEMORY, api_with, gpu, open, open_with, with_gpu, with_rig};
use crate::rig::*;

#[test]
fn each_missing_symbol_is_an_error_that_names_it() {
    let names = RefCell::new(Vec::new());
    api_with(|name| Some(name).inspect(|name| names.borrow_mut().push(name.to_string()))).unwrap();
    assert!(names.borrow().len() > 40);
    // Only programmatic edges need this function, so it is optional.
    for missing in names.take().into_iter().filter(|name| name != "cuGraphAddDependencies_v2") {
        let error = api_with(|name| Some(name).filter(|&name| name != missing)).unwrap_err();
        assert!(matches!(error, LoadError::Symbol(name) if name == missing), "{error}");
    }
}

#[test]
fn a_library_from_before_cuda_12_works() {
    let api = api_with(|name| match name {
        "cuGraphAddKernelNode_v2" | "cuGraphExecKernelNodeSetParams_v2" => None,
        "cuGraphAddDependencies_v2" => None,
        "cuGraphAddKernelNode" => Some("cuGraphAddKernelNode_v2"),
        "cuGraphExecKernelNodeSetParams" => Some("cuGraphExecKernelNodeSetParams_v2"),
        _ => Some(name),
    });
    with_gpu(|| {
        let rig = Rig::new(open_with(api.unwrap()).unwrap()).unwrap();
        let commands = rig.stages(&[&[0]]);
        for word in [1, 2] {
            let row = rig.row(word);
            rig.submit(&commands, &[&row]).unwrap();
            assert_row(&row, stepped(word, &[1]));
        }
    });
}

#[test]
fn the_device_works_after_memory_ran_out() {
    with_rig(|rig| {
        let row = rig.row(1);
        for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared] {
            assert_error(rig.allocate(kind, 2 * MEMORY), ErrorKind::OutOfMemory, &["cuda:0"]);
        }
        let most = rig.allocate(MemoryKind::Device, MEMORY / 4 * 3).unwrap();
        assert_error(rig.allocate(MemoryKind::Shared, MEMORY / 2), ErrorKind::OutOfMemory, &[]);
        rig.submit(&rig.stages(&[&[0, 1]]), &[&row, &most]).unwrap();
        drop(most);
        rig.allocate(MemoryKind::Shared, MEMORY / 2).unwrap();
        assert_row(&row, 32);
    });
}

#[test]
fn an_error_keeps_the_vendors_status_through_its_context() {
    with_rig(|rig| {
        let error = rig.allocate(MemoryKind::Device, 2 * MEMORY).unwrap_err().context("a test");
        assert_eq!(error.vendor_status(), Some(CUDA_ERROR_OUT_OF_MEMORY.into()));
        let from_the_hal = rig.allocate_aligned(MemoryKind::Device, 1, 3).unwrap_err();
        assert_eq!(from_the_hal.vendor_status(), None);
    });
}

/// Retries once after a failure, which must not have lost the device.
pub fn retry_once<T>(attempt: impl Fn() -> Result<T>) -> T {
    attempt().unwrap_or_else(|error| {
        assert_ne!(error.kind(), ErrorKind::DeviceLost, "{error}");
        attempt().unwrap()
    })
}

/// Makes every kind of call. The submissions can be retried, because each starts with fills.
fn use_everything() {
    let rig = retry_once(|| Rig::new(open()?));
    let kinds = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];
    let rows = kinds.map(|kind| retry_once(|| rig.allocate(kind, ROW)));
    let record = |mut recorder: Recorder| {
        (0..3).for_each(|index| recorder.fill(slot(index), &index.to_ne_bytes()).unwrap());
        recorder.barrier();
        (0..3).for_each(|index| rig.step(&mut recorder, slot(index), 1));
        recorder.finish().unwrap()
    };
    let (once, reusable) = (record(rig.record_once()), record(rig.record()));
    for (commands, order) in [(&once, [2, 0, 1]), (&reusable, [0, 1, 2]), (&reusable, [1, 2, 0])] {
        let table = order.map(|index| &rows[index]);
        retry_once(|| rig.submit(commands, &table).inspect_err(|_| assert_eq!(gpu().pending(), 0)));
        for (word, row) in (0..).zip(table) {
            assert_eq!(retry_once(|| row.to_vec()), row_of(stepped(word, &[1])));
        }
    }
}

#[test]
fn any_one_call_may_fail_with_nothing_leaked_or_left_stale() {
    fail_each_call_of(use_everything);
}

pub fn fail_each_call_of(use_everything: fn()) {
    let was_reached = |call| {
        with_gpu(|| {
            gpu().fail_after = Some(call);
            use_everything();
            gpu().fail_after.is_none()
        })
    };
    let calls = (0..).take_while(|&call| was_reached(call)).count();
    assert!(calls > 50, "only {calls} calls were made");
}

#[test]
fn a_fault_is_sticky_and_everything_is_still_freed() {
    with_rig(|rig| {
        let row = rig.row(0);
        let mut recorder = rig.record();
        // SAFETY: the mock checks the extent before it accesses any memory.
        unsafe { recorder.dispatch(&rig.kernel, [1 << 30, 1, 1], &[0], &[slot(0)]) }.unwrap();
        let (faulting, valid) = (recorder.finish().unwrap(), rig.stages(&[&[0]]));
        let completions =
            [&faulting, &valid].map(|commands| rig.submit(commands, &[&row]).unwrap());
        for outcome in [
            completions[0].wait(),
            completions[1].is_done().map(drop),
            rig.submit(&valid, &[&row]).map(drop),
            rig.allocate(MemoryKind::Device, 1).map(drop),
        ] {
            let status = outcome.as_ref().unwrap_err().vendor_status();
            assert_eq!(status, Some(CUDA_ERROR_ILLEGAL_ADDRESS.into()));
            assert_error(outcome, ErrorKind::DeviceLost, &["cuda:0", "CUDA_ERROR_ILLEGAL_ADDRESS"]);
        }
    });
}

#[test]
fn an_indirect_grid_past_the_limits_loses_the_device() {
    with_rig(|rig| {
        let (counts, row) = (rig.row(65536), rig.row(0));
        let mut recorder = rig.record_once();
        // SAFETY: the grid exceeds the device's limits, so the kernel never runs.
        unsafe { recorder.dispatch_indirect(&rig.kernel, &counts, &[0], &[slot(0)]) }.unwrap();
        let outcome = rig.submit(&recorder.finish().unwrap(), &[&row]);
        assert_error(outcome, ErrorKind::DeviceLost, &["65536", "65535"]);
        assert_error(row.to_vec(), ErrorKind::DeviceLost, &[]);
    });
}
