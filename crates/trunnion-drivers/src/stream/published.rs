//! The dense table in the device's memory, for kernels that read their addresses from it. With it, a
//! replay costs the host the same however many dispatches use the buffers that changed.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use trunnion_hal::backend::{Address, Command, Dispatch, Grid, KernelArg, Operand, Program, Slab};
use trunnion_hal::{MemoryKind, Result};

use super::gpu::PUBLISHED_AT_ONCE;
use super::operation::{Arguments, Kernel, Launch, MAX_ARGUMENTS, Operation, pointer_to};
use super::queue::Queue;
use super::resolve::{code_of, stands_alone};
use super::vendor::Vendor;

/// No buffer starts at the last byte of the address space.
const UNWRITTEN: Address = Address::MAX;

pub(super) struct Published<V: Vendor> {
    storage: Box<dyn Slab>,
    /// What the storage holds once the work that has been issued is over.
    contents: Vec<Address>,
    /// For each command, the kernel that reads the table in its place.
    readers: Vec<Option<Kernel<V>>>,
    /// For each entry of the table, the commands that use it and have no such kernel, in order.
    pub(super) other_users: Vec<Vec<u32>>,
}

impl<V: Vendor> Published<V> {
    /// Gives `None` if no kernel of the program can read a table, or there is no memory for one.
    pub(super) fn new(queue: &Queue<V>, program: &Program) -> Option<Self> {
        let gpu = &queue.gpu;
        let reader = |command: &Command| {
            let Command::Dispatch(dispatch) = command else { return None };
            let is_dynamic = dispatch.bindings.iter().any(|binding| binding.entry.is_some());
            let (code, shape) = code_of::<V>(dispatch)?;
            (is_dynamic && !stands_alone(&***gpu, command))
                .then(|| code.reader(gpu, dispatch, shape))?
        };
        let readers: Vec<_> = program.commands().iter().map(reader).collect();
        if readers.iter().all(Option::is_none) {
            return None;
        }
        let len = program.table_len();
        let is_other = |&command: &u32| readers[command as usize].is_none();
        let others = |entry| program.users(entry).iter().copied().filter(is_other).collect();
        let storage = gpu.allocate(MemoryKind::Device, len * size_of::<Address>());
        let log = |error: &_| {
            tracing::info!(
                "replays update graph nodes, because no table can be allocated: {error}"
            );
        };
        Some(Self {
            storage: storage.inspect_err(log).ok()?,
            contents: vec![UNWRITTEN; len],
            other_users: (0..len).map(others).collect(),
            readers,
        })
    }

    /// The commands that read the table, in order.
    pub(super) fn readers(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.readers).filter_map(|(index, reader)| reader.as_ref().map(|_| index))
    }

    /// Has the stream write the parts of the table that changed, after the work that is on it. They
    /// travel as a kernel's arguments, so no later replay can overwrite them on the way.
    ///
    /// # Safety
    ///
    /// `self` is kept until that is over.
    pub(super) unsafe fn publish(&mut self, queue: &Queue<V>, table: &[Address]) -> Result<()> {
        let parts =
            self.contents.chunks_mut(PUBLISHED_AT_ONCE).zip(table.chunks(PUBLISHED_AT_ONCE));
        let targets = (self.storage.address()..).step_by(PUBLISHED_AT_ONCE * size_of::<Address>());
        for (target, (old, new)) in targets.zip(parts).filter(|(_, (old, new))| old != new) {
            // After a failure, the launch may or may not have been made.
            old.fill(UNWRITTEN);
            // SAFETY: the storage has room for the whole table, and the caller keeps it.
            unsafe { queue.gpu.publish(&queue.stream, target, new) }?;
            old.copy_from_slice(new);
            queue.tables_published.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// The kernel that reads the table in the place of the program's command of this index.
    pub(super) fn reader_of<'a>(
        &'a self,
        index: usize,
        command: &'a Command,
    ) -> Option<Reader<'a, V>> {
        let Command::Dispatch(dispatch @ Dispatch { grid: Grid::Fixed(grid), .. }) = command else {
            return None;
        };
        let kernel = self.readers[index].as_ref()?;
        Some(Reader { kernel, dispatch, grid: *grid, table: self.storage.address() })
    }
}

/// A dispatch of a kernel that reads the table.
pub(super) struct Reader<'a, V: Vendor> {
    kernel: &'a Kernel<V>,
    dispatch: &'a Dispatch,
    grid: [u32; 3],
    table: Address,
}

impl<V: Vendor> Reader<'_, V> {
    /// Gives `call` its launch, whose arguments are as `Changes::read_table` says.
    pub(super) fn resolve<T>(&self, call: impl FnOnce(Operation<'_, V>) -> T) -> T {
        let Self { kernel, dispatch, grid, table } = *self;
        let place = |operand: &Operand| {
            operand
                .entry
                .map_or(0, |at| table + Address::from(at) * size_of::<Address>() as Address)
        };
        let mut offsets = dispatch.bindings.iter().map(|binding| pointer_to(&binding.offset));
        let (mut arguments, mut places) = (Arguments::new(), SmallVec::<[_; MAX_ARGUMENTS]>::new());
        if dispatch.launch_config().is_some() {
            for (_, passed) in dispatch.arguments() {
                match passed {
                    KernelArg::Buffer(operand) => {
                        arguments.extend(offsets.next());
                        places.push(place(&operand));
                    }
                    KernelArg::Value(value) => {
                        arguments.push(pointer_to(value));
                        places.extend((value.len() == size_of::<Address>()).then_some(0));
                    }
                }
            }
        } else {
            arguments.extend(offsets.chain(dispatch.constants.iter().map(pointer_to)));
            places.extend(dispatch.bindings.iter().map(place));
        }
        arguments.extend(places.iter().map(pointer_to));
        call(Operation::Launch(Launch { kernel, grid, arguments: &arguments }))
    }
}
