//! Mapped files, and copies from them that go through the file and not the mapping.

mod checksum;
mod deferred;
mod parallel;
mod read;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub(crate) use checksum::crc32;
pub(crate) use deferred::{Deferred, Weights};
use memmap2::{Advice, MmapMut, MmapOptions};
pub(crate) use read::{Pages, read};
use trunnion_formats::stream::Expected;
use trunnion_hal::error;
use trunnion_hal::internal::Mutex;

use crate::{Error, Result};

/// A shorter file is not kept open, as its whole mapping takes little memory.
const MIN_OPEN_LEN: usize = 64 << 10;

/// A process may open only so many files, and a model may have a file for each weight.
const MAX_OPEN_FILES: usize = 64;

/// Live mappings with their files, by where they start.
static OPEN: Mutex<BTreeMap<usize, Arc<Open>>> = Mutex::for_static(BTreeMap::new());

struct Open {
    mapping: Arc<MmapMut>,
    file: File,
    /// Why a [`copy`] first failed to read the file.
    failure: OnceLock<io::Error>,
}

impl Open {
    fn new(mapping: MmapMut, file: File) -> Arc<Self> {
        Arc::new(Self { mapping: Arc::new(mapping), file, failure: OnceLock::new() })
    }

    /// Lets [`copy`] find the file, unless `max_files` are open already.
    fn register(self: &Arc<Self>, max_files: usize) -> bool {
        let mut all = OPEN.lock();
        let has_room = all.len() < max_files;
        if has_room {
            all.insert(self.mapping.as_ptr().addr(), self.clone());
        }
        has_room
    }

    /// The one that holds these bytes, and their offset in it.
    fn holding(bytes: &[u8]) -> Option<(Arc<Self>, usize)> {
        let (all, at) = (OPEN.lock(), bytes.as_ptr().addr());
        let (start, open) = all.range(..=at).next_back()?;
        (at - start + bytes.len() <= open.mapping.len()).then(|| (open.clone(), at - start))
    }
}

struct Mapped(Arc<MmapMut>);

fn unregister(mapping: &MmapMut) {
    OPEN.lock().remove(&mapping.as_ptr().addr());
}

fn cannot_read(path: &Path, cause: io::Error) -> Error {
    error!(Io, "cannot read {}: {cause}", path.display()).with_source(cause)
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        unregister(&self.0);
    }
}

/// As `copy_from_slice`. Bytes of a mapped file are read from the file, so that a weight which is
/// copied is not in the process's memory a second time. That goes for the shortest too: to touch one
/// byte can bring in the 2 MiB around it.
pub(crate) fn copy(target: &mut [u8], source: &[u8]) {
    if let Some((open, offset)) = Open::holding(source) {
        let Err(failure) = open.file.read_exact_at(target, offset as u64) else { return };
        open.failure.get_or_init(|| failure);
    }
    target.copy_from_slice(source);
}

/// Asks for huge pages, in which kernels stream through weights faster. Not every system has them.
fn prefer_huge_pages(mapping: &MmapMut) {
    if let Err(cause) = mapping.advise(Advice::HugePage) {
        tracing::debug!("a mapping of {} bytes gets no huge pages: {cause}", mapping.len());
    }
}

/// A file's bytes.
pub(crate) enum Contents {
    Mapped(Bytes),
    Read(Pages),
}

impl Contents {
    pub(crate) fn bytes(&self) -> Bytes {
        match self {
            Self::Mapped(bytes) => bytes.clone(),
            Self::Read(pages) => pages.bytes(),
        }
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
pub(crate) unsafe fn map(path: &Path, expected: Expected) -> Result<Contents> {
    let file = File::open(path).map_err(|cause| cannot_read(path, cause))?;
    // SAFETY: the caller promises that the file does not change.
    match unsafe { MmapOptions::new().no_reserve_swap().map_copy(&file) } {
        Ok(mapping) if !mapping.is_empty() => {
            prefer_huge_pages(&mapping);
            let open = Open::new(mapping, file);
            if open.mapping.len() >= MIN_OPEN_LEN {
                open.register(MAX_OPEN_FILES);
            }
            Ok(Contents::Mapped(Bytes::from_owner(Mapped(open.mapping.clone()))))
        }
        outcome => {
            if let Err(cause) = outcome {
                tracing::debug!("reading {}, because it cannot be mapped: {cause}", path.display());
            }
            read::read_open(&file, path, expected).map(Contents::Read)
        }
    }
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
    fn a_copy_or_a_checksum_leaves_a_mapping_untouched() {
        let (folder, data) =
            (trunnion_testkit::temp_dir(), (0..251).collect::<Vec<u8>>().repeat(4000));
        let path = folder.path().join("weights");
        std::fs::write(&path, &data).unwrap();
        // SAFETY: nothing changes the file.
        let mapped = unsafe { map(&path, Expected::Parameters) }.unwrap().bytes();
        for source in [&mapped[3..], &mapped[3..9], &data[3..]] {
            let mut target = vec![0; source.len()];
            copy(&mut target, source);
            assert!(target == data[3..][..source.len()]);
        }
        assert_eq!(crc32(&mapped[3..]), crc32fast::hash(&data[3..]));
        assert_eq!(resident(mapped.as_ptr()), 0);
    }
}
