//! NVIDIA's GPUs, through the driver API.

mod context;
mod discover;
mod image;
mod memory;
mod status;
mod table;
mod transfer;
mod vendor;

use trunnion_formats::native::CUDA_FORMAT;
use trunnion_hal::backend::Backend;
use trunnion_hal::{MemoryKind, Result, error};
use trunnion_rewrite::ptx::Changes;
use trunnion_sys::cuda::Api;

use super::StreamBackend;
use super::table::Table;
use crate::{DeviceOptions, Driver, Open};
use context::Context;
use discover::{Chip, chips, library, rewrites};

const NAME: &str = "cuda";
const DLPACK_CUDA: u32 = 2;
const DLPACK_CUDA_MANAGED: u32 = 13;

pub(crate) const DRIVER: Driver = Driver {
    name: NAME,
    compiled_as: None,
    dlpack_types: &[(DLPACK_CUDA, MemoryKind::Device), (DLPACK_CUDA_MANAGED, MemoryKind::Shared)],
    has_vendor_library: true,
    devices: |_| Ok(chips(&library()?)?.into_iter().map(|chip| chip.info).collect()),
    runs_format: |format| format == CUDA_FORMAT,
    // SAFETY: the table is NVIDIA's.
    open: Open::Each(|index, options| unsafe { open_cuda(library()?, index, options) }),
};

/// Opens a CUDA device through a table of the caller's, in place of the system's library.
///
/// # Safety
///
/// The table's functions must behave as NVIDIA's do.
pub unsafe fn open_cuda(
    api: Api,
    index: usize,
    options: &DeviceOptions,
) -> Result<Box<dyn Backend>> {
    let chip = (chips(&api)?.into_iter().nth(index))
        .ok_or_else(|| error!(Unavailable, "NVIDIA's driver has no device {index}"))?;
    let rewrites = rewrites(&api, &chip, options)?;
    let (table, context) = (table::table(&api), Context::retain(api, chip.device)?);
    Ok(Box::new(StreamBackend::new(Cuda { chip, rewrites, table, context })?))
}

struct Cuda {
    chip: Chip,
    rewrites: Changes,
    table: Table<Self>,
    context: Context,
}
