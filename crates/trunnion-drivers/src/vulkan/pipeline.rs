//! Compiles shaders into pipelines with the vendor's driver, and caches the results on disk.

use std::ffi::CString;
use std::fmt::Display;
use std::slice;
use std::sync::{Arc, OnceLock};

use ash::vk;
use trunnion_formats::spirv::{Descriptor, DescriptorKind, EntryPoint};
use trunnion_formats::vulkan::{Bindings, Requirement};
use trunnion_hal::disk_cache::Entry;
use trunnion_hal::{Error, ErrorKind, Result, error};
use trunnion_rewrite::spirv::addresses::{ROOT_LEN, to_addresses};
use trunnion_rewrite::spirv::fold_grid;

use super::capabilities;
use super::discover::Adapter;
use super::features::ADDRESSES;
use super::gpu::{Gpu, Owned};

/// An entry point of a module whose capabilities the device has.
pub(super) struct Shader<'a> {
    pub(super) words: &'a Arc<[u32]>,
    pub(super) entry: &'a EntryPoint,
    pub(super) bindings: &'a Bindings,
    pub(super) push_constant_len: usize,
    pub(super) subgroup_size: Option<u32>,
}

pub(super) struct Pipeline {
    pub(super) name: String,
    pub(super) raw: Owned<vk::Pipeline>,
    pub(super) layout: Owned<vk::PipelineLayout>,
    pub(super) convention: Convention,
    /// How many of a launch's buffers are bindings. Any further buffers are passed as addresses in
    /// the push constants.
    pub(super) binding_count: usize,
    /// The size in bytes of the original shader's push constants, before any rewrite.
    pub(super) push_constant_len: usize,
    source: Source,
    folded: OnceLock<Arc<Pipeline>>,
}

/// The rest of the [`Shader`], which is kept to compile [`Pipeline::folded`].
struct Source {
    words: Arc<[u32]>,
    entry: EntryPoint,
    bindings: Bindings,
    subgroup_size: Option<u32>,
}

impl Pipeline {
    /// Returns the pipeline of this shader after [`fold_grid`], which adds a last binding for the
    /// logical grid. Few dispatches need that pipeline, so it is compiled on first use.
    pub(super) fn folded(&self) -> Result<Arc<Self>> {
        if let Some(folded) = self.folded.get() {
            return Ok(folded.clone());
        }
        let Source { words, entry, bindings, subgroup_size } = &self.source;
        let mut descriptors = match bindings {
            Bindings::Descriptors(descriptors) => descriptors.clone(),
            Bindings::Addresses(_) => Vec::new(),
        };
        let (words, grid) = fold_grid(words, entry, &descriptors)?;
        descriptors.push(grid);
        // SAFETY: the loader of the shader guaranteed that it is valid, and the rewrite preserves
        // that.
        let compiler = unsafe { Compiler::new(&self.raw.gpu, &[bytemuck::cast_slice(&words)]) }?;
        let shader = Shader {
            words: &words.into(),
            entry,
            bindings: &Bindings::Descriptors(descriptors),
            push_constant_len: self.push_constant_len,
            subgroup_size: *subgroup_size,
        };
        // A shader in `iree-compile`'s address format finds its table through its push constants,
        // so it must not be rewritten.
        let may_rewrite = matches!(bindings, Bindings::Descriptors(_));
        let folded = compiler.compile_with(&shader, may_rewrite)?;
        compiler.save();
        Ok(self.folded.get_or_init(|| folded.into()).clone())
    }
}

/// How buffers are passed to a pipeline.
pub(super) enum Convention {
    /// By address, after the shader was rewritten by [`to_addresses`].
    Rewritten,
    /// By address, in `iree-compile`'s buffer address format.
    Addresses(Vec<Requirement>),
    Descriptors {
        descriptors: Vec<Descriptor>,
        sets: Vec<Owned<vk::DescriptorSetLayout>>,
    },
}

/// Compiles the shaders of one executable.
pub(super) struct Compiler<'a> {
    gpu: &'a Arc<Gpu>,
    cache: Owned<vk::PipelineCache>,
    entry: Entry<'a>,
    saved: Vec<u8>,
}

impl<'a> Compiler<'a> {
    /// # Safety
    ///
    /// Every shader that is passed to the compiler must be valid SPIR-V, because drivers do not
    /// check.
    pub(super) unsafe fn new(gpu: &'a Arc<Gpu>, content: &[&[u8]]) -> Result<Self> {
        let entry = gpu.cache.entry(content);
        let create = |data: &[u8]| {
            let info = vk::PipelineCacheCreateInfo::default().initial_data(data);
            // SAFETY: the data is empty, or exactly what the same driver returned for this kind of
            // device.
            unsafe {
                let created = gpu.device.create_pipeline_cache(&info, None);
                gpu.own("vkCreatePipelineCache", created, ash::Device::destroy_pipeline_cache)
            }
        };
        let saved = entry.read().unwrap_or_default();
        let cache = create(&saved).or_else(|error| {
            tracing::info!("starting with an empty pipeline cache: {error}");
            create(&[])
        })?;
        Ok(Self { gpu, cache, entry, saved })
    }

    pub(super) fn adapter(&self) -> &'static Adapter {
        self.gpu.adapter
    }

    /// Writes the pipeline cache to disk if its size has changed. The contents are not compared,
    /// because a driver may return the same binaries in a different order.
    pub(super) fn save(&self) {
        // SAFETY: the cache belongs to this device.
        match unsafe { self.gpu.device.get_pipeline_cache_data(self.cache.raw) } {
            Ok(data) if data.len() != self.saved.len() => self.entry.write(&data),
            Ok(_) => {}
            Err(result) => tracing::debug!("the pipeline cache cannot be saved: VK_{result:?}"),
        }
    }

    pub(super) fn compile(&self, shader: &Shader<'_>) -> Result<Pipeline> {
        self.compile_with(shader, true)
    }

    fn compile_with(&self, shader: &Shader<'_>, may_rewrite: bool) -> Result<Pipeline> {
        let adapter = self.adapter();
        let push_constant_len = shader.push_constant_len;
        capabilities::check_workgroup(adapter, shader.entry)?;
        let mut rewritten = None;
        let (convention, binding_count, pushed) = match shader.bindings {
            Bindings::Addresses(all) => {
                (Convention::Addresses(all.clone()), all.len(), push_constant_len)
            }
            Bindings::Descriptors(descriptors) => {
                // A shader that the rewrite does not support still runs, with descriptor sets.
                let log = |reason: &dyn Display| {
                    tracing::debug!(
                        "shader {:?} uses descriptor sets: {reason}",
                        shader.entry.name
                    );
                };
                if !adapter.features.has(ADDRESSES) {
                    log(&"the device has no buffer addresses");
                } else if may_rewrite {
                    rewritten =
                        to_addresses(shader.words, descriptors).inspect_err(|e| log(e)).ok();
                }
                match rewritten {
                    Some(_) => (Convention::Rewritten, descriptors.len(), ROOT_LEN),
                    None => (self.describe(descriptors)?, descriptors.len(), push_constant_len),
                }
            }
        };
        let layout = self.lay_out(&convention, pushed)?;
        let raw = self.create(shader, rewritten.as_deref().unwrap_or(shader.words), layout.raw)?;
        let name = shader.entry.name.clone();
        let source = Source {
            words: shader.words.clone(),
            entry: shader.entry.clone(),
            bindings: shader.bindings.clone(),
            subgroup_size: shader.subgroup_size,
        };
        let folded = OnceLock::new();
        Ok(Pipeline {
            name,
            raw,
            layout,
            convention,
            binding_count,
            push_constant_len,
            source,
            folded,
        })
    }

    fn describe(&self, descriptors: &[Descriptor]) -> Result<Convention> {
        let gpu = self.gpu;
        let adapter = self.adapter();
        let limits = &self.adapter().limits;
        let count = |kind| descriptors.iter().filter(|item| item.kind == kind).count() as u64;
        let set_count = descriptors.iter().map(|item| u64::from(item.set) + 1).max().unwrap_or(0);
        let storage = count(DescriptorKind::Storage);
        let uniform = count(DescriptorKind::Uniform);
        for (what, needed, limit) in [
            ("descriptor sets", set_count, limits.max_bound_descriptor_sets),
            ("storage buffers", storage, limits.max_per_stage_descriptor_storage_buffers),
            ("uniform buffers", uniform, limits.max_per_stage_descriptor_uniform_buffers),
            ("descriptors", storage + uniform, limits.max_per_stage_resources),
        ] {
            capabilities::check_limit(adapter, what, needed, limit)?;
        }
        let layout = |set| {
            let bindings = descriptors.iter().filter(|item| item.set == set).map(|item| {
                vk::DescriptorSetLayoutBinding::default()
                    .binding(item.binding)
                    .descriptor_type(descriptor_type(item.kind))
                    .descriptor_count(1)
                    .stage_flags(vk::ShaderStageFlags::COMPUTE)
            });
            let bindings: Vec<_> = bindings.collect();
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let destroy = ash::Device::destroy_descriptor_set_layout;
            // SAFETY: the bindings are within the device's limits.
            unsafe {
                let created = gpu.device.create_descriptor_set_layout(&info, None);
                gpu.own("vkCreateDescriptorSetLayout", created, destroy)
            }
        };
        let sets = (0..set_count as u32).map(layout).collect::<Result<_>>()?;
        Ok(Convention::Descriptors { descriptors: descriptors.into(), sets })
    }

    fn lay_out(&self, convention: &Convention, pushed: usize) -> Result<Owned<vk::PipelineLayout>> {
        let limit = self.adapter().limits.max_push_constants_size;
        capabilities::check_limit(self.adapter(), "bytes of push constants", pushed as u64, limit)?;
        let sets = match convention {
            Convention::Descriptors { sets, .. } => sets.iter().map(|set| set.raw).collect(),
            _ => Vec::new(),
        };
        let range = vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE);
        let range = (pushed > 0).then_some(range.size(pushed as u32));
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(&sets)
            .push_constant_ranges(range.as_slice());
        // SAFETY: the set layouts belong to this device, and the push constants are within its
        // limit.
        unsafe {
            let created = self.gpu.device.create_pipeline_layout(&info, None);
            self.gpu.own("vkCreatePipelineLayout", created, ash::Device::destroy_pipeline_layout)
        }
    }

    fn create(
        &self,
        shader: &Shader<'_>,
        words: &[u32],
        layout: vk::PipelineLayout,
    ) -> Result<Owned<vk::Pipeline>> {
        let gpu = self.gpu;
        let entry = shader.entry;
        let chosen = shader
            .subgroup_size
            .map(|size| capabilities::choose_subgroups(gpu.adapter, entry, size));
        let chosen = chosen.transpose()?.flatten();
        let name = CString::new(&*entry.name).map_err(|fault| error!(InvalidData, "{fault}"))?;
        let code = vk::ShaderModuleCreateInfo::default().code(words);
        // SAFETY: the caller of `Compiler::new` guaranteed that the code is valid, and the code has
        // been checked against the device's capabilities.
        let module = unsafe {
            let created = gpu.device.create_shader_module(&code, None);
            gpu.own("vkCreateShaderModule", created, ash::Device::destroy_shader_module)
        };
        let module = module.map_err(as_invalid_code)?;

        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module.raw)
            .name(&name);
        let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if let Some(size) = chosen {
            required.required_subgroup_size = size;
            stage = stage.push_next(&mut required);
            if gpu.adapter.features.has("computeFullSubgroups")
                && entry.workgroup_size.is_some_and(|[x, ..]| x.is_multiple_of(size))
            {
                stage.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
            }
        }
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
        // SAFETY: the module is valid for this device, and the layout covers everything that the
        // entry point uses.
        let pipeline = unsafe {
            let created =
                gpu.device.create_compute_pipelines(self.cache.raw, slice::from_ref(&info), None);
            let created = created.map(|all| all[0]).map_err(|(_, result)| result);
            gpu.own("vkCreateComputePipelines", created, ash::Device::destroy_pipeline)
        };
        pipeline.map_err(as_invalid_code)
    }
}

/// Reports a failure as invalid code. Vulkan has no result code for a shader that cannot be
/// compiled, so each driver returns a different one.
fn as_invalid_code(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::DeviceLost => error,
        _ => error
            .with_message(format_args!("{error}; does spirv-val accept the code?"))
            .with_kind(ErrorKind::InvalidData),
    }
}

pub(super) fn descriptor_type(kind: DescriptorKind) -> vk::DescriptorType {
    match kind {
        DescriptorKind::Storage => vk::DescriptorType::STORAGE_BUFFER,
        DescriptorKind::Uniform => vk::DescriptorType::UNIFORM_BUFFER,
    }
}
