//! Selects code for the GPU's architecture.

use trunnion_formats::kernel::Library;
use trunnion_formats::nvidia::{self, Fatbin, Target};
use trunnion_hal::{Result, ensure, error};

use super::discover::PhysicalDevice;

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
