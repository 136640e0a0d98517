//! Selects code for the GPU's architecture, and loads it.

use std::ptr;

use trunnion_formats::amd::{Bundle, CodeObject};
use trunnion_formats::executable::identify;
use trunnion_formats::kernel::Library;
use trunnion_hal::{ErrorKind, Result, ensure, error};
use trunnion_sys::hip::{Api, hipModule_t};

use super::discover::PhysicalDevice;
use super::status::call;

/// Parses a code object and checks its architecture. `flag` is the compiler flag that selects the
/// architecture, for the error message.
pub(super) fn read<'a>(
    physical: &PhysicalDevice,
    code: &'a [u8],
    flag: &str,
) -> Result<Library<'a>> {
    let object = CodeObject::read(code)?;
    ensure!(
        physical.isa.runs(&object.isa),
        Unsupported,
        "the code is for {}, which {} ({}) cannot run; compile it with {flag}={}",
        object.isa,
        physical.info.name,
        physical.isa,
        physical.isa.chip()
    );
    Ok(object.library()?)
}

/// Extracts the code object from a bundle here, because HIP would trust the bundle's table.
pub(super) fn read_library<'a>(physical: &PhysicalDevice, image: &'a [u8]) -> Result<Library<'a>> {
    const FLAG: &str = "--offload-arch";
    if !Bundle::has_magic(image) {
        return read(physical, image, FLAG);
    }
    let bundle = Bundle::read(image)?;
    let code = bundle.best(|isa| physical.isa.runs(isa)).ok_or_else(|| {
        let held: Vec<_> = bundle.targets().map(ToString::to_string).collect();
        let (name, isa) = (&physical.info.name, &physical.isa);
        error!(
            Unsupported,
            "the bundle has code for [{}], none of which {name} ({isa}) can run; compile it with \
             {FLAG}={}",
            held.join(", "),
            isa.chip()
        )
    })?;
    Ok(read(physical, code, FLAG)?.into_owned())
}

/// This does not use `hipModuleLoadDataEx`, which ignores its options and so writes no log either.
///
/// # Safety
///
/// As for [`Vendor::load_module`](crate::stream::vendor::Vendor::load_module).
pub(super) unsafe fn load(api: &Api, code: &[u8]) -> Result<hipModule_t> {
    let mut module = ptr::null_mut();
    // SAFETY: the code's headers were checked to point inside it, and the call writes one handle.
    let Err(error) = (unsafe { call!(api.hipModuleLoadData(&mut module, code.as_ptr().cast())) })
    else {
        return Ok(module);
    };
    // HIP reports most defects of a code object as a wrong architecture, but the architecture has
    // already been checked.
    Err(match identify(code)?.format {
        _ if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) => error,
        target if target.contains("generic") => error.with_message(format_args!(
            "{error}; code for {target} needs ROCm 6.4 or later, so compile it for the exact GPU"
        )).with_kind(ErrorKind::Unsupported),
        target => error.with_message(format_args!(
            "{error}; the code is for {target}, which this GPU runs, so it is damaged or too \
             new for this ROCm; with AMD_LOG_LEVEL=1, HIP prints its reason"
        )).with_kind(ErrorKind::InvalidData),
    })
}
