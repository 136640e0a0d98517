//! The entries of a zip archive, and their checksums.

use std::fmt::Display;

use bytes::Bytes;
use rawzip::{CompressionMethod, ZipArchive};

use crate::{Error, Result, fallible};

/// One file of an archive.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    /// The entry's possibly compressed data, shared with the archive's bytes.
    pub(crate) stored: Bytes,
    pub(crate) method: CompressionMethod,
    /// The length after decompression. `crc` is also of the decompressed data.
    pub(crate) len: u64,
    pub(crate) crc: u32,
}

pub(crate) fn damaged(cause: impl Display) -> Error {
    Error::new(format!(
        "the file, a zip archive, is cut short or damaged ({cause}); copy or make it again"
    ))
}

pub(crate) fn is_archive(file: &[u8]) -> bool {
    matches!(file, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

/// Sets the checksum of each entry of an archive without compression to that of its data.
pub(crate) fn update_checksums(file: &mut [u8]) -> Result<()> {
    /// The checksum's offset in a local header, and in a header of the central directory.
    const OFFSETS: [u64; 2] = [14, 16];
    let archive = ZipArchive::from_slice(&*file).map_err(damaged)?;
    let mut directory = archive.entries();
    let mut fields = Vec::new();
    while let Some(entry) = directory.next_entry().map_err(damaged)? {
        let crc = crc32fast::hash(archive.get_entry(entry.wayfinder()).map_err(damaged)?.data());
        let headers = [entry.local_header_offset(), entry.central_directory_offset()];
        fields.extend(headers.iter().zip(OFFSETS).map(|(start, offset)| (start + offset, crc)));
    }
    for (at, crc) in fields {
        file[at as usize..][..size_of::<u32>()].copy_from_slice(&crc.to_le_bytes());
    }
    Ok(())
}

pub(crate) fn entries(file: &Bytes) -> Result<Vec<Entry>> {
    let archive = ZipArchive::from_slice(&file[..]).map_err(damaged)?;
    let mut directory = archive.entries();
    let mut entries = Vec::new();
    let mut unclaimed = file.len();
    while let Some(entry) = directory.next_entry().map_err(damaged)? {
        let stored = archive.get_entry(entry.wayfinder()).map_err(damaged)?.data();
        // Entries that overlap could inflate to any total size.
        unclaimed =
            unclaimed.checked_sub(stored.len()).ok_or_else(|| damaged("entries overlap"))?;
        let entry = Entry {
            name: String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(),
            stored: file.slice_ref(stored),
            method: entry.compression_method(),
            len: entry.uncompressed_size_hint(),
            crc: entry.crc32(),
        };
        fallible::push(&mut entries, entry)?;
    }
    if entries.len() as u64 != archive.entries_hint() {
        return Err(damaged("the central directory's entry count is wrong"));
    }
    Ok(entries)
}
