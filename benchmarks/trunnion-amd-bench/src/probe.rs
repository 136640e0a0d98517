//! A tool for `HSA_TOOLS_LIB` that measures a process's CPU time, the same way for any runtime.
//!
//! The probe measures between two values of a queue's doorbell. It sums the CPU time of all threads
//! but the simulator's, and subtracts the time spent in HSA's waits, which spin. It then prints
//! `probe:`, the number of dispatches, and the nanoseconds of the main thread, of HSA's event
//! thread, and of all other threads.

use std::ffi::c_void;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};
use std::sync::{Mutex, OnceLock};

use trunnion_testkit::amd;

/// The doorbell values at which measuring starts and ends. No other signal reaches such values.
const WINDOW: [i64; 2] = [10_000, 110_000];

// Indices into the function tables of `hsa_api_trace.h`, not counting each table's version.
const SIGNAL_STORES: [usize; 2] = [41, 42];
const SIGNAL_WAITS: [usize; 2] = [43, 44];
const ASYNC_FUNCTION: usize = 8;

type Store = unsafe extern "C" fn(u64, i64);
type Wait = unsafe extern "C" fn(u64, u32, i64, u64, u32) -> i64;
type Callback = extern "C" fn(*mut c_void);
type AsyncFunction = unsafe extern "C" fn(Callback, *mut c_void) -> u32;

/// One of HSA's function tables, or the root table that points to them.
#[repr(C)]
pub struct Table {
    version: [u32; 4],
    entries: [*mut c_void; 0],
}

static STORES: [OnceLock<Store>; 2] = [const { OnceLock::new() }; 2];
static WAITS: [OnceLock<Wait>; 2] = [const { OnceLock::new() }; 2];
static NEXT_SAMPLE_AT: AtomicI64 = AtomicI64::new(WINDOW[0]);
static WAITED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static EVENT_THREAD: AtomicI32 = AtomicI32::new(0);

/// The entry point that HSA calls when it loads a tool. Installs the hooks.
///
/// # Safety
///
/// `tables` must be HSA's root API table.
#[unsafe(export_name = "OnLoad")]
pub unsafe extern "C" fn on_load(tables: *mut Table) -> bool {
    // SAFETY: the root table's first two entries point to the core table and to AMD's extension
    // table. `hsa_api_trace.h` gives the entries at these indices the types that they are cast to.
    unsafe {
        let entry =
            |table: *mut Table, index| (&raw mut (*table).entries).cast::<*mut Table>().add(index);
        let core = *entry(tables, 0);
        let extension = *entry(tables, 1);
        for (index, hook) in [store::<0> as Store, store::<1>].into_iter().enumerate() {
            _ = STORES[index].set(entry(core, SIGNAL_STORES[index]).cast::<Store>().replace(hook));
        }
        for (index, hook) in [wait::<0> as Wait, wait::<1>].into_iter().enumerate() {
            _ = WAITS[index].set(entry(core, SIGNAL_WAITS[index]).cast::<Wait>().replace(hook));
        }
        let on_event_thread = *entry(extension, ASYNC_FUNCTION).cast::<AsyncFunction>();
        on_event_thread(note_event_thread, std::ptr::null_mut()) == 0
    }
}

extern "C" fn note_event_thread(_: *mut c_void) {
    // SAFETY: `gettid` has no preconditions.
    EVENT_THREAD.store(unsafe { libc::gettid() }, Relaxed);
}

unsafe extern "C" fn store<const INDEX: usize>(signal: u64, value: i64) {
    if value >= NEXT_SAMPLE_AT.load(Relaxed) {
        take_sample();
    }
    // SAFETY: the hook passes its caller's arguments unchanged to the function that it replaced.
    unsafe { STORES[INDEX].wait()(signal, value) }
}

unsafe extern "C" fn wait<const INDEX: usize>(
    signal: u64,
    condition: u32,
    value: i64,
    timeout: u64,
    state: u32,
) -> i64 {
    let before = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID);
    // SAFETY: `gettid` has no preconditions.
    let group = group_of(unsafe { libc::gettid() });
    // SAFETY: the hook passes its caller's arguments unchanged to the function that it replaced.
    let seen = unsafe { WAITS[INDEX].wait()(signal, condition, value, timeout, state) };
    WAITED[group].fetch_add(nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - before, Relaxed);
    seen
}

/// The index of a thread's time in the report: 0 for main, 1 for HSA's event thread, 2 for others.
fn group_of(thread: i32) -> usize {
    let special = [std::process::id() as i32, EVENT_THREAD.load(Relaxed)];
    special.iter().position(|&id| id == thread).unwrap_or(2)
}

/// Takes a sample at the start or the end of the window. At the end, prints the report.
#[cold]
fn take_sample() {
    static START: Mutex<Option<(u64, [i64; 3])>> = Mutex::new(None);
    let dispatches = amd::counter("dispatches").expect("the GPU is simulated");
    let mut spent = WAITED.each_ref().map(|waited| -(waited.load(Relaxed) as i64));
    for task in fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap) {
        let id: i32 = task.file_name().to_string_lossy().parse().unwrap();
        if fs::read_to_string(task.path().join("comm")).unwrap().trim() != amd::SIMULATOR_THREAD {
            // This is how Linux encodes the `clockid_t` of a thread's CPU clock.
            spent[group_of(id)] += nanoseconds(!id << 3 | 6) as i64;
        }
    }
    match START.lock().unwrap().replace((dispatches, spent)) {
        None => NEXT_SAMPLE_AT.store(WINDOW[1], Relaxed),
        Some((first, before)) => {
            NEXT_SAMPLE_AT.store(i64::MAX, Relaxed);
            let [main, events, others] = [0, 1, 2].map(|group| spent[group] - before[group]);
            println!("\nprobe: {} {main} {events} {others}", dispatches - first);
        }
    }
}

fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid `timespec` for the call to write.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
