//! Injects failures into HIP calls.

use std::collections::BTreeSet;

use bytes::Bytes;
use trunnion_hal::{Buffer, ErrorKind, MemoryKind, NativeHandle, Recorder, Result};
use trunnion_sys::hip::*;

use super::replay::SETTLING_REPLAYS;
use super::spy::{self, Call, hip};
use super::{USER_KERNELS, open, rig};
use crate::injector::{FaultInjector, fail_each_call};
use crate::rig::*;

crate::cases::cases![
    each_call_fails_in_turn_and_nothing_leaks,
    commands_are_launched_directly_while_no_graph_can_be_built,
    a_failure_is_not_left_as_the_threads_last_error,
    a_fault_that_hip_reports_loses_the_device,
];

/// The functions that create an object. Each writes the handle through its first argument.
const CONSTRUCTORS: [&str; 7] = [
    "hipMalloc",
    "hipHostMalloc",
    "hipModuleLoadDataEx",
    "hipStreamCreateWithFlags",
    "hipEventCreateWithFlags",
    "hipGraphCreate",
    "hipGraphInstantiateWithFlags",
];

#[derive(Default)]
struct ObjectTracker {
    injector: FaultInjector,
    live: BTreeSet<u64>,
    violations: Vec<String>,
    /// The function whose failure ROCm 7 would be keeping as the thread's last error.
    last_error: Option<&'static str>,
}

impl ObjectTracker {
    fn forward_or_fail(&mut self, call: &Call<'_>) -> u64 {
        if call.name == "hipGetLastError" {
            self.last_error = None;
            return call.forward();
        }
        let ends = ["Free", "Destroy", "Unload", "Unregister"];
        let frees = ends.iter().any(|end| call.name.ends_with(end));
        if frees && !self.live.remove(&call.args[0]) {
            self.violations.push(format!("{} was passed an object that is not live", call.name));
        }
        // Calls that only touch the thread's state accompany every other call, so only the first
        // few of them are made to fail.
        let is_local = call.name == "hipGetDevice" || call.name.starts_with("hipThread");
        let counts = !is_local || self.injector.count(call.name) < 4;
        let fails = counts && self.injector.should_fail(call.name);
        let status = if fails && !frees { hipErrorUnknown.into() } else { call.forward() };
        if status == 0 && CONSTRUCTORS.contains(&call.name) {
            // SAFETY: the call has written a handle there.
            self.live.insert(unsafe { (call.args[0] as *const u64).read() });
        } else if status == 0 && call.name == "hipHostRegister" {
            self.live.insert(call.args[0]);
        }
        let status = if fails { hipErrorUnknown.into() } else { status };
        if status != 0 && status != u64::from(hipErrorNotReady) {
            self.last_error = Some(call.name);
        }
        status
    }
}

/// Retries once after a failure, which must have left no side effects.
fn retry_once<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|error| {
        assert!(error.to_string().contains("failed with hipErrorUnknown"), "{error}");
        if error.kind() == ErrorKind::DeviceLost { Err(error) } else { attempt() }
    })
}

fn load_a_library() -> Result<()> {
    let device = retry_once(|| open(0))?;
    let executable = retry_once(|| load(&device, &Bytes::from_static(USER_KERNELS)))?;
    retry_once(|| executable.kernel("advance")?.with_workgroup_size([1; 3])?.occupancy()).map(drop)
}

/// The submissions can be retried, because each starts with fills.
fn run_work() -> Result<()> {
    let rig = retry_once(|| Rig::new(open(0)?))?;
    let registered = retry_once(|| rig.register(vec![0u8; 2 * ROW]))?;
    let aligned = registered.address().next_multiple_of(ROW as u64) - registered.address();
    let rows: [Buffer; 3] = [
        retry_once(|| rig.allocate(MemoryKind::Device, ROW))?,
        retry_once(|| rig.allocate(MemoryKind::Host, ROW))?,
        registered.slice(aligned as usize, ROW)?,
    ];
    let record = |mut recorder: Recorder| {
        recorder.fill(slot(0), &[0])?;
        recorder.fill(slot(1), &[1, 0])?;
        recorder.fill(slot(2), &[2, 0, 0, 0])?;
        recorder.barrier();
        rig.step(&mut recorder, slot(0), 1);
        recorder.finish()
    };
    let (once, reusable) = (record(rig.record_once())?, record(rig.record())?);
    for (commands, order) in [(&once, [2, 0, 1]), (&reusable, [0, 1, 2]), (&reusable, [1, 0, 2])] {
        let table = order.map(|index| &rows[index]);
        retry_once(|| rig.submit(commands, &table))?;
        for (row, word) in table.into_iter().zip([1, 0x0001_0001, 2]) {
            assert_eq!(retry_once(|| row.to_vec())?, row_of(word));
        }
    }
    assert_eq!(retry_once(|| rig.profile(&reusable, &rows[..]))?.len(), 1);

    // SAFETY: 0 is the default stream.
    let first = retry_once(|| unsafe { rig.wait_for_stream(0) })?;
    let second = retry_once(|| rig.submit(&reusable, &rows[..]))?;
    let third = retry_once(|| rig.submit(&reusable, &rows[..]))?;
    first.is_done()?;
    second.wait()?;
    third.is_done().map(drop)
}

fn each_call_fails_in_turn_and_nothing_leaks() {
    let mut failed = BTreeSet::new();
    for scenario in [load_a_library, run_work] {
        failed.extend(fail_each_call(|injector| {
            let tracker = spy::hook(
                ObjectTracker { injector, ..ObjectTracker::default() },
                ObjectTracker::forward_or_fail,
            );
            let outcome = scenario();
            let ObjectTracker { injector, live, violations, last_error } = tracker.take();
            assert_eq!((live.len(), violations, last_error), (0, vec![], None), "{injector:?}");
            outcome.unwrap_or_else(|error| panic!("{injector:?}: {error}"));
            injector
        }));
    }
    // Every function has failed, except those for a second GPU, a cooperative launch and an empty
    // node.
    assert_eq!(failed.len(), 45, "{failed:?}");
}

fn commands_are_launched_directly_while_no_graph_can_be_built() {
    let rig = rig();
    let (commands, row) = (rig.stages(&[&[0]]), rig.row(0));
    let replay =
        || (0..SETTLING_REPLAYS).for_each(|_| drop(rig.submit(&commands, &[&row]).unwrap()));
    let hook = spy::hook((), |(), call| match call.name {
        "hipGraphInstantiateWithFlags" => hipErrorOutOfMemory.into(),
        _ => call.forward(),
    });
    replay();
    drop(hook);
    assert_eq!(rig.statistics().graphs_built, 0);
    replay();
    assert_eq!(rig.statistics().graphs_built, 1);
    assert_row(&row, stepped(0, &[1; 2 * SETTLING_REPLAYS]));
}

/// From ROCm 7 on, HIP keeps an error until `hipGetLastError` returns it, so the application would
/// take ours for a failure of its own next launch. Before that, any call overwrites the error, and
/// only [`ObjectTracker`] can detect the mistake.
fn a_failure_is_not_left_as_the_threads_last_error() {
    let rig = rig();
    assert_error(rig.allocate(MemoryKind::Device, 1 << 44), ErrorKind::OutOfMemory, &[]);
    // SAFETY: the call only changes the thread's state.
    unsafe { hip!(hipGetLastError()) };
}

/// After a fault, ROCm 7 returns this error from every call. ROCm 6 ends the process.
fn a_fault_that_hip_reports_loses_the_device() {
    let rig = rig();
    let (commands, row) = (rig.stages(&[&[0]]), rig.row(0));
    let completion = rig.submit(&commands, &[&row]).unwrap();
    // A real fault ends all work, so no work may be running when the fault is simulated.
    let stream = rig.native_handle(NativeHandle::Queue).unwrap() as hipStream_t;
    // SAFETY: the stream is the open device's.
    unsafe { hip!(hipStreamSynchronize(stream)) };
    let _hook = spy::hook((), |(), call| {
        call.forward();
        if call.name.starts_with("hipThread") { 0 } else { hipErrorIllegalAddress.into() }
    });
    for outcome in [completion.wait(), rig.submit(&commands, &[&row]).map(drop)] {
        assert_error(outcome, ErrorKind::DeviceLost, &["hip:0", "hipErrorIllegalAddress"]);
    }
}
