//! Expands the compressed parts of vendors' containers.

use std::io::Read;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use crate::{Error, Result, fallible};

/// No byte of LZ4 stands for more than this many.
const LZ4_MAX_RATIO: usize = 255;

/// A few bytes of Zstandard can stand for any number.
const MAX_UNPACKED_LEN: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    Lz4,
    Zlib,
    Zstd,
}

/// The `len` bytes that `packed` stands for. Memory follows what is there, not what `len` claims.
pub(crate) fn unpack(method: Method, packed: &[u8], len: u64) -> Result<Vec<u8>> {
    if len > MAX_UNPACKED_LEN {
        return Err(Error::new(format!(
            "its {method:?} data claims to hold {len} bytes, and the limit is {MAX_UNPACKED_LEN}"
        )));
    }
    let limit = len as usize;
    let expanded = match method {
        Method::Lz4 => {
            let room = limit.min(packed.len().saturating_mul(LZ4_MAX_RATIO));
            let mut bytes = fallible::with_capacity(room, "that its LZ4 data expands to")?;
            bytes.resize(room, 0);
            let len = lz4_flex::block::decompress_into(packed, &mut bytes);
            len.map(|len| bytes.truncate(len)).map(|()| bytes).map_err(|error| error.to_string())
        }
        Method::Zlib => inflate(packed, inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER, limit)?
            .ok_or_else(|| "it cannot be inflated".into()),
        Method::Zstd => zstd(packed, len).map_err(|error| error.to_string()),
    };
    let fault = match expanded {
        Ok(bytes) if bytes.len() == limit => return Ok(bytes),
        Ok(bytes) => format!("it gives {} bytes, not {len}", bytes.len()),
        Err(cause) => cause,
    };
    Err(Error::new(format!("its {method:?} data is damaged: {fault}")))
}

/// At most `limit` bytes, or `None` if the data is damaged. The buffer grows with what is really
/// inflated, so a false limit costs nothing; and running out of memory is an error.
pub(crate) fn inflate(mut packed: &[u8], flags: u32, limit: usize) -> Result<Option<Vec<u8>>> {
    let flags = flags | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    let (mut state, mut bytes, mut len) = (Box::<DecompressorOxide>::default(), Vec::new(), 0);
    loop {
        let room = (2 * bytes.len().max(packed.len()).max(1)).min(limit);
        bytes.try_reserve_exact(room - bytes.len()).map_err(|_| {
            Error::new(format!("there is no memory for the {limit} bytes that it inflates to"))
        })?;
        bytes.resize(room, 0);
        let (status, read, written) = decompress(&mut state, packed, &mut bytes, len, flags);
        (packed, len) = (packed.get(read..).unwrap_or_default(), len + written);
        match status {
            TINFLStatus::HasMoreOutput if room < limit => {}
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
