//! IREE parameter archives: a chain of headers, each with a table of entries, the entries' names
//! and their data.

use bytes::Bytes;

use super::{Contents, Entry, damaged, in_parameter, irpa_metadata, name};
use crate::cursor::{Cursor, range};
use crate::{Error, Result, fallible};

const HEADER_LEN: u64 = 88;
const ENTRY_ALIGNMENT: u64 = 16;
/// The size of the fields that every entry has, with padding.
const MIN_ENTRY_STRIDE: u64 = 64;

const ERASED: u32 = 0;
const SPLAT: u32 = 1;
const DATA: u32 = 2;
const EXTERNAL: u32 = 3;

struct Archive<'a> {
    /// The offset of the next header relative to this one, or zero if there is none.
    next: u64,
    entry_count: u64,
    table: &'a [u8],
    names: &'a [u8],
    storage: &'a [u8],
}

pub(super) fn entries(head: &[u8], file: &Bytes) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    // Limit the total number of entries, or archives that share one table could make parsing
    // quadratic.
    let mut entry_budget = file.len() as u64 / MIN_ENTRY_STRIDE;
    // Limit the total text, or entries that share names or metadata could expand to many times the
    // file's size.
    let mut text_budget = file.len();
    let mut start = 0;
    loop {
        let archive = Archive::read(head, file, start)?;
        entry_budget = entry_budget.checked_sub(archive.entry_count).ok_or_else(|| {
            damaged(format_args!("the file is too short for {} entries", archive.entry_count))
        })?;
        let mut offset = 0;
        for _ in 0..archive.entry_count {
            let len = Cursor::new(archive.table, offset).read()?;
            let record = range(archive.table, offset, len)?;
            if let Some(entry) = archive.entry(file, record, &mut text_budget)? {
                fallible::push(&mut entries, entry)?;
            }
            offset += len.next_multiple_of(ENTRY_ALIGNMENT);
        }
        if archive.next == 0 {
            return Ok(entries);
        }
        start = start.saturating_add(archive.next);
    }
}

/// Reads an offset and a length, and returns that range of `bytes`, with the offset relative to
/// `base`. An empty range may have any offset.
fn reference<'a>(cursor: &mut Cursor<'_>, bytes: &'a [u8], base: u64) -> Result<&'a [u8]> {
    match cursor.read::<[u64; 2]>()? {
        [_, 0] => Ok(&[]),
        [offset, len] => range(bytes, base.saturating_add(offset), len),
    }
}

impl<'a> Archive<'a> {
    fn read(head: &'a [u8], file: &'a [u8], start: u64) -> Result<Self> {
        let mut cursor = Cursor::new(head, start);
        if cursor.take(4)? != b"IRPA" {
            return Err(damaged(format_args!("no archive starts at byte {start}")));
        }
        let [major, minor] = cursor.read::<[u16; 2]>()?;
        if (major, minor) != (0, 0) {
            return Err(Error::new(format!("the version is {major}.{minor}; expected 0.0")));
        }
        let [len, next, _flags, entry_count] = cursor.read::<[u64; 4]>()?;
        if len != HEADER_LEN {
            return Err(damaged(format_args!("a header claims {len} bytes, not {HEADER_LEN}")));
        }
        let mut segment = |within| reference(&mut cursor, within, start);
        let table = segment(head)?;
        let names = segment(head)?;
        let storage = segment(file)?;
        Ok(Self { next, entry_count, table, names, storage })
    }

    fn entry(&self, file: &Bytes, record: &[u8], text_budget: &mut usize) -> Result<Option<Entry>> {
        let mut cursor = Cursor::new(record, 8);
        let kind = cursor.read::<u32>()?;
        let _flags = cursor.read::<u64>()?;
        if kind == ERASED {
            return Ok(None);
        }
        let name = name(reference(&mut cursor, self.names, 0)?)?;
        let metadata = reference(&mut cursor, self.names, 0)?;
        *text_budget = (text_budget.checked_sub(name.len() + metadata.len()))
            .ok_or_else(|| damaged("the entries' names and metadata overlap"))?;
        let _alignment = cursor.read::<u64>()?;
        let contents = match kind {
            SPLAT => splat(&mut cursor),
            DATA => reference(&mut cursor, self.storage, 0)
                .map(|data| Contents::Data(file.slice_ref(data))),
            EXTERNAL => Err(Error::new("the data is in another file, which is unsupported")),
            _ => Err(damaged(format_args!("the entry's type is {kind}, not data or a splat"))),
        };
        let contents = contents.map_err(in_parameter(&name))?;
        let (element_type, shape) =
            irpa_metadata::tensor_type(metadata, contents.byte_len()).unzip();
        Ok(Some(Entry { name, contents, element_type, encoding: None, shape }))
    }
}

fn splat(cursor: &mut Cursor<'_>) -> Result<Contents> {
    let len = cursor.read::<u64>()?;
    let pattern = cursor.take(16)?;
    let pattern_len = cursor.read::<u8>()?;
    if !matches!(pattern_len, 1 | 2 | 4 | 8 | 16) || !len.is_multiple_of(pattern_len.into()) {
        return Err(Error::new(format!(
            "a splat of {len} bytes has a pattern of {pattern_len}; expected 1, 2, 4, 8 or 16 bytes \
             that divide the length"
        )));
    }
    Ok(Contents::Splat { pattern: Bytes::copy_from_slice(&pattern[..pattern_len.into()]), len })
}
