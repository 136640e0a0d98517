//! Injected failures of HSA calls, and queue errors.

use std::collections::BTreeSet;
use std::thread;

use trunnion_hal::{Buffer, Completion, ErrorKind, MemoryKind, Result};
use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

use super::rig::*;
use super::spy::{self, Call};
use crate::injector::{FaultInjector, fail_each_call};

super::cases![
    each_call_fails_in_turn_and_nothing_leaks,
    a_queue_error_loses_only_its_device,
    an_oversized_indirect_grid_drains_the_queue,
];

const CONSTRUCTORS: [&str; 6] = [
    "hsa_memory_allocate",
    "hsa_amd_memory_pool_allocate",
    "hsa_code_object_reader_create_from_memory",
    "hsa_executable_create_alt",
    "hsa_amd_signal_create",
    "hsa_queue_create",
];

#[derive(Default)]
struct LeakTracker {
    injector: FaultInjector,
    starts: i32,
    live: BTreeSet<u64>,
    mistakes: Vec<String>,
}

impl LeakTracker {
    fn forward_or_fail(&mut self, call: &Call<'_>) -> u64 {
        let fails = call.can_fail && self.injector.should_fail(call.name);
        let frees = ["_free", "_destroy"].iter().any(|end| call.name.ends_with(end));
        if frees && !self.live.remove(&call.args[0]) {
            self.mistakes.push(format!("{} was passed an object that is not live", call.name));
        }
        if call.name == "hsa_shut_down" {
            self.starts -= 1;
            if !self.live.is_empty() {
                self.mistakes.push(format!("{} objects outlived HSA", self.live.len()));
            }
        } else if fails && !frees {
            return HSA_STATUS_ERROR.into();
        }
        let result = call.forward();
        self.starts += i32::from(call.name == "hsa_init");
        if CONSTRUCTORS.contains(&call.name) {
            self.live.insert(call.made());
        }
        if fails { HSA_STATUS_ERROR.into() } else { result }
    }
}

/// Retries an operation once. A failed attempt must have had no effect.
fn retry<T>(attempt: impl Fn() -> Result<T>) -> T {
    attempt().unwrap_or_else(|error| {
        assert!(error.to_string().contains("failed with HSA_STATUS_ERROR"), "{error}");
        assert_ne!(error.kind(), ErrorKind::DeviceLost, "{error}");
        attempt().unwrap()
    })
}

/// Makes every kind of HSA call. Each submission can be retried, because it first overwrites its
/// row.
fn use_everything() {
    let device = retry(open);
    let rig = retry(|| Rig::new(device.clone(), amd::chip()));
    let kinds = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];
    let [first, rows @ ..] = &kinds.map(|kind| retry(|| rig.allocate(kind, ROW)));
    let fixed = retry(|| {
        let mut recorder = rig.record();
        recorder.fill(first, &1u32.to_ne_bytes())?;
        recorder.finish()
    });
    let dynamic = rig.commands(|recorder| {
        recorder.copy(first, slot(0)).unwrap();
        recorder.barrier();
        rig.step(recorder, slot(0), 2);
    });
    retry(|| rig.submit(&fixed, &[] as &[Buffer]));
    retry(|| rig.submit(&dynamic, &[&rows[0]]));
    assert_eq!(retry(|| rig.profile(&dynamic, &[&rows[1]])).len(), 1);
    rows.iter().for_each(|row| assert_row(row, 33));
}

fn each_call_fails_in_turn_and_nothing_leaks() {
    let failed = fail_each_call(|injector| {
        let tracker = spy::hook(
            LeakTracker { injector, ..LeakTracker::default() },
            LeakTracker::forward_or_fail,
        );
        use_everything();
        let LeakTracker { injector, starts, live, mistakes } = tracker.take();
        assert_eq!((starts, live.len(), mistakes), (0, 0, vec![]), "{injector:?}");
        injector
    });
    // Every function that returns a status, except `hsa_status_string` and `hsa_queue_inactivate`.
    assert_eq!(failed.len(), 31, "{failed:?}");
}

fn a_queue_error_loses_only_its_device() {
    let bystander = Rig::open();
    let _hook = spy::hook(0, |ring, call| {
        if call.name == "hsa_signal_store_screlease" {
            let packets = *ring as *mut hsa_kernel_dispatch_packet_t;
            // SAFETY: the index is that of the packet that the doorbell announces, and the GPU
            // rejects the changed packet.
            unsafe { (*packets.add(call.args[1] as usize)).group_segment_size = 1 << 30 };
        }
        let result = call.forward();
        if call.name == "hsa_queue_create" {
            // SAFETY: the call succeeded, so it created a queue.
            *ring = unsafe { *(call.made() as *const hsa_queue_t) }.base_address as u64;
        }
        result
    });
    let rig = Rig::open();
    let row = rig.allocate(MemoryKind::Device, ROW).unwrap();
    let step = rig.commands(|recorder| rig.step(recorder, slot(0), 1));
    let outcome = rig.submit(&step, &[&row]).unwrap().wait();
    assert_error(outcome, ErrorKind::DeviceLost, &["amdgpu:0", "queue stopped with HSA_STATUS"]);
    assert_error(rig.submit(&step, &[&row]), ErrorKind::DeviceLost, &[]);
    drop((_hook, step, row, rig));
    bystander.assert_works();
    Rig::open().assert_works();
}

/// Removing a queue that is stalled at an invalid packet can hang a GPU. The later indirect
/// dispatches would each stall the queue briefly, so it must not be removed before they end.
fn an_oversized_indirect_grid_drains_the_queue() {
    assert_drains(|_, work| work.wait());
    assert_drains(|_, work| {
        while !work.is_done()? {
            thread::yield_now();
        }
        Ok(())
    });
    assert_drains(|rig, _| {
        let empty = rig.commands(|_| ());
        loop {
            rig.submit(&empty, &[] as &[Buffer])?;
        }
    });
}

/// Checks that the queue is idle and intact by the time that `notice` returns the loss.
fn assert_drains(notice: fn(&Rig, Completion) -> Result<()>) {
    let rig = Rig::open();
    let oversized = [rig.words(&[1, 70_000, 1]), rig.words(&[1, 1, 80_000])];
    let once = rig.words(&[1; 3]);
    let row = rig.allocate(MemoryKind::Host, ROW).unwrap();
    row.write(0, &row_of(0)).unwrap();
    let commands = rig.commands(|recorder| {
        for counts in oversized.iter().chain([&once; 300]) {
            rig.dispatch_indirect(recorder, "advance", counts, &[1], slot(0));
            recorder.barrier();
        }
    });
    let calls = spy::listen();
    let outcome = notice(&rig, rig.submit(&commands, &[&row]).unwrap());
    assert_error(outcome, ErrorKind::DeviceLost, &["amdgpu:0", "[1, 70000, 1]"]);
    // SAFETY: the row is host memory, which no work uses once the device is lost.
    let word = unsafe { (row.address() as *const u32).read_volatile() };
    assert_eq!(word, stepped(0, &[1; 300]), "the loss was reported while work was running");
    assert!(calls.take().iter().all(|(name, _)| *name != "hsa_queue_inactivate"));
}
