//! `hal.command_buffer.*`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;
use trunnion_formats::bindings::ReadOnlyBindings;
use trunnion_vm::{self as vm, FunctionTable, NativeResult, Object, Variadic};

use super::buffers::WHOLE;
use super::devices::{HalDevice, HalExecutable};
use super::visitors::Visitors;
use super::{HalBuffer, Host, lock, require};
use crate::{Binding, CommandBuffer, Device, Recorder, Result, Slot};

const ONE_SHOT: u32 = 1;

/// Bounds the memory of [`Commands::written_slots`], whatever capacity a module declares.
const MAX_TRACKED_SLOTS: u32 = 1 << 16;

/// What a command may do with a binding.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

pub(super) struct Commands {
    recorder: Mutex<Option<Recorder>>,
    /// Half of a module's commands are barriers, so each waits to share the lock with the next.
    owes_barrier: AtomicBool,
    finished: OnceLock<CommandBuffer>,
    /// A bit for each slot that a command may write. Slots past the end wrap around.
    written_slots: SmallVec<[AtomicU64; 2]>,
    /// Whether it is submitted once, and names all its buffers itself. Only then is the order in
    /// which its commands are recorded the order in which they use a copy-on-write buffer.
    is_direct: bool,
    device: Device,
    pub(super) visitors: Visitors<'static>,
}

impl Object for Commands {
    const TYPE_NAME: &'static str = "hal.command_buffer";
}

const ALREADY_FINISHED: &str = "the command buffer has been finalized already";

impl Commands {
    pub(super) fn finished(&self) -> NativeResult<&CommandBuffer> {
        Ok(self.finished.get().ok_or("the command buffer has not been finalized")?)
    }

    #[inline(always)]
    fn slot_bit(&self, slot: u32) -> (&AtomicU64, u64) {
        // The length is a power of two.
        let word = (slot / u64::BITS) as usize & (self.written_slots.len() - 1);
        (&self.written_slots[word], 1 << (slot % u64::BITS))
    }

    #[inline]
    pub(super) fn may_write(&self, slot: u32) -> bool {
        let (word, bit) = self.slot_bit(slot);
        word.load(Relaxed) & bit != 0
    }

    /// A null buffer means the one in the slot.
    #[inline(always)]
    fn binding<'a>(
        &'a self,
        usage: Use,
        slot: u32,
        buffer: Option<&'a HalBuffer>,
        offset: u64,
        len: u64,
    ) -> NativeResult<Binding<'a>> {
        if let Some(buffer) = buffer {
            let only_reads = usage == Use::Read && self.is_direct;
            let buffer = if only_reads { buffer.for_reading() } else { buffer.for_writing()? };
            return Ok(self.visitors.span(&self.device, (buffer, offset, len))?.into());
        }
        if usage == Use::Write {
            // A model's calls are serialized, so no other thread records meanwhile.
            let (word, bit) = self.slot_bit(slot);
            word.store(word.load(Relaxed) | bit, Relaxed);
        }
        require!(len != WHOLE, Unsupported, "a command uses slot {slot} without giving a length");
        Ok(Slot(slot).span(offset as usize, len as usize))
    }

    #[inline(always)]
    fn record(&self, command: impl FnOnce(&mut Recorder) -> Result<()>) -> NativeResult {
        let mut recorder = lock(&self.recorder);
        let recorder = recorder.as_mut().ok_or(ALREADY_FINISHED)?;
        self.settle_barrier(recorder);
        Ok(command(recorder)?)
    }

    #[inline(always)]
    fn settle_barrier(&self, recorder: &mut Recorder) {
        if self.owes_barrier.load(Relaxed) {
            self.owes_barrier.store(false, Relaxed);
            recorder.barrier();
        }
    }
}

/// A reserved word, a slot, a buffer or null, an offset and a length.
type Bindings<'a, 'b> = Variadic<'a, (u32, u32, Option<&'b HalBuffer>, u64, u64)>;

/// The flags, the constants and the bindings that end both kinds of dispatch.
type Operands<'a, 'b> = (u64, Variadic<'a, u32>, Bindings<'a, 'b>);

/// A slot, a buffer or null, and an offset.
type Counts<'a> = (u32, Option<&'a HalBuffer>, u64);

pub(super) fn define(table: &mut FunctionTable<Host>) {
    table
        .define("command_buffer.create", create)
        .define("command_buffer.finalize", finalize)
        .define("command_buffer.execution_barrier", barrier)
        .define("command_buffer.fill_buffer", fill)
        .define("command_buffer.update_buffer", update)
        .define("command_buffer.copy_buffer", copy)
        .define("command_buffer.dispatch", dispatch::<u64>)
        .define("command_buffer.dispatch", dispatch::<u32>)
        .define("command_buffer.dispatch.indirect", dispatch_indirect::<u64>)
        .define("command_buffer.dispatch.indirect", dispatch_indirect::<u32>)
        .define("command_buffer.begin_debug_group", |_: &Host, _: &Commands, _: &vm::Buffer| Ok(()))
        .define("command_buffer.end_debug_group", |_: &Host, _: &Commands| Ok(()))
        .define("command_buffer.advise_buffer", advise)
        .define("command_buffer.flush_buffer", keep_coherent)
        .define("command_buffer.invalidate_buffer", keep_coherent);
}

/// The compiler can pack buffers closer than it does by default, and updates a constant in place
/// if that is behind an optimisation barrier.
pub(super) fn with_module_rules(recorder: Recorder) -> Recorder {
    // SAFETY: whoever loaded the module vouched for how it uses its buffers. It never writes a
    // caller's read-only buffer, because it gets a copy of each one that it may write.
    unsafe { trunnion_hal::internal::with_module_rules(recorder) }
}

fn create(
    _: &Host,
    device: &HalDevice,
    modes: u32,
    _categories: u32,
    _affinity: u64,
    slot_capacity: u32,
) -> NativeResult<Arc<Commands>> {
    let recorder = if modes & ONE_SHOT == 0 { device.record() } else { device.record_once() };
    let recorder = with_module_rules(recorder);
    let recorder = Mutex::new(Some(recorder.with_slot_capacity(slot_capacity)));
    let (device, visitors) = (Device::clone(device), Visitors::default());
    let (owes_barrier, finished) = Default::default();
    let word_count = slot_capacity.min(MAX_TRACKED_SLOTS).div_ceil(u64::BITS).next_power_of_two();
    let written_slots = (0..word_count).map(|_| AtomicU64::new(0)).collect();
    let is_direct = modes & ONE_SHOT != 0 && slot_capacity == 0;
    Ok(Arc::new(Commands {
        recorder,
        owes_barrier,
        finished,
        written_slots,
        is_direct,
        device,
        visitors,
    }))
}

fn finalize(_: &Host, commands: &Commands) -> NativeResult {
    let mut recorder = lock(&commands.recorder).take().ok_or(ALREADY_FINISHED)?;
    commands.settle_barrier(&mut recorder);
    let finished = recorder.finish()?;
    commands.finished.get_or_init(|| finished);
    Ok(())
}

#[inline]
fn barrier(_: &Host, commands: &Commands, _stages: (u32, u32), _flags: u64) -> NativeResult {
    if commands.finished.get().is_some() {
        return Err(ALREADY_FINISHED.into());
    }
    commands.owes_barrier.store(true, Relaxed);
    Ok(())
}

fn advise(_: &Host, _: &Commands, _: (Option<&HalBuffer>, u64, u64, u64, u32)) -> NativeResult {
    Ok(())
}

/// Every driver keeps memory coherent at barriers and between submissions.
fn keep_coherent(_: &Host, _: &Commands, _: (u32, Option<&HalBuffer>, u64, u64)) -> NativeResult {
    Ok(())
}

/// Records a fill of `len` bytes with the low `width` bytes of `pattern`.
pub(super) fn record_fill(
    recorder: &mut Recorder,
    target: Binding<'_>,
    pattern: u64,
    width: u32,
) -> Result<()> {
    let bytes = pattern.to_le_bytes();
    // The compiler fills with a kernel where the halves of a wide pattern differ.
    let width = if width == 8 && bytes[..4] == bytes[4..] { 4 } else { width as usize };
    recorder.fill(target, &bytes[..width.min(bytes.len())])
}

fn fill(
    _: &Host,
    commands: &Commands,
    (buffer, offset, len, slot): (Option<&HalBuffer>, u64, u64, u32),
    (pattern, width): (u64, u32),
    _flags: u64,
) -> NativeResult {
    let target = commands.binding(Use::Write, slot, buffer, offset, len)?;
    commands.record(|recorder| record_fill(recorder, target, pattern, width))
}

fn update(
    _: &Host,
    commands: &Commands,
    (source, source_offset): (&vm::Buffer, u64),
    (buffer, offset, len, slot): (Option<&HalBuffer>, u64, u64, u32),
    _flags: u64,
) -> NativeResult {
    let (target, data) = (
        commands.binding(Use::Write, slot, buffer, offset, len)?,
        source.slice(source_offset, len)?,
    );
    commands.record(|recorder| recorder.update(target, &data))
}

fn copy(
    _: &Host,
    commands: &Commands,
    (source_slot, target_slot): (u32, u32),
    (source, source_offset): (Option<&HalBuffer>, u64),
    (target, target_offset): (Option<&HalBuffer>, u64),
    len: u64,
    _flags: u64,
) -> NativeResult {
    let source = commands.binding(Use::Read, source_slot, source, source_offset, len)?;
    let target = commands.binding(Use::Write, target_slot, target, target_offset, len)?;
    commands.record(|recorder| recorder.copy(source, target))
}

/// The constants and the bindings of a dispatch.
#[derive(Default)]
struct Arguments<'a> {
    constants: SmallVec<[u32; 32]>,
    bindings: SmallVec<[Binding<'a>; 8]>,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    fn read(
        &mut self,
        commands: &'a Commands,
        read_only: ReadOnlyBindings,
        (flags, constants, bindings): Operands<'a, '_>,
    ) -> NativeResult {
        // Arguments in a layout of the caller's own, or in a buffer.
        const OTHER_LAYOUTS: u64 = 0b11100;
        require!(
            flags & OTHER_LAYOUTS == 0,
            Unsupported,
            "a dispatch with custom or indirect arguments (flags {flags:#x}) cannot be run"
        );
        for constant in constants {
            self.constants.push(constant?);
        }
        for item in bindings {
            let (_, slot, buffer, offset, len) = item?;
            let is_read_only = read_only.contains(self.bindings.len());
            let usage = if is_read_only { Use::Read } else { Use::Write };
            self.bindings.push(commands.binding(usage, slot, buffer, offset, len)?);
        }
        Ok(())
    }
}

/// `Id` is 32 bits wide in version 6 of the module, and 64 in version 7.
#[inline]
fn dispatch<Id: Into<u64>>(
    _: &Host,
    commands: &Commands,
    executable: &HalExecutable,
    kernel: Id,
    grid: (u32, u32, u32),
    operands: Operands<'_, '_>,
) -> NativeResult {
    let (kernel, read_only) = executable.kernel(kernel.into())?;
    let mut with = Arguments::default();
    with.read(commands, *read_only, operands)?;
    // SAFETY: whoever loaded the module vouched for its kernels, and for how it uses them.
    commands
        .record(|to| unsafe { to.dispatch(kernel, grid.into(), &with.constants, &with.bindings) })
}

fn dispatch_indirect<Id: Into<u64>>(
    _: &Host,
    commands: &Commands,
    executable: &HalExecutable,
    kernel: Id,
    (slot, buffer, offset): Counts<'_>,
    operands: Operands<'_, '_>,
) -> NativeResult {
    let (kernel, read_only) = executable.kernel(kernel.into())?;
    let mut with = Arguments::default();
    with.read(commands, *read_only, operands)?;
    let counts = commands.binding(Use::Read, slot, buffer, offset, size_of::<[u32; 3]>() as u64)?;
    // SAFETY: as in `dispatch`.
    commands.record(|to| unsafe {
        to.dispatch_indirect(kernel, counts, &with.constants, &with.bindings)
    })
}
