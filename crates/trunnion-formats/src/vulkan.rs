//! IREE's executables for Vulkan: SPIR-V modules, and the pipelines made from them.

use crate::debug_info::{Origin, SourceFile};
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::spirv::{Descriptor, DescriptorKind, EntryPoint, Interface};
use crate::{Error, Result};

/// IREE's name for the format whose shaders access their buffers through descriptors.
pub const DESCRIPTOR_FORMAT: &str = "vulkan-spirv-fb";

/// IREE's name for the format whose shaders access their buffers through a table of addresses.
pub const ADDRESS_FORMAT: &str = "vulkan-spirv-bda-v1";

/// The size of the header that precedes a dispatch's constants in the push constants, with
/// [`Bindings::Addresses`]. The first 8 bytes are the table's address, and the rest are zero.
pub const ADDRESS_ROOT_LEN: usize = 32;

/// An executable for Vulkan. Every pipeline refers to a module that exists, and has a valid layout.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable<'a> {
    /// The SPIR-V of each module. It is never empty, but may be unaligned.
    pub modules: Vec<&'a [u8]>,
    /// The kernels, by ordinal.
    pub pipelines: Vec<Pipeline<'a>>,
    /// The sources that the compiler embedded.
    pub source_files: Vec<SourceFile<'a>>,
}

/// One kernel of an [`Executable`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pipeline<'a> {
    /// The name of the entry point, by which a program also looks up the kernel.
    pub name: &'a str,
    /// The index of the pipeline's module in [`Executable::modules`].
    pub module: usize,
    /// The required subgroup size, a power of two. A shader that uses subgroup operations may
    /// assume a size even when this is `None`.
    pub subgroup_size: Option<u32>,
    /// How many 32-bit constants a dispatch passes. They are the last of the push constants.
    pub constant_count: usize,
    /// How the shader finds a dispatch's buffers.
    pub bindings: Bindings,
    /// The kernel's debug information.
    pub origin: Origin<'a>,
}

/// How a shader finds each of a dispatch's buffers, in the dispatch's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bindings {
    /// Through these descriptors, no two of which have the same set and binding.
    Descriptors(Vec<Descriptor>),
    /// Through a table of 64-bit addresses in device memory: see [`ADDRESS_ROOT_LEN`].
    Addresses(Vec<Requirement>),
}

/// What a shader requires of a buffer that it accesses by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirement {
    /// The alignment of the address, a power of two.
    pub alignment: u32,
    /// The minimum length, in bytes.
    pub len: u64,
}

// Field indices in the FlatBuffer schema.
const PIPELINES: usize = 0;
const SET_LAYOUTS: usize = 1;
const LAYOUTS: usize = 2;
const MODULES: usize = 3;
const SOURCE_FILES: usize = 4;
const MODULE_CODE: usize = 0;
const SET_BINDINGS: usize = 0;
const BINDING_NUMBER: usize = 0;
const BINDING_TYPE: usize = 1;
const BINDING_COUNT: usize = 2;
const LAYOUT_SETS: usize = 0;
const LAYOUT_PUSH_CONSTANTS: usize = 1;
const PIPELINE_MODULE: usize = 0;
const PIPELINE_NAME: usize = 1;
const PIPELINE_LAYOUT: usize = 2;
const PIPELINE_SUBGROUP_SIZE: usize = 3;
const PIPELINE_ORIGIN: usize = 4;
const PIPELINE_ABI: usize = 5;
const PIPELINE_TABLE: usize = 6;
const TABLE_CONSTANT_COUNT: usize = 4;
const TABLE_ENTRY_TYPE: usize = 5;
const TABLE_BINDING_COUNT: usize = 6;
const TABLE_REQUIREMENTS: usize = 7;
const REQUIREMENT_ALIGNMENT: usize = 0;
const REQUIREMENT_LEN: usize = 1;

/// The first fields of an address table's layout, with the only supported value of each.
const TABLE_FIXED_FIELDS: [(&str, u32); 4] = [
    ("version", 1),
    ("root offset", 0),
    ("root length", ADDRESS_ROOT_LEN as u32),
    ("constant offset", ADDRESS_ROOT_LEN as u32),
];

/// The most bindings, or constants, that a pipeline may have.
const MAX_COUNT: usize = u16::MAX as usize;

type Set = Vec<(u32, DescriptorKind)>;

struct Layout {
    descriptors: Vec<Descriptor>,
    push_constant_len: usize,
}

impl<'a> Executable<'a> {
    /// Parses an executable, but not its SPIR-V. `bytes` must start with the 64-byte header.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(b"VKE1") {
            return Err(Error::new("not a Vulkan executable: it does not start with VKE1"));
        }
        let root = container_root(bytes)?;
        let modules = root.read_each(MODULES, "module", |module| {
            Some(module.words(MODULE_CODE)?)
                .filter(|code| !code.is_empty())
                .ok_or_else(|| Error::new("the module has no code"))
        })?;
        let sets = root.read_each(SET_LAYOUTS, "descriptor set", set)?;
        let layouts = root.read_each(LAYOUTS, "layout", |table| layout(table, &sets))?;
        let pipelines =
            root.read_each(PIPELINES, "pipeline", |table| pipeline(table, &modules, &layouts))?;
        let source_files = root.read_each(SOURCE_FILES, "source file", SourceFile::read)?;
        Ok(Self { modules, pipelines, source_files })
    }
}

impl Pipeline<'_> {
    /// Returns the number of buffers that a dispatch binds.
    pub fn binding_count(&self) -> usize {
        match &self.bindings {
            Bindings::Descriptors(descriptors) => descriptors.len(),
            Bindings::Addresses(requirements) => requirements.len(),
        }
    }

    /// Returns the total size of the push constants, which start at offset 0.
    pub fn push_constant_len(&self) -> usize {
        match self.bindings {
            Bindings::Descriptors(_) => 4 * self.constant_count,
            Bindings::Addresses(_) => ADDRESS_ROOT_LEN + 4 * self.constant_count,
        }
    }

    /// Finds the pipeline's shader among its module's entry points, and checks that the pipeline's
    /// layout provides every buffer and push constant that the shader uses.
    pub fn entry_point<'e>(&self, entry_points: &'e [EntryPoint]) -> Result<&'e EntryPoint> {
        let reject = |problem: String| Err(Error::new(format!("{:?} {problem}", self.name)));
        let Some(entry) = entry_points.iter().find(|entry| entry.name == self.name) else {
            return reject(format!("is not an entry point of module {}", self.module));
        };
        let Interface::Shader { descriptors, push_constant_len } = &entry.interface else {
            return reject("is an OpenCL kernel, where a shader was expected".into());
        };
        let given: &[Descriptor] = match &self.bindings {
            Bindings::Descriptors(given) => given,
            Bindings::Addresses(_) => &[],
        };
        if let Some(Descriptor { set, binding, kind }) =
            descriptors.iter().find(|used| !given.contains(used))
        {
            return reject(format!(
                "uses a {kind:?} buffer at binding {binding} of set {set}, which its layout lacks"
            ));
        }
        let given = self.push_constant_len() as u64;
        if *push_constant_len > given {
            return reject(format!(
                "has {push_constant_len} bytes of push constants, but its layout has {given}"
            ));
        }
        Ok(entry)
    }
}

pub(crate) fn format(root: Table<'_>) -> Result<&'static str> {
    for pipeline in root.tables(PIPELINES)? {
        if pipeline?.scalar::<u8>(PIPELINE_ABI)? != 0 {
            return Ok(ADDRESS_FORMAT);
        }
    }
    Ok(DESCRIPTOR_FORMAT)
}

fn get_checked<'t, T>(all: &'t [T], ordinal: u32, what: &str) -> Result<&'t T> {
    all.get(ordinal as usize).ok_or_else(|| {
        Error::new(format!("{what} {ordinal} is out of range: there are only {}", all.len()))
    })
}

fn check_count(count: u64, what: &str) -> Result<usize> {
    usize::try_from(count).ok().filter(|&count| count <= MAX_COUNT).ok_or_else(|| {
        Error::new(format!("there are {count} {what}, and at most {MAX_COUNT} are allowed"))
    })
}

fn set(table: Table<'_>) -> Result<Set> {
    let set = table.read_each(SET_BINDINGS, "entry", |binding| {
        let kind = match binding.scalar::<u32>(BINDING_TYPE)? {
            6 => DescriptorKind::Uniform,
            7 => DescriptorKind::Storage,
            other => return Err(Error::new(format!("descriptor type {other} is not a buffer"))),
        };
        match binding.scalar::<u32>(BINDING_COUNT)? {
            1 => Ok((binding.scalar(BINDING_NUMBER)?, kind)),
            count => Err(Error::new(format!("the binding has {count} descriptors, not 1"))),
        }
    })?;
    let mut numbers: Vec<u32> = set.iter().map(|&(number, _)| number).collect();
    numbers.sort_unstable();
    match numbers.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::new(format!("binding {} is declared twice", pair[0]))),
        None => Ok(set),
    }
}

fn layout(table: Table<'_>, sets: &[Set]) -> Result<Layout> {
    let mut descriptors = Vec::new();
    for (ordinal, set) in table.scalars::<u32>(LAYOUT_SETS)?.zip(0..) {
        let bindings = get_checked(sets, ordinal, "descriptor set")?.iter();
        descriptors.extend(bindings.map(|&(binding, kind)| Descriptor { set, binding, kind }));
        check_count(descriptors.len() as u64, "bindings")?;
    }
    let mut end = 0;
    for [_stages, offset, len] in table.scalars::<[u32; 3]>(LAYOUT_PUSH_CONSTANTS)? {
        if (offset | len) % 4 != 0 {
            return Err(Error::new(format!(
                "the {len} bytes of push constants at offset {offset} are not whole words"
            )));
        }
        end = end.max(u64::from(offset) + u64::from(len));
    }
    Ok(Layout { descriptors, push_constant_len: 4 * check_count(end / 4, "constants")? })
}

fn pipeline<'a>(table: Table<'a>, modules: &[&[u8]], layouts: &[Layout]) -> Result<Pipeline<'a>> {
    let name = table.string(PIPELINE_NAME)?;
    if name.is_empty() {
        return Err(Error::new("the entry point has no name"));
    }
    let read = || {
        let module = table.scalar(PIPELINE_MODULE)?;
        get_checked(modules, module, "module")?;
        let layout = get_checked(layouts, table.scalar(PIPELINE_LAYOUT)?, "layout")?;
        let (constant_count, bindings) = match table.scalar::<u8>(PIPELINE_ABI)? {
            0 => (layout.push_constant_len / 4, Bindings::Descriptors(layout.descriptors.clone())),
            1 => address_table(table.table(PIPELINE_TABLE)?, layout)?,
            other => return Err(Error::new(format!("dispatch ABI {other} is unknown"))),
        };
        let subgroup_size = match table.scalar(PIPELINE_SUBGROUP_SIZE)? {
            0 => None,
            size => Some(power_of_two(size, "subgroup size")?),
        };
        let origin = Origin::read(table.table(PIPELINE_ORIGIN)?)?;
        let module = module as usize;
        Ok(Pipeline { name, module, subgroup_size, constant_count, bindings, origin })
    };
    read().map_err(|error| error.within(format_args!("{name:?}")))
}

fn power_of_two(value: u32, what: &str) -> Result<u32> {
    let problem = || Error::new(format!("the {what} {value} is not a power of two"));
    value.is_power_of_two().then_some(value).ok_or_else(problem)
}

fn address_table(table: Option<Table<'_>>, layout: &Layout) -> Result<(usize, Bindings)> {
    let table = table.ok_or_else(|| Error::new("the address table has no layout"))?;
    for (field, (what, expected)) in TABLE_FIXED_FIELDS.into_iter().enumerate() {
        if let Some(found) = table.optional::<u32>(field)?.filter(|&found| found != expected) {
            return Err(Error::new(format!(
                "the address table has the {what} {found}, and only {expected} is known"
            )));
        }
    }
    if table.scalar::<u8>(TABLE_ENTRY_TYPE)? != 0 {
        return Err(Error::new(
            "the address table holds more than addresses, which is not supported",
        ));
    }
    let constants = check_count(table.scalar::<u32>(TABLE_CONSTANT_COUNT)?.into(), "constants")?;
    let needed = ADDRESS_ROOT_LEN + 4 * constants;
    let given = layout.push_constant_len;
    if needed > given {
        return Err(Error::new(format!(
            "the pipeline needs {needed} bytes of push constants, and its layout has only {given}"
        )));
    }
    let count = check_count(table.scalar::<u32>(TABLE_BINDING_COUNT)?.into(), "bindings")?;
    let mut requirements = table.read_each(TABLE_REQUIREMENTS, "binding", |binding| {
        let alignment = binding.optional(REQUIREMENT_ALIGNMENT)?.unwrap_or(1);
        let len = binding.scalar(REQUIREMENT_LEN)?;
        Ok(Requirement { alignment: power_of_two(alignment, "alignment")?, len })
    })?;
    match requirements.len() {
        0 => requirements.resize(count, Requirement { alignment: 1, len: 0 }),
        len if len == count => {}
        len => return Err(Error::new(format!("the table describes {len} of {count} bindings"))),
    }
    Ok((constants, Bindings::Addresses(requirements)))
}
