//! The CRC-32 of weights.

use crc32fast::Hasher;

use super::parallel::{self, PIECE_LEN};
use super::{Open, copy};

/// Small enough to stay in a core's cache between the read and the hash.
const BUFFER_LEN: usize = 128 << 10;

/// Bytes of a mapped file are read from the file, so checking them does not make them resident.
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    let is_mapped = Open::holding(bytes).is_some();
    let mut hashers = vec![Hasher::new(); bytes.len().div_ceil(PIECE_LEN)];
    parallel::for_each(
        bytes.chunks(PIECE_LEN).zip(&mut hashers),
        bytes.len(),
        |(piece, hasher)| {
            if !is_mapped {
                return hasher.update(piece);
            }
            let mut buffer = vec![0; BUFFER_LEN.min(piece.len())];
            for part in piece.chunks(BUFFER_LEN) {
                copy(&mut buffer[..part.len()], part);
                hasher.update(&buffer[..part.len()]);
            }
        },
    );
    let mut whole = Hasher::new();
    hashers.iter().for_each(|piece| whole.combine(piece));
    whole.finalize()
}

#[test]
fn pieces_combine_to_the_checksum_of_the_whole() {
    let bytes = (0..251).collect::<Vec<u8>>().repeat(5 * PIECE_LEN / 251);
    assert_eq!(crc32(&bytes), crc32fast::hash(&bytes));
    assert_eq!(crc32(b"123456789"), 0xCBF4_3926);
}
