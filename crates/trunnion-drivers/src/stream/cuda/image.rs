//! Selects code for the GPU's architecture, and loads it.

use std::ffi::CStr;
use std::ptr;

use trunnion_formats::kernel::Library;
use trunnion_formats::nvidia::{self, Fatbin, Target};
use trunnion_hal::{Result, ensure, error};
use trunnion_sys::cuda::*;

use super::discover::PhysicalDevice;
use super::status::call;

const LOG_LEN: usize = 8192;

pub(super) fn read_module<'a>(physical: &PhysicalDevice, code: &'a [u8]) -> Result<Library<'a>> {
    let name = &physical.info.name;
    let architecture = physical.architecture;
    let target = Target::of(code)?;
    let or_earlier = if matches!(target, Target::Ptx(_)) { " or earlier" } else { "" };
    ensure!(
        target.runs_on(architecture),
        Unsupported,
        "the code is {target}, which {name} ({architecture}) cannot run; compile it with an \
         --iree-cuda-target of {architecture}{or_earlier}"
    );
    Ok(nvidia::read(code)?)
}

pub(super) fn read_library<'a>(physical: &PhysicalDevice, image: &'a [u8]) -> Result<Library<'a>> {
    let name = &physical.info.name;
    let architecture = physical.architecture;
    let held = if image.starts_with(&Fatbin::MAGIC) {
        let fatbin = Fatbin::read(image)?;
        match fatbin.best_for(architecture) {
            Some(library) => return Ok(library?),
            None => fatbin.targets().map(|target| target.to_string()).collect(),
        }
    } else {
        match Target::of(image)? {
            target if target.runs_on(architecture) => return Ok(nvidia::read(image)?),
            target => vec![target.to_string()],
        }
    };
    let held = if held.is_empty() { "no PTX or cubin".into() } else { held.join(" and ") };
    Err(error!(
        Unsupported,
        "the image holds {held}, so {name} ({architecture}) cannot run it; compile it with -arch={architecture}"
    ))
}

/// # Safety
///
/// As for [`Vendor::load_module`](crate::stream::vendor::Vendor::load_module).
pub(super) unsafe fn load(api: &Api, code: &[u8]) -> Result<CUmodule> {
    let mut module = ptr::null_mut();
    let mut log = vec![0u8; LOG_LEN + 1];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_LEN)];
    // SAFETY: the caller guarantees that the code is sound and NUL-terminated. Each option has a
    // value, and the log has the stated length.
    let loaded = unsafe {
        call!(api.cuModuleLoadDataEx(
            &mut module,
            code.as_ptr().cast(),
            options.len() as u32,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        ))
    };
    loaded.map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        error.with_message(format!("{error}\n{log}").trim_end())
    })
}
