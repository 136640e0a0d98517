//! Expands the compressed parts of vendors' containers.

use std::io::Read;

use crate::{Error, Result};

/// No byte of LZ4 stands for more than this many.
const LZ4_MAX_RATIO: usize = 255;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    Lz4,
    Zlib,
    Zstd,
}

/// The `len` bytes that `packed` stands for. Memory follows what is there, not what `len` claims.
pub(crate) fn unpack(method: Method, packed: &[u8], len: u64) -> Result<Vec<u8>> {
    let limit = usize::try_from(len).unwrap_or(usize::MAX);
    let expanded = match method {
        Method::Lz4 => {
            let room = limit.min(packed.len().saturating_mul(LZ4_MAX_RATIO));
            lz4_flex::block::decompress(packed, room).map_err(|error| error.to_string())
        }
        Method::Zlib => miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, limit)
            .map_err(|error| error.to_string()),
        Method::Zstd => zstd(packed, len).map_err(|error| error.to_string()),
    };
    let fault = match expanded {
        Ok(bytes) if bytes.len() == limit => return Ok(bytes),
        Ok(bytes) => format!("it gives {} bytes, not {len}", bytes.len()),
        Err(cause) => cause,
    };
    Err(Error::new(format!("its {method:?} data is damaged: {fault}")))
}

fn zstd(packed: &[u8], len: u64) -> std::result::Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    let decoder = ruzstd::decoding::StreamingDecoder::new(packed)?;
    decoder.take(len.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
