//! Selects code for the GPU's architecture, and explains why code does not load.

use trunnion_formats::amd::{Bundle, CodeObject};
use trunnion_formats::executable::identify;
use trunnion_formats::kernel::Library;
use trunnion_hal::{Error, ErrorKind, Result, ensure, error};

use super::discover::PhysicalDevice;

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

/// HIP reports most defects of a code object as a wrong architecture, but the architecture has
/// already been checked.
pub(super) fn explain_load_error(error: Error, code: &[u8]) -> Error {
    let blames_code = !matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost);
    let Some(target) = identify(code).ok().filter(|_| blames_code).map(|it| it.format) else {
        return error;
    };
    let (kind, hint) = if target.contains("generic") {
        let hint = "needs ROCm 6.4 or later, so compile it for the exact GPU";
        (ErrorKind::Unsupported, format!("code for {target} {hint}"))
    } else {
        let hint = "damaged or too new for this ROCm; with AMD_LOG_LEVEL=1, HIP prints its reason";
        let hint = format!("the code is for {target}, which this GPU runs, so it is {hint}");
        (ErrorKind::InvalidData, hint)
    };
    error.with_message(format_args!("{error}; {hint}")).with_kind(kind)
}
