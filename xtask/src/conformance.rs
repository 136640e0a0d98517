//! Runs the conformance suite on a GPU of this machine's own.

use std::process::Stdio;

use trunnion_testkit::{DEVICES, temp_dir};

use crate::{Result, cargo, images, run};

/// Set by `cargo xtask env`, for each software GPU.
const STAND_INS: [&str; 3] = ["TRUNNION_AMD_SIM_HOME", "TRUNNION_VULKAN_SIM", "TRUNNION_ZE_SIM"];

/// Runs the trials of a driver's first device. Any more `args` go to the test harness.
pub fn on(driver: &str, args: &[&str]) -> Result {
    if !DEVICES.contains(&driver) {
        return Err(format!("{driver} is no driver; they are {}", DEVICES.join(", ")).into());
    }
    let mut list = cargo("run --quiet --locked --package trunnion-cli -- devices");
    let list = list.stderr(Stdio::inherit()).output()?;
    let list = String::from_utf8_lossy(&list.stdout);
    let (device, architecture) = first_device(&list, driver)?;
    eprintln!("on {device}");

    let (allowed, args): (Vec<&str>, _) = args.iter().partition(|&&arg| arg == "--software");
    let is_set = |name| std::env::var_os(name).is_some();
    if allowed.is_empty() && (device.contains("in software") || STAND_INS.into_iter().any(is_set)) {
        return Err("this GPU is software, and says nothing of a real one; check the vendor's \
                    driver and leave any `cargo xtask env`, or pass --software"
            .into());
    }

    let mut test = cargo("test --locked --package trunnion-conformance --test conformance --");
    test.arg(format!("{driver}::")).args(args).env("TRUNNION_REQUIRE_DEVICES", driver);
    let folder = temp_dir();
    if matches!(driver, "amdgpu" | "hip") {
        // Code for one of AMD's chips runs on no other.
        let chip = architecture.split_once(':').map_or(architecture, |(chip, _modes)| chip);
        images::build_for_amd(chip, folder.path())?;
        test.env("TRUNNION_AMD_CHIP", chip).env("TRUNNION_AMD_IMAGES", folder.path());
    }
    run(&mut test)
}

/// The line that `trunnion devices` has for a driver's first device, and its architecture.
fn first_device<'a>(list: &'a str, driver: &str) -> Result<(&'a str, &'a str)> {
    let line = list.lines().find(|line| line.split([':', ' ']).next() == Some(driver));
    let line = line.ok_or("`trunnion devices` failed")?;
    if let Some((_, reason)) = line.split_once(" none: ") {
        return Err(format!("{driver} has no device: {reason}").into());
    }
    let architecture = line.rsplit_once(" (").and_then(|(_, rest)| rest.split_once(')'));
    Ok((line, architecture.ok_or_else(|| format!("no architecture is named in: {line}"))?.0))
}

#[cfg(test)]
mod tests {
    use super::first_device;

    #[test]
    fn the_first_device_of_a_driver_is_found_or_its_absence_explained() {
        let list = "hip          none: ROCm is not installed (no library)\n\
                    amdgpu:0     Radeon (TM) Pro (gfx90a:xnack-), 104 multiprocessors, 64.00 GiB\n\
                    amdgpu:1     Radeon (gfx1100), 96 multiprocessors, 24.00 GiB\n";
        assert_eq!(first_device(list, "amdgpu").unwrap().1, "gfx90a:xnack-");
        let absent = first_device(list, "hip").unwrap_err().to_string();
        assert_eq!(absent, "hip has no device: ROCm is not installed (no library)");
    }
}
