//! Where in a module's source each instruction came from.

use std::fmt;

use bytes::Bytes;

use super::reader::root;
use crate::flatbuffer::Table;

/// The kinds of location, which are a union.
const CALL_SITE: u8 = 1;
const FILE_LINE_COLUMN: u8 = 2;
const FUSED: u8 = 3;
const NAMED: u8 = 4;

/// Locations refer to each other, and in a damaged file may do so in a circle.
const MAX_LOCATIONS_VISITED: usize = 64;

/// A module's debug information. It is read only when asked, which is after a failure.
#[derive(Clone)]
pub struct SourceMap(pub(super) Bytes);

impl SourceMap {
    /// `file:line:column` for the instruction at a byte of a function, unless the module was
    /// stripped, or does not say.
    pub fn locate(&self, function: usize, offset: u32) -> Option<String> {
        let database = Table::root(&self.0).ok()?.table(root::DEBUG_DATABASE).ok()??;
        let function = database.tables(2).ok()?.nth(function)?.ok()?;
        let entries = function.scalars::<[u32; 2]>(1).ok()?;
        let [_, first] = entries.take_while(|&[start, _]| start <= offset).last()?;
        let mut pending = vec![first];
        for _ in 0..MAX_LOCATIONS_VISITED {
            let index = pending.pop()? as usize;
            let kind = database.bytes(0).ok()?.get(index).copied();
            let Some(Ok(location)) = database.tables(1).ok()?.nth(index) else { continue };
            match kind? {
                FILE_LINE_COLUMN => {
                    let file = location.string(0).ok()?.escape_debug();
                    let [line, column] = [1, 2].map(|field| location.scalar::<u32>(field).ok());
                    return Some(format!("{file}:{}:{}", line?, column?));
                }
                CALL_SITE => {
                    pending.extend([location.scalar::<u32>(1).ok()?, location.scalar(0).ok()?])
                }
                FUSED => {
                    let start = pending.len();
                    pending.extend(location.scalars::<u32>(1).ok()?.take(MAX_LOCATIONS_VISITED));
                    pending[start..].reverse();
                }
                NAMED => pending.push(location.scalar(1).ok()?),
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
