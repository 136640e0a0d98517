//! The file formats, checked against numpy, their own libraries and IREE's tools.

mod compare;
mod damage;
mod element;
mod module;
mod npy;
mod parameters;
mod peer;
mod text;

use std::fmt::{Debug, Display};
use std::path::Path;

use bytes::Bytes;
use trunnion_testkit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn read(folder: impl AsRef<Path>, name: &str) -> Bytes {
    std::fs::read(folder.as_ref().join(name)).unwrap_or_else(|e| panic!("{name}: {e}")).into()
}

/// The rows of the table that a script left in `cases.tsv`.
fn cases<const N: usize>(folder: impl AsRef<Path>) -> Vec<[String; N]> {
    let table = String::from_utf8(read(folder, "cases.tsv").into()).unwrap();
    let row = |line: &str| line.split('\t').map(String::from).collect::<Vec<_>>().try_into();
    let rows: Vec<_> = table.lines().map(|line| row(line).unwrap()).collect();
    assert!(!rows.is_empty());
    rows
}

fn lies_within(part: &[u8], whole: &[u8]) -> bool {
    part.is_empty() || whole.as_ptr_range().contains(&part.as_ptr())
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, impl Display>, words: &str) {
    let message = result.map_err(|error| error.to_string()).expect_err(words);
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

/// A seeded xorshift generator, so that a failure repeats.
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
