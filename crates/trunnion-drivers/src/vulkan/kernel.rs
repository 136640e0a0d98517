//! A kernel's pipelines. A user shader whose workgroup size or shared memory is a specialization
//! constant has one pipeline for each launch configuration; any other kernel has one in all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use trunnion_formats::spirv::{self, Descriptor, EntryPoint, Module, SpecializableLaunch};
use trunnion_formats::vulkan::Bindings;
use trunnion_hal::backend::{Interface, LaunchConfig, Parameter, ParameterKind};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{KernelInfo, Result, error};
use trunnion_rewrite::spirv::addresses::ADDRESS_ALIGNMENT;

use super::capabilities;
use super::pipeline::{Compiler, Pipeline, Shader};
use crate::host::lock;

pub(super) struct Kernel {
    /// The pipeline with the default values of the specialization constants. Every specialized
    /// variant has the same [`Convention`](super::pipeline::Convention).
    pub(super) pipeline: Arc<Pipeline>,
    variants: Option<Variants>,
}

/// What is needed to specialize a user shader, and the pipelines specialized so far.
struct Variants {
    words: Arc<[u32]>,
    constants: SpecializableLaunch,
    subgroup_size: Option<u32>,
    pipelines: Mutex<HashMap<LaunchConfig, Arc<Pipeline>>>,
}

impl Kernel {
    pub(super) fn fixed(pipeline: Pipeline) -> Self {
        Self { pipeline: Arc::new(pipeline), variants: None }
    }

    /// Compiles a user shader, whose first `constants_set` specialization constants are already
    /// set.
    pub(super) fn from_user_shader(
        compiler: &Compiler<'_>,
        words: &Arc<[u32]>,
        entry: &EntryPoint,
        constants_set: usize,
        subgroup_size: Option<u32>,
    ) -> Result<(KernelInfo, Self)> {
        let adapter = compiler.adapter();
        let mut kernel = Self::fixed(compile(compiler, words, entry, subgroup_size)?);
        let constants = SpecializableLaunch::of(words, &entry.name, constants_set)?;
        kernel.variants = (constants != SpecializableLaunch::default()).then(|| Variants {
            words: words.clone(),
            constants,
            subgroup_size,
            pipelines: Mutex::default(),
        });

        // Require the same alignment whether or not the shader is rewritten to use addresses.
        let buffers = interface_of(entry)?.0.iter().map(|descriptor| {
            let alignment = ADDRESS_ALIGNMENT
                .max(capabilities::alignment_of(adapter, descriptor.kind) as usize);
            let kind = ParameterKind::Buffer { alignment, is_written: false };
            Parameter { kind, offset: 0, len: Parameter::ADDRESS_LEN }
        });
        let interface = Interface {
            parameters: buffers.chain(spirv::push_constants(words, &entry.name)?).collect(),
            workgroup_size: entry.workgroup_size.filter(|_| constants.size == [None; 3]),
            max_threads: None,
            max_shared_memory: constants.shared.map_or(0, |_| adapter.info.max_shared_memory),
            supports_cooperative_launch: false,
        };
        let info =
            KernelInfo::with_interface(entry.name.clone(), interface).with_separate_buffer_order();
        Ok((info, kernel))
    }

    /// Returns the pipeline for a dispatch. Only a dispatch of a user kernel has a launch
    /// configuration.
    pub(super) fn pipeline_for(&self, config: Option<&LaunchConfig>) -> Result<Arc<Pipeline>> {
        let (Some(variants), Some(config)) = (&self.variants, config) else {
            return Ok(self.pipeline.clone());
        };
        let mut pipelines = lock(&variants.pipelines);
        if let Some(pipeline) = pipelines.get(config) {
            return Ok(pipeline.clone());
        }
        let SpecializableLaunch { size, shared } = variants.constants;
        let words = trunnion_rewrite::spirv::specialize_by(&variants.words, |id| match shared {
            Some((len, element)) if id == len && config.shared_memory > 0 => {
                Some(config.shared_memory.div_ceil(element))
            }
            _ => size
                .iter()
                .position(|&item| item == Some(id))
                .map(|axis| config.workgroup_size[axis]),
        })?;
        let mut entries = Module::inspect(&words)?.entry_points.into_iter();
        let entry = (entries.find(|entry| entry.name == self.pipeline.name))
            .filter(|entry| entry.workgroup_size == Some(config.workgroup_size))
            .ok_or_else(|| {
                let size = config.workgroup_size;
                error!(
                    InvalidArgument,
                    "the shader fixes an axis of its workgroup size, and cannot have {size:?}"
                )
            })?;
        let content = [bytemuck::cast_slice(&words), entry.name.as_bytes()];
        // SAFETY: the loader of the shader guaranteed that it is valid, and the caller that
        // recorded the launch guaranteed that this configuration is sound.
        let compiler = unsafe { Compiler::new(&self.pipeline.raw.gpu, &content) }?;
        let pipeline = Arc::new(compile(&compiler, &words.into(), &entry, variants.subgroup_size)?);
        compiler.save();
        pipelines.insert(*config, pipeline.clone());
        Ok(pipeline)
    }
}

fn interface_of(entry: &EntryPoint) -> Result<(&[Descriptor], u64)> {
    match &entry.interface {
        spirv::Interface::Shader { descriptors, push_constant_len } => {
            Ok((descriptors, *push_constant_len))
        }
        spirv::Interface::Kernel { .. } => {
            Err(error!(Unsupported, "the entry point is not a shader"))
        }
    }
}

fn compile(
    compiler: &Compiler<'_>,
    words: &Arc<[u32]>,
    entry: &EntryPoint,
    subgroup_size: Option<u32>,
) -> Result<Pipeline> {
    let adapter = compiler.adapter();
    let (descriptors, pushed) = interface_of(entry)?;
    capabilities::check_limit(
        adapter,
        "bytes of push constants",
        pushed,
        adapter.limits.max_push_constants_size,
    )?;
    compiler.compile(&Shader {
        words,
        entry,
        bindings: &Bindings::Descriptors(descriptors.into()),
        push_constant_len: (pushed as usize).next_multiple_of(4),
        subgroup_size,
    })
}
