//! A global allocator that counts allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The system's allocator, counting each allocation and reallocation.
///
/// ```
/// use trunnion_testkit::CountingAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator;
///
/// let (_buffer, made) = ALLOCATOR.on_this_thread(|| std::hint::black_box(vec![0u8; 100]));
/// assert_eq!((made.count, made.bytes), (1, 100));
///
/// let elsewhere = || std::thread::spawn(|| std::hint::black_box(vec![0u8; 1 << 20])).join();
/// assert!(ALLOCATOR.on_this_thread(elsewhere).1.bytes < 1 << 20);
/// assert!(ALLOCATOR.in_process(elsewhere).1.bytes >= 1 << 20);
/// ```
#[derive(Debug)]
pub struct CountingAllocator;

/// Totals of the requests to the allocator. Freeing memory does not decrease them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocations {
    /// Allocations and reallocations.
    pub count: u64,
    /// The sum of their sizes.
    pub bytes: u64,
}

static PROCESS_COUNT: AtomicU64 = AtomicU64::new(0);
static PROCESS_BYTES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static THREAD: Cell<Allocations> = const { Cell::new(Allocations { count: 0, bytes: 0 }) };
}

impl CountingAllocator {
    /// Runs `work`, and counts what the calling thread allocates meanwhile.
    pub fn on_this_thread<T>(&self, work: impl FnOnce() -> T) -> (T, Allocations) {
        measure(|| THREAD.get(), work)
    }

    /// Runs `work`, and counts what all threads allocate meanwhile. That includes other tests, so
    /// the test must have its process to itself.
    pub fn in_process<T>(&self, work: impl FnOnce() -> T) -> (T, Allocations) {
        let totals = || Allocations {
            count: PROCESS_COUNT.load(Relaxed),
            bytes: PROCESS_BYTES.load(Relaxed),
        };
        measure(totals, work)
    }
}

fn measure<T>(totals: fn() -> Allocations, work: impl FnOnce() -> T) -> (T, Allocations) {
    // If this allocator were not installed, it would count nothing and every test would pass.
    let start = THREAD.get();
    drop(std::hint::black_box(Box::new(0u8)));
    assert_ne!(THREAD.get(), start, "CountingAllocator is not the #[global_allocator]");

    let before = totals();
    let value = work();
    let after = totals();
    let bytes = after.bytes.wrapping_sub(before.bytes);
    (value, Allocations { count: after.count - before.count, bytes })
}

fn record(size: usize) {
    PROCESS_COUNT.fetch_add(1, Relaxed);
    PROCESS_BYTES.fetch_add(size as u64, Relaxed);
    let Allocations { count, bytes } = THREAD.get();
    THREAD.set(Allocations { count: count + 1, bytes: bytes.wrapping_add(size as u64) });
}

// SAFETY: each call goes unchanged to `System`, and counting neither allocates nor unwinds: the
// thread-local has a constant initialiser and no destructor.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size());
        // SAFETY: the caller guarantees that `layout` has a non-zero size.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record(layout.size());
        // SAFETY: the caller guarantees that `layout` has a non-zero size.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(size);
        // SAFETY: the caller guarantees that `size` is valid, and that `block` was allocated with
        // `layout` by this allocator, which got it from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller guarantees that `block` was allocated with `layout` by this allocator,
        // which got it from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
#[should_panic(expected = "is not the #[global_allocator]")]
fn counting_without_being_installed_panics() {
    CountingAllocator.on_this_thread(|| ());
}
