//! The CRC-32 of weights.

use crc32fast::Hasher;

use super::parallel::{self, CHUNK_LEN};
use super::{OpenFile, copy};

/// Small enough to stay in a core's cache between the read and the hash.
const BUFFER_LEN: usize = 128 << 10;

/// Computes the CRC-32 of `bytes`. Mapped bytes are read from their file, so that verifying them
/// does not make them resident.
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    let is_mapped = OpenFile::containing(bytes).is_some();
    let mut hashers = vec![Hasher::new(); bytes.len().div_ceil(CHUNK_LEN)];
    parallel::for_each(
        bytes.chunks(CHUNK_LEN).zip(&mut hashers),
        bytes.len(),
        |(chunk, hasher)| {
            if !is_mapped {
                return hasher.update(chunk);
            }
            let mut buffer = vec![0; BUFFER_LEN.min(chunk.len())];
            for part in chunk.chunks(BUFFER_LEN) {
                copy(&mut buffer[..part.len()], part);
                hasher.update(&buffer[..part.len()]);
            }
        },
    );
    let mut whole = Hasher::new();
    hashers.iter().for_each(|chunk| whole.combine(chunk));
    whole.finalize()
}

#[test]
fn chunk_checksums_combine_to_the_checksum_of_the_whole() {
    let bytes = (0..251).collect::<Vec<u8>>().repeat(5 * CHUNK_LEN / 251);
    assert_eq!(crc32(&bytes), crc32fast::hash(&bytes));
    assert_eq!(crc32(b"123456789"), 0xCBF4_3926);
}
