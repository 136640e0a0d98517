//! Other projects' test suites. `docs/compatibility.md` describes them.

use trunnion_testkit::{DEVICES, Target, suite_folder};

use crate::{Result, cargo, run, script};

/// Becomes `scripts/suites/NAME`, with a fresh `trunnion` and the compiler's target for the device.
pub fn start(name: &str, args: &[&str]) -> Result {
    let words: Vec<_> = args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
    let device = words.windows(2).rfind(|pair| pair[0] == "--device");
    let driver = device.and_then(|pair| pair[1].split(':').next()).unwrap_or("local-task");
    if !DEVICES.contains(&driver) {
        return Err(format!("--device={driver} is none of {}", DEVICES.join(", ")).into());
    }
    run(&mut cargo("build --quiet --locked --package trunnion-cli"))?;
    // `cargo xtask` is built with the same profile, into the same folder.
    let trunnion = std::env::current_exe()?.with_file_name("trunnion");
    let defaults = [
        format!("--folder={}", suite_folder()?.display()),
        format!("--trunnion={}", trunnion.display()),
        format!("--target={}", Target::for_device(driver).name()),
    ];
    let defaults = defaults.each_ref().map(String::as_str);
    script(&format!("suites.{name}"), &[&defaults, args].concat())
}
