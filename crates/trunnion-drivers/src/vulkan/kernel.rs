//! A kernel's pipelines: one, or one for each shape of workgroup that a user's shader is given.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use trunnion_formats::spirv::{self, Descriptor, EntryPoint, Module, SpecializableLaunch};
use trunnion_formats::vulkan::Bindings;
use trunnion_hal::backend::{Interface, LaunchConfig, Parameter, ParameterKind};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{KernelInfo, Result, error};
use trunnion_rewrite::spirv::addresses::ADDRESS_ALIGNMENT;

use super::fit;
use super::pipeline::{Compiler, Pipeline, Shader};
use crate::host::lock;

pub(super) struct Kernel {
    /// With the defaults of whatever is open. All its shapes have this one's convention.
    pub(super) pipeline: Arc<Pipeline>,
    open: Option<Open>,
}

struct Open {
    words: Arc<[u32]>,
    constants: SpecializableLaunch,
    subgroup_size: Option<u32>,
    shapes: Mutex<HashMap<LaunchConfig, Arc<Pipeline>>>,
}

impl Kernel {
    pub(super) fn fixed(pipeline: Pipeline) -> Self {
        Self { pipeline: Arc::new(pipeline), open: None }
    }

    /// A user's shader, whose first `constants_set` specialization constants have their values.
    pub(super) fn of_user(
        compiler: &Compiler<'_>,
        words: &Arc<[u32]>,
        entry: &EntryPoint,
        constants_set: usize,
        subgroup_size: Option<u32>,
    ) -> Result<(KernelInfo, Self)> {
        let chip = compiler.chip();
        let mut kernel = Self::fixed(compile(compiler, words, entry, subgroup_size)?);
        let constants = SpecializableLaunch::of(words, &entry.name, constants_set)?;
        kernel.open = (constants != SpecializableLaunch::default()).then(|| Open {
            words: words.clone(),
            constants,
            subgroup_size,
            shapes: Mutex::default(),
        });

        // The alignment is the same whether or not the shader is rewritten.
        let buffers = interface_of(entry)?.0.iter().map(|descriptor| {
            let alignment =
                ADDRESS_ALIGNMENT.max(fit::alignment_of(chip, descriptor.kind) as usize);
            let kind = ParameterKind::Buffer { alignment, is_written: false };
            Parameter { kind, offset: 0, len: Parameter::ADDRESS_LEN }
        });
        let interface = Interface {
            parameters: buffers.chain(spirv::push_constants(words, &entry.name)?).collect(),
            workgroup_size: entry.workgroup_size.filter(|_| constants.size == [None; 3]),
            max_threads: None,
            max_shared_memory: constants.shared.map_or(0, |_| chip.info.max_shared_memory),
            supports_cooperative_launch: false,
        };
        let info =
            KernelInfo::with_interface(entry.name.clone(), interface).with_separate_buffer_order();
        Ok((info, kernel))
    }

    /// The pipeline for a dispatch, which has a shape if it is of a user's kernel.
    pub(super) fn shaped(&self, shape: Option<&LaunchConfig>) -> Result<Arc<Pipeline>> {
        let (Some(open), Some(shape)) = (&self.open, shape) else {
            return Ok(self.pipeline.clone());
        };
        let mut shapes = lock(&open.shapes);
        if let Some(pipeline) = shapes.get(shape) {
            return Ok(pipeline.clone());
        }
        let SpecializableLaunch { size, shared } = open.constants;
        let words = trunnion_rewrite::spirv::specialize_by(&open.words, |id| match shared {
            Some((len, element)) if id == len && shape.shared_memory > 0 => {
                Some(shape.shared_memory.div_ceil(element))
            }
            _ => {
                size.iter().position(|&one| one == Some(id)).map(|axis| shape.workgroup_size[axis])
            }
        })?;
        let mut entries = Module::inspect(&words)?.entry_points.into_iter();
        let entry = (entries.find(|entry| entry.name == self.pipeline.name))
            .filter(|entry| entry.workgroup_size == Some(shape.workgroup_size))
            .ok_or_else(|| {
                let size = shape.workgroup_size;
                error!(
                    InvalidArgument,
                    "it fixes an axis of its workgroups, and cannot have {size:?}"
                )
            })?;
        let content = [bytemuck::cast_slice(&words), entry.name.as_bytes()];
        // SAFETY: whoever loaded the code vouched for it, and a launch for this shape of it.
        let compiler = unsafe { Compiler::new(&self.pipeline.raw.gpu, &content) }?;
        let pipeline = Arc::new(compile(&compiler, &words.into(), &entry, open.subgroup_size)?);
        compiler.save();
        shapes.insert(*shape, pipeline.clone());
        Ok(pipeline)
    }
}

fn interface_of(entry: &EntryPoint) -> Result<(&[Descriptor], u64)> {
    match &entry.interface {
        spirv::Interface::Shader { descriptors, push_constant_len } => {
            Ok((descriptors, *push_constant_len))
        }
        spirv::Interface::Kernel { .. } => Err(error!(Unsupported, "it is not a shader")),
    }
}

fn compile(
    compiler: &Compiler<'_>,
    words: &Arc<[u32]>,
    entry: &EntryPoint,
    subgroup_size: Option<u32>,
) -> Result<Pipeline> {
    let (chip, (descriptors, pushed)) = (compiler.chip(), interface_of(entry)?);
    fit::check_limit(chip, "bytes of push constants", pushed, chip.limits.max_push_constants_size)?;
    compiler.compile(&Shader {
        words,
        entry,
        bindings: &Bindings::Descriptors(descriptors.into()),
        push_constant_len: (pushed as usize).next_multiple_of(4),
        subgroup_size,
    })
}
