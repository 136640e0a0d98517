//! A tool for `HSA_TOOLS_LIB` that measures a process's CPU time, the same way for any runtime.
//!
//! Between two values of a doorbell it adds up all threads but the simulator's, and takes off the
//! time in HSA's waits, which spin. It then prints `probe:`, the dispatches that ran, and the
//! nanoseconds of the main thread, of HSA's event thread, and of the others.

use std::ffi::c_void;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};
use std::sync::{Mutex, OnceLock};

use trunnion_testkit::amd;

/// The packets at which measuring starts and ends. No other signal counts this high.
const WINDOW: [i64; 2] = [10_000, 110_000];

// Places in the tables of `hsa_api_trace.h`, after each one's version.
const SIGNAL_STORES: [usize; 2] = [41, 42];
const SIGNAL_WAITS: [usize; 2] = [43, 44];
const ASYNC_FUNCTION: usize = 8;

type Store = unsafe extern "C" fn(u64, i64);
type Wait = unsafe extern "C" fn(u64, u32, i64, u64, u32) -> i64;
type Callback = extern "C" fn(*mut c_void);
type AsyncFunction = unsafe extern "C" fn(Callback, *mut c_void) -> u32;

/// One of HSA's tables.
#[repr(C)]
pub struct Table {
    version: [u32; 4],
    entries: [*mut c_void; 0],
}

static STORES: [OnceLock<Store>; 2] = [const { OnceLock::new() }; 2];
static WAITS: [OnceLock<Wait>; 2] = [const { OnceLock::new() }; 2];
static NEXT_EDGE: AtomicI64 = AtomicI64::new(WINDOW[0]);
static WAITED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static EVENT_THREAD: AtomicI32 = AtomicI32::new(0);

/// # Safety
///
/// HSA calls it, with its table of tables.
#[unsafe(export_name = "OnLoad")]
pub unsafe extern "C" fn on_load(tables: *mut Table) -> bool {
    // SAFETY: the first two entries are the core's table and AMD's, whose entries have these types.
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
    // SAFETY: the call takes nothing.
    EVENT_THREAD.store(unsafe { libc::gettid() }, Relaxed);
}

unsafe extern "C" fn store<const WHICH: usize>(signal: u64, value: i64) {
    if value >= NEXT_EDGE.load(Relaxed) {
        pass_edge();
    }
    // SAFETY: the call is passed on unchanged.
    unsafe { STORES[WHICH].wait()(signal, value) }
}

unsafe extern "C" fn wait<const WHICH: usize>(
    signal: u64,
    condition: u32,
    value: i64,
    timeout: u64,
    state: u32,
) -> i64 {
    let before = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID);
    // SAFETY: the call takes nothing.
    let group = group_of(unsafe { libc::gettid() });
    // SAFETY: the call is passed on unchanged.
    let seen = unsafe { WAITS[WHICH].wait()(signal, condition, value, timeout, state) };
    WAITED[group].fetch_add(nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - before, Relaxed);
    seen
}

/// A thread's place among the times that are reported.
fn group_of(thread: i32) -> usize {
    let special = [std::process::id() as i32, EVENT_THREAD.load(Relaxed)];
    special.iter().position(|&id| id == thread).unwrap_or(2)
}

#[cold]
fn pass_edge() {
    static START: Mutex<Option<(u64, [i64; 3])>> = Mutex::new(None);
    let dispatches = amd::counter("dispatches").expect("the GPU is simulated");
    let mut spent = WAITED.each_ref().map(|waited| -(waited.load(Relaxed) as i64));
    for task in fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap) {
        let id: i32 = task.file_name().to_string_lossy().parse().unwrap();
        if fs::read_to_string(task.path().join("comm")).unwrap().trim() != amd::SIMULATOR_THREAD {
            // The kernel's name for the CPU clock of a thread.
            spent[group_of(id)] += nanoseconds(!id << 3 | 6) as i64;
        }
    }
    match START.lock().unwrap().replace((dispatches, spent)) {
        None => NEXT_EDGE.store(WINDOW[1], Relaxed),
        Some((first, before)) => {
            NEXT_EDGE.store(i64::MAX, Relaxed);
            let [main, events, others] = [0, 1, 2].map(|group| spent[group] - before[group]);
            println!("\nprobe: {} {main} {events} {others}", dispatches - first);
        }
    }
}

fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one struct.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
