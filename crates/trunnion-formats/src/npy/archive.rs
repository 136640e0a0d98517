//! Unpacks the members of an `.npz`, which is a zip of `.npy` files.

use bytes::Bytes;
use rawzip::CompressionMethod;

use crate::unpack::inflate;
use crate::zip::{Entry, damaged};
use crate::{Error, Result};

pub(super) fn unpack(member: &Entry) -> Result<Bytes> {
    let contents = match member.method {
        CompressionMethod::STORE => member.stored.clone(),
        CompressionMethod::DEFLATE => {
            let limit = usize::try_from(member.len).unwrap_or(usize::MAX);
            let inflated = inflate(&member.stored, 0, limit)?;
            inflated.ok_or_else(|| damaged("the data cannot be inflated"))?.into()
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
