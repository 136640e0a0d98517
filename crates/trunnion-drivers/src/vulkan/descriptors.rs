//! Descriptor sets, for the kernels that do not take addresses.

use std::slice;

use ash::vk;
use smallvec::{SmallVec, smallvec};
use trunnion_formats::spirv::{Descriptor, DescriptorKind};
use trunnion_hal::backend::{Address, Operand};
use trunnion_hal::{Result, ensure};

use super::fit::alignment_of;
use super::gpu::Owned;
use super::pipeline::{Convention, descriptor_type};
use super::plan::Plan;
use super::queue::Queue;
use super::status::Named;

type Sets<T> = SmallVec<[T; 8]>;

/// The sets of one recording.
pub(super) struct Pool(Owned<vk::DescriptorPool>);

impl Pool {
    /// A pool with room for a plan, unless that needs none.
    pub(super) fn new(queue: &Queue, plan: &Plan) -> Result<Option<Self>> {
        let (mut set_count, mut counts) = (0, [0; 2]);
        for launch in plan.launches() {
            if let Convention::Descriptors { descriptors, sets } = &launch.pipeline.convention {
                set_count += sets.len() as u32;
                descriptors.iter().for_each(|one| counts[one.kind as usize] += 1);
            }
        }
        if set_count == 0 {
            return Ok(None);
        }
        let sizes = [DescriptorKind::Storage, DescriptorKind::Uniform].map(|kind| {
            let size = vk::DescriptorPoolSize::default().ty(descriptor_type(kind));
            size.descriptor_count(counts[kind as usize].max(1))
        });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(set_count).pool_sizes(&sizes);
        // SAFETY: no count is 0.
        let pool = unsafe {
            let made = queue.gpu.device.create_descriptor_pool(&info, None);
            queue.gpu.own("vkCreateDescriptorPool", made, ash::Device::destroy_descriptor_pool)
        };
        Ok(Some(Self(pool?)))
    }

    /// # Safety
    ///
    /// No work uses its sets.
    pub(super) unsafe fn empty(&mut self) -> Result<()> {
        // SAFETY: the pool is ours alone, and idle.
        unsafe { self.0.gpu.device.reset_descriptor_pool(self.0.raw, Default::default()) }
            .of("vkResetDescriptorPool")
    }

    /// New sets, in which each descriptor names its binding. The queue's command pool is locked.
    pub(super) fn fill(
        &self,
        queue: &Queue,
        layouts: &[Owned<vk::DescriptorSetLayout>],
        descriptors: &[Descriptor],
        bindings: &[Operand],
        table: &[Address],
    ) -> Result<Sets<vk::DescriptorSet>> {
        let device = &queue.gpu.device;
        let layouts: Sets<_> = layouts.iter().map(|layout| layout.raw).collect();
        let mut sets: Sets<_> = smallvec![vk::DescriptorSet::null(); layouts.len()];
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(self.0.raw)
            .set_layouts(&layouts);
        // SAFETY: that lock keeps other threads out, and there is room for a set of each layout. The
        // wrapper in `ash` would allocate.
        unsafe {
            (device.fp_v1_0().allocate_descriptor_sets)(device.handle(), &info, sets.as_mut_ptr())
        }
        .result()
        .of("vkAllocateDescriptorSets")?;
        for (index, (descriptor, &binding)) in descriptors.iter().zip(bindings).enumerate() {
            let range = range_of(queue, descriptor.kind, binding, table)
                .map_err(|error| error.context(format_args!("binding {index}")))?;
            let write = vk::WriteDescriptorSet::default()
                .dst_set(sets[descriptor.set as usize])
                .dst_binding(descriptor.binding)
                .descriptor_type(descriptor_type(descriptor.kind))
                .buffer_info(slice::from_ref(&range));
            // SAFETY: the set is new and has that descriptor, and the range is within the limits.
            unsafe { device.update_descriptor_sets(&[write], &[]) };
        }
        Ok(sets)
    }
}

fn range_of(
    queue: &Queue,
    kind: DescriptorKind,
    binding: Operand,
    table: &[Address],
) -> Result<vk::DescriptorBufferInfo> {
    // A descriptor cannot be empty, and one byte is too little for the kernel to use.
    let binding = if binding.len == 0 { queue.every_byte.part(0, 1) } else { binding };
    let (buffer, offset) = queue.gpu.space.locate(binding.address(table))?;
    let (chip, range) = (queue.gpu.chip, binding.len as u64);
    let (name, alignment) = (&chip.info.name, alignment_of(chip, kind));
    let limit = match kind {
        DescriptorKind::Storage => chip.limits.max_storage_buffer_range,
        DescriptorKind::Uniform => chip.limits.max_uniform_buffer_range,
    };
    ensure!(
        range <= limit.into(),
        Unsupported,
        "it has {range} bytes, and a descriptor of {name} can have at most {limit}"
    );
    ensure!(
        offset.is_multiple_of(alignment),
        Unsupported,
        "on {name}, it must start at a multiple of {alignment} bytes"
    );
    Ok(vk::DescriptorBufferInfo { buffer, offset, range })
}
