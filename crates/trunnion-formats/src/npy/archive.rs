//! Unpacks the members of an `.npz`, which is a zip of `.npy` files.

use bytes::Bytes;
use rawzip::CompressionMethod;

use crate::zip::{Entry, damaged};
use crate::{Error, Result};

pub(super) fn unpack(member: &Entry) -> Result<Bytes> {
    let contents = match member.method {
        CompressionMethod::STORE => member.stored.clone(),
        CompressionMethod::DEFLATE => {
            // The buffer grows with what is really inflated, so a false length costs nothing.
            let limit = usize::try_from(member.len).unwrap_or(usize::MAX);
            let inflated =
                miniz_oxide::inflate::decompress_to_vec_with_limit(&member.stored, limit);
            inflated.map_err(damaged)?.into()
        }
        other => {
            return Err(Error::new(format!(
                "the compression method is {other:?}; save the arrays with numpy.savez or \
                 numpy.savez_compressed"
            )));
        }
    };
    if contents.len() as u64 != member.len || crc32fast::hash(&contents) != member.crc {
        return Err(damaged("the length or the checksum is wrong"));
    }
    Ok(contents)
}
