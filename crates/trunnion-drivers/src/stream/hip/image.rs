//! Matches code to the chip, and has HIP load it.

use std::ptr;

use trunnion_formats::amd::{Bundle, CodeObject};
use trunnion_formats::executable::identify;
use trunnion_formats::kernel::Library;
use trunnion_hal::{ErrorKind, Result, ensure, error};
use trunnion_sys::hip::{Api, hipModule_t};

use super::discover::Chip;
use super::status::call;

/// Reads a code object. `flag` is how its compiler is told the chip.
pub(super) fn read<'a>(chip: &Chip, code: &'a [u8], flag: &str) -> Result<Library<'a>> {
    let object = CodeObject::read(code)?;
    ensure!(
        chip.isa.runs(&object.isa),
        Unsupported,
        "the code is for {}, which {} ({}) cannot run; compile it with {flag}={}",
        object.isa,
        chip.info.name,
        chip.isa,
        chip.isa.chip()
    );
    Ok(object.library()?)
}

/// HIP is never given a bundle, whose table it would trust.
pub(super) fn read_library<'a>(chip: &Chip, image: &'a [u8]) -> Result<Library<'a>> {
    const FLAG: &str = "--offload-arch";
    if !Bundle::has_magic(image) {
        return read(chip, image, FLAG);
    }
    let bundle = Bundle::read(image)?;
    let code = bundle.best(|isa| chip.isa.runs(isa)).ok_or_else(|| {
        let held: Vec<_> = bundle.targets().map(ToString::to_string).collect();
        let (name, isa) = (&chip.info.name, &chip.isa);
        error!(
            Unsupported,
            "the bundle has code for [{}], none of which {name} ({isa}) can run; compile it with \
             {FLAG}={}",
            held.join(", "),
            isa.chip()
        )
    })?;
    Ok(read(chip, code, FLAG)?.into_owned())
}

/// `hipModuleLoadDataEx` is the same call: it ignores its options, and so writes no log.
///
/// # Safety
///
/// As for [`Vendor::load_module`](crate::stream::vendor::Vendor::load_module).
pub(super) unsafe fn load(api: &Api, code: &[u8]) -> Result<hipModule_t> {
    let mut module = ptr::null_mut();
    // SAFETY: the code's headers stay inside it, and the call writes one handle.
    let Err(error) = (unsafe { call!(api.hipModuleLoadData(&mut module, code.as_ptr().cast())) })
    else {
        return Ok(module);
    };
    // HIP blames the chip for most faults of a code object, but the chip has been checked.
    Err(match identify(code)?.format {
        _ if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) => error,
        target if target.contains("generic") => error.with_message(format_args!(
            "{error}; code for {target} needs ROCm 6.4 or later, so compile it for the exact chip"
        )).with_kind(ErrorKind::Unsupported),
        target => error.with_message(format_args!(
            "{error}; the code is for {target}, which is the right chip, so it is damaged or too \
             new for this ROCm; with AMD_LOG_LEVEL=1, HIP prints its reason"
        )).with_kind(ErrorKind::InvalidData),
    })
}
