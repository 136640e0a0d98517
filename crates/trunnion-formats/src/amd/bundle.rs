//! Clang's offload bundle: one module, compiled for several GPU architectures.

use std::borrow::Cow;
use std::ops::Range;

use super::Isa;
use crate::cursor::{Cursor, range};
use crate::unpack::{Method, unpack};
use crate::{Error, Result};

/// An offload bundle whose entries have been bounds-checked.
#[derive(Clone, Debug)]
pub struct Bundle<'a> {
    bytes: Cow<'a, [u8]>,
    entries: Vec<(Isa, Range<usize>)>,
}

const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";

impl<'a> Bundle<'a> {
    /// Returns whether `bytes` start with the magic number of a bundle.
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(PLAIN) || bytes.starts_with(COMPRESSED)
    }

    /// Parses the bundle at the start of `bytes`, decompressing it if needed.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let read = || {
            let bytes: Cow<'_, [u8]> = if bytes.starts_with(COMPRESSED) {
                decompress(bytes)?.into()
            } else {
                bytes.into()
            };
            Ok(Self { entries: entries(&bytes)?, bytes })
        };
        read().map_err(|error: Error| error.within("the offload bundle"))
    }

    /// Returns the target of each code object.
    pub fn targets(&self) -> impl Iterator<Item = &Isa> {
        self.entries.iter().map(|(isa, _)| isa)
    }

    /// Returns a code object whose target `runs` accepts, preferring an exact architecture to a
    /// generic one.
    pub fn best(&self, runs: impl Fn(&Isa) -> bool) -> Option<&[u8]> {
        let runnable = self.entries.iter().filter(|(isa, _)| runs(isa));
        let (_, code) = runnable.min_by_key(|(isa, _)| isa.chip().ends_with("generic"))?;
        Some(&self.bytes[code.clone()])
    }
}

/// Returns the entries for AMD GPUs, which have names such as
/// `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`.
fn entries(bytes: &[u8]) -> Result<Vec<(Isa, Range<usize>)>> {
    let mut table = Cursor::new(bytes, 0);
    let mut entries = Vec::new();
    if table.take(PLAIN.len() as u64)? != PLAIN {
        return Err(Error::new("the data does not start with __CLANG_OFFLOAD_BUNDLE__"));
    }
    for _ in 0..table.read::<u64>()? {
        let [offset, len, name_len]: [u64; 3] = table.read()?;
        let name = table.take(name_len)?;
        let code = range(bytes, offset, len)?;
        let name = String::from_utf8_lossy(name);
        let isa = name.find("-gfx").and_then(|start| Isa::parse(&name[start + 1..]));
        entries.extend(isa.map(|isa| (isa, offset as usize..offset as usize + code.len())));
    }
    Ok(entries)
}

fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut header = Cursor::new(bytes, COMPRESSED.len() as u64);
    let [version, method]: [u16; 2] = header.read()?;
    let [total_len, decompressed_len] = match version {
        1 => [bytes.len() as u64, header.read::<u32>()?.into()],
        2 => header.read::<[u32; 2]>()?.map(u64::from),
        3 => header.read()?,
        _ => return Err(Error::new(format!("the header has version {version}; expected 1 to 3"))),
    };
    let method = match method {
        0 => Method::Zlib,
        1 => Method::Zstd,
        _ => return Err(Error::new(format!("compression method {method} is unknown"))),
    };
    let _hash: u64 = header.read()?;
    let compressed = header.take(total_len.saturating_sub(header.position()))?;
    unpack(method, compressed, decompressed_len)
}
