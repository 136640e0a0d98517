//! A hash that identifies a file by its contents.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use blake3::{Hash, Hasher};

use super::cannot_read;
use super::parallel::{self, CHUNK_LEN};
use crate::Result;

/// Small enough to stay in a core's cache between the read and the hash.
const BUFFER_LEN: usize = 128 << 10;

/// Hashes a regular file on several threads. The result is the hash of its chunks' hashes.
pub(crate) fn digest(path: &Path) -> Result<Hash> {
    let hash = || {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let len = metadata.len() as usize;
        let mut hashes = vec![[0; blake3::OUT_LEN]; len.div_ceil(CHUNK_LEN)];
        let failure = OnceLock::new();
        parallel::for_each(hashes.iter_mut().enumerate(), len, |(index, hash)| {
            let start = index * CHUNK_LEN;
            match hash_range(&file, start, len.min(start + CHUNK_LEN)) {
                Ok(chunk_hash) => *hash = chunk_hash.into(),
                Err(cause) => drop(failure.set(cause)),
            }
        });
        failure.into_inner().map_or_else(|| Ok(blake3::hash(hashes.as_flattened())), Err)
    };
    let hash = hash().map_err(|cause| cannot_read(path, cause))?;
    // A cancelled caller skips chunks.
    trunnion_hal::cancel::check().map(|()| hash)
}

fn hash_range(file: &File, start: usize, end: usize) -> io::Result<Hash> {
    let mut hasher = Hasher::new();
    let mut buffer = vec![0; BUFFER_LEN.min(end - start)];
    for offset in (start..end).step_by(BUFFER_LEN) {
        let part = &mut buffer[..BUFFER_LEN.min(end - offset)];
        file.read_exact_at(part, offset as u64)?;
        hasher.update(part);
    }
    Ok(hasher.finalize())
}
