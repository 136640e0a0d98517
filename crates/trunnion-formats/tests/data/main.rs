//! Tests of the file formats, against numpy, each format's own library, and IREE's tools.

mod arbitrary_types;
mod compare;
mod element;
mod iree_run_module;
mod module;
mod npy;
mod parameters;
mod text;

use std::fmt::{Debug, Display};
use std::path::Path;

use bytes::Bytes;
use trunnion_testkit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn read(directory: impl AsRef<Path>, name: &str) -> Bytes {
    std::fs::read(directory.as_ref().join(name)).unwrap_or_else(|e| panic!("{name}: {e}")).into()
}

/// Reads the rows that a script wrote to `cases.tsv`.
fn cases<const N: usize>(directory: impl AsRef<Path>) -> Vec<[String; N]> {
    let table = String::from_utf8(read(directory, "cases.tsv").into()).unwrap();
    let row = |line: &str| line.split('\t').map(String::from).collect::<Vec<_>>().try_into();
    let rows: Vec<_> = table.lines().map(|line| row(line).unwrap()).collect();
    assert!(!rows.is_empty());
    rows
}

fn lies_within(part: &[u8], whole: &[u8]) -> bool {
    part.is_empty() || whole.as_ptr_range().contains(&part.as_ptr())
}

#[track_caller]
fn assert_rejected<T: Debug>(result: Result<T, impl Display>, phrase: &str) {
    let message = result.map_err(|error| error.to_string()).expect_err(phrase);
    assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
}

/// A seeded xorshift generator, so that failures are reproducible.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| (self.next() >> 32) as u8).collect()
    }
}
