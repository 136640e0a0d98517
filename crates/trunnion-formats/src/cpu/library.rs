//! Reads the tables that describe a loaded executable's kernels.

use std::ffi::CStr;

use bytemuck::Pod;

use super::elf::{SharedObject, damaged};
use crate::Result;
use crate::cursor::Cursor;
use crate::debug_info::{Location, Origin};

/// The function that returns the address of the library's tables, given a version that the library
/// supports.
pub const QUERY_SYMBOL: &str = "iree_hal_executable_library_query";

/// The version of the tables and of the kernel calling convention that IREE 3.11 to 3.14 emit.
pub const LIBRARY_VERSION: u32 = 6;

/// The maximum number of buffers that a kernel takes.
pub const MAX_BINDINGS: usize = 64;

const LOCAL_MEMORY_UNIT: usize = 4096;
const POINTER_LEN: u64 = 8;

/// Field offsets in the root C struct. The modules below do the same for the other structs.
mod root {
    pub const HEADER: u64 = 0;
    pub const IMPORT_COUNT: u64 = 8;
    pub const IMPORT_NAMES: u64 = 16;
    pub const EXPORT_COUNT: u64 = 24;
    pub const FUNCTIONS: u64 = 32;
    pub const ATTRIBUTES: u64 = 40;
    pub const EXPORT_NAMES: u64 = 64;
    pub const LOCATIONS: u64 = 88;
    pub const CONSTANT_COUNT: u64 = 104;
}
mod location {
    pub const LINE: u64 = 0;
    pub const PATH_LEN: u64 = 4;
    pub const PATH: u64 = 8;
    pub const LEN: u64 = 16;
}
mod header {
    pub const VERSION: u64 = 0;
    pub const SANITIZER: u64 = 20;
}
mod attributes {
    pub const LOCAL_MEMORY_UNITS: u64 = 8;
    pub const CONSTANT_COUNT: u64 = 10;
    pub const BINDING_COUNT: u64 = 11;
    pub const WORKGROUP_SIZE_XY: u64 = 12;
    pub const WORKGROUP_SIZE_Z: u64 = 20;
    pub const LEN: u64 = 64;
}

/// An executable's exports and requirements.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Library<'a> {
    /// Whether the executable was compiled to run under a sanitizer.
    pub is_sanitized: bool,
    /// The number of specialization constants, or 0 if the executable does not record it.
    pub constant_count: usize,
    /// The names of the host functions that the executable calls. An optional import starts with
    /// `?`.
    pub imports: Vec<&'a str>,
    /// The kernels, by ordinal.
    pub exports: Vec<Export<'a>>,
}

/// A kernel of a [`Library`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export<'a> {
    /// The kernel's name.
    pub name: &'a str,
    /// The offset of the kernel's code in the loaded image.
    pub function: usize,
    /// The number of 32-bit constants that the kernel takes.
    pub constant_count: u8,
    /// The number of buffers that the kernel takes, at most [`MAX_BINDINGS`].
    pub binding_count: u8,
    /// The size of a workgroup along each axis.
    pub workgroup_size: (u32, u32, u16),
    /// The bytes of scratch memory that a workgroup needs.
    pub local_memory: usize,
    /// The kernel's debug information, which is empty if it was compiled without any.
    pub origin: Origin<'a>,
}

impl<'a> Library<'a> {
    /// Reads the tables whose root is at the address `root`. `memory` is the image that `object`
    /// was loaded into, and `address` is that image's address.
    pub fn read(object: &SharedObject, memory: &'a [u8], address: u64, root: u64) -> Result<Self> {
        let tables = Tables { memory, address };
        let root = tables.offset_of(root)?;
        let header = tables.follow(root + root::HEADER)?;
        let version: u32 = tables.read(header + header::VERSION)?;
        if version != LIBRARY_VERSION {
            return Err(damaged(format_args!(
                "the library query returned version {version} instead of version {LIBRARY_VERSION}"
            )));
        }
        let indices = |count| tables.read::<u32>(root + count).map(|count| 0..u64::from(count));
        let import =
            |index| tables.string(tables.follow(root + root::IMPORT_NAMES)? + index * POINTER_LEN);
        let export = |index| tables.export(object, root, index);
        Ok(Self {
            is_sanitized: tables.read::<u32>(header + header::SANITIZER)? != 0,
            constant_count: tables.read::<u32>(root + root::CONSTANT_COUNT)? as usize,
            imports: indices(root::IMPORT_COUNT)?.map(import).collect::<Result<_>>()?,
            exports: indices(root::EXPORT_COUNT)?.map(export).collect::<Result<_>>()?,
        })
    }
}

struct Tables<'a> {
    memory: &'a [u8],
    address: u64,
}

impl<'a> Tables<'a> {
    fn read<T: Pod>(&self, offset: u64) -> Result<T> {
        Cursor::new(self.memory, offset)
            .read()
            .map_err(|_| damaged("a table extends past the end of the image"))
    }

    fn offset_of(&self, pointer: u64) -> Result<u64> {
        let offset = pointer.checked_sub(self.address);
        let offset = offset.filter(|&offset| offset < self.memory.len() as u64);
        offset.ok_or_else(|| damaged("a table is missing, or lies outside the image"))
    }

    /// Reads the pointer at offset `pointer_at`, and returns the offset that it points to.
    fn follow(&self, pointer_at: u64) -> Result<u64> {
        self.offset_of(self.read(pointer_at)?)
    }

    fn string(&self, pointer_at: u64) -> Result<&'a str> {
        let rest = &self.memory[self.follow(pointer_at)? as usize..];
        let text = CStr::from_bytes_until_nul(rest).ok().and_then(|text| text.to_str().ok());
        text.ok_or_else(|| damaged("a name is not NUL-terminated UTF-8"))
    }

    fn location(&self, root: u64, index: u64) -> Option<Location<'a>> {
        let at = self.follow(root + root::LOCATIONS).ok()? + index * location::LEN;
        let len: u32 = self.read(at + location::PATH_LEN).ok()?;
        let path = &self.memory[self.follow(at + location::PATH).ok()? as usize..];
        let file = str::from_utf8(path.get(..len as usize)?).ok()?;
        Some(Location { file, line: self.read(at + location::LINE).ok()? })
    }

    fn export(&self, object: &SharedObject, root: u64, index: u64) -> Result<Export<'a>> {
        let name = self.string(self.follow(root + root::EXPORT_NAMES)? + index * POINTER_LEN)?;
        let function = self.follow(self.follow(root + root::FUNCTIONS)? + index * POINTER_LEN)?;
        let at = self.follow(root + root::ATTRIBUTES)? + index * attributes::LEN;
        let binding_count: u8 = self.read(at + attributes::BINDING_COUNT)?;
        if usize::from(binding_count) > MAX_BINDINGS {
            return Err(damaged(format_args!(
                "kernel {name:?} has {binding_count} bindings, and the limit is {MAX_BINDINGS}"
            )));
        }
        let [x, y] = self.read::<[u32; 2]>(at + attributes::WORKGROUP_SIZE_XY)?;
        let local_memory_units: u16 = self.read(at + attributes::LOCAL_MEMORY_UNITS)?;
        let origin = |location| Origin { function: name, location, stages: Vec::new() };
        Ok(Export {
            name,
            function: object.code_at(function)?,
            constant_count: self.read(at + attributes::CONSTANT_COUNT)?,
            binding_count,
            workgroup_size: (x, y, self.read(at + attributes::WORKGROUP_SIZE_Z)?),
            local_memory: usize::from(local_memory_units) * LOCAL_MEMORY_UNIT,
            origin: self.location(root, index).map(origin).unwrap_or_default(),
        })
    }
}
