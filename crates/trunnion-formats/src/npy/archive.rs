//! Finds and unpacks the members of an `.npz`, which is a zip of `.npy` files.

use bytes::Bytes;
use rawzip::{CompressionMethod, ZipArchive};

use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    stored: Bytes,
    method: CompressionMethod,
    len: u64,
    crc: u32,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the .npz file is cut short or damaged: {cause}"))
}

pub(super) fn members(file: &Bytes) -> Result<Vec<Member>> {
    let archive = ZipArchive::from_slice(&file[..]).map_err(damaged)?;
    let mut entries = archive.entries();
    let mut members = Vec::new();
    let mut unclaimed = file.len();
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let stored = archive.get_entry(entry.wayfinder()).map_err(damaged)?.data();
        // Members that shared their bytes could inflate to any size.
        unclaimed =
            unclaimed.checked_sub(stored.len()).ok_or_else(|| damaged("members overlap"))?;
        members.push(Member {
            name: String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(),
            stored: file.slice_ref(stored),
            method: entry.compression_method(),
            len: entry.uncompressed_size_hint(),
            crc: entry.crc32(),
        });
    }
    if members.len() as u64 != archive.entries_hint() {
        return Err(damaged("its directory does not list as many members as it claims"));
    }
    Ok(members)
}

impl Member {
    pub(super) fn contents(&self) -> Result<Bytes> {
        let contents = match self.method {
            CompressionMethod::STORE => self.stored.clone(),
            CompressionMethod::DEFLATE => {
                // The buffer grows with what is really inflated, so a false length costs nothing.
                let limit = usize::try_from(self.len).unwrap_or(usize::MAX);
                let inflated =
                    miniz_oxide::inflate::decompress_to_vec_with_limit(&self.stored, limit);
                inflated.map_err(damaged)?.into()
            }
            other => {
                return Err(Error::new(format!(
                    "the compression method is {other:?}; save the arrays with numpy.savez or \
                     numpy.savez_compressed"
                )));
            }
        };
        if contents.len() as u64 != self.len || rawzip::crc32(&contents) != self.crc {
            return Err(damaged("the length or the checksum is wrong"));
        }
        Ok(contents)
    }
}
