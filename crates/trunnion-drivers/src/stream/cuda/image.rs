//! Matches code to the chip, before the driver sees it.

use trunnion_formats::cuda::Executable;
use trunnion_formats::kernel::Library;
use trunnion_formats::nvidia::{self, Fatbin, Target};
use trunnion_hal::{Error, Result, ensure, error};

use super::discover::Chip;

pub(super) fn read_executable<'a>(chip: &Chip, image: &'a [u8]) -> Result<Executable<'a>> {
    let executable = Executable::read(image)?;
    let (name, chip) = (&chip.info.name, chip.architecture);
    for (index, code) in executable.modules.iter().enumerate() {
        let in_module = |error| Error::from(error).context(format_args!("module {index}"));
        let target = Target::of(code).map_err(in_module)?;
        let or_earlier = if matches!(target, Target::Ptx(_)) { " or earlier" } else { "" };
        ensure!(
            target.runs_on(chip),
            Unsupported,
            "the executable holds {target}, which {name} ({chip}) cannot run; compile it with an \
             --iree-cuda-target of {chip}{or_earlier}"
        );
        if let Target::Cubin(_) = target {
            nvidia::read(code).map_err(in_module)?;
        }
    }
    Ok(executable)
}

pub(super) fn read_library<'a>(chip: &Chip, image: &'a [u8]) -> Result<Library<'a>> {
    let (name, chip) = (&chip.info.name, chip.architecture);
    let held = if image.starts_with(&Fatbin::MAGIC) {
        let fatbin = Fatbin::read(image)?;
        match fatbin.best_for(chip) {
            Some(library) => return Ok(library?),
            None => fatbin.targets().map(|target| target.to_string()).collect(),
        }
    } else {
        match Target::of(image)? {
            target if target.runs_on(chip) => return Ok(nvidia::read(image)?),
            target => vec![target.to_string()],
        }
    };
    let held = if held.is_empty() { "no PTX or cubin".into() } else { held.join(" and ") };
    Err(error!(
        Unsupported,
        "the image holds {held}, so {name} ({chip}) cannot run it; compile it with -arch={chip}"
    ))
}
