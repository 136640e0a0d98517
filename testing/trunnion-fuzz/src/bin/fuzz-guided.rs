//! Runs libFuzzer on the parser that the environment variable `TRUNNION_FUZZ` names.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

use trunnion_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let wanted = std::env::var("TRUNNION_FUZZ").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("TRUNNION_FUZZ must name a parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(PARSER(bytes).map_err(|error| error.to_string()));
});

/// The largest allocation allowed. libFuzzer's own limit counts only memory that is touched.
const MAX_ALLOCATION: usize = 128 << 20;

struct CappedAllocator;

#[global_allocator]
static ALLOCATOR: CappedAllocator = CappedAllocator;

// SAFETY: every call either aborts or is forwarded unchanged to `System`, which upholds the trait's
// contract.
unsafe impl GlobalAlloc for CappedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            eprintln!("a single allocation requested {} bytes", layout.size());
            std::process::abort();
        }
        // SAFETY: the caller guarantees that `layout` has a nonzero size.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller guarantees that `block` came from `alloc` with this `layout`, and
        // `alloc` got it from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
