//! The debug information in IREE's GPU executables.

use crate::Result;
use crate::flatbuffer::Table;

/// Where a kernel came from. Any part that the compiler omitted is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The name of the kernel's function.
    pub function: &'a str,
    /// The function's location in the model's source.
    pub location: Location<'a>,
    /// The function's location in the IR of each named compilation stage.
    pub stages: Vec<(&'a str, Location<'a>)>,
}

/// A line of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The file's path.
    pub file: &'a str,
    /// The 1-based line number, or 0 if it is unknown.
    pub line: u32,
}

/// A file that is embedded in an executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile<'a> {
    /// The path by which a [`Location`] refers to the file.
    pub path: &'a str,
    /// The file's contents.
    pub content: &'a [u8],
}

// Field indices in the FlatBuffer schema.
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
