//! Maps a module's instructions to locations in its source.

use std::fmt;

use bytes::Bytes;

use super::reader::root;
use crate::flatbuffer::Table;

// The variants of the schema's union of locations.
const CALL_SITE: u8 = 1;
const FILE_LINE_COLUMN: u8 = 2;
const FUSED: u8 = 3;
const NAMED: u8 = 4;

// Field indices in the FlatBuffer schema.
const KINDS: usize = 0;
const LOCATIONS: usize = 1;
pub(super) const FUNCTIONS: usize = 2;

/// Locations refer to each other, and in a corrupt file may form a cycle.
const MAX_LOCATIONS_VISITED: usize = 64;

/// A module's debug information, which is parsed lazily.
#[derive(Clone)]
pub struct SourceMap {
    pub(super) flatbuffer: Bytes,
    pub(super) function_count: usize,
}

/// A location in a module's source. Displays as `file:line:column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation<'a> {
    /// The file's path.
    pub file: &'a str,
    /// The 1-based line number.
    pub line: u32,
    /// The 1-based column number.
    pub column: u32,
}

impl fmt::Display for SourceLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.escape_debug(), self.line, self.column)
    }
}

/// Returns the index of the first function that has a source map. The compiler may overwrite each
/// function's map with the next function's, which leaves only the last function's map.
pub(super) fn first_mapped(map_count: usize, function_count: usize) -> usize {
    if map_count == 1 { function_count.saturating_sub(1) } else { 0 }
}

impl SourceMap {
    /// Returns the source location of the instruction at byte `offset` of a function, or `None` if
    /// the module was stripped or has no location for it.
    pub fn locate(&self, function: usize, offset: u32) -> Option<SourceLocation<'_>> {
        let (database, location) = self.find(function, offset)?;
        database.innermost(location)
    }

    /// Like [`locate`](Self::locate), for an instruction that was fused from several operations.
    /// Returns one entry per operation, in order, which is `Some` only if that operation was
    /// inlined from a function.
    pub fn locate_inlined(&self, function: usize, offset: u32) -> Vec<Option<SourceLocation<'_>>> {
        let Some((database, location)) = self.find(function, offset) else { return Vec::new() };
        let inlined_location = |location| match database.get(location)? {
            (CALL_SITE, _) => database.innermost(location),
            _ => None,
        };
        match database.get(location) {
            Some((FUSED, parts)) => {
                parts.scalars(1).into_iter().flatten().map(inlined_location).collect()
            }
            _ => vec![inlined_location(location)],
        }
    }

    fn find(&self, function: usize, offset: u32) -> Option<(Database<'_>, u32)> {
        let database = Table::root(&self.flatbuffer).ok()?.table(root::DEBUG_DATABASE).ok()??;
        let first = first_mapped(database.tables(FUNCTIONS).ok()?.len(), self.function_count);
        let map = database.table_in(FUNCTIONS, function.checked_sub(first)?).ok()?;
        let entries = map.structs::<8>(1).ok()?;
        let words = bytemuck::cast::<[u8; 8], [u32; 2]>;
        let reached = entries.partition_point(|&entry| words(entry)[0] <= offset);
        Some((Database(database), words(*entries[..reached].last()?)[1]))
    }
}

struct Database<'a>(Table<'a>);

impl<'a> Database<'a> {
    /// Returns a location's kind and fields, or `None` for an unknown location.
    fn get(&self, location: u32) -> Option<(u8, Table<'a>)> {
        let kind = *self.0.bytes(KINDS).ok()?.get(location as usize)?;
        Some((kind, self.0.table_in(LOCATIONS, location as usize).ok()?))
    }

    fn innermost(&self, location: u32) -> Option<SourceLocation<'a>> {
        let mut pending = vec![location];
        for _ in 0..MAX_LOCATIONS_VISITED {
            let Some((kind, location)) = self.get(pending.pop()?) else { continue };
            let number = |field| location.scalar::<u32>(field).ok();
            match kind {
                // Code that the compiler generates itself is on line 0.
                FILE_LINE_COLUMN if number(1)? != 0 => {
                    let file = location.string(0).ok()?;
                    return Some(SourceLocation { file, line: number(1)?, column: number(2)? });
                }
                CALL_SITE => pending.extend([number(1)?, number(0)?]),
                FUSED => {
                    let start = pending.len();
                    pending.extend(location.scalars::<u32>(1).ok()?.take(MAX_LOCATIONS_VISITED));
                    pending[start..].reverse();
                }
                NAMED => pending.push(number(1)?),
                _ => {}
            }
        }
        None
    }
}

impl fmt::Debug for SourceMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceMap").finish_non_exhaustive()
    }
}
