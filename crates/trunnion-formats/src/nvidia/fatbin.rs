//! Fatbins: one module, compiled for several GPU architectures.

use std::borrow::Cow;

use super::Target;
use super::ptx::Architecture;
use crate::cursor::{Cursor, range};
use crate::kernel::Library;
use crate::unpack::{Method, unpack};
use crate::{Error, Result};

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;

const MIN_ENTRY_HEADER_LEN: u32 = 64;

const FLAG_LZ4: u64 = 1 << 13;
const FLAG_ZSTD: u64 = 1 << 15;
const FLAG_EXACT_ARCHITECTURE: u64 = 1 << 20;
const FLAG_FAMILY: u64 = 1 << 21;

/// A fatbin whose entries have been bounds-checked.
#[derive(Clone, Debug)]
pub struct Fatbin<'a>(Vec<Entry<'a>>);

#[derive(Clone, Debug)]
struct Entry<'a> {
    target: Target,
    bytes: &'a [u8],
    /// The compression method and the decompressed length, if the entry is compressed.
    compression: Option<(Method, u64)>,
}

impl<'a> Fatbin<'a> {
    /// The magic number at the start of a fatbin.
    pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

    /// Parses the fatbin at the start of `bytes`.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Cursor::new(bytes, 0);
        let (magic, version, header_len, len): ([u8; 4], u16, u16, u64) =
            (header.read()?, header.read()?, header.read()?, header.read()?);
        if magic != Self::MAGIC || version != 1 {
            return Err(Error::new("not a fatbin of version 1"));
        }
        let mut rest = range(bytes, header_len.into(), len)?;
        let mut entries = Vec::new();
        for index in 0.. {
            if rest.is_empty() {
                break;
            }
            let entry = Entry::take(&mut rest);
            entries.extend(entry.map_err(|e| e.within(format_args!("fatbin entry {index}")))?);
        }
        Ok(Self(entries))
    }

    /// Returns the target of each PTX or cubin entry.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.0.iter().map(|entry| entry.target)
    }

    /// Parses the newest cubin that `gpu` can run, or else the newest PTX that it can run.
    pub fn best_for(&self, gpu: Architecture) -> Option<Result<Library<'a>>> {
        let preference = |entry: &&Entry<'_>| match entry.target {
            Target::Ptx(target) => (false, target),
            Target::Cubin(target) => (true, target),
        };
        let entry =
            self.0.iter().filter(|entry| entry.target.runs_on(gpu)).max_by_key(preference)?;
        Some(entry.read(gpu).map_err(|e| e.within(format_args!("the fatbin's {}", entry.target))))
    }
}

impl<'a> Entry<'a> {
    /// Consumes the entry at the start of `rest`. Returns `None` for an entry that is neither PTX
    /// nor a cubin, such as IR for the linker.
    fn take(rest: &mut &'a [u8]) -> Result<Option<Self>> {
        let field = |offset| Cursor::new(rest, offset);
        let (kind, header_len, len): (u16, u32, u64) =
            (field(0).read()?, field(4).read()?, field(8).read()?);
        let (compressed_len, number, flags, decompressed_len): (u32, u32, u64, u64) =
            (field(16).read()?, field(28).read()?, field(40).read()?, field(56).read()?);
        if header_len < MIN_ENTRY_HEADER_LEN {
            return Err(Error::new(format!("the header has only {header_len} bytes")));
        }
        let padded = range(rest, header_len.into(), len)?;
        *rest = &rest[header_len as usize + padded.len()..];

        let architecture = match Architecture::new(number / 10, number % 10) {
            plain if flags & FLAG_EXACT_ARCHITECTURE != 0 => plain.exactly(),
            plain if flags & FLAG_FAMILY != 0 => plain.and_family(),
            plain => plain,
        };
        let target = match kind {
            KIND_PTX => Target::Ptx(architecture),
            KIND_CUBIN => Target::Cubin(architecture),
            _ => return Ok(None),
        };
        let compression = [(FLAG_LZ4, Method::Lz4), (FLAG_ZSTD, Method::Zstd)]
            .into_iter()
            .find_map(|(flag, method)| (flags & flag != 0).then_some((method, decompressed_len)));
        let bytes =
            if compression.is_some() { range(padded, 0, compressed_len.into())? } else { padded };
        Ok(Some(Self { target, bytes, compression }))
    }

    fn read(&self, gpu: Architecture) -> Result<Library<'a>> {
        let code = match self.compression {
            Some((method, len)) => Cow::Owned(unpack(method, self.bytes, len)?),
            None => Cow::Borrowed(self.bytes),
        };
        let actual = Target::of(&code)?;
        if !actual.runs_on(gpu) {
            return Err(Error::new(format!("the entry actually holds {actual}")));
        }
        match code {
            Cow::Borrowed(code) => super::read(code),
            Cow::Owned(code) => super::read(&code).map(Library::into_owned),
        }
    }
}
