//! AMD's ELF code objects, and the metadata that describes each kernel's arguments.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use rmpv::ValueRef;

use super::Isa;
use crate::executable::identify;
use crate::kernel::{Declaration, Library, Parameter, ParameterKind};
use crate::{Error, Result};

const NOTE_METADATA: u32 = 32;

/// The metadata's nesting limit, in `rmpv`'s units: each level of nesting counts twice.
const MAX_DEPTH: usize = 64;

/// A linked code object whose headers have been bounds-checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeObject<'a> {
    /// The whole ELF file, without any trailing bytes.
    pub bytes: &'a [u8],
    /// The target that the code was compiled for.
    pub isa: Isa,
    /// The kernels, in the order of the metadata.
    pub kernels: Vec<Kernel>,
}

/// A kernel's arguments and resource requirements.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The kernel's name in the source.
    pub name: String,
    /// The symbol of the kernel descriptor, usually the name followed by `.kd`.
    pub symbol: String,
    /// The explicit and hidden arguments. They do not overlap, and all lie within `kernarg_len`.
    pub arguments: Vec<Argument>,
    /// The size of the kernarg segment, which holds the arguments.
    pub kernarg_len: usize,
    /// The alignment of the kernarg segment, a power of two.
    pub kernarg_alignment: usize,
    /// The required workgroup size, if the kernel has one. No axis is 0.
    pub block: Option<[u32; 3]>,
    /// The most threads that a workgroup may have.
    pub max_threads: u32,
    /// The bytes of static LDS that a workgroup needs.
    pub shared_memory: u32,
    /// The bytes of scratch memory that a thread needs.
    pub private_memory: u32,
    /// Whether a thread also needs a stack of unknown size, beyond `private_memory`.
    pub has_dynamic_stack: bool,
    /// The threads of a wave: 32 or 64.
    pub wave_size: u32,
    /// The vector registers that a thread needs, including accumulation registers.
    pub vgprs: u32,
    /// The scalar registers that a wave needs.
    pub sgprs: u32,
    /// Whether a workgroup may spread over the two compute units of a workgroup processor.
    pub uses_workgroup_processor: bool,
}

/// One argument of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// What the argument holds.
    pub kind: ArgumentKind,
    /// The offset in the kernarg segment.
    pub offset: usize,
    /// The size in bytes, which has been checked against the kind.
    pub len: usize,
}

/// What an [`Argument`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArgumentKind {
    /// An address in global memory.
    Buffer,
    /// A scalar or a struct.
    Value,
    /// Hidden: the number of workgroups along an axis, as a `u32`.
    BlockCount(usize),
    /// Hidden: the workgroup size along an axis, as a `u16`.
    GroupSize(usize),
    /// Hidden: how many axes the grid has, as a `u16`.
    GridDimensions,
    /// Hidden: the bytes of dynamic LDS, as a `u32`.
    DynamicSharedMemory,
    /// Hidden: the address of the queue.
    Queue,
    /// Any other hidden argument. Zero is correct if the grid has only whole workgroups and the
    /// kernel uses no host service.
    OtherHidden,
    /// Any other explicit argument, with the metadata's name for its kind, such as `image`.
    Other(String),
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(format!("the code object is damaged: {what}"))
}

impl<'a> CodeObject<'a> {
    /// Parses the code object at the start of `bytes`.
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

    /// Returns the kernels and globals in the vendor-neutral form that is used for user kernels.
    pub fn library(&self) -> Result<Library<'a>> {
        let header = FileHeader64::<LE>::parse(self.bytes).map_err(damaged)?;
        let sections = header.sections(LE, self.bytes).map_err(damaged)?;
        let symbols = sections.symbols(LE, self.bytes, elf::SHT_DYNSYM).map_err(damaged)?;
        let mut globals = Vec::new();
        for symbol in symbols.iter() {
            let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(damaged)?);
            let is_generated = name.ends_with(".kd") || name.starts_with("__hip_cuid");
            if symbol.st_type() == elf::STT_OBJECT && !symbol.is_undefined(LE) && !is_generated {
                globals.push(name.into_owned());
            }
        }
        let kernels = self.kernels.iter().map(Kernel::declaration).collect();
        Ok(Library { code: self.bytes.into(), kernels, globals })
    }
}

/// Checks the sections that ROCm uses to find the end of the file. ROCm takes their count from the
/// ELF header alone, and counts the offset even of a section that has no bytes in the file.
fn check_sections(header: &FileHeader64<LE>, bytes: &[u8]) -> Result<()> {
    let sections = header.section_headers(LE, bytes).map_err(damaged)?;
    if sections.is_empty() || sections.len() != usize::from(header.e_shnum(LE)) {
        return Err(damaged("the table of sections is missing"));
    }
    let is_outside = |section: &SectionHeader64<LE>| {
        let len = if section.sh_type(LE) == elf::SHT_NOBITS { 0 } else { section.sh_size(LE) };
        section.sh_offset(LE).saturating_add(len) > bytes.len() as u64
    };
    match sections.iter().position(is_outside) {
        Some(index) => Err(damaged(format_args!(
            "section {index} extends past the file's {} bytes",
            bytes.len()
        ))),
        None => Ok(()),
    }
}

fn read_metadata(mut bytes: &[u8], kernels: &mut Vec<Kernel>) -> Result<()> {
    let root = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH)
        .map_err(|error| Error::new(format!("the metadata is not MessagePack: {error}")))?;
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
        let wave_size = |value| number(value).filter(|size| [32, 64].contains(size));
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
            wave_size: map.optional(".wavefront_size", wave_size)?.unwrap_or(64),
            vgprs: map.optional(".vgpr_count", number)?.unwrap_or(0),
            sgprs: map.optional(".sgpr_count", number)?.unwrap_or(0),
            uses_workgroup_processor: (map.optional(".workgroup_processor_mode", flag)?)
                .unwrap_or(false),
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
            // A by-value argument may be a struct that holds only a pointer.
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

    /// Rejects a workgroup size that the kernel was not compiled for.
    pub fn check_block(&self, block: [u32; 3]) -> Result<()> {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let problem = match self.block {
            Some(fixed) if fixed != block => format!("needs {fixed:?}"),
            _ if threads == 0 || threads > self.max_threads => {
                format!("allows 1 to {}", self.max_threads)
            }
            _ => return Ok(()),
        };
        let name = &self.name;
        Err(Error::new(format!(
            "{name:?} has workgroups of {block:?} threads, and its code {problem}"
        )))
    }

    /// Returns the number of buffer arguments.
    pub fn binding_count(&self) -> usize {
        self.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Buffer).count()
    }

    /// Returns how many 32-bit words the by-value arguments take, if each starts a new word.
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
            return Err(Error::new(format!("expected a map that holds {key}")));
        };
        let value = entries.iter().find(|(name, _)| text(name) == Some(key));
        let invalid = || Error::new(format!("{key} has an invalid value"));
        value.map(|(_, value)| read(value).ok_or_else(invalid)).transpose()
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
