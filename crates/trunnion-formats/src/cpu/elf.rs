//! Loads an x86-64 shared object into memory, as a dynamic linker would.

use std::ops::Range;

use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela, Sym};
use object::{LittleEndian as LE, Pod, ReadRef};

use crate::{Error, Result};

/// The page size, which is the granularity of memory protection.
pub const PAGE_LEN: usize = 4096;

/// The largest supported image. Code addresses its data with 32-bit displacements, so no real
/// object is larger.
const MAX_LEN: u64 = 1 << 31;

/// The protection of a range of pages. All pages are readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read-only.
    Read,
    /// Readable and writable.
    Write,
    /// Readable and executable.
    Execute,
}

/// Returns the address of a function in this process, by name.
pub type FindSymbol = fn(&[u8]) -> Option<u64>;

/// A validated shared object. Its offsets are relative to the start of the memory that it is loaded
/// into.
#[derive(Debug)]
pub struct SharedObject<'a> {
    /// The loadable segments, in ascending order. No two share a page.
    segments: Vec<Segment<'a>>,
    /// The range that is written only by relocations, and is read-only afterwards.
    relro: Range<usize>,
    dynamic: &'a [Dyn64<LE>],
    symbols: &'a [Sym64<LE>],
    names: StringTable<'a>,
}

#[derive(Debug)]
struct Segment<'a> {
    range: Range<usize>,
    /// The segment's initial bytes. The rest of the segment is zero.
    data: &'a [u8],
    access: Access,
}

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(format!("the executable is damaged: {what}"))
}

impl<'a> SharedObject<'a> {
    /// Validates the headers and locates the dynamic tables.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
        header.endian().map_err(damaged)?;
        if header.e_type(LE) != elf::ET_DYN || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::new("the executable is not a shared object for x86-64"));
        }
        let mut this = Self {
            segments: Vec::new(),
            relro: 0..0,
            dynamic: &[],
            symbols: &[],
            names: StringTable::default(),
        };
        for header in header.program_headers(LE, bytes).map_err(damaged)? {
            match header.p_type(LE) {
                elf::PT_LOAD => this.add_segment(header, bytes)?,
                elf::PT_GNU_RELRO => this.relro = memory_range(header)?,
                elf::PT_TLS => return Err(unsupported("thread-local storage")),
                _ => {
                    if let Some(entries) = header.dynamic(LE, bytes).map_err(damaged)? {
                        this.dynamic = entries;
                    }
                }
            }
        }
        this.check_dynamic_tags()?;

        let required = |tag, what| this.value(tag).ok_or_else(|| damaged(what));
        let hash = required(elf::DT_HASH, "the hash table is missing")?;
        let symbols = required(elf::DT_SYMTAB, "the symbol table is missing")?;
        let names = required(elf::DT_STRTAB, "the string table is missing")?;
        let names_len = required(elf::DT_STRSZ, "the string table's size is missing")?;
        let symbol_count = this.table::<elf::HashHeader<LE>>(hash, 1)?[0].chain_count.get(LE);
        this.symbols = this.table(symbols, symbol_count.into())?;
        this.names = StringTable::new(this.table(names, names_len)?);
        Ok(this)
    }

    /// Returns the size of the loaded image in bytes, rounded up to whole pages.
    pub fn memory_len(&self) -> usize {
        self.segments.last().map_or(0, |segment| pages_of(&segment.range).end)
    }

    /// Returns the offset of an exported function.
    pub fn function(&self, name: &str) -> Result<usize> {
        let is_wanted = |symbol: &&Sym64<LE>| {
            !symbol.is_undefined(LE) && symbol.name(LE, self.names) == Ok(name.as_bytes())
        };
        let symbol = self.symbols.iter().find(is_wanted).ok_or_else(|| {
            Error::new(format!("the ELF file is not from iree-compile: it has no function {name}"))
        })?;
        self.code_at(symbol.st_value(LE))
    }

    /// Copies the segments into `memory` and applies the relocations. `memory` must be zeroed, have
    /// [`memory_len`](Self::memory_len) bytes, and be located at `address`. `find` resolves
    /// imported symbols.
    pub fn write(&self, memory: &mut [u8], address: u64, find: FindSymbol) -> Result<()> {
        for segment in &self.segments {
            memory[segment.range.start..][..segment.data.len()].copy_from_slice(segment.data);
        }
        for (start, len) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            let (Some(start), Some(len)) = (self.value(start), self.value(len)) else { continue };
            for relocation in self.table(start, len / size_of::<Rela64<LE>>() as u64)? {
                self.relocate(relocation, memory, address, find)?;
            }
        }
        Ok(())
    }

    /// Returns the pages that must be writable or executable after loading, with their protection.
    /// All other pages are read-only, and no page is both writable and executable.
    pub fn page_protections(&self) -> impl Iterator<Item = (Range<usize>, Access)> {
        let open = self.segments.iter().filter(|segment| segment.access != Access::Read);
        open.filter_map(|segment| {
            let mut pages = pages_of(&segment.range);
            if segment.access == Access::Write && self.relro.start == segment.range.start {
                pages.start = self.relro.end / PAGE_LEN * PAGE_LEN;
            }
            (!pages.is_empty()).then_some((pages, segment.access))
        })
    }

    /// Returns `offset` if it lies in an executable segment, and an error otherwise.
    pub(super) fn code_at(&self, offset: u64) -> Result<usize> {
        match self.segment_at(offset, 1) {
            Some(segment) if segment.access == Access::Execute => Ok(offset as usize),
            _ => Err(damaged("a function lies outside the code segments")),
        }
    }

    fn add_segment(&mut self, header: &ProgramHeader64<LE>, bytes: &'a [u8]) -> Result<()> {
        let range = memory_range(header)?;
        let data = header
            .data(LE, bytes)
            .map_err(|()| damaged("a segment extends past the end of the file"))?;
        if data.len() > range.len() {
            return Err(damaged("a segment is larger in the file than in memory"));
        }
        if pages_of(&range).start < self.memory_len() {
            return Err(damaged("the segments overlap, or are out of order"));
        }
        let flags = header.p_flags(LE);
        let access = match (flags.contains(elf::PF_W), flags.contains(elf::PF_X)) {
            (false, false) => Access::Read,
            (true, false) => Access::Write,
            (false, true) => Access::Execute,
            (true, true) => return Err(unsupported("code that can be written")),
        };
        self.segments.push(Segment { range, data, access });
        Ok(())
    }

    fn check_dynamic_tags(&self) -> Result<()> {
        let rejected = [
            (elf::DT_INIT, "a constructor"),
            (elf::DT_INIT_ARRAY, "constructors"),
            (elf::DT_REL, "relocations without addends"),
            (elf::DT_RELR, "packed relocations"),
        ];
        match rejected.into_iter().find(|&(tag, _)| self.value(tag).is_some()) {
            Some((_, need)) => Err(unsupported(need)),
            None => Ok(()),
        }
    }

    fn value(&self, tag: DynamicTag) -> Option<u64> {
        let mut entries = self.dynamic.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        entries.find(|entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    fn segment_at(&self, offset: u64, len: u64) -> Option<&Segment<'a>> {
        let end = offset.checked_add(len)?;
        let contains =
            |range: &Range<usize>| range.start as u64 <= offset && end <= range.end as u64;
        self.segments.iter().find(|segment| contains(&segment.range))
    }

    fn table<T: Pod>(&self, offset: u64, count: u64) -> Result<&'a [T]> {
        let read = |segment: &Segment<'a>| {
            let offset = offset - segment.range.start as u64;
            segment.data.read_slice_at(offset, usize::try_from(count).ok()?).ok()
        };
        let table = self.segment_at(offset, 0).and_then(read);
        table.ok_or_else(|| damaged("a table lies outside the segments"))
    }

    fn relocate(
        &self,
        relocation: &Rela64<LE>,
        memory: &mut [u8],
        address: u64,
        find: FindSymbol,
    ) -> Result<()> {
        let symbol = || self.symbol_address(relocation.r_sym(LE, false), address, find);
        let addend = relocation.r_addend(LE);
        let target = match relocation.r_type(LE, false) {
            elf::R_X86_64_NONE => return Ok(()),
            elf::R_X86_64_RELATIVE => address.wrapping_add_signed(addend),
            elf::R_X86_64_64 => symbol()?.wrapping_add_signed(addend),
            elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => symbol()?,
            other => return Err(unsupported(format_args!("a relocation of type {}", other.0))),
        };
        let offset = relocation.r_offset(LE);
        let bytes = target.to_le_bytes();
        match self.segment_at(offset, bytes.len() as u64) {
            Some(segment) if segment.access == Access::Write => {
                memory[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
                Ok(())
            }
            _ => Err(damaged("a relocation lies outside the writable segments")),
        }
    }

    fn symbol_address(&self, index: u32, address: u64, find: FindSymbol) -> Result<u64> {
        let symbol = self.symbols.get(index as usize);
        let symbol = symbol.ok_or_else(|| damaged("a relocation names no symbol"))?;
        if symbol.is_undefined(LE) {
            let name = symbol.name(LE, self.names).map_err(damaged)?;
            return find(name).or(symbol.is_weak().then_some(0)).ok_or_else(|| {
                unsupported(format_args!("the symbol \"{}\" from elsewhere", name.escape_ascii()))
            });
        }
        Ok(address.wrapping_add(symbol.st_value(LE)))
    }
}

fn unsupported(need: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "the executable needs {need}, but the loader provides only the C library's functions; \
         compile it again with --iree-llvmcpu-link-embedded=true, and link in everything that \
         its kernels call"
    ))
}

fn memory_range(header: &ProgramHeader64<LE>) -> Result<Range<usize>> {
    let start = header.p_vaddr(LE);
    match start.checked_add(header.p_memsz(LE)) {
        Some(end) if end <= MAX_LEN => Ok(start as usize..end as usize),
        _ => Err(damaged(format_args!("a segment ends past {MAX_LEN} bytes"))),
    }
}

fn pages_of(range: &Range<usize>) -> Range<usize> {
    range.start / PAGE_LEN * PAGE_LEN..range.end.next_multiple_of(PAGE_LEN)
}
