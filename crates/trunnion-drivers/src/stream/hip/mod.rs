//! AMD's GPUs, through HIP.

mod discover;
mod image;
mod memory;
mod status;
mod table;
mod transfer;
mod vendor;

use trunnion_formats::native::HIP_FORMAT;
use trunnion_hal::backend::Backend;
use trunnion_hal::{MemoryKind, Result, error};
use trunnion_sys::hip::Api;

use super::StreamBackend;
use super::table::Table;
use crate::{Driver, Open};
use discover::{Chip, chips, library};

const NAME: &str = "hip";
const DLPACK_ROCM: u32 = 10;

pub(crate) const DRIVER: Driver = Driver {
    name: NAME,
    compiled_as: None,
    dlpack_types: &[(DLPACK_ROCM, MemoryKind::Device)],
    has_vendor_library: true,
    devices: |_| Ok(chips(&library()?)?.into_iter().map(|chip| chip.info).collect()),
    runs_format: |format| format == HIP_FORMAT,
    // SAFETY: the table is AMD's.
    open: Open::Each(|index, _| unsafe { open_hip(library()?, index) }),
};

/// Opens a HIP device through a table of the caller's, in place of the system's library.
///
/// # Safety
///
/// The table's functions must behave as AMD's do.
pub unsafe fn open_hip(api: Api, index: usize) -> Result<Box<dyn Backend>> {
    let chip = (chips(&api)?.into_iter().nth(index))
        .ok_or_else(|| error!(Unavailable, "HIP has no device {index}"))?;
    Ok(Box::new(StreamBackend::new(Hip { table: table::table(&api), api, chip })?))
}

/// HIP has no context to hold: a device's memory and streams are the whole process's.
struct Hip {
    api: Api,
    table: Table<Self>,
    chip: Chip,
}
