//! Moves bytes to another allocation without holding them twice.

/// Large enough for the allocator to return each chunk's pages to the operating system.
const CHUNK_LEN: usize = 32 << 20;

/// Passes each chunk of `bytes` to `write` with its offset, last chunk first, and frees the chunk.
pub fn move_bytes(mut bytes: Vec<u8>, mut write: impl FnMut(usize, &[u8])) {
    while !bytes.is_empty() {
        let start = bytes.len().saturating_sub(CHUNK_LEN);
        write(start, &bytes[start..]);
        bytes.truncate(start);
        bytes.shrink_to_fit();
    }
}
