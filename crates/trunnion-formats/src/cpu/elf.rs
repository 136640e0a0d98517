//! Lays an x86-64 shared object out in memory, as a dynamic linker would.

use std::ops::Range;

use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela, Sym};
use object::{LittleEndian as LE, Pod, ReadRef};

use crate::{Error, Result};

/// The unit in which memory is protected.
pub const PAGE_LEN: usize = 4096;

/// Code reaches its data by 32-bit displacements, so no real object is larger.
const MAX_LEN: u64 = 1 << 31;

/// What may be done with some pages, besides reading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Read,
    /// Writing.
    Write,
    /// Running.
    Execute,
}

/// Gives the address of a function of this process, by name.
pub type FindSymbol = fn(&[u8]) -> Option<u64>;

/// A checked shared object. Its offsets count from the start of the memory that it is put in.
#[derive(Debug)]
pub struct SharedObject<'a> {
    /// In ascending order, and with no page in common.
    segments: Vec<Segment<'a>>,
    /// What is written only by relocation.
    sealed: Range<usize>,
    dynamic: &'a [Dyn64<LE>],
    symbols: &'a [Sym64<LE>],
    names: StringTable<'a>,
}

#[derive(Debug)]
struct Segment<'a> {
    place: Range<usize>,
    /// Its first bytes. The rest are zero.
    data: &'a [u8],
    access: Access,
}

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(format!("the executable is damaged: {what}"))
}

impl<'a> SharedObject<'a> {
    /// Checks the headers and finds the tables.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
        header.endian().map_err(damaged)?;
        if header.e_type(LE) != elf::ET_DYN || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::new("the executable is not a shared object for x86-64"));
        }
        let mut this = Self {
            segments: Vec::new(),
            sealed: 0..0,
            dynamic: &[],
            symbols: &[],
            names: StringTable::default(),
        };
        for header in header.program_headers(LE, bytes).map_err(damaged)? {
            match header.p_type(LE) {
                elf::PT_LOAD => this.add_segment(header, bytes)?,
                elf::PT_GNU_RELRO => this.sealed = place_of(header)?,
                elf::PT_TLS => return Err(unusual("thread-local storage")),
                _ => {
                    if let Some(entries) = header.dynamic(LE, bytes).map_err(damaged)? {
                        this.dynamic = entries;
                    }
                }
            }
        }
        this.check_needs()?;

        let required = |tag, what| this.value(tag).ok_or_else(|| damaged(what));
        let hash = required(elf::DT_HASH, "it has no hash table")?;
        let symbols = required(elf::DT_SYMTAB, "it has no symbols")?;
        let names = required(elf::DT_STRTAB, "it has no strings")?;
        let names_len = required(elf::DT_STRSZ, "its strings have no length")?;
        let symbol_count = this.table::<elf::HashHeader<LE>>(hash, 1)?[0].chain_count.get(LE);
        this.symbols = this.table(symbols, symbol_count.into())?;
        this.names = StringTable::new(this.table(names, names_len)?);
        Ok(this)
    }

    /// How much memory it needs, in whole pages.
    pub fn memory_len(&self) -> usize {
        self.segments.last().map_or(0, |segment| pages_of(&segment.place).end)
    }

    /// The offset of a function that it exports.
    pub fn function(&self, name: &str) -> Result<usize> {
        let is_it = |symbol: &&Sym64<LE>| {
            !symbol.is_undefined(LE) && symbol.name(LE, self.names) == Ok(name.as_bytes())
        };
        let symbol = self.symbols.iter().find(is_it).ok_or_else(|| {
            Error::new(format!("the ELF file is not from iree-compile: it has no function {name}"))
        })?;
        self.code_at(symbol.st_value(LE))
    }

    /// Fills zeroed memory of [`memory_len`](Self::memory_len) bytes, which lies at `address`.
    /// `find` gives the address of a symbol that it takes from elsewhere.
    pub fn write(&self, memory: &mut [u8], address: u64, find: FindSymbol) -> Result<()> {
        for segment in &self.segments {
            memory[segment.place.start..][..segment.data.len()].copy_from_slice(segment.data);
        }
        for (start, len) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            let (Some(start), Some(len)) = (self.value(start), self.value(len)) else { continue };
            for relocation in self.table(start, len / size_of::<Rela64<LE>>() as u64)? {
                self.relocate(relocation, memory, address, find)?;
            }
        }
        Ok(())
    }

    /// The pages that are not read-only once it is written, with their access. None is both
    /// writable and executable.
    pub fn open_pages(&self) -> impl Iterator<Item = (Range<usize>, Access)> {
        let open = self.segments.iter().filter(|segment| segment.access != Access::Read);
        open.filter_map(|segment| {
            let mut pages = pages_of(&segment.place);
            if segment.access == Access::Write && self.sealed.start == segment.place.start {
                pages.start = self.sealed.end / PAGE_LEN * PAGE_LEN;
            }
            (!pages.is_empty()).then_some((pages, segment.access))
        })
    }

    /// Refuses an offset that is not in the code.
    pub(super) fn code_at(&self, offset: u64) -> Result<usize> {
        match self.segment_at(offset, 1) {
            Some(segment) if segment.access == Access::Execute => Ok(offset as usize),
            _ => Err(damaged("a function lies outside its code")),
        }
    }

    fn add_segment(&mut self, header: &ProgramHeader64<LE>, bytes: &'a [u8]) -> Result<()> {
        let place = place_of(header)?;
        let data = header.data(LE, bytes).map_err(|()| damaged("a segment is past its end"))?;
        if data.len() > place.len() {
            return Err(damaged("a segment has more bytes than room"));
        }
        if pages_of(&place).start < self.memory_len() {
            return Err(damaged("its segments overlap, or are out of order"));
        }
        let flags = header.p_flags(LE);
        let access = match (flags.contains(elf::PF_W), flags.contains(elf::PF_X)) {
            (false, false) => Access::Read,
            (true, false) => Access::Write,
            (false, true) => Access::Execute,
            (true, true) => return Err(unusual("code that can be written")),
        };
        self.segments.push(Segment { place, data, access });
        Ok(())
    }

    fn check_needs(&self) -> Result<()> {
        let refused = [
            (elf::DT_INIT, "a constructor"),
            (elf::DT_INIT_ARRAY, "constructors"),
            (elf::DT_REL, "relocations without addends"),
            (elf::DT_RELR, "packed relocations"),
        ];
        match refused.into_iter().find(|&(tag, _)| self.value(tag).is_some()) {
            Some((_, need)) => Err(unusual(need)),
            None => Ok(()),
        }
    }

    fn value(&self, tag: DynamicTag) -> Option<u64> {
        let mut entries = self.dynamic.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        entries.find(|entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    fn segment_at(&self, offset: u64, len: u64) -> Option<&Segment<'a>> {
        let end = offset.checked_add(len)?;
        let holds = |place: &Range<usize>| place.start as u64 <= offset && end <= place.end as u64;
        self.segments.iter().find(|segment| holds(&segment.place))
    }

    fn table<T: Pod>(&self, offset: u64, count: u64) -> Result<&'a [T]> {
        let read = |segment: &Segment<'a>| {
            let offset = offset - segment.place.start as u64;
            segment.data.read_slice_at(offset, usize::try_from(count).ok()?).ok()
        };
        let table = self.segment_at(offset, 0).and_then(read);
        table.ok_or_else(|| damaged("a table lies outside its segments"))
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
            other => return Err(unusual(format_args!("a relocation of type {}", other.0))),
        };
        let (offset, bytes) = (relocation.r_offset(LE), target.to_le_bytes());
        match self.segment_at(offset, bytes.len() as u64) {
            Some(segment) if segment.access == Access::Write => {
                memory[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
                Ok(())
            }
            _ => Err(damaged("a relocation lies outside its data")),
        }
    }

    fn symbol_address(&self, index: u32, address: u64, find: FindSymbol) -> Result<u64> {
        let symbol = self.symbols.get(index as usize);
        let symbol = symbol.ok_or_else(|| damaged("a relocation names no symbol"))?;
        if symbol.is_undefined(LE) {
            let name = symbol.name(LE, self.names).map_err(damaged)?;
            return find(name).or(symbol.is_weak().then_some(0)).ok_or_else(|| {
                unusual(format_args!("the symbol \"{}\" from elsewhere", name.escape_ascii()))
            });
        }
        Ok(address.wrapping_add(symbol.st_value(LE)))
    }
}

fn unusual(need: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "the executable needs {need}, and gets only the C library's functions; compile it again \
         with --iree-llvmcpu-link-embedded=true, and link in all that its kernels call"
    ))
}

fn place_of(header: &ProgramHeader64<LE>) -> Result<Range<usize>> {
    let start = header.p_vaddr(LE);
    match start.checked_add(header.p_memsz(LE)) {
        Some(end) if end <= MAX_LEN => Ok(start as usize..end as usize),
        _ => Err(damaged(format_args!("a segment ends past {MAX_LEN} bytes"))),
    }
}

fn pages_of(place: &Range<usize>) -> Range<usize> {
    place.start / PAGE_LEN * PAGE_LEN..place.end.next_multiple_of(PAGE_LEN)
}
