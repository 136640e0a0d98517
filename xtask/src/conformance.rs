//! Runs the conformance suite on one of this machine's real GPUs.

use std::process::Stdio;

use trunnion_testkit::{has_software_gpu, temp_dir};

use crate::{Result, cargo, images, run};

/// Tests the first device of `driver`. All `args` but `--software` go to the test harness.
pub fn run_on(driver: &str, args: &[String]) -> Result {
    let mut list = cargo("run --quiet --locked --package trunnion-cli -- devices");
    let list = list.stderr(Stdio::inherit()).output()?;
    let list = String::from_utf8_lossy(&list.stdout);
    let (device, architecture) = first_device(&list, driver)?;
    eprintln!("on {device}");

    let (software_flags, args): (Vec<_>, Vec<_>) =
        args.iter().partition(|&arg| arg == "--software");
    let is_software = device.contains("in software") || has_software_gpu();
    if is_software && software_flags.is_empty() {
        return Err(
            "this is a software GPU, so the results would not describe any hardware; check \
                    the vendor's driver and use a shell without the variables of \
                    `cargo xtask env`, or pass --software"
                .into(),
        );
    }

    let mut test = cargo("test --locked --package trunnion-conformance --test conformance --");
    test.arg(format!("{driver}::")).args(args).env("TRUNNION_REQUIRE_DEVICES", driver);
    let directory = temp_dir();
    if matches!(driver, "amdgpu" | "hip") {
        // AMD code runs only on the architecture that it was built for, so build it for this GPU.
        let base = architecture.split_once(':').map_or(architecture, |(base, _modes)| base);
        images::build_for_amd(base, directory.path())?;
        test.env("TRUNNION_AMD_CHIP", base).env("TRUNNION_AMD_IMAGES", directory.path());
    }
    run(&mut test)
}

/// Finds a driver's first device in the output of `trunnion devices`, and returns the device's line
/// and its architecture.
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
