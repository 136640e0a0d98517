//! Clang's offload bundle: one module, compiled for several chips.

use std::borrow::Cow;
use std::ops::Range;

use super::Isa;
use crate::cursor::{Cursor, range};
use crate::unpack::{Method, unpack};
use crate::{Error, Result};

/// An offload bundle whose entries all lie inside it.
#[derive(Clone, Debug)]
pub struct Bundle<'a> {
    bytes: Cow<'a, [u8]>,
    entries: Vec<(Isa, Range<usize>)>,
}

const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";

impl<'a> Bundle<'a> {
    /// Whether `bytes` start as one does.
    pub fn is_at(bytes: &[u8]) -> bool {
        bytes.starts_with(PLAIN) || bytes.starts_with(COMPRESSED)
    }

    /// Reads the bundle that `bytes` start with, compressed or not.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let read = || {
            let bytes: Cow<'_, [u8]> =
                if bytes.starts_with(COMPRESSED) { expand(bytes)?.into() } else { bytes.into() };
            Ok(Self { entries: entries(&bytes)?, bytes })
        };
        read().map_err(|error: Error| error.within("the offload bundle"))
    }

    /// What its code objects are for.
    pub fn targets(&self) -> impl Iterator<Item = &Isa> {
        self.entries.iter().map(|(isa, _)| isa)
    }

    /// The code object that `runs` accepts. One for an exact chip comes before a generic one.
    pub fn best(&self, runs: impl Fn(&Isa) -> bool) -> Option<&[u8]> {
        let runnable = self.entries.iter().filter(|(isa, _)| runs(isa));
        let (_, place) = runnable.min_by_key(|(isa, _)| isa.chip().ends_with("generic"))?;
        Some(&self.bytes[place.clone()])
    }
}

/// Those for AMD's GPUs. Each is named as in `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`.
fn entries(bytes: &[u8]) -> Result<Vec<(Isa, Range<usize>)>> {
    let (mut table, mut entries) = (Cursor::new(bytes, 0), Vec::new());
    if table.take(PLAIN.len() as u64)? != PLAIN {
        return Err(Error::new("it does not start with __CLANG_OFFLOAD_BUNDLE__"));
    }
    for _ in 0..table.read::<u64>()? {
        let [offset, len, name_len]: [u64; 3] = table.read()?;
        let (name, code) = (table.take(name_len)?, range(bytes, offset, len)?);
        let name = String::from_utf8_lossy(name);
        let isa = name.find("-gfx").and_then(|start| Isa::parse(&name[start + 1..]));
        entries.extend(isa.map(|isa| (isa, offset as usize..offset as usize + code.len())));
    }
    Ok(entries)
}

fn expand(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut header = Cursor::new(bytes, COMPRESSED.len() as u64);
    let [version, method]: [u16; 2] = header.read()?;
    let [total_len, expanded_len] = match version {
        1 => [bytes.len() as u64, header.read::<u32>()?.into()],
        2 => header.read::<[u32; 2]>()?.map(u64::from),
        3 => header.read()?,
        _ => return Err(Error::new(format!("it has version {version}, and 1 to 3 are known"))),
    };
    let method = match method {
        0 => Method::Zlib,
        1 => Method::Zstd,
        _ => return Err(Error::new(format!("it is compressed by the unknown method {method}"))),
    };
    let _hash: u64 = header.read()?;
    let packed = header.take(total_len.saturating_sub(header.position()))?;
    unpack(method, packed, expanded_len)
}
