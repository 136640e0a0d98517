//! Rewrites the compiler's shaders for Vulkan as kernels for Level Zero.
//!
//! The kernel is written anew, an instruction at a time, so only what is listed here gets through:
//! anything else is refused by its name. The shader is not validated, and one whose types disagree
//! gives a kernel whose types disagree.

mod accept;
mod arithmetic;
mod builder;
mod built_ins;
mod code;
mod math;
mod memory;
mod threads;
mod values;

use std::collections::HashMap;
use std::fmt;

use spirv::{Capability, Op};

use self::builder::Builder;
use self::values::Value;
use super::{add_missing_barriers, specialize};
use trunnion_formats::Error;
use trunnion_formats::spirv::index::Index;
use trunnion_formats::spirv::words::{Id, damaged};
use trunnion_formats::spirv::{Module, words};
use trunnion_formats::vulkan::{Executable, Pipeline};

/// What a kernel assumes of the address of each binding.
pub const BINDING_ALIGNMENT: u32 = 16;

/// What the rewrite must be told.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The values of the specialization constants 0, 1 and so on.
    pub constants: &'a [u32],
    /// The subgroup size of the target that the model was compiled for, if it has one.
    pub subgroup_size: Option<u32>,
    /// The subgroup sizes that the device has.
    pub subgroup_sizes: &'a [u32],
}

/// A module with one kernel. That takes a pointer for each of a dispatch's buffers, in order, and
/// then a `u32` for each of its constants. It reaches no other memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The module.
    pub words: Vec<u32>,
    /// The kernel's name, which is the pipeline's.
    pub name: String,
    /// How many pointers it takes.
    pub binding_count: usize,
    /// How many constants follow them.
    pub constant_count: usize,
    /// The workgroup size that it requires.
    pub workgroup_size: [u32; 3],
    /// The subgroup size that it requires, if its results depend on one.
    pub subgroup_size: Option<u32>,
    /// The bytes of its workgroup variables.
    pub workgroup_memory: u64,
    /// Whether the device must have 16-bit floats.
    pub needs_f16: bool,
    /// Whether it must have 64-bit floats.
    pub needs_f64: bool,
}

/// Why a shader was not rewritten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is not sound SPIR-V, or does not fit its pipeline.
    Damaged(Error),
    /// It uses something that the rewrite does not know, or that the device lacks.
    Unsupported(Error),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Damaged(error) | Self::Unsupported(error)) = self;
        error.fmt(f)
    }
}

impl std::error::Error for Refusal {}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Damaged(error)
    }
}

type Result<T> = std::result::Result<T, Refusal>;

fn unknown(what: impl fmt::Display) -> Refusal {
    Refusal::Unsupported(Error::new(format!("the rewrite for Level Zero does not know {what}")))
}

/// An enumerant by its name, or by its number if it is newer than our tables.
fn name_of<T: fmt::Debug>(from_u32: fn(u32) -> Option<T>, number: u32) -> String {
    from_u32(number).map_or_else(|| number.to_string(), |known| format!("{known:?}"))
}

/// Rewrites one of the pipelines of `executable`.
pub fn rewrite(executable: &Executable, pipeline: &Pipeline, options: &Options) -> Result<Kernel> {
    let place = format_args!("kernel {:?}", pipeline.name);
    rewrite_unnamed(executable, pipeline, options).map_err(|refusal| match refusal {
        Refusal::Damaged(error) => Refusal::Damaged(error.within(place)),
        Refusal::Unsupported(error) => Refusal::Unsupported(error.within(place)),
    })
}

fn rewrite_unnamed(
    executable: &Executable,
    pipeline: &Pipeline,
    options: &Options,
) -> Result<Kernel> {
    let code = executable.modules.get(pipeline.module);
    let code = code.ok_or_else(|| Error::new("it is not of this executable"))?;
    let shader = add_missing_barriers(&specialize(&words(code)?, options.constants)?)?;
    let index = Index::new(&shader)?;
    accept::check(&index)?;
    let module = Module::of(&index)?;
    let entry = pipeline.entry_point(&module.entry_points)?;
    let workgroup_size = entry.workgroup_size.ok_or_else(|| damaged("it has no workgroup size"))?;
    let mut entries = index.each(Op::EntryPoint);
    let declaration = entries.find(|entry| entry.string(2).is_ok_and(|name| name == pipeline.name));
    let [_, function] = declaration.ok_or_else(|| damaged("it has no entry point"))?.first()?;

    let mut rewriter = Rewriter {
        index: &index,
        pipeline,
        options,
        workgroup_size,
        out: Builder::new(pipeline.binding_count(), pipeline.constant_count),
        types: HashMap::new(),
        values: HashMap::new(),
        subgroup_size: None,
    };
    if pipeline.subgroup_size.is_some() {
        rewriter.pin_subgroup_size()?;
    }
    rewriter.function(index.function(function)?)?;
    let Rewriter { out, subgroup_size, .. } = rewriter;
    Ok(Kernel {
        name: pipeline.name.into(),
        binding_count: pipeline.binding_count(),
        constant_count: pipeline.constant_count,
        workgroup_size,
        subgroup_size,
        workgroup_memory: entry.workgroup_memory,
        needs_f16: out.needs(Capability::Float16),
        needs_f64: out.needs(Capability::Float64),
        words: out.finish(
            pipeline.name,
            workgroup_size,
            subgroup_size,
            accept::may_contract(&index),
        ),
    })
}

struct Rewriter<'a> {
    index: &'a Index<'a>,
    pipeline: &'a Pipeline<'a>,
    options: &'a Options<'a>,
    workgroup_size: [u32; 3],
    out: Builder,
    /// The kernel's type for each of the shader's that has been met.
    types: HashMap<Id, Id>,
    /// What stands for each of the shader's values that has been met.
    values: HashMap<Id, Value>,
    /// Set once something depends on it.
    subgroup_size: Option<u32>,
}
