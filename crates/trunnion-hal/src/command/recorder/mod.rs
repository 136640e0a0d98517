//! Validates commands as they are recorded.

mod launch;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::binding::Source;
use super::compact::{SlotUse, compact};
use super::program::{CodePointer, Command, Dispatch, Grid, Operand, Pattern};
use super::replay::check_disjoint;
use crate::backend::Address;
use crate::code::Code;
use crate::engine::OpenEngine;
use crate::internal::DescribeDevice;
use crate::memory::Allocation;
use crate::sync::atomic::Ordering::Relaxed;
use crate::{
    BINDING_ALIGNMENT, Binding, Buffer, CommandBuffer, Kernel, MemoryKind, Result, Slot, Span,
    ensure, error,
};

/// The size of an indirect dispatch's three workgroup counts.
const COUNTS_LEN: usize = size_of::<[u32; 3]>();

/// A recording that passes this many commands is likely to be as long as the last that did.
const SHORT_RECORDING: usize = 16;

/// Adds `item` to a list unless it is among the last few, as a buffer or code in steady use is.
#[inline(always)]
fn keep<T>(kept: &mut Vec<Arc<T>>, item: &Arc<T>) {
    if !kept.iter().rev().take(4).any(|other| Arc::ptr_eq(other, item)) {
        kept.push(item.clone());
    }
}

/// What a command asks of a binding.
#[derive(Clone, Copy)]
struct Access {
    /// A power of two.
    alignment: usize,
    /// Whether a read-only buffer is refused.
    writes: bool,
}

impl Access {
    const READ: Self = Self { alignment: 1, writes: false };
    const COUNTS: Self = Self { alignment: align_of::<u32>(), writes: false };
}

/// Records a [`CommandBuffer`].
///
/// Commands with no [`barrier`](Self::barrier) between them may run in any order, or at once. A
/// command that is refused is not recorded, and the recorder can go on.
pub struct Recorder {
    engine: Arc<OpenEngine>,
    is_reusable: bool,
    is_upload: bool,
    slot_capacity: Option<u32>,
    /// What a copy, a fill or an update asks of its target.
    target_access: Access,
    /// Executables do not all say which bindings they write, so that is the caller's promise.
    kernel_access: Access,
    next_slot: u32,
    /// Until `finish`, a dynamic operand's entry is an index into `uses`.
    commands: Vec<Command>,
    codes: Vec<Arc<Code>>,
    uses: Vec<SlotUse>,
    use_of_slot: BTreeMap<Slot, u32>,
    statics: Vec<Arc<Allocation>>,
    /// The bytes of all updates, and the copies whose source is still an offset into them.
    update_data: Vec<u8>,
    updates: Vec<usize>,
}

/// Takes the commands of a compiled module as its compiler meant them. A dispatch's bindings need
/// only the alignment that the device does, and any command may write a constant.
///
/// # Safety
///
/// Each kernel must get the alignment that it was compiled for. A read-only buffer that is written
/// must lie in memory that can be, and that nothing else reads meanwhile.
#[must_use]
pub unsafe fn with_module_rules(mut recorder: Recorder) -> Recorder {
    recorder.target_access.writes = false;
    recorder.kernel_access.alignment = recorder.engine.backend.info().binding_alignment;
    recorder
}

impl Recorder {
    pub(crate) fn new(engine: Arc<OpenEngine>, is_reusable: bool) -> Self {
        Self {
            engine,
            is_reusable,
            is_upload: false,
            slot_capacity: None,
            target_access: Access { alignment: 1, writes: true },
            kernel_access: Access { alignment: BINDING_ALIGNMENT, writes: false },
            next_slot: 0,
            commands: Vec::new(),
            codes: Vec::new(),
            uses: Vec::new(),
            use_of_slot: BTreeMap::new(),
            statics: Vec::new(),
            update_data: Vec::new(),
            updates: Vec::new(),
        }
    }

    /// Records what will be [an upload](crate::backend::Program::is_upload).
    pub(crate) fn for_upload(engine: Arc<OpenEngine>) -> Self {
        Self { is_upload: true, ..Self::new(engine, false) }
    }

    /// Declares how many slots the tables will have, so that a later command past them is refused.
    #[must_use]
    pub fn with_slot_capacity(mut self, capacity: u32) -> Self {
        self.slot_capacity = Some(capacity);
        self
    }

    /// The next slot: 0, then 1, and so on.
    pub fn slot(&mut self) -> Slot {
        let slot = Slot(self.next_slot);
        self.next_slot = self.next_slot.saturating_add(1);
        slot
    }

    /// Makes later commands start after, and see the writes of, earlier ones.
    #[inline]
    pub fn barrier(&mut self) {
        self.push(Command::Barrier);
    }

    /// Copies bytes between ranges of one length, which must not overlap.
    pub fn copy<'a>(
        &mut self,
        source: impl Into<Binding<'a>>,
        target: impl Into<Binding<'a>>,
    ) -> Result<()> {
        let (source, target) = (source.into(), target.into());
        self.check(source, Access::READ).map_err(|error| error.context("the copy's source"))?;
        self.check(target, self.target_access)
            .map_err(|error| error.context("the copy's target"))?;
        let len = source.len();
        ensure!(
            len == target.len(),
            InvalidArgument,
            "a copy's source has {len} bytes and its target {}; they must be equal",
            target.len()
        );
        match (source.0, target.0) {
            (Source::Static(a), Source::Static(b)) => {
                check_disjoint(a.address(), b.address(), len)?
            }
            (
                Source::Dynamic { slot, offset: a, .. },
                Source::Dynamic { slot: other, offset: b, .. },
            ) if slot == other => {
                check_disjoint(a as Address, b as Address, len)?;
            }
            _ => {}
        }
        if len > 0 {
            let (source, target) =
                (self.bind(source, Access::READ), self.bind(target, self.target_access));
            self.push(Command::Copy { source, target });
        }
        Ok(())
    }

    /// Repeats a pattern of 1, 2 or 4 bytes, whose length divides the target's offset and length.
    pub fn fill<'a>(&mut self, target: impl Into<Binding<'a>>, pattern: &[u8]) -> Result<()> {
        let (target, access) =
            (target.into(), Access { alignment: pattern.len(), ..self.target_access });
        let pattern = match *pattern {
            [a] => Pattern::U8(a),
            [a, b] => Pattern::U16(u16::from_ne_bytes([a, b])),
            [a, b, c, d] => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
            _ => {
                let len = pattern.len();
                return Err(error!(
                    InvalidArgument,
                    "a fill's pattern has {len} bytes, not 1, 2 or 4"
                ));
            }
        };
        self.check(target, access).map_err(|error| error.context("the fill's target"))?;
        ensure!(
            target.len().is_multiple_of(access.alignment),
            InvalidArgument,
            "a fill of {} bytes is no whole number of {}-byte patterns",
            target.len(),
            access.alignment
        );
        if target.len() > 0 {
            let target = self.bind(target, access);
            self.push(Command::Fill { target, pattern });
        }
        Ok(())
    }

    /// Writes `data`, as it is now, to a target of the same length.
    pub fn update<'a>(&mut self, target: impl Into<Binding<'a>>, data: &[u8]) -> Result<()> {
        let (target, len) = (target.into(), data.len());
        self.check(target, self.target_access)
            .map_err(|error| error.context("the update's target"))?;
        ensure!(
            len == target.len(),
            InvalidArgument,
            "an update has {len} bytes and its target {}; they must be equal",
            target.len()
        );
        if len > 0 {
            let offset = self.update_data.len().next_multiple_of(align_of::<u128>());
            self.update_data.resize(offset, 0);
            self.update_data.extend_from_slice(data);
            self.updates.push(self.commands.len());
            let source = Operand { entry: None, offset: offset as Address, len };
            let target = self.bind(target, self.target_access);
            self.push(Command::Copy { source, target });
        }
        Ok(())
    }

    /// Runs a grid of workgroups of a kernel from `iree-compile`. Bindings are aligned to
    /// [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT).
    ///
    /// # Safety
    ///
    /// In every submission, whatever its buffers hold, the kernel must stay inside the extents of
    /// `bindings`, write no read-only buffer, and not race with a command that no barrier separates
    /// it from.
    pub unsafe fn dispatch(
        &mut self,
        kernel: &Kernel,
        grid: [u32; 3],
        constants: &[u32],
        bindings: &[Binding<'_>],
    ) -> Result<()> {
        self.check_dispatch(kernel, constants, bindings, |recorder| {
            recorder.engine.backend.info().check_grid(grid)
        })?;
        if !grid.contains(&0) {
            self.push_dispatch(kernel, Grid::Fixed(grid), constants, bindings);
        }
        Ok(())
    }

    /// As [`dispatch`](Self::dispatch), with a grid that is read from the three `u32` at the start
    /// of `counts` when the dispatch starts. A grid past the device's limits loses the device.
    ///
    /// # Safety
    ///
    /// As for `dispatch`, with every grid that `counts` will hold.
    pub unsafe fn dispatch_indirect<'a>(
        &mut self,
        kernel: &Kernel,
        counts: impl Into<Binding<'a>>,
        constants: &[u32],
        bindings: &[Binding<'_>],
    ) -> Result<()> {
        let counts = counts.into();
        self.check_dispatch(kernel, constants, bindings, |recorder| {
            let len = counts.len();
            ensure!(
                len >= COUNTS_LEN,
                InvalidArgument,
                "the workgroup counts need {COUNTS_LEN} bytes, and have {len}"
            );
            recorder.check(counts, Access::COUNTS).map_err(|e| e.context("the workgroup counts"))
        })?;
        let counts = Operand { len: COUNTS_LEN, ..self.bind(counts, Access::COUNTS) };
        self.push_dispatch(kernel, Grid::Indirect(counts), constants, bindings);
        Ok(())
    }

    /// Compiles the commands, so that a submission only resolves its slots.
    pub fn finish(mut self) -> Result<CommandBuffer> {
        self.engine.check_alive()?;
        if !self.updates.is_empty() {
            self.publish_updates()?;
        }
        if self.is_reusable {
            self.statics.sort_unstable_by_key(Arc::as_ptr);
            self.statics.dedup_by(|a, b| Arc::ptr_eq(a, b));
        } else if self.commands.len() > SHORT_RECORDING {
            self.engine.recording_len.store(self.commands.len(), Relaxed);
        }
        let mut program = compact(self.commands, self.codes, &mut self.uses, self.is_reusable);
        program.is_upload = self.is_upload;
        CommandBuffer::new(self.engine, program, self.uses, self.statics)
    }

    /// Moves the updates' bytes to pinned memory that only this command buffer holds, so that no
    /// replay can see them changed or freed.
    fn publish_updates(&mut self) -> Result<()> {
        let data = Buffer::allocate(&self.engine, MemoryKind::Host, self.update_data.len())?;
        data.write(0, &self.update_data)?;
        for &index in &self.updates {
            if let Command::Copy { source, .. } = &mut self.commands[index] {
                source.offset += Span::from(&data).address();
            }
        }
        keep(&mut self.statics, &data.allocation);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, command: Command) {
        if self.commands.len() == SHORT_RECORDING && !self.is_reusable {
            let likely_len = self.engine.recording_len.load(Relaxed);
            self.commands.reserve(likely_len.saturating_sub(SHORT_RECORDING));
        }
        self.commands.push(command);
    }

    #[inline(always)]
    fn keep_code(&mut self, kernel: &Kernel) -> CodePointer {
        keep(&mut self.codes, &kernel.executable.code);
        // SAFETY: the codes go with the commands into their program, which only lends them.
        unsafe { CodePointer::new(&kernel.executable.code) }
    }

    #[inline(always)]
    fn check_dispatch(
        &self,
        kernel: &Kernel,
        constants: &[u32],
        bindings: &[Binding<'_>],
        check_grid: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let info = kernel.info();
        let check = || {
            self.engine.check_owns("kernel", &kernel.executable.engine)?;
            ensure!(
                info.can_be_dispatched,
                InvalidArgument,
                "it does not come from iree-compile; record it with launch"
            );
            ensure!(
                (constants.len(), bindings.len()) == (info.constant_count, info.binding_count),
                InvalidArgument,
                "it takes {} constants and {} bindings, and was given {} and {}",
                info.constant_count,
                info.binding_count,
                constants.len(),
                bindings.len()
            );
            for (index, &binding) in bindings.iter().enumerate() {
                self.check(binding, self.kernel_access)
                    .map_err(|error| error.context(format_args!("binding {index}")))?;
            }
            check_grid(self)
        };
        check().map_err(|error| error.context(format_args!("kernel {:?}", info.name)))
    }

    #[inline(always)]
    fn push_dispatch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        constants: &[u32],
        bindings: &[Binding<'_>],
    ) {
        let mut operands = SmallVec::new();
        for &binding in bindings {
            operands.push(self.bind(binding, self.kernel_access));
        }
        let code = self.keep_code(kernel);
        self.push(Command::Dispatch(Dispatch {
            code,
            launch: None,
            ordinal: kernel.ordinal(),
            grid,
            constants: SmallVec::from_slice(constants),
            bindings: operands,
        }));
    }

    #[inline(always)]
    fn check(&self, binding: Binding<'_>, access: Access) -> Result<()> {
        let start = match binding.0 {
            Source::Static(span) => {
                self.engine.check_owns("buffer", &span.allocation.engine)?;
                if access.writes {
                    span.allocation.check_writable()?;
                }
                span.address()
            }
            Source::Dynamic { slot: Slot(slot), offset, len } => {
                if let Some(capacity) = self.slot_capacity {
                    ensure!(
                        slot < capacity,
                        InvalidArgument,
                        "slot {slot} is past the declared capacity of {capacity} slots"
                    );
                }
                ensure!(
                    offset.checked_add(len).is_some(),
                    InvalidArgument,
                    "{len} bytes at offset {offset} of slot {slot} fit no buffer"
                );
                offset as Address
            }
        };
        ensure!(
            start & (access.alignment as Address).wrapping_sub(1) == 0 || binding.len() == 0,
            InvalidArgument,
            "the offset must be a multiple of {} bytes",
            access.alignment
        );
        Ok(())
    }

    /// Takes note of a binding that has passed [`check`](Self::check).
    #[inline(always)]
    fn bind(&mut self, binding: Binding<'_>, access: Access) -> Operand {
        match binding.0 {
            Source::Static(span) => {
                keep(&mut self.statics, span.allocation);
                Operand { entry: None, offset: span.address(), len: span.len() }
            }
            Source::Dynamic { slot, offset, len } => self.bind_slot(slot, offset, len, access),
        }
    }

    fn bind_slot(&mut self, slot: Slot, offset: usize, len: usize, access: Access) -> Operand {
        let index = *self.use_of_slot.entry(slot).or_insert_with(|| {
            let entries = SmallVec::new();
            self.uses.push(SlotUse { slot, extent: 0, alignment: 1, is_written: false, entries });
            self.uses.len() as u32 - 1
        });
        let usage = &mut self.uses[index as usize];
        usage.extent = usage.extent.max(offset + len);
        usage.is_written |= access.writes;
        if len > 0 {
            usage.alignment = usage.alignment.max(access.alignment);
        }
        Operand { entry: Some(index), offset: offset as Address, len }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("commands", &self.commands.len()).finish_non_exhaustive()
    }
}
