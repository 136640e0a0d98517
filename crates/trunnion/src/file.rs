//! Files as bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use bytes::Bytes;
use memmap2::{Advice, MmapMut, MmapOptions};
use trunnion_formats::stream::{self, Expected};
use trunnion_hal::error;

use crate::Result;

/// A shorter file is not kept open, as its whole mapping takes little memory.
const MIN_OPEN_LEN: usize = 64 << 10;

/// A process may open only so many files, and a model may have a file for each weight.
const MAX_OPEN_FILES: usize = 64;

const LARGE_PAGE_LEN: usize = 2 << 20;

/// Each cut adds two regions to the process, which may have only some 65,000.
const MAX_CUTS: usize = 256;

/// Live mappings with their files, by where they start.
static OPEN: RwLock<BTreeMap<usize, Arc<Open>>> = RwLock::new(BTreeMap::new());

struct Open {
    mapping: Arc<MmapMut>,
    file: File,
}

impl Open {
    /// The one that holds these bytes, and their offset in it.
    fn holding(bytes: &[u8]) -> Option<(Arc<Self>, usize)> {
        let (all, at) = (OPEN.read().ok()?, bytes.as_ptr().addr());
        let (start, open) = all.range(..=at).next_back()?;
        (at - start + bytes.len() <= open.mapping.len()).then(|| (open.clone(), at - start))
    }
}

struct Mapped(Arc<MmapMut>);

impl Mapped {
    fn new(mapping: MmapMut, file: File) -> Self {
        let mapping = Arc::new(mapping);
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        if mapping.len() >= MIN_OPEN_LEN && open.len() < MAX_OPEN_FILES {
            open.insert(mapping.as_ptr().addr(), Arc::new(Open { mapping: mapping.clone(), file }));
        }
        Self(mapping)
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        OPEN.write().unwrap_or_else(PoisonError::into_inner).remove(&self.0.as_ptr().addr());
    }
}

/// As `copy_from_slice`. Bytes of a mapped file are read from the file, so that a weight which is
/// copied is not in the process's memory a second time. That goes for the shortest too: to touch one
/// byte can bring in the 2 MiB around it.
pub(crate) fn copy(target: &mut [u8], source: &[u8]) {
    let place = Open::holding(source);
    if place.is_none_or(|(open, offset)| open.file.read_exact_at(target, offset as u64).is_err()) {
        target.copy_from_slice(source);
    }
}

/// Keeps bytes of a mapped file out of large pages, so that to read a few brings in only those near.
pub(crate) fn expect_sparse_reads(bytes: &[u8]) {
    let Some((open, offset)) = Open::holding(bytes) else { return };
    let first = offset.next_multiple_of(LARGE_PAGE_LEN);
    let count = (offset + bytes.len()).saturating_sub(first) / LARGE_PAGE_LEN;
    if count == 0 {
        return;
    }
    let _ = open.mapping.advise_range(Advice::NoHugePage, first, count * LARGE_PAGE_LEN);
    // Since 6.18, Linux maps a large page of its cache whole all the same, if one region holds it. A
    // flag that means nothing else for a file makes a region end in the middle of each.
    for page in (0..count).step_by(2).take(MAX_CUTS) {
        let len = if page + 1 < count { LARGE_PAGE_LEN } else { LARGE_PAGE_LEN / 2 };
        let middle = first + page * LARGE_PAGE_LEN + LARGE_PAGE_LEN / 2;
        let _ = open.mapping.advise_range(Advice::DontDump, middle, len);
    }
}

/// Maps a file, or reads it if it cannot be mapped, as a pipe cannot.
///
/// The mapping is copy-on-write, because the compiler emits some kernels that write to a constant,
/// as when one behind an optimisation barrier is updated.
///
/// # Safety
///
/// The file must not change while the bytes are alive.
pub(crate) unsafe fn map(path: &Path, expected: Expected) -> Result<Bytes> {
    let open = || -> io::Result<Bytes> {
        let file = File::open(path)?;
        // SAFETY: the caller promises that the file does not change.
        match unsafe { MmapOptions::new().no_reserve_swap().map_copy(&file) } {
            Ok(mapping) if !mapping.is_empty() => {
                // Kernels stream through weights faster in large pages. Not every system has them.
                let _ = mapping.advise(Advice::HugePage);
                Ok(Bytes::from_owner(Mapped::new(mapping, file)))
            }
            _ => Ok(stream::read(file, expected)?.into()),
        }
    };
    open().map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kilobytes of the mapping that starts here which are in the process's memory.
    fn resident(start: *const u8) -> usize {
        let all = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, ours) = all.split_once(&format!("\n{:x}-", start.addr())).unwrap();
        ours.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    #[test]
    fn a_copy_leaves_a_mapping_untouched() {
        let (folder, data) =
            (trunnion_testkit::temp_dir(), (0..251).collect::<Vec<u8>>().repeat(4000));
        let path = folder.path().join("weights");
        std::fs::write(&path, &data).unwrap();
        // SAFETY: nothing changes the file.
        let mapped = unsafe { map(&path, Expected::Parameters) }.unwrap();
        for source in [&mapped[3..], &mapped[3..9], &data[3..]] {
            let mut target = vec![0; source.len()];
            copy(&mut target, source);
            assert!(target == data[3..][..source.len()]);
        }
        assert_eq!(resident(mapped.as_ptr()), 0);
    }
}
