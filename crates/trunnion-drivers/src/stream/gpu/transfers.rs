//! Our own kernels, which move bytes.

use trunnion_hal::backend::Address;
use trunnion_hal::{Result, error};

use super::{Gpu, Module, Stream};
use crate::stream::operation::{Kernel, Launch, Operation, Transfer, pointer_to};
use crate::stream::vendor::Vendor;

/// How many entries of a table one launch writes.
pub(in crate::stream) const PUBLISHED_AT_ONCE: usize = 32;
/// How many copies one launch makes.
pub(in crate::stream) const GATHERED_AT_ONCE: usize = 32;
/// The bytes that a thread of that launch moves at a time.
pub(in crate::stream) const GATHER_WIDTH: u64 = 16;

pub(super) struct Transfers<V: Vendor> {
    copy: Kernel<V>,
    fill: Kernel<V>,
    publish: Option<Kernel<V>>,
    gather: Option<Kernel<V>>,
    _module: Module<V>,
}

impl<V: Vendor> Gpu<V> {
    /// Lends `call` the launch that does a transfer.
    pub(super) fn as_launch(
        &self,
        transfer: Transfer,
        call: impl FnOnce(Launch<'_, V>) -> Result<()>,
    ) -> Result<()> {
        let Transfers { copy, fill, .. } = self.transfers()?;
        let kernel = if matches!(transfer, Transfer::Copy { .. }) { copy } else { fill };
        let (groups, values) = self.plan_transfer(transfer);
        call(Launch { kernel, grid: [groups, 1, 1], arguments: &values.each_ref().map(pointer_to) })
    }

    /// Has a stream write up to [`PUBLISHED_AT_ONCE`] addresses to the device's memory.
    ///
    /// # Safety
    ///
    /// `target` is aligned, has room for them, and stays valid until that is over.
    pub(in crate::stream) unsafe fn publish(
        &self,
        stream: &Stream<V>,
        target: Address,
        addresses: &[Address],
    ) -> Result<()> {
        let kernel = (self.transfers()?.publish.as_ref())
            .ok_or_else(|| error!(Failed, "no table can be published on this chip"))?;
        let (mut values, count) = ([0; PUBLISHED_AT_ONCE], addresses.len() as u32);
        values[..addresses.len()].copy_from_slice(addresses);
        let arguments = &[pointer_to(&target), pointer_to(&count), pointer_to(&values)];
        // SAFETY: the kernel writes `count` values, and the caller vouches for the target.
        unsafe { self.start(stream, Operation::Launch(Launch { kernel, grid: [1; 3], arguments })) }
    }

    /// The kernel for [`gather`](Self::gather), unless this chip has none or cannot load it.
    pub(in crate::stream) fn gatherer(&self) -> Option<&Kernel<V>> {
        self.transfer_code()?.gather?;
        let log = |error: &_| {
            tracing::info!("uploads are not batched, because their kernel cannot load: {error}");
        };
        self.can_gather.get_or_init(|| self.transfers().inspect_err(log).is_ok());
        self.transfers.get()?.gather.as_ref()
    }

    /// Has a stream make up to [`GATHERED_AT_ONCE`] copies side by side. Each is given as its target,
    /// its length and its source.
    ///
    /// # Safety
    ///
    /// `kernel` is the [`gatherer`](Self::gatherer). [`GATHER_WIDTH`] divides every number, and the
    /// memory stays valid until the copies are over.
    pub(in crate::stream) unsafe fn gather(
        &self,
        stream: &Stream<V>,
        kernel: &Kernel<V>,
        copies: impl Iterator<Item = [u64; 3]>,
    ) -> Result<()> {
        let (mut rows, mut count, mut longest) = ([[0; 3]; GATHERED_AT_ONCE], 0, 1);
        for (row, copy @ [_, len, _]) in rows.iter_mut().zip(copies) {
            (*row, count, longest) = (copy, count + 1, longest.max(len));
        }
        // One step for each thread keeps the most reads on the bus. Every row is as wide as the longest.
        let group_len = u64::from(kernel.shape.workgroup_size[0]) * GATHER_WIDTH;
        let (grid, arguments) =
            ([longest.div_ceil(group_len) as u32, count, 1], &[pointer_to(&rows)]);
        // SAFETY: the grid has a row for each copy, and the caller vouches for those.
        unsafe { self.start(stream, Operation::Launch(Launch { kernel, grid, arguments })) }
    }

    fn transfers(&self) -> Result<&Transfers<V>> {
        if let Some(transfers) = self.transfers.get() {
            return Ok(transfers);
        }
        let ours = (self.transfer_code())
            .ok_or_else(|| error!(Failed, "no graph can hold a transfer on this chip"))?;
        // SAFETY: the code is our own.
        let module = unsafe { self.load(ours.code) }?;
        let kernel =
            |symbol| self.find_function(&module, symbol).map(|it| Kernel::own(it, ours.threads));
        let (copy, fill) = (kernel(ours.copy)?, kernel(ours.fill)?);
        let publish = ours.publish.map(kernel).transpose()?;
        let gather = ours.gather.map(kernel).transpose()?;
        Ok(self.transfers.get_or_init(|| Transfers {
            copy,
            fill,
            publish,
            gather,
            _module: module,
        }))
    }
}
