//! An ELF code object, and how its metadata says that each kernel is called.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use rmpv::ValueRef;

use super::Isa;
use crate::executable::identify;
use crate::kernel::{Declaration, Library, Parameter, ParameterKind};
use crate::{Error, Result};

const NOTE_METADATA: u32 = 32;

/// In the decoder's steps, of which each level of nesting takes two.
const MAX_DEPTH: usize = 64;

/// A linked code object whose headers stay inside its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeObject<'a> {
    /// The whole ELF file, and nothing after it.
    pub bytes: &'a [u8],
    /// What it was compiled for.
    pub isa: Isa,
    /// Its kernels, in the order of its metadata.
    pub kernels: Vec<Kernel>,
}

/// How a kernel is called, and what it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name in the source.
    pub name: String,
    /// The symbol of its descriptor: as a rule, its name and `.kd`.
    pub symbol: String,
    /// Its explicit and hidden arguments, which do not overlap and all lie within `kernarg_len`.
    pub arguments: Vec<Argument>,
    /// The size of the memory that holds them.
    pub kernarg_len: usize,
    /// The alignment of that memory, a power of two.
    pub kernarg_alignment: usize,
    /// The threads of a workgroup along each axis, if it fixes them. None is 0.
    pub block: Option<[u32; 3]>,
    /// The most threads that a workgroup may have.
    pub max_threads: u32,
    /// The bytes of LDS that a workgroup needs, besides dynamic ones.
    pub shared_memory: u32,
    /// The bytes of scratch memory that a thread needs.
    pub private_memory: u32,
    /// Whether it needs a stack on top of that, whose size is not known.
    pub has_dynamic_stack: bool,
}

/// One argument of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// What it holds.
    pub kind: ArgumentKind,
    /// Where it starts.
    pub offset: usize,
    /// Its size, which suits its kind.
    pub len: usize,
}

/// What an [`Argument`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArgumentKind {
    /// An address in global memory.
    Buffer,
    /// A scalar or a struct.
    Value,
    /// Hidden: the workgroups along an axis, as a `u32`.
    BlockCount(usize),
    /// Hidden: the threads of a workgroup along an axis, as a `u16`.
    GroupSize(usize),
    /// Hidden: how many axes the grid has, as a `u16`.
    GridDimensions,
    /// Hidden: the bytes of dynamic LDS, as a `u32`.
    DynamicSharedMemory,
    /// Hidden: the address of the queue.
    Queue,
    /// Hidden, and 0 for a grid of whole workgroups that uses no service of the host's.
    OtherHidden,
    /// Something else that the caller must give, by the metadata's name for it, such as `image`.
    Other(String),
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(format!("the code object is damaged: {what}"))
}

impl<'a> CodeObject<'a> {
    /// Reads the code object that `bytes` start with.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
        let bytes = &bytes[..identify(bytes)?.len];
        if header.e_machine(LE) != elf::EM_AMDGPU || header.e_type(LE) != elf::ET_DYN {
            return Err(Error::new("not a code object: expected a shared object for an AMD GPU"));
        }
        check_sections(header, bytes)?;
        let mut kernels = Vec::new();
        for segment in header.program_headers(LE, bytes).map_err(damaged)? {
            let Some(mut notes) = segment.notes(LE, bytes).map_err(damaged)? else { continue };
            while let Some(note) = notes.next().map_err(damaged)? {
                if note.name() == b"AMDGPU" && note.n_type(LE).0 == NOTE_METADATA {
                    read_metadata(note.desc(), &mut kernels).map_err(damaged)?;
                }
            }
        }
        Ok(Self { bytes, isa: Isa::of_header(header)?, kernels })
    }

    /// What it declares, as a user's image.
    pub fn library(&self) -> Result<Library<'a>> {
        let header = FileHeader64::<LE>::parse(self.bytes).map_err(damaged)?;
        let sections = header.sections(LE, self.bytes).map_err(damaged)?;
        let symbols = sections.symbols(LE, self.bytes, elf::SHT_DYNSYM).map_err(damaged)?;
        let mut globals = Vec::new();
        for symbol in symbols.iter() {
            let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(damaged)?);
            let is_compilers = name.ends_with(".kd") || name.starts_with("__hip_cuid");
            if symbol.st_type() == elf::STT_OBJECT && !symbol.is_undefined(LE) && !is_compilers {
                globals.push(name.into_owned());
            }
        }
        let kernels = self.kernels.iter().map(Kernel::declaration).collect();
        Ok(Library { code: self.bytes.into(), kernels, globals })
    }
}

/// ROCm finds the end of the file from its sections, in a way of its own: it takes their count from
/// the header alone, and the place of even one that holds no bytes.
fn check_sections(header: &FileHeader64<LE>, bytes: &[u8]) -> Result<()> {
    let sections = header.section_headers(LE, bytes).map_err(damaged)?;
    if sections.is_empty() || sections.len() != usize::from(header.e_shnum(LE)) {
        return Err(damaged("it has no table of sections"));
    }
    let is_outside = |section: &SectionHeader64<LE>| {
        let len = if section.sh_type(LE) == elf::SHT_NOBITS { 0 } else { section.sh_size(LE) };
        section.sh_offset(LE).saturating_add(len) > bytes.len() as u64
    };
    match sections.iter().position(is_outside) {
        Some(index) => {
            Err(damaged(format_args!("section {index} is past its {} bytes", bytes.len())))
        }
        None => Ok(()),
    }
}

fn read_metadata(mut bytes: &[u8], kernels: &mut Vec<Kernel>) -> Result<()> {
    let root = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH)
        .map_err(|error| Error::new(format!("its metadata is not MessagePack: {error}")))?;
    for kernel in Map(&root).required("amdhsa.kernels", ValueRef::as_array)? {
        let name = Map(kernel).required(".name", text)?;
        let kernel = Kernel::read(name, Map(kernel));
        kernels.push(kernel.map_err(|error| error.within(format_args!("kernel {name:?}")))?);
    }
    Ok(())
}

impl Kernel {
    fn read(name: &str, map: Map<'_>) -> Result<Self> {
        let arguments = map.optional(".args", ValueRef::as_array)?.into_iter().flatten();
        let three = |value: &ValueRef<'_>| match &value.as_array()?[..] {
            [x, y, z] => Some([number(x)?, number(y)?, number(z)?]),
            _ => None,
        };
        let power_of_two = |value| number(value).filter(|number| number.is_power_of_two());
        let kernel = Self {
            name: name.into(),
            symbol: map.required(".symbol", text)?.into(),
            arguments: arguments.map(|map| Argument::read(Map(map))).collect::<Result<_>>()?,
            kernarg_len: map.required(".kernarg_segment_size", number)? as usize,
            kernarg_alignment: map.required(".kernarg_segment_align", power_of_two)? as usize,
            block: map.optional(".reqd_workgroup_size", three)?.filter(|&block| block != [0; 3]),
            max_threads: map.required(".max_flat_workgroup_size", number)?,
            shared_memory: map.required(".group_segment_fixed_size", number)?,
            private_memory: map.required(".private_segment_fixed_size", number)?,
            has_dynamic_stack: map.optional(".uses_dynamic_stack", flag)?.unwrap_or(false),
        };
        let mut end = 0;
        for (index, &Argument { offset, len, .. }) in kernel.arguments.iter().enumerate() {
            if offset < end || offset + len > kernel.kernarg_len {
                return Err(Error::new(format!(
                    "argument {index} has {len} bytes at {offset}, not between {end} and {}",
                    kernel.kernarg_len
                )));
            }
            end = offset + len;
        }
        kernel.block.map_or(Ok(()), |block| kernel.check_block(block))?;
        Ok(kernel)
    }

    fn declaration(&self) -> Declaration {
        let parameter = |&Argument { ref kind, offset, len }| match kind {
            ArgumentKind::Buffer => Some(Parameter { kind: ParameterKind::BUFFER, offset, len }),
            // It may be a struct that holds only a pointer.
            ArgumentKind::Value => Some(Parameter { kind: ParameterKind::Unknown, offset, len }),
            _ => None,
        };
        let parameters = self.arguments.iter().filter_map(parameter).collect();
        Declaration {
            name: self.name.clone(),
            parameters,
            workgroup_size: self.block,
            max_threads: Some(self.max_threads),
            shared_memory: Some(self.shared_memory),
        }
    }

    /// Refuses a workgroup that the code was not compiled for.
    pub fn check_block(&self, block: [u32; 3]) -> Result<()> {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let fault = match self.block {
            Some(fixed) if fixed != block => format!("needs {fixed:?}"),
            _ if threads == 0 || threads > self.max_threads => {
                format!("allows 1 to {}", self.max_threads)
            }
            _ => return Ok(()),
        };
        let name = &self.name;
        Err(Error::new(format!(
            "{name:?} has workgroups of {block:?} threads, and its code {fault}"
        )))
    }

    /// How many of its arguments are buffers.
    pub fn binding_count(&self) -> usize {
        self.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Buffer).count()
    }

    /// How many 32-bit words its values take, when each starts a word.
    pub fn constant_count(&self) -> usize {
        let values = self.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Value);
        values.map(|argument| argument.len.div_ceil(4)).sum()
    }
}

impl Argument {
    fn read(map: Map<'_>) -> Result<Self> {
        let name = map.required(".value_kind", text)?;
        let axis =
            |prefix| ["x", "y", "z"].iter().position(|&a| name.strip_prefix(prefix) == Some(a));
        let (kind, fixed_len) = match name {
            "global_buffer" => (ArgumentKind::Buffer, Some(8)),
            "by_value" => (ArgumentKind::Value, None),
            "hidden_grid_dims" => (ArgumentKind::GridDimensions, Some(2)),
            "hidden_dynamic_lds_size" => (ArgumentKind::DynamicSharedMemory, Some(4)),
            "hidden_queue_ptr" => (ArgumentKind::Queue, Some(8)),
            _ => match (axis("hidden_block_count_"), axis("hidden_group_size_")) {
                (Some(axis), _) => (ArgumentKind::BlockCount(axis), Some(4)),
                (_, Some(axis)) => (ArgumentKind::GroupSize(axis), Some(2)),
                _ if name.starts_with("hidden_") => (ArgumentKind::OtherHidden, None),
                _ => (ArgumentKind::Other(name.into()), None),
            },
        };
        let len = |value| number(value).filter(|&len| fixed_len.is_none_or(|fixed| fixed == len));
        Ok(Self {
            kind,
            offset: map.required(".offset", number)? as usize,
            len: map.required(".size", len)? as usize,
        })
    }
}

#[derive(Clone, Copy)]
struct Map<'a>(&'a ValueRef<'a>);

impl<'a> Map<'a> {
    fn optional<T>(
        self,
        key: &str,
        read: impl FnOnce(&'a ValueRef<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let ValueRef::Map(entries) = self.0 else {
            return Err(Error::new(format!("what should hold {key} is no map")));
        };
        let value = entries.iter().find(|(name, _)| text(name) == Some(key));
        let wrong = || Error::new(format!("{key} has a wrong value"));
        value.map(|(_, value)| read(value).ok_or_else(wrong)).transpose()
    }

    fn required<T>(self, key: &str, read: impl FnOnce(&'a ValueRef<'a>) -> Option<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| Error::new(format!("{key} is missing")))
    }
}

fn text<'a>(value: &'a ValueRef<'_>) -> Option<&'a str> {
    if let ValueRef::String(text) = value { text.as_str() } else { None }
}

fn number(value: &ValueRef<'_>) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn flag(value: &ValueRef<'_>) -> Option<bool> {
    if let &ValueRef::Boolean(flag) = value { Some(flag) } else { number(value).map(|n| n != 0) }
}
