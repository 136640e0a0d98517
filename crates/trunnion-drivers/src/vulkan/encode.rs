//! Records a plan into a command buffer.

use std::ops::Range;
use std::slice;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stages};
use smallvec::SmallVec;
use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Grid, Operand};
use trunnion_rewrite::spirv::addresses::ROOT_LEN;

use super::descriptors::Pool;
use super::pipeline::Convention;
use super::plan::{Launch, Plan, Step, put_address};
use super::queue::{Commands, Queue};
use super::status::Named;
use crate::host::lock;

/// The most bytes that `vkCmdUpdateBuffer` takes.
const MAX_UPDATE_LEN: usize = 65_536;

/// Past this many ranges since a barrier, another barrier is cheaper than to compare them.
const MAX_TRACKED: usize = 32;

/// Stages of work, and what they do to memory.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    stages: Stages,
    reads: Access,
    writes: Access,
}

impl Scope {
    const NONE: Self = Self::new(Stages::empty(), Access::empty(), Access::empty());
    const TRANSFERS: Self =
        Self::new(Stages::TRANSFER, Access::TRANSFER_READ, Access::TRANSFER_WRITE);
    const KERNELS: Self =
        Self::new(Stages::COMPUTE_SHADER, Access::SHADER_READ, Access::SHADER_WRITE);
    const UNIFORMS: Self = Self::new(Stages::COMPUTE_SHADER, Access::UNIFORM_READ, Access::empty());
    const GRIDS: Self =
        Self::new(Stages::DRAW_INDIRECT, Access::INDIRECT_COMMAND_READ, Access::empty());
    const HOST: Self = Self::new(Stages::HOST, Access::HOST_READ, Access::HOST_WRITE);

    const fn new(stages: Stages, reads: Access, writes: Access) -> Self {
        Self { stages, reads, writes }
    }

    fn and(self, other: Self) -> Self {
        Self::new(self.stages | other.stages, self.reads | other.reads, self.writes | other.writes)
    }

    /// No more than the steps need, as a barrier costs by the caches that it empties.
    fn of(plan: &Plan) -> Self {
        let of_step = |step: &Step| match step {
            Step::Barrier => Self::NONE,
            Step::Copy { .. } | Step::Fill { .. } => Self::TRANSFERS,
            Step::Launch(launch) => {
                let has_descriptors =
                    matches!(launch.pipeline.convention, Convention::Descriptors { .. });
                Self::KERNELS
                    .and(if has_descriptors { Self::UNIFORMS } else { Self::NONE })
                    .and(if let Grid::Indirect(_) = launch.grid { Self::GRIDS } else { Self::NONE })
            }
        };
        plan.steps.iter().map(of_step).fold(Self::NONE, Self::and)
    }
}

/// What a plan is recorded with.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting<'a> {
    /// Empty for a plan none of whose commands names a buffer of a slot.
    pub(super) table: &'a [Address],
    /// Empty, and large enough, for a plan that has descriptors.
    pub(super) descriptors: Option<&'a Pool>,
    /// Gets a time at the start, and then two for each dispatch.
    pub(super) timestamps: Option<(vk::QueryPool, u32)>,
}

/// A command buffer that is being recorded.
pub(super) struct Encoder<'a> {
    queue: &'a Queue,
    device: &'a ash::Device,
    raw: vk::CommandBuffer,
    bound: vk::Pipeline,
    /// What Vulkan's own transfers have used since the last barrier, and whether they wrote it.
    tracked: SmallVec<[(Range<Address>, bool); MAX_TRACKED]>,
}

/// Records a command buffer anew.
///
/// # Safety
///
/// It is idle.
pub(super) unsafe fn record(
    commands: &Commands,
    is_reusable: bool,
    encode: impl FnOnce(&mut Encoder<'_>) -> Result<()>,
) -> Result<()> {
    let (queue, device, raw) = (&*commands.queue, &commands.queue.gpu.device, commands.raw);
    let info = vk::CommandBufferBeginInfo::default().flags(match is_reusable {
        true => vk::CommandBufferUsageFlags::SIMULTANEOUS_USE,
        false => vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT,
    });
    let _pool = lock(&queue.pool);
    let (bound, tracked) = Default::default();
    // SAFETY: the pool is locked, and the command buffer is idle and not being recorded. After an
    // error it is reset, so that it can begin again.
    unsafe {
        (device.begin_command_buffer(raw, &info).of("vkBeginCommandBuffer"))
            .and_then(|()| encode(&mut Encoder { queue, device, raw, bound, tracked }))
            .and_then(|()| device.end_command_buffer(raw).of("vkEndCommandBuffer"))
            .inspect_err(|_| _ = device.reset_command_buffer(raw, Default::default()))
    }
}

// Throughout, the command buffer is being recorded, its pool is locked, and all that it is given is
// of its device. Whoever submits it vouches for what it does.
impl Encoder<'_> {
    /// Writes each piece of data, a whole number of words, before the kernels that follow.
    pub(super) fn upload<'d>(
        &mut self,
        all: impl IntoIterator<Item = (Address, &'d [u8])>,
    ) -> Result<()> {
        let mut is_needed = false;
        for (at, data) in all {
            let (buffer, start) = self.queue.gpu.space.locate(at)?;
            for (offset, piece) in
                (start..).step_by(MAX_UPDATE_LEN).zip(data.chunks(MAX_UPDATE_LEN))
            {
                // SAFETY: see above.
                unsafe { self.device.cmd_update_buffer(self.raw, buffer, offset, piece) };
            }
            is_needed = true;
        }
        if is_needed {
            self.barrier(Scope::TRANSFERS, Scope::KERNELS);
        }
        Ok(())
    }

    /// Records a plan that is only a prelude to kernels in the same submission.
    pub(super) fn prelude(&mut self, plan: &Plan) -> Result<()> {
        self.steps(plan, Setting::default()).map(|scope| self.barrier(scope, Scope::KERNELS))
    }

    /// Records a plan, whose writes the host and every later submission will see.
    pub(super) fn submission(&mut self, plan: &Plan, setting: Setting<'_>) -> Result<()> {
        let scope = self.steps(plan, setting)?;
        if !plan.steps.is_empty() {
            let later = [Scope::TRANSFERS, Scope::UNIFORMS, Scope::HOST];
            self.barrier(scope, later.into_iter().fold(Scope::KERNELS, Scope::and));
        }
        Ok(())
    }

    fn steps(&mut self, plan: &Plan, setting: Setting<'_>) -> Result<Scope> {
        let mut scope = Scope::of(plan);
        let mut next_query = 0;
        let mut stamp = |this: &mut Self, stage| {
            if let Some((pool, _)) = setting.timestamps {
                // SAFETY: see above.
                unsafe { this.device.cmd_write_timestamp(this.raw, stage, pool, next_query) };
                next_query += 1;
            }
        };
        if let Some((pool, count)) = setting.timestamps {
            // SAFETY: see above.
            unsafe { self.device.cmd_reset_query_pool(self.raw, pool, 0, count) };
            // A dispatch's start is then taken after the barrier before it.
            scope.stages |= Stages::ALL_COMMANDS;
            self.barrier(scope, scope);
            stamp(self, Stages::TOP_OF_PIPE);
        }
        let block = plan.block.as_ref().map_or(0, |block| block.address);
        for step in &plan.steps {
            match step {
                Step::Barrier => self.barrier(scope, scope),
                &Step::Copy { source, target } => self.copy(source, target, setting.table)?,
                &Step::Fill { target, word } => self.fill(target, word, setting.table)?,
                Step::Launch(launch) if launch.is_dispatch => {
                    stamp(self, Stages::TOP_OF_PIPE);
                    self.launch(launch, block, setting)?;
                    stamp(self, Stages::BOTTOM_OF_PIPE);
                }
                Step::Launch(launch) => self.launch(launch, block, setting)?,
            }
        }
        Ok(scope)
    }

    fn barrier(&mut self, before: Scope, after: Scope) {
        let memory = vk::MemoryBarrier::default()
            .src_access_mask(before.writes)
            .dst_access_mask(after.reads | after.writes);
        let (from, to, flags) = (before.stages, after.stages, vk::DependencyFlags::empty());
        // SAFETY: see above.
        unsafe { self.device.cmd_pipeline_barrier(self.raw, from, to, flags, &[memory], &[], &[]) };
        self.tracked.clear();
    }

    fn launch(&mut self, launch: &Launch, block: Address, setting: Setting<'_>) -> Result<()> {
        let Launch { pipeline, grid, call, places, pushes_table, .. } = launch;
        let (layout, point) = (pipeline.layout.raw, vk::PipelineBindPoint::COMPUTE);
        let root = places.map(|place| block + place as Address);
        let mut pushed = SmallVec::<[u8; 256]>::new();
        match &pipeline.convention {
            Convention::Rewritten => pushed.extend(bytemuck::cast::<_, [u8; ROOT_LEN]>(root)),
            Convention::Addresses(_) => pushed.extend_from_slice(&call.constants),
            Convention::Descriptors { descriptors, sets } => {
                pushed.extend_from_slice(&call.constants);
                for &(at, pointer) in &call.pointers {
                    put_address(&mut pushed, at, pointer.address(setting.table));
                }
                if let Some(pool) = setting.descriptors.filter(|_| !sets.is_empty()) {
                    let sets =
                        (pool.fill(self.queue, sets, descriptors, &call.bindings, setting.table))
                            .map_err(|error| {
                            error.context(format_args!("kernel {:?}", pipeline.name))
                        })?;
                    // SAFETY: see above.
                    unsafe {
                        self.device.cmd_bind_descriptor_sets(self.raw, point, layout, 0, &sets, &[])
                    };
                }
            }
        }
        if *pushes_table {
            put_address(&mut pushed, 0, root[0]);
        }
        // SAFETY: see above.
        unsafe {
            if std::mem::replace(&mut self.bound, pipeline.raw.raw) != pipeline.raw.raw {
                self.device.cmd_bind_pipeline(self.raw, point, pipeline.raw.raw);
            }
            if !pushed.is_empty() {
                let stage = vk::ShaderStageFlags::COMPUTE;
                self.device.cmd_push_constants(self.raw, layout, stage, 0, &pushed);
            }
            match *grid {
                Grid::Fixed([x, y, z]) => self.device.cmd_dispatch(self.raw, x, y, z),
                Grid::Indirect(counts) => {
                    let (buffer, offset) = self.queue.gpu.space.locate(counts.offset)?;
                    self.device.cmd_dispatch_indirect(self.raw, buffer, offset);
                }
            }
        }
        Ok(())
    }

    /// Safe code can record transfers that conflict, which Vulkan forbids, so those are kept apart.
    fn keep_apart(&mut self, uses: &[(Address, bool)], len: usize) {
        let uses = uses.iter().map(|&(at, writes)| (at..at + len as Address, writes));
        let conflicts = |(new, writes): (Range<Address>, bool)| {
            (self.tracked.iter()).any(|(old, wrote)| {
                (writes || *wrote) && new.start < old.end && old.start < new.end
            })
        };
        if self.tracked.len() + uses.len() > MAX_TRACKED || uses.clone().any(conflicts) {
            self.barrier(Scope::TRANSFERS, Scope::TRANSFERS);
        }
        self.tracked.extend(uses);
    }

    fn copy(&mut self, source: Operand, target: Operand, table: &[Address]) -> Result<()> {
        let (from, to) = (source.address(table), target.address(table));
        self.keep_apart(&[(from, false), (to, true)], target.len);
        self.copy_bytes(from, to, target.len as u64)
    }

    fn copy_bytes(&mut self, from: Address, to: Address, size: u64) -> Result<()> {
        let space = &self.queue.gpu.space;
        let ((source, src_offset), (target, dst_offset)) = (space.locate(from)?, space.locate(to)?);
        let region = vk::BufferCopy { src_offset, dst_offset, size };
        // SAFETY: see above.
        unsafe { self.device.cmd_copy_buffer(self.raw, source, target, slice::from_ref(&region)) };
        Ok(())
    }

    /// Vulkan fills only whole words, so each byte beside them is copied from one of that value.
    fn fill(&mut self, target: Operand, word: u32, table: &[Address]) -> Result<()> {
        let start = target.address(table);
        self.keep_apart(&[(start, true)], target.len);
        let end = start + target.len as Address;
        let first_word = start.next_multiple_of(4).min(end);
        let after_words = (end - end % 4).max(first_word);
        if first_word < after_words {
            let (buffer, offset) = self.queue.gpu.space.locate(first_word)?;
            let len = after_words - first_word;
            // SAFETY: see above.
            unsafe { self.device.cmd_fill_buffer(self.raw, buffer, offset, len, word) };
        }
        (start..first_word).chain(after_words..end).try_for_each(|at| {
            let value = word.to_le_bytes()[at as usize % 4];
            self.copy_bytes(self.queue.every_byte.address + Address::from(value), at, 1)
        })
    }
}
