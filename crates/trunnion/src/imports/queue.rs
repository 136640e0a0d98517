//! `hal.device.queue.*`, and the files that it reads.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::parameters::Contents;
use trunnion_hal::error;
use trunnion_vm::{self as vm, Argument, Arguments, FunctionTable, NativeResult, Object, Variadic};

use super::buffers::{memory_kind, span};
use super::commands::{Commands, record_fill, with_module_rules};
use super::devices::HalDevice;
use super::fences::points;
use super::transfer::Transfer;
use super::visitors::Visitors;
use super::{Fence, HalBuffer, Host, require};
use crate::{Device, Queue, Recorder, Result, Span, Timepoint};

/// The arguments that every operation on a queue starts with.
#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    pub(super) device: &'a Device,
    pub(super) waits: &'a [Timepoint],
    pub(super) signals: &'a [Timepoint],
}

type OrderArguments<'a> = (&'a HalDevice, u64, Option<&'a Fence>, Option<&'a Fence>);

impl Argument for Order<'_> {
    type Borrowed<'a> = Order<'a>;

    const MIN_REGISTERS: usize = OrderArguments::MIN_REGISTERS;

    fn describe(convention: &mut String) {
        OrderArguments::describe(convention);
    }

    #[inline(always)]
    fn read<'a>(arguments: &mut Arguments<'a>) -> vm::Result<Order<'a>> {
        let (device, _affinity, waits, signals) = OrderArguments::read(arguments)?;
        Ok(Order { device, waits: points(waits), signals: points(signals) })
    }
}

impl<'a> Order<'a> {
    pub(super) fn queue(self) -> Queue<'a> {
        self.device.queue(self.waits, self.signals)
    }

    /// Queues the commands that `record` records.
    pub(super) fn run(
        self,
        record: impl FnOnce(&mut Recorder, &Visitors<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut recorder, visitors) =
            (with_module_rules(self.device.record_once()), Visitors::default());
        record(&mut recorder, &visitors)?;
        visitors.submit(self, &recorder.finish()?, &[])
    }
}

/// A module's constant data, to be read into buffers.
struct File(Contents);

impl Object for File {
    const TYPE_NAME: &'static str = "hal.file";
}

pub(super) fn define(table: &mut FunctionTable<Host>) {
    table
        .define("ex.file.from_memory", file_from_memory)
        .define("device.queue.alloca", allocate)
        // The memory goes back to its pool with the last handle, which the module drops next. The
        // pool orders its reuse after the work that was issued.
        .define(
            "device.queue.dealloca",
            |_: &Host, order: Order<'_>, _: &HalBuffer, _flags: u64| Ok(order.queue().barrier()?),
        )
        .define("device.queue.barrier", |_: &Host, order: Order<'_>, _flags: u64| {
            Ok(order.queue().barrier()?)
        })
        .define("device.queue.fill", fill)
        .define("device.queue.update", update)
        .define("device.queue.copy", copy)
        .define("device.queue.read", read)
        .define("device.queue.write", write)
        .define(
            "device.queue.execute",
            |_: &Host, order: Order<'_>, work: &Commands, _flags: u64| {
                Ok(work.visitors.submit(order, work.finished()?, &[])?)
            },
        )
        .define("device.queue.execute.indirect", execute_indirect)
        // Nothing is held back: work is issued as soon as it can be.
        .define("device.queue.flush", |_: &Host, _: &HalDevice, _affinity: u64| Ok(()));
}

fn file_from_memory(
    _: &Host,
    (_, _affinity, _access): (&HalDevice, u64, u32),
    source: &vm::Buffer,
    offset: u64,
    len: u64,
    _flags: u32,
) -> NativeResult<Arc<File>> {
    Ok(Arc::new(File(Contents::Data(source.slice(offset, len)?))))
}

fn allocate(
    _: &Host,
    order: Order<'_>,
    pool: u64,
    (memory_types, _usage): (u32, u32),
    len: u64,
    _flags: u64,
) -> NativeResult<Arc<HalBuffer>> {
    require!(
        pool == 0,
        Unsupported,
        "the module asks for memory pool {pool}; there is only pool 0"
    );
    Ok(HalBuffer::shared(order.queue().allocate(memory_kind(memory_types), len as usize)?))
}

/// A buffer, an offset and a length.
type Range<'a> = (&'a HalBuffer, u64, u64);

fn fill(
    _: &Host,
    order: Order<'_>,
    (target, offset, len): Range<'_>,
    (pattern, width): (u64, u32),
    _flags: u64,
) -> NativeResult {
    Ok(order.run(|recorder, visitors| {
        let target = visitors.span(order.device, (target.for_writing()?, offset, len))?;
        record_fill(recorder, target.into(), pattern, width)
    })?)
}

fn update(
    _: &Host,
    order: Order<'_>,
    (source, source_offset): (&vm::Buffer, u64),
    (target, offset, len): Range<'_>,
    _flags: u64,
) -> NativeResult {
    let data: Bytes = source.slice(source_offset, len)?;
    Ok(order.run(|recorder, visitors| {
        recorder.update(visitors.span(order.device, (target.for_writing()?, offset, len))?, &data)
    })?)
}

fn copy(
    _: &Host,
    order: Order<'_>,
    (source, source_offset): (&HalBuffer, u64),
    (target, offset, len): Range<'_>,
    _flags: u64,
) -> NativeResult {
    Ok(order.run(|recorder, visitors| {
        let source = visitors.span(order.device, (source.for_reading(), source_offset, len))?;
        recorder.copy(source, visitors.span(order.device, (target.for_writing()?, offset, len))?)
    })?)
}

fn read(
    host: &Host,
    order: Order<'_>,
    (File(source), source_offset): (&File, u64),
    (target, offset, len): Range<'_>,
    _flags: u64,
) -> NativeResult {
    let transfer = Transfer {
        source,
        source_offset,
        target: span(target.for_writing()?, offset, len)?.into(),
    };
    Ok(Transfer::queue_all(host, order, &[transfer])?)
}

fn write(_: &Host, _: Order<'_>, _: (&HalBuffer, u64, &File, u64, u64, u64)) -> NativeResult {
    Err(error!(Unsupported, "the module writes to its own constant data, which is read-only")
        .into())
}

thread_local! {
    /// Empty, and kept for its capacity.
    static TABLE: Cell<Vec<Option<Span<'static>>>> = const { Cell::new(Vec::new()) };
}

fn execute_indirect(
    _: &Host,
    order: Order<'_>,
    commands: &Commands,
    _flags: u64,
    bindings: Variadic<'_, (Option<&HalBuffer>, u64, u64)>,
) -> NativeResult {
    let visitors = commands.visitors.for_submission();
    let mut table = TABLE.try_with(Cell::take).unwrap_or_default();
    // All copies are made first, because a buffer may be read in one slot and written in a later one.
    for (slot, binding) in (0..).zip(bindings.clone()) {
        if commands.may_write(slot)
            && let (Some(buffer), ..) = binding?
        {
            buffer.for_writing()?;
        }
    }
    for binding in bindings {
        let (buffer, offset, len) = binding?;
        let buffer = buffer.map(HalBuffer::for_reading);
        table.push(
            buffer.map(|buffer| visitors.span(order.device, (buffer, offset, len))).transpose()?,
        );
    }
    visitors.submit(order, commands.finished()?, &table)?;
    // Collecting keeps the vector's memory, and ends its borrows.
    let _ = TABLE.try_with(|kept| kept.set(table.into_iter().map_while(|_| None).collect()));
    Ok(())
}
