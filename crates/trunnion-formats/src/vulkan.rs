//! The compiler's executables for Vulkan: modules of SPIR-V, and the pipelines made from them.

use crate::debug_info::{Origin, SourceFile};
use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::spirv::{Descriptor, DescriptorKind, EntryPoint, Interface};
use crate::{Error, Result};

/// The compiler's name for the format whose shaders find their buffers through descriptors.
pub const DESCRIPTOR_FORMAT: &str = "vulkan-spirv-fb";

/// Its name for the format whose shaders find them in a table of addresses.
pub const ADDRESS_FORMAT: &str = "vulkan-spirv-bda-v1";

/// The bytes of push constants that come before a dispatch's own under [`Bindings::Addresses`].
/// The first 8 are the table's address, and the rest are zero.
pub const ADDRESS_ROOT_LEN: usize = 32;

/// An executable whose pipelines all name one of its modules, and have a sound layout.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Executable<'a> {
    /// The SPIR-V of each module, which is not empty, and may not be aligned.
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
    /// The name of its entry point, which is also what a program looks it up by.
    pub name: &'a str,
    /// Its place in [`Executable::modules`].
    pub module: usize,
    /// The subgroup size that it must run with, a power of two. A shader that works across
    /// subgroups may assume a size though none is given here.
    pub subgroup_size: Option<u32>,
    /// How many 32-bit constants a dispatch passes. They are the last of the push constants.
    pub constant_count: usize,
    /// How the shader finds a dispatch's buffers.
    pub bindings: Bindings,
    /// Where it came from.
    pub origin: Origin<'a>,
}

/// How a shader finds each of a dispatch's buffers, in the dispatch's order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bindings {
    /// Through these descriptors, no two of which are in the same place.
    Descriptors(Vec<Descriptor>),
    /// Through a table of 64-bit addresses in device memory: see [`ADDRESS_ROOT_LEN`].
    Addresses(Vec<Requirement>),
}

/// What a shader assumes of a buffer that it gets by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirement {
    /// A power of two that divides the address.
    pub alignment: u32,
    /// The least length, in bytes.
    pub len: u64,
}

// The fields' indices in the schema.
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

/// The first fields of an address table's layout, and the value that the compiler gives each.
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
    /// Reads an executable, from its 64-byte header on. The SPIR-V is not read.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(b"VKE1") {
            return Err(Error::new("not a Vulkan executable: it does not start with VKE1"));
        }
        let root = container_root(bytes)?;
        let modules = root.read_each(MODULES, "module", |module| {
            Some(module.words(MODULE_CODE)?)
                .filter(|code| !code.is_empty())
                .ok_or_else(|| Error::new("it has no code"))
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
    /// How many buffers a dispatch binds.
    pub fn binding_count(&self) -> usize {
        match &self.bindings {
            Bindings::Descriptors(descriptors) => descriptors.len(),
            Bindings::Addresses(requirements) => requirements.len(),
        }
    }

    /// The bytes of all its push constants, which start at offset 0.
    pub fn push_constant_len(&self) -> usize {
        match self.bindings {
            Bindings::Descriptors(_) => 4 * self.constant_count,
            Bindings::Addresses(_) => ADDRESS_ROOT_LEN + 4 * self.constant_count,
        }
    }

    /// Finds its shader among its module's entry points, and checks that a dispatch gives the
    /// shader all that it reads.
    pub fn entry_point<'e>(&self, entry_points: &'e [EntryPoint]) -> Result<&'e EntryPoint> {
        let refuse = |fault: String| Err(Error::new(format!("{:?} {fault}", self.name)));
        let Some(entry) = entry_points.iter().find(|entry| entry.name == self.name) else {
            return refuse(format!("is no entry point of module {}", self.module));
        };
        let Interface::Shader { descriptors, push_constant_len } = &entry.interface else {
            return refuse("is an OpenCL kernel, where a shader was expected".into());
        };
        let given: &[Descriptor] = match &self.bindings {
            Bindings::Descriptors(given) => given,
            Bindings::Addresses(_) => &[],
        };
        if let Some(Descriptor { set, binding, kind }) =
            descriptors.iter().find(|used| !given.contains(used))
        {
            return refuse(format!(
                "uses a {kind:?} buffer at binding {binding} of set {set}, which its layout lacks"
            ));
        }
        let given = self.push_constant_len() as u64;
        if *push_constant_len > given {
            return refuse(format!(
                "has {push_constant_len} bytes of push constants, and its layout only {given}"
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

fn pick<'t, T>(all: &'t [T], ordinal: u32, what: &str) -> Result<&'t T> {
    all.get(ordinal as usize).ok_or_else(|| {
        Error::new(format!("it has {what} {ordinal}, and there are only {}", all.len()))
    })
}

fn capped(count: u64, what: &str) -> Result<usize> {
    usize::try_from(count).ok().filter(|&count| count <= MAX_COUNT).ok_or_else(|| {
        Error::new(format!("it has {count} {what}, and at most {MAX_COUNT} are allowed"))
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
            count => Err(Error::new(format!("it has {count} descriptors, where 1 was expected"))),
        }
    })?;
    let mut numbers: Vec<u32> = set.iter().map(|&(number, _)| number).collect();
    numbers.sort_unstable();
    match numbers.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::new(format!("it has binding {} twice", pair[0]))),
        None => Ok(set),
    }
}

fn layout(table: Table<'_>, sets: &[Set]) -> Result<Layout> {
    let mut descriptors = Vec::new();
    for (ordinal, set) in table.scalars::<u32>(LAYOUT_SETS)?.zip(0..) {
        let bindings = pick(sets, ordinal, "descriptor set")?.iter();
        descriptors.extend(bindings.map(|&(binding, kind)| Descriptor { set, binding, kind }));
        capped(descriptors.len() as u64, "bindings")?;
    }
    let mut end = 0;
    for [_stages, offset, len] in table.scalars::<[u32; 3]>(LAYOUT_PUSH_CONSTANTS)? {
        if (offset | len) % 4 != 0 {
            return Err(Error::new(format!(
                "its {len} bytes of push constants at offset {offset} are not whole words"
            )));
        }
        end = end.max(u64::from(offset) + u64::from(len));
    }
    Ok(Layout { descriptors, push_constant_len: 4 * capped(end / 4, "constants")? })
}

fn pipeline<'a>(table: Table<'a>, modules: &[&[u8]], layouts: &[Layout]) -> Result<Pipeline<'a>> {
    let name = table.string(PIPELINE_NAME)?;
    if name.is_empty() {
        return Err(Error::new("it has no name"));
    }
    let named = || {
        let module = table.scalar(PIPELINE_MODULE)?;
        pick(modules, module, "module")?;
        let layout = pick(layouts, table.scalar(PIPELINE_LAYOUT)?, "layout")?;
        let (constant_count, bindings) = match table.scalar::<u8>(PIPELINE_ABI)? {
            0 => (layout.push_constant_len / 4, Bindings::Descriptors(layout.descriptors.clone())),
            1 => address_table(table.table(PIPELINE_TABLE)?, layout)?,
            other => return Err(Error::new(format!("its dispatch ABI {other} is unknown"))),
        };
        let subgroup_size = match table.scalar(PIPELINE_SUBGROUP_SIZE)? {
            0 => None,
            size => Some(power_of_two(size, "subgroup size")?),
        };
        let origin = Origin::read(table.table(PIPELINE_ORIGIN)?)?;
        let module = module as usize;
        Ok(Pipeline { name, module, subgroup_size, constant_count, bindings, origin })
    };
    named().map_err(|error| error.within(format_args!("{name:?}")))
}

fn power_of_two(value: u32, what: &str) -> Result<u32> {
    let fault = || Error::new(format!("its {what} {value} is not a power of two"));
    value.is_power_of_two().then_some(value).ok_or_else(fault)
}

fn address_table(table: Option<Table<'_>>, layout: &Layout) -> Result<(usize, Bindings)> {
    let table = table.ok_or_else(|| Error::new("its address table has no layout"))?;
    for (field, (what, expected)) in TABLE_FIXED_FIELDS.into_iter().enumerate() {
        if let Some(found) = table.optional::<u32>(field)?.filter(|&found| found != expected) {
            return Err(Error::new(format!(
                "its address table has the {what} {found}, and only {expected} is known"
            )));
        }
    }
    if table.scalar::<u8>(TABLE_ENTRY_TYPE)? != 0 {
        return Err(Error::new("its table holds more than addresses, which is not supported"));
    }
    let constants = capped(table.scalar::<u32>(TABLE_CONSTANT_COUNT)?.into(), "constants")?;
    let (needed, given) = (ADDRESS_ROOT_LEN + 4 * constants, layout.push_constant_len);
    if needed > given {
        return Err(Error::new(format!(
            "it needs {needed} bytes of push constants, and its layout has only {given}"
        )));
    }
    let count = capped(table.scalar::<u32>(TABLE_BINDING_COUNT)?.into(), "bindings")?;
    let mut requirements = table.read_each(TABLE_REQUIREMENTS, "binding", |binding| {
        let alignment = binding.optional(REQUIREMENT_ALIGNMENT)?.unwrap_or(1);
        let len = binding.scalar(REQUIREMENT_LEN)?;
        Ok(Requirement { alignment: power_of_two(alignment, "alignment")?, len })
    })?;
    match requirements.len() {
        0 => requirements.resize(count, Requirement { alignment: 1, len: 0 }),
        len if len == count => {}
        len => return Err(Error::new(format!("it has {count} bindings, and describes {len}"))),
    }
    Ok((constants, Bindings::Addresses(requirements)))
}
