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
use trunnion_hal::{Result, error};
use trunnion_sys::cuda::Api;

use super::StreamBackend;
use super::table::Table;
use crate::{Driver, Open};
use context::Context;
use discover::{Chip, chips, has_programmatic_edges, library};

const NAME: &str = "cuda";

pub(crate) const DRIVER: Driver = Driver {
    name: NAME,
    devices: || Ok(chips(&library()?)?.into_iter().map(|chip| chip.info).collect()),
    runs_format: |format| format == CUDA_FORMAT,
    // SAFETY: the table is NVIDIA's.
    open: Open::Each(|index| unsafe { open_cuda(library()?, index) }),
};

/// Opens a CUDA device through a table of the caller's, in place of the system's library.
///
/// # Safety
///
/// The table's functions must behave as NVIDIA's do.
pub unsafe fn open_cuda(api: Api, index: usize) -> Result<Box<dyn Backend>> {
    let chip = (chips(&api)?.into_iter().nth(index))
        .ok_or_else(|| error!(Unavailable, "NVIDIA's driver has no device {index}"))?;
    let has_programmatic_edges = has_programmatic_edges(&api, &chip)?;
    let (table, context) = (table::table(&api), Context::retain(api, chip.device)?);
    Ok(Box::new(StreamBackend::new(Cuda { chip, has_programmatic_edges, table, context })?))
}

struct Cuda {
    chip: Chip,
    has_programmatic_edges: bool,
    table: Table<Self>,
    context: Context,
}
