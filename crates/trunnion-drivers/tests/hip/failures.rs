//! Calls of HIP's that fail.

use std::collections::BTreeSet;

use bytes::Bytes;
use trunnion_hal::{Buffer, ErrorKind, MemoryKind, NativeHandle, Recorder, Result};
use trunnion_sys::hip::*;

use super::spy::{self, Call, hip};
use super::{OWN_KERNELS, open, rig};
use crate::doom::{Doom, fail_each_call};
use crate::rig::*;

crate::cases::cases![
    each_call_fails_in_turn_and_nothing_leaks,
    a_failed_renewal_leaves_the_old_instance,
    a_fault_that_hip_reports_loses_the_device,
];

/// Each writes its object through its first argument.
const MAKERS: [&str; 7] = [
    "hipMalloc",
    "hipHostMalloc",
    "hipModuleLoadData",
    "hipStreamCreateWithFlags",
    "hipEventCreateWithFlags",
    "hipGraphCreate",
    "hipGraphInstantiateWithFlags",
];

#[derive(Default)]
struct Ledger {
    doom: Doom,
    live: BTreeSet<u64>,
    mistakes: Vec<String>,
}

impl Ledger {
    fn pass_on_or_fail(&mut self, call: &Call<'_>) -> u64 {
        let ends = ["Free", "Destroy", "Unload", "Unregister"];
        let frees = ends.iter().any(|end| call.name.ends_with(end));
        if frees && !self.live.remove(&call.args[0]) {
            self.mistakes.push(format!("{} was given what is not live", call.name));
        }
        // Those that only touch the thread's state come with every other, and are tried only at first.
        let is_local = call.name == "hipGetDevice" || call.name.starts_with("hipThread");
        let counts = !is_local || self.doom.count(call.name) < 4;
        let fails = counts && self.doom.strikes(call.name);
        let status = if fails && !frees { hipErrorUnknown.into() } else { call.pass_on() };
        if status == 0 && MAKERS.contains(&call.name) {
            // SAFETY: the call has written a handle there.
            self.live.insert(unsafe { (call.args[0] as *const u64).read() });
        } else if status == 0 && call.name == "hipHostRegister" {
            self.live.insert(call.args[0]);
        }
        if fails { hipErrorUnknown.into() } else { status }
    }
}

/// Does something again if it fails, which must have changed nothing.
fn persist<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|error| {
        assert!(error.to_string().contains("failed with hipErrorUnknown"), "{error}");
        if error.kind() == ErrorKind::DeviceLost { Err(error) } else { attempt() }
    })
}

fn load_a_library() -> Result<()> {
    let device = persist(|| open(0))?;
    let own = persist(|| load(&device, &Bytes::from_static(OWN_KERNELS)))?;
    persist(|| own.kernel("advance")?.with_workgroup_size([1; 3])?.occupancy()).map(drop)
}

/// A submission can be repeated, as it starts from a fill.
fn run_work() -> Result<()> {
    let rig = persist(|| Rig::new(open(0)?))?;
    let registered = persist(|| rig.register(vec![0u8; 2 * ROW]))?;
    let aligned = registered.address().next_multiple_of(ROW as u64) - registered.address();
    let rows: [Buffer; 3] = [
        persist(|| rig.allocate(MemoryKind::Device, ROW))?,
        persist(|| rig.allocate(MemoryKind::Host, ROW))?,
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
        persist(|| rig.submit(commands, &table))?;
        for (row, word) in table.into_iter().zip([1, 0x0001_0001, 2]) {
            assert_eq!(persist(|| row.to_vec())?, row_of(word));
        }
    }
    assert_eq!(persist(|| rig.profile(&reusable, &rows[..]))?.len(), 1);

    // SAFETY: 0 is the default stream.
    let first = persist(|| unsafe { rig.wait_for_stream(0) })?;
    let second = persist(|| rig.submit(&reusable, &rows[..]))?;
    let third = persist(|| rig.submit(&reusable, &rows[..]))?;
    first.is_done()?;
    second.wait()?;
    third.is_done().map(drop)
}

fn each_call_fails_in_turn_and_nothing_leaks() {
    let mut failed = BTreeSet::new();
    for scene in [load_a_library, run_work] {
        failed.extend(fail_each_call(|doom| {
            let ledger = spy::hook(Ledger { doom, ..Ledger::default() }, Ledger::pass_on_or_fail);
            let outcome = scene();
            let Ledger { doom, live, mistakes } = ledger.take();
            assert_eq!((live.len(), mistakes), (0, vec![]), "{doom:?}");
            outcome.unwrap_or_else(|error| panic!("{doom:?}: {error}"));
            doom
        }));
    }
    // All but those for a second GPU, a cooperative launch and an empty node.
    assert_eq!(failed.len(), 44, "{failed:?}");
}

fn a_failed_renewal_leaves_the_old_instance() {
    const STEPS: usize = 1000;
    let rig = rig();
    let (commands, rows) = (rig.stages(&[&[0][..]; STEPS]), [0; 3].map(|word| rig.row(word)));
    rig.submit(&commands, &[&rows[2]]).unwrap();
    let _hook = spy::hook(true, |is_first, call| match call.name {
        "hipGraphInstantiateWithFlags" if std::mem::take(is_first) => hipErrorOutOfMemory.into(),
        _ => call.pass_on(),
    });
    let mut refusals = Vec::new();
    for row in rows.iter().cycle().take(11) {
        while let Err(error) = rig.submit(&commands, &[row]) {
            refusals.push(error.kind());
        }
    }
    assert_eq!(refusals, [ErrorKind::OutOfMemory]);
    rows.iter().for_each(|row| assert_row(row, stepped(0, &[1; 4 * STEPS])));
}

/// ROCm 7 answers every call so after a fault. ROCm 6 ends the process.
fn a_fault_that_hip_reports_loses_the_device() {
    let rig = rig();
    let (commands, row) = (rig.stages(&[&[0]]), rig.row(0));
    let completion = rig.submit(&commands, &[&row]).unwrap();
    // A real fault ends all work, so the pretended one must find none running.
    let stream = rig.native_handle(NativeHandle::Queue).unwrap() as hipStream_t;
    // SAFETY: the stream is the open device's.
    unsafe { hip!(hipStreamSynchronize(stream)) };
    let _hook = spy::hook((), |(), call| {
        call.pass_on();
        if call.name.starts_with("hipThread") { 0 } else { hipErrorIllegalAddress.into() }
    });
    for outcome in [completion.wait(), rig.submit(&commands, &[&row]).map(drop)] {
        assert_error(outcome, ErrorKind::DeviceLost, &["hip:0", "hipErrorIllegalAddress"]);
    }
}
