//! Decompresses the parts of vendors' containers and of `.npz` files.

use std::io::Read;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use crate::{Error, Result, fallible};

/// The highest compression ratio that LZ4 can reach.
const LZ4_MAX_RATIO: usize = 255;

/// The limit on decompressed data. Zstandard's ratio is unbounded, so the input's size is no limit.
const MAX_UNPACKED_LEN: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    Lz4,
    Zlib,
    Zstd,
}

/// Decompresses `packed`, which must yield exactly `len` bytes. Memory use is bounded by the actual
/// data, not by the `len` that the file claims.
pub(crate) fn unpack(method: Method, packed: &[u8], len: u64) -> Result<Vec<u8>> {
    if len > MAX_UNPACKED_LEN {
        return Err(Error::new(format!(
            "the {method:?} data claims to hold {len} bytes, and the limit is {MAX_UNPACKED_LEN}"
        )));
    }
    let limit = len as usize;
    let decompressed = match method {
        Method::Lz4 => {
            let capacity = limit.min(packed.len().saturating_mul(LZ4_MAX_RATIO));
            let mut bytes = fallible::with_capacity(capacity, "of decompressed LZ4 data")?;
            bytes.resize(capacity, 0);
            let len = lz4_flex::block::decompress_into(packed, &mut bytes);
            len.map(|len| bytes.truncate(len)).map(|()| bytes).map_err(|error| error.to_string())
        }
        Method::Zlib => inflate(packed, inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER, limit)?
            .ok_or_else(|| "the stream cannot be inflated".into()),
        Method::Zstd => zstd(packed, len).map_err(|error| error.to_string()),
    };
    let problem = match decompressed {
        Ok(bytes) if bytes.len() == limit => return Ok(bytes),
        Ok(bytes) => format!("the stream holds {} bytes, not {len}", bytes.len()),
        Err(cause) => cause,
    };
    Err(Error::new(format!("the {method:?} data is damaged: {problem}")))
}

/// Inflates at most `limit` bytes, or returns `None` if the data is corrupt. The buffer grows with
/// the actual output, so an exaggerated limit costs nothing. Running out of memory is an error.
pub(crate) fn inflate(mut packed: &[u8], flags: u32, limit: usize) -> Result<Option<Vec<u8>>> {
    let flags = flags | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    let mut state = Box::<DecompressorOxide>::default();
    let mut bytes = Vec::new();
    let mut len = 0;
    loop {
        let capacity = (2 * bytes.len().max(packed.len()).max(1)).min(limit);
        bytes.try_reserve_exact(capacity - bytes.len()).map_err(|_| {
            Error::new(format!("there is no memory for the {limit} bytes of inflated data"))
        })?;
        bytes.resize(capacity, 0);
        let (status, read, written) = decompress(&mut state, packed, &mut bytes, len, flags);
        (packed, len) = (packed.get(read..).unwrap_or_default(), len + written);
        match status {
            TINFLStatus::HasMoreOutput if capacity < limit => {}
            TINFLStatus::Done => {
                bytes.truncate(len);
                return Ok(Some(bytes));
            }
            _ => return Ok(None),
        }
    }
}

fn zstd(packed: &[u8], len: u64) -> std::result::Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    let decoder = ruzstd::decoding::StreamingDecoder::new(packed)?;
    decoder.take(len.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
