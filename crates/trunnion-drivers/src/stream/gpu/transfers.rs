//! Launches the built-in kernels that copy, fill, publish a table and batch copies.

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, error};

use super::{Gpu, Module, Stream};
use crate::stream::operation::{Kernel, Launch, Operation, Transfer, pointer_to};
use crate::stream::vendor::Vendor;

/// How many entries of a table one launch writes.
pub(in crate::stream) const ENTRIES_PER_PUBLISH: usize = 32;
/// How many copies one launch of the gather kernel performs.
pub(in crate::stream) const COPIES_PER_GATHER: usize = 32;
/// The bytes that a thread of the gather kernel moves at a time.
pub(in crate::stream) const GATHER_WIDTH: u64 = 16;

pub(super) struct Transfers<V: Vendor> {
    copy: Kernel<V>,
    fill: Kernel<V>,
    publish: Option<Kernel<V>>,
    gather: Option<Kernel<V>>,
    _module: Module<V>,
}

impl<V: Vendor> Gpu<V> {
    /// Calls `call` with the kernel launch that performs `operation`.
    pub(super) fn as_launch(
        &self,
        operation: Operation<'_, V>,
        call: impl FnOnce(Launch<'_, V>) -> Result<()>,
    ) -> Result<()> {
        let transfer = match operation {
            Operation::Launch(launch) => return call(launch),
            Operation::Transfer(transfer) => transfer,
        };
        let Transfers { copy, fill, .. } = self.transfers()?;
        let kernel = if matches!(transfer, Transfer::Copy { .. }) { copy } else { fill };
        let (groups, values) = self.plan_transfer(transfer);
        call(Launch { kernel, grid: [groups, 1, 1], arguments: &values.each_ref().map(pointer_to) })
    }

    /// As [`start`](Self::start), but a transfer runs as a built-in kernel, as it does in a graph.
    /// The vendor's own copy from host memory to host memory would make the host wait.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    pub(in crate::stream) unsafe fn start_as_kernel(
        &self,
        stream: &Stream<V>,
        operation: Operation<'_, V>,
    ) -> Result<()> {
        // SAFETY: the launch performs the operation, which the caller guarantees to be sound.
        self.as_launch(operation, |launch| unsafe { self.start(stream, Operation::Launch(launch)) })
    }

    /// Enqueues a write of up to [`ENTRIES_PER_PUBLISH`] addresses to device memory.
    ///
    /// # Safety
    ///
    /// `target` must be aligned, have room for the addresses, and stay valid until the write
    /// completes.
    pub(in crate::stream) unsafe fn publish(
        &self,
        stream: &Stream<V>,
        target: Address,
        addresses: &[Address],
    ) -> Result<()> {
        let kernel = (self.transfers()?.publish.as_ref())
            .ok_or_else(|| error!(Failed, "this GPU has no kernel to publish a table"))?;
        let mut values = [0; ENTRIES_PER_PUBLISH];
        let count = addresses.len() as u32;
        values[..addresses.len()].copy_from_slice(addresses);
        let arguments = &[pointer_to(&target), pointer_to(&count), pointer_to(&values)];
        // SAFETY: the kernel writes `count` values, for which the caller guarantees room at
        // `target`.
        unsafe { self.start(stream, Operation::Launch(Launch { kernel, grid: [1; 3], arguments })) }
    }

    /// Returns the kernel for [`gather`](Self::gather), or `None` if there is none for this GPU or
    /// it cannot be loaded.
    pub(in crate::stream) fn gather_kernel(&self) -> Option<&Kernel<V>> {
        self.transfer_code()?.gather?;
        let log = |error: &_| {
            tracing::info!("uploads are not batched, because their kernel cannot load: {error}");
        };
        self.can_gather.get_or_init(|| self.transfers().inspect_err(log).is_ok());
        self.transfers.get()?.gather.as_ref()
    }

    /// Enqueues up to [`COPIES_PER_GATHER`] concurrent copies, each given as target, length and
    /// source.
    ///
    /// # Safety
    ///
    /// `kernel` must come from [`gather_kernel`](Self::gather_kernel). Every address and length
    /// must be a multiple of [`GATHER_WIDTH`], and the memory must stay valid until the copies
    /// complete.
    pub(in crate::stream) unsafe fn gather(
        &self,
        stream: &Stream<V>,
        kernel: &Kernel<V>,
        copies: impl Iterator<Item = [u64; 3]>,
    ) -> Result<()> {
        let mut rows = [[0; 3]; COPIES_PER_GATHER];
        let mut count = 0;
        let mut longest = 1;
        for (row, copy @ [_, len, _]) in rows.iter_mut().zip(copies) {
            (*row, count, longest) = (copy, count + 1, longest.max(len));
        }
        // One load per thread keeps the most reads in flight on the bus. Every row of the grid is
        // as wide as the longest copy needs.
        let group_len = u64::from(kernel.config.workgroup_size[0]) * GATHER_WIDTH;
        let grid = [longest.div_ceil(group_len) as u32, count, 1];
        let arguments = &[pointer_to(&rows)];
        // SAFETY: the grid has a row for each copy, and the caller guarantees that the copies are
        // valid.
        unsafe { self.start(stream, Operation::Launch(Launch { kernel, grid, arguments })) }
    }

    fn transfers(&self) -> Result<&Transfers<V>> {
        if let Some(transfers) = self.transfers.get() {
            return Ok(transfers);
        }
        let builtin = (self.transfer_code())
            .ok_or_else(|| error!(Failed, "this GPU has no kernels for transfers in a graph"))?;
        // SAFETY: the built-in kernels are sound.
        let module = unsafe { self.load(builtin.code) }?;
        let kernel = |symbol| {
            self.find_function(&module, symbol).map(|it| Kernel::builtin(it, builtin.threads))
        };
        let (copy, fill) = (kernel(builtin.copy)?, kernel(builtin.fill)?);
        let publish = builtin.publish.map(kernel).transpose()?;
        let gather = builtin.gather.map(kernel).transpose()?;
        Ok(self.transfers.get_or_init(|| Transfers {
            copy,
            fill,
            publish,
            gather,
            _module: module,
        }))
    }
}
