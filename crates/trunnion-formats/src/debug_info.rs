//! What the compiler's GPU executables say about where their kernels came from.

use crate::Result;
use crate::flatbuffer::Table;

/// The origin of one kernel. A part that the compiler left out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The name of its function.
    pub function: &'a str,
    /// Where that is in the model's source.
    pub location: Location<'a>,
    /// Where it is in the text of each named stage of compilation.
    pub stages: Vec<(&'a str, Location<'a>)>,
}

/// A line of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The file's path.
    pub file: &'a str,
    /// The line, from 1, or 0 if it is not known.
    pub line: u32,
}

/// A file that is embedded in an executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile<'a> {
    /// What a [`Location`] calls it.
    pub path: &'a str,
    /// Its bytes.
    pub content: &'a [u8],
}

// The fields' indices in the schema.
const EXPORT_NAME: usize = 0;
const EXPORT_LOCATION: usize = 1;
const EXPORT_STAGES: usize = 2;
const STAGE_NAME: usize = 0;
const STAGE_LOCATION: usize = 1;
const LOCATION_FILE: usize = 0;
const LOCATION_LINE: usize = 1;
const FILE_PATH: usize = 0;
const FILE_CONTENT: usize = 1;

impl<'a> Origin<'a> {
    pub(crate) fn read(table: Option<Table<'a>>) -> Result<Self> {
        let Some(table) = table else { return Ok(Self::default()) };
        Ok(Self {
            function: table.string(EXPORT_NAME)?,
            location: Location::read(table.table(EXPORT_LOCATION)?)?,
            stages: table.read_each(EXPORT_STAGES, "stage", |stage| {
                Ok((stage.string(STAGE_NAME)?, Location::read(stage.table(STAGE_LOCATION)?)?))
            })?,
        })
    }
}

impl<'a> Location<'a> {
    fn read(table: Option<Table<'a>>) -> Result<Self> {
        let Some(table) = table else { return Ok(Self::default()) };
        let line = table.scalar::<i32>(LOCATION_LINE)?.try_into().unwrap_or(0);
        Ok(Self { file: table.string(LOCATION_FILE)?, line })
    }
}

impl<'a> SourceFile<'a> {
    pub(crate) fn read(table: Table<'a>) -> Result<Self> {
        Ok(Self { path: table.string(FILE_PATH)?, content: table.bytes(FILE_CONTENT)? })
    }
}
