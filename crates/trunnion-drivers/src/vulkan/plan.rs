//! Turns a program into the steps to record, and lays out the arguments of its kernels.
//!
//! A kernel that takes addresses reads them from one block of device memory. To give it other
//! buffers is to change that block, and no command.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use trunnion_formats::vulkan::ADDRESS_ROOT_LEN;
use trunnion_hal::backend::{
    Address, Command, Dispatch, Grid, KernelArg, Operand, Program, SLAB_ALIGNMENT,
};
use trunnion_hal::{Error, Result, ensure, error};
use trunnion_rewrite::spirv::addresses::ADDRESS_ALIGNMENT;
use trunnion_rewrite::spirv::folded_grid;

use super::executable::Executable;
use super::kernel::Kernel;
use super::library::Helper;
use super::pipeline::{Convention, Pipeline};
use super::queue::Queue;
use super::scratch::Lease;

/// What one workgroup of `library/transfer.comp` moves.
const WORKGROUP_BYTES: usize = 128 * 16;

/// A longer transfer is cut up, so that its grid is within every device's limit.
const MAX_TRANSFER_LEN: usize = WORKGROUP_BYTES << 15;

const GRID_LEN: usize = size_of::<[u32; 3]>();

/// Where `library/check_grid.comp` writes the physical grid, after the logical one.
const PHYSICAL_GRID_OFFSET: usize = 16;

const NULL: Operand = Operand { entry: None, offset: 0, len: 0 };

#[allow(clippy::large_enum_variant, reason = "most steps are launches")]
pub(super) enum Step {
    Barrier,
    Launch(Launch),
    Copy { source: Operand, target: Operand },
    Fill { target: Operand, word: u32 },
}

pub(super) struct Launch {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) grid: Grid,
    pub(super) call: Call,
    /// Where its table and its constants are among the arguments, if it has them there.
    pub(super) places: [usize; 2],
    /// Whether its push constants start with the address of its table.
    pub(super) pushes_table: bool,
    /// Whether it is one of the program's dispatches, and not the driver's own.
    pub(super) is_dispatch: bool,
}

/// What a shader is given.
#[derive(Default)]
pub(super) struct Call {
    pub(super) bindings: SmallVec<[Operand; 4]>,
    pub(super) constants: SmallVec<[u8; 32]>,
    /// The addresses among the constants, each after its offset there.
    pub(super) pointers: SmallVec<[(usize, Operand); 2]>,
}

/// How copies and fills are done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfers {
    /// By Vulkan's commands, which name their buffers.
    Native,
    Kernels,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) arguments: Vec<u8>,
    /// The addresses among the arguments that follow the dense table, each after its offset.
    pub(super) patches: Vec<(usize, Operand)>,
    /// Where the device reads the arguments, if there are any.
    pub(super) block: Option<Lease>,
    /// The logical grids that folded shaders read, with the counts of those that are fixed. An
    /// indirect one is followed by its physical grid.
    grids: Vec<(Lease, Option<[u32; 3]>)>,
}

impl Plan {
    pub(super) fn new(queue: &Queue, program: &Program, transfers: Transfers) -> Result<Self> {
        let mut planner = Planner { queue, transfers, plan: Self::default() };
        for command in program.commands() {
            match *command {
                Command::Barrier => planner.barrier(),
                Command::Copy { source, target } => planner.transfer(Some(source), target, 0)?,
                Command::Fill { target, pattern } => {
                    planner.transfer(None, target, pattern.word())?
                }
                Command::Dispatch(ref dispatch) => planner.dispatch(dispatch).map_err(|error| {
                    error.context(format_args!("kernel {:?}", dispatch.kernel().name))
                })?,
            }
        }
        planner.finish()
    }

    /// One launch of a shader of ours.
    pub(super) fn of_helper(
        queue: &Queue,
        helper: Helper,
        groups: u32,
        call: Call,
    ) -> Result<Self> {
        let mut planner = Planner { queue, transfers: Transfers::Kernels, plan: Self::default() };
        planner.help(helper, groups, call)?;
        planner.finish()
    }

    /// Makes the host's copy of the arguments those of the submission that has this table.
    pub(super) fn resolve(&mut self, table: &[Address]) {
        for &(at, operand) in &self.patches {
            put_address(&mut self.arguments, at, operand.address(table));
        }
    }

    /// The host's copies of the arguments and of fixed grids, each after where it goes.
    pub(super) fn upload(&self) -> impl Iterator<Item = (Address, &[u8])> {
        let grids = (self.grids.iter())
            .filter_map(|(lease, grid)| Some((lease.address, bytemuck::bytes_of(grid.as_ref()?))));
        self.block.iter().map(|block| (block.address, &self.arguments[..])).chain(grids)
    }

    pub(super) fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            _ => None,
        })
    }
}

pub(super) fn put_address(bytes: &mut [u8], at: usize, address: Address) {
    bytes[at..][..size_of::<Address>()].copy_from_slice(&address.to_le_bytes());
}

pub(super) fn kernel_of(dispatch: &Dispatch) -> Result<&Kernel> {
    (dispatch.executable::<Executable>().and_then(|ours| ours.kernels.get(dispatch.ordinal)))
        .ok_or_else(|| error!(InvalidArgument, "the kernel is another driver's"))
}

/// Whether a grid may be past the device's own limits, so that it needs [`Pipeline::folded`].
pub(super) fn needs_folding(queue: &Queue, grid: Grid) -> bool {
    let limits = queue.gpu.chip.limits.max_compute_work_group_count;
    match grid {
        Grid::Fixed(counts) => counts.into_iter().zip(limits).any(|(count, limit)| count > limit),
        Grid::Indirect(_) => true,
    }
}

pub(super) fn too_many_workgroups(grid: [u32; 3]) -> Error {
    error!(
        InvalidArgument,
        "a grid of {grid:?} workgroups is past the limit of {} in all",
        i32::MAX
    )
}

impl Call {
    pub(super) fn new(bindings: &[Operand], constants: &[u32]) -> Self {
        let constants = SmallVec::from_slice(bytemuck::cast_slice(constants));
        Self { bindings: bindings.into(), constants, pointers: SmallVec::new() }
    }

    fn of(dispatch: &Dispatch, pipeline: &Pipeline) -> Self {
        if dispatch.launch_config().is_none() {
            let mut call = Self::new(&dispatch.bindings, &dispatch.constants);
            // For a device without narrow types, the compiler reaches a byte through its word.
            call.bindings.iter_mut().for_each(|one| one.len += one.len.wrapping_neg() % 4);
            return call;
        }
        let mut call =
            Self { constants: smallvec![0; pipeline.push_constant_len], ..Self::default() };
        for (index, (parameter, passed)) in dispatch.arguments().enumerate() {
            match (index < pipeline.binding_count, passed) {
                (true, KernelArg::Buffer(buffer)) => call.bindings.push(buffer),
                (true, KernelArg::Value(_)) => call.bindings.push(NULL),
                (false, KernelArg::Buffer(buffer)) => {
                    call.pointers.push((parameter.offset, buffer))
                }
                (false, KernelArg::Value(bytes)) => {
                    call.constants[parameter.offset..][..bytes.len()].copy_from_slice(bytes);
                }
            }
        }
        call
    }
}

struct Planner<'a> {
    queue: &'a Queue,
    transfers: Transfers,
    plan: Plan,
}

impl Planner<'_> {
    fn finish(mut self) -> Result<Plan> {
        // Every recording ends with a barrier of its own.
        self.plan.steps.pop_if(|last| matches!(last, Step::Barrier));
        if !self.plan.arguments.is_empty() {
            self.plan.block = Some(self.queue.device_scratch.lend(self.plan.arguments.len())?);
        }
        Ok(self.plan)
    }

    fn barrier(&mut self) {
        if !matches!(self.plan.steps.last(), None | Some(Step::Barrier)) {
            self.plan.steps.push(Step::Barrier);
        }
    }

    /// A copy from `source`, or else a fill with `word`.
    fn transfer(&mut self, source: Option<Operand>, target: Operand, word: u32) -> Result<()> {
        if self.transfers == Transfers::Native {
            let copy = source.map(|source| Step::Copy { source, target });
            self.plan.steps.push(copy.unwrap_or(Step::Fill { target, word }));
            return Ok(());
        }
        for start in (0..target.len).step_by(MAX_TRANSFER_LEN) {
            let len = MAX_TRANSFER_LEN.min(target.len - start);
            let piece =
                |whole: Operand| Operand { offset: whole.offset + start as u64, len, ..whole };
            let mut call = Call::new(&[], &[0, 0, 0, 0, len as u32, word]);
            call.pointers.push((0, piece(target)));
            call.pointers.extend(source.map(|source| (size_of::<Address>(), piece(source))));
            self.help(Helper::Transfer, len.div_ceil(WORKGROUP_BYTES) as u32, call)?;
        }
        Ok(())
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let pipeline = kernel_of(dispatch)?.shaped(dispatch.launch_config())?;
        self.launch(pipeline.clone(), dispatch.grid, Call::of(dispatch, &pipeline), true)
    }

    /// Returns the physical grid for a folded shader, and the binding that holds its logical grid.
    fn fold(&mut self, grid: Grid) -> Result<(Grid, Operand)> {
        let lease = self.queue.device_scratch.lend(SLAB_ALIGNMENT)?;
        let [logical, physical] = [0, PHYSICAL_GRID_OFFSET].map(|at| lease.part(at, GRID_LEN));
        match grid {
            Grid::Fixed(counts) => {
                self.plan.grids.push((lease, Some(counts)));
                let folded = folded_grid(counts).ok_or_else(|| too_many_workgroups(counts))?;
                Ok((Grid::Fixed(folded), logical))
            }
            Grid::Indirect(counts) => {
                let both = lease.part(0, PHYSICAL_GRID_OFFSET + GRID_LEN);
                self.plan.grids.push((lease, None));
                self.transfer(Some(counts), logical, 0)?;
                self.barrier();
                let limits = self.queue.gpu.chip.limits.max_compute_work_group_count;
                self.help(Helper::CheckGrid, 1, Call::new(&[both, self.queue.fault()], &limits))?;
                self.barrier();
                Ok((Grid::Indirect(physical), logical))
            }
        }
    }

    fn help(&mut self, helper: Helper, groups: u32, call: Call) -> Result<()> {
        let pipeline = self.queue.library.get(&self.queue.gpu, helper)?;
        self.launch(pipeline, Grid::Fixed([groups, 1, 1]), call, false)
    }

    fn launch(
        &mut self,
        mut pipeline: Arc<Pipeline>,
        mut grid: Grid,
        mut call: Call,
        is_dispatch: bool,
    ) -> Result<()> {
        // First, because it may add launches, whose arguments must not come between this one's.
        let folded = needs_folding(self.queue, grid).then(|| self.fold(grid)).transpose()?;
        let mut places = [self.plan.arguments.len(); 2];
        let pushes_table = matches!(pipeline.convention, Convention::Addresses(_));
        if let Convention::Addresses(requirements) = &pipeline.convention {
            for (index, (binding, needs)) in call.bindings.drain(..).zip(requirements).enumerate() {
                let (len, least) = (binding.len, needs.len);
                ensure!(
                    len as u64 >= least,
                    InvalidArgument,
                    "binding {index} has {len} bytes, and needs {least}"
                );
                self.append_address(binding);
            }
            call.constants.insert_from_slice(0, &[0; ADDRESS_ROOT_LEN]);
        }
        if let Some((physical, logical)) = folded {
            (pipeline, grid) = (pipeline.folded()?, physical);
            call.bindings.push(logical);
        }
        if let Convention::Rewritten = pipeline.convention {
            for (index, &binding) in call.bindings.iter().enumerate() {
                // The shader was written for descriptors, which reach no further.
                ensure!(
                    u32::try_from(binding.len).is_ok(),
                    Unsupported,
                    "binding {index} has {} bytes, and a shader's must be under 4 GiB",
                    binding.len
                );
                self.append_address(binding);
                self.plan.arguments.extend((binding.len as u64).to_le_bytes());
            }
            places[1] = self.plan.arguments.len();
            self.plan.arguments.extend_from_slice(&call.constants);
            call.pointers.iter().for_each(|&(at, to)| self.set_address(places[1] + at, to));
        }
        let padded = self.plan.arguments.len().next_multiple_of(ADDRESS_ALIGNMENT);
        self.plan.arguments.resize(padded, 0);
        let launch = Launch { pipeline, grid, call, places, pushes_table, is_dispatch };
        self.plan.steps.push(Step::Launch(launch));
        Ok(())
    }

    fn append_address(&mut self, operand: Operand) {
        // Lavapipe makes a load that a check of the length has ruled out, so it must not fault.
        let operand = if operand.len == 0 { self.queue.every_byte.part(0, 0) } else { operand };
        let at = self.plan.arguments.len();
        self.plan.arguments.resize(at + size_of::<Address>(), 0);
        self.set_address(at, operand);
    }

    fn set_address(&mut self, at: usize, operand: Operand) {
        match operand.entry {
            Some(_) => self.plan.patches.push((at, operand)),
            None => put_address(&mut self.plan.arguments, at, operand.offset),
        }
    }
}
