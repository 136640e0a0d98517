//! A fatbin: one module, compiled for several chips.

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
const FLAG_EXACT_CHIP: u64 = 1 << 20;
const FLAG_FAMILY: u64 = 1 << 21;

/// A fatbin whose entries all lie inside it.
#[derive(Clone, Debug)]
pub struct Fatbin<'a>(Vec<Entry<'a>>);

#[derive(Clone, Debug)]
struct Entry<'a> {
    target: Target,
    bytes: &'a [u8],
    /// How it is compressed, and from what length.
    packing: Option<(Method, u64)>,
}

impl<'a> Fatbin<'a> {
    /// The bytes that it starts with.
    pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

    /// Reads the fatbin that `bytes` start with.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Cursor::new(bytes, 0);
        let (magic, version, header_len, len): ([u8; 4], u16, u16, u64) =
            (header.read()?, header.read()?, header.read()?, header.read()?);
        if magic != Self::MAGIC || version != 1 {
            return Err(Error::new("not a fatbin of version 1"));
        }
        let (mut rest, mut entries) = (range(bytes, header_len.into(), len)?, Vec::new());
        for index in 0.. {
            if rest.is_empty() {
                break;
            }
            let entry = Entry::take(&mut rest);
            entries.extend(entry.map_err(|e| e.within(format_args!("fatbin entry {index}")))?);
        }
        Ok(Self(entries))
    }

    /// What its PTX and its cubins are for.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.0.iter().map(|entry| entry.target)
    }

    /// Reads the newest cubin that a chip can run, or else the newest such PTX.
    pub fn best_for(&self, chip: Architecture) -> Option<Result<Library<'a>>> {
        let merit = |entry: &&Entry<'_>| match entry.target {
            Target::Ptx(target) => (false, target),
            Target::Cubin(target) => (true, target),
        };
        let entry = self.0.iter().filter(|entry| entry.target.runs_on(chip)).max_by_key(merit)?;
        Some(entry.read(chip).map_err(|e| e.within(format_args!("the fatbin's {}", entry.target))))
    }
}

impl<'a> Entry<'a> {
    /// Takes an entry off the front. One of another kind, such as IR for the linker, gives `None`.
    fn take(rest: &mut &'a [u8]) -> Result<Option<Self>> {
        let field = |offset| Cursor::new(rest, offset);
        let (kind, header_len, len): (u16, u32, u64) =
            (field(0).read()?, field(4).read()?, field(8).read()?);
        let (packed_len, chip, flags, unpacked_len): (u32, u32, u64, u64) =
            (field(16).read()?, field(28).read()?, field(40).read()?, field(56).read()?);
        if header_len < MIN_ENTRY_HEADER_LEN {
            return Err(Error::new(format!("its header has only {header_len} bytes")));
        }
        let padded = range(rest, header_len.into(), len)?;
        *rest = &rest[header_len as usize + padded.len()..];

        let architecture = match Architecture::new(chip / 10, chip % 10) {
            plain if flags & FLAG_EXACT_CHIP != 0 => plain.exactly(),
            plain if flags & FLAG_FAMILY != 0 => plain.and_family(),
            plain => plain,
        };
        let target = match kind {
            KIND_PTX => Target::Ptx(architecture),
            KIND_CUBIN => Target::Cubin(architecture),
            _ => return Ok(None),
        };
        let packing = [(FLAG_LZ4, Method::Lz4), (FLAG_ZSTD, Method::Zstd)]
            .into_iter()
            .find_map(|(flag, method)| (flags & flag != 0).then_some((method, unpacked_len)));
        let bytes = if packing.is_some() { range(padded, 0, packed_len.into())? } else { padded };
        Ok(Some(Self { target, bytes, packing }))
    }

    fn read(&self, chip: Architecture) -> Result<Library<'a>> {
        let code = match self.packing {
            Some((method, len)) => Cow::Owned(unpack(method, self.bytes, len)?),
            None => Cow::Borrowed(self.bytes),
        };
        let actual = Target::of(&code)?;
        if !actual.runs_on(chip) {
            return Err(Error::new(format!("it turns out to be {actual}")));
        }
        match code {
            Cow::Borrowed(code) => super::read(code),
            Cow::Owned(code) => super::read(&code).map(Library::into_owned),
        }
    }
}
