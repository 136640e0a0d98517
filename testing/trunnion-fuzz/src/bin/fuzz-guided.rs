//! libFuzzer on the parser that `TRUNNION_FUZZ` names.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

use trunnion_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let wanted = std::env::var("TRUNNION_FUZZ").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("TRUNNION_FUZZ names a parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(PARSER(bytes).map_err(|error| error.to_string()));
});

/// libFuzzer sees only the memory that is touched.
const MAX_ALLOCATION: usize = 128 << 20;

struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

// SAFETY: each call that returns goes unchanged to `System`.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            eprintln!("{} bytes were asked for at once", layout.size());
            std::process::abort();
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
