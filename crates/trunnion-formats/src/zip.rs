//! Lists the entries of a zip archive, without reading their data.

use bytemuck::Pod;

use crate::{Error, Result, cursor};

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DIRECTORY_HEADER: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const END_64_LOCATOR: &[u8] = b"PK\x06\x07";
const END_LEN: usize = 22;
const END_64_LOCATOR_LEN: usize = 20;
const WIDE_FIELDS_ID: usize = 1;

/// One file of an archive.
pub(crate) struct Entry<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) data_offset: usize,
}

fn damaged() -> Error {
    Error::new("the zip archive is damaged or cut short; copy or compile it again")
}

fn span(bytes: &[u8], at: usize, len: usize) -> Result<&[u8]> {
    cursor::range(bytes, at as u64, len as u64).map_err(|_| damaged())
}

fn number<T: Pod + TryInto<usize>>(bytes: &[u8], at: usize) -> Result<usize> {
    let value: T = bytemuck::pod_read_unaligned(span(bytes, at, size_of::<T>())?);
    value.try_into().map_err(|_| damaged())
}

/// The bytes from `at` on, which must start with `signature`.
fn record<'a>(bytes: &'a [u8], at: usize, signature: &[u8]) -> Result<&'a [u8]> {
    bytes.get(at..).filter(|rest| rest.starts_with(signature)).ok_or_else(damaged)
}

pub(crate) fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(LOCAL_HEADER)
}

/// Where the data starts, for the entry whose local header is at `at`.
pub(crate) fn data_offset(bytes: &[u8], at: usize) -> Result<usize> {
    let header = record(bytes, at, LOCAL_HEADER)?;
    Ok(at + 30 + number::<u16>(header, 26)? + number::<u16>(header, 28)?)
}

/// Where the directory starts, and how many entries it has.
fn directory(bytes: &[u8]) -> Result<(usize, usize)> {
    let latest = bytes.len().checked_sub(END_LEN).ok_or_else(damaged)?;
    let earliest = latest.saturating_sub(u16::MAX.into());
    let end = (earliest..=latest).rfind(|&at| bytes[at..].starts_with(END)).ok_or_else(damaged)?;
    if let Ok(locator) = record(bytes, end.wrapping_sub(END_64_LOCATOR_LEN), END_64_LOCATOR) {
        let end = record(bytes, number::<u64>(locator, 8)?, END_64)?;
        return Ok((number::<u64>(end, 48)?, number::<u64>(end, 32)?));
    }
    Ok((number::<u32>(bytes, end + 16)?, number::<u16>(bytes, end + 10)?))
}

/// Where an entry's local header is. A 32-bit field that is all ones has moved to an extra block.
fn header_offset(header: &[u8], mut extra: &[u8]) -> Result<usize> {
    let has_moved = |at| number::<u32>(header, at) == Ok(u32::MAX as usize);
    if !has_moved(42) {
        return number::<u32>(header, 42);
    }
    loop {
        let block = span(extra, 4, number::<u16>(extra, 2)?)?;
        if number::<u16>(extra, 0)? == WIDE_FIELDS_ID {
            let sizes_before = usize::from(has_moved(20)) + usize::from(has_moved(24));
            return number::<u64>(block, 8 * sizes_before);
        }
        extra = &extra[4 + block.len()..];
    }
}

pub(crate) fn entries(bytes: &[u8]) -> Result<Vec<Entry<'_>>> {
    let (mut at, count) = directory(bytes)?;
    let mut entries = Vec::new();
    for _ in 0..count {
        let header = record(bytes, at, DIRECTORY_HEADER)?;
        let name = span(header, 46, number::<u16>(header, 28)?)?;
        let extra = span(header, 46 + name.len(), number::<u16>(header, 30)?)?;
        let data_offset = data_offset(bytes, header_offset(header, extra)?)?;
        entries.push(Entry { name, data_offset });
        at += 46 + name.len() + extra.len() + number::<u16>(header, 32)?;
    }
    Ok(entries)
}
