//! Translates the Vulkan shaders that `iree-compile` emits into kernels for Level Zero.
//!
//! The kernel is built from scratch, one instruction at a time, so only explicitly supported
//! constructs pass; anything else is rejected with an error that names it. The shader is not
//! validated: a shader with type errors yields a kernel with type errors.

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

/// The alignment that a kernel assumes for the address of each binding.
pub const BINDING_ALIGNMENT: u32 = 16;

/// The inputs of the rewrite, other than the shader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The values of the specialization constants 0, 1 and so on.
    pub constants: &'a [u32],
    /// The subgroup size of the target that the model was compiled for, if it has one.
    pub subgroup_size: Option<u32>,
    /// The subgroup sizes that the device supports.
    pub subgroup_sizes: &'a [u32],
}

/// A module with one kernel. The kernel takes a pointer for each of a dispatch's buffers, in order,
/// and then a `u32` for each of its constants. It accesses no other global memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The SPIR-V module.
    pub words: Vec<u32>,
    /// The kernel's name, which is the pipeline's.
    pub name: String,
    /// The number of pointer parameters.
    pub binding_count: usize,
    /// The number of `u32` parameters, which follow the pointers.
    pub constant_count: usize,
    /// The workgroup size that the kernel requires.
    pub workgroup_size: [u32; 3],
    /// The subgroup size that the kernel requires, if its results depend on one.
    pub subgroup_size: Option<u32>,
    /// The total size of the kernel's workgroup variables, in bytes.
    pub workgroup_memory: u64,
    /// Whether the device must support 16-bit floats.
    pub needs_f16: bool,
    /// Whether the device must support 64-bit floats.
    pub needs_f64: bool,
}

/// Why a shader was not rewritten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RewriteError {
    /// The shader is malformed, or does not match its pipeline.
    Damaged(Error),
    /// The shader uses something that the rewrite or the device does not support.
    Unsupported(Error),
}

impl fmt::Display for RewriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Damaged(error) | Self::Unsupported(error)) = self;
        error.fmt(f)
    }
}

impl std::error::Error for RewriteError {}

impl From<Error> for RewriteError {
    fn from(error: Error) -> Self {
        Self::Damaged(error)
    }
}

type Result<T> = std::result::Result<T, RewriteError>;

fn unsupported(what: impl fmt::Display) -> RewriteError {
    RewriteError::Unsupported(Error::new(format!(
        "the rewrite for Level Zero does not support {what}"
    )))
}

/// Returns an enumerant's name, or its number if the `spirv` crate does not know it.
fn name_of<T: fmt::Debug>(from_u32: fn(u32) -> Option<T>, number: u32) -> String {
    from_u32(number).map_or_else(|| number.to_string(), |known| format!("{known:?}"))
}

/// Rewrites one of the pipelines of `executable`. Errors are prefixed with the kernel's name.
pub fn rewrite(executable: &Executable, pipeline: &Pipeline, options: &Options) -> Result<Kernel> {
    let context = format_args!("kernel {:?}", pipeline.name);
    rewrite_pipeline(executable, pipeline, options).map_err(|error| match error {
        RewriteError::Damaged(error) => RewriteError::Damaged(error.within(context)),
        RewriteError::Unsupported(error) => RewriteError::Unsupported(error.within(context)),
    })
}

fn rewrite_pipeline(
    executable: &Executable,
    pipeline: &Pipeline,
    options: &Options,
) -> Result<Kernel> {
    let code = executable.modules.get(pipeline.module);
    let code = code.ok_or_else(|| Error::new("the pipeline's module is not in this executable"))?;
    let shader = add_missing_barriers(&specialize(&words(code)?, options.constants)?)?;
    let index = Index::new(&shader)?;
    accept::check(&index)?;
    let module = Module::of(&index)?;
    let entry = pipeline.entry_point(&module.entry_points)?;
    let workgroup_size =
        entry.workgroup_size.ok_or_else(|| damaged("the shader has no workgroup size"))?;
    let mut entries = index.each(Op::EntryPoint);
    let declaration = entries.find(|entry| entry.string(2).is_ok_and(|name| name == pipeline.name));
    let [_, function] = declaration
        .ok_or_else(|| damaged("the module lacks the pipeline's entry point"))?
        .first()?;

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
    /// Maps each shader type that has been translated to the kernel's type.
    types: HashMap<Id, Id>,
    /// Maps each shader value that has been translated to its replacement.
    values: HashMap<Id, Value>,
    /// The subgroup size that the kernel must run with. Set once an instruction depends on it.
    subgroup_size: Option<u32>,
}
