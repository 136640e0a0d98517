//! Sets up the software that stands in for a GPU.

mod amd;
mod level_zero;
mod libraries;
mod vulkan;

use crate::Result;

/// The environment in which a device is present.
pub type Variables = Vec<(&'static str, String)>;

/// A device that can be had without its hardware.
pub struct SoftwareDevice {
    /// The driver's name.
    pub name: &'static str,
    /// What it can pretend to be, the default first. The tests run on each.
    pub variants: &'static [&'static str],
    /// Installs and builds whatever is missing, and prints nothing on stdout.
    pub set_up: fn(variant: &str) -> Result<Variables>,
}

pub const SOFTWARE_DEVICES: &[SoftwareDevice] = &[
    SoftwareDevice { name: "amdgpu", variants: amd::CHIPS, set_up: amd::set_up },
    SoftwareDevice { name: "hip", variants: amd::CHIPS, set_up: amd::set_up },
    SoftwareDevice {
        name: "level-zero",
        variants: level_zero::VERSIONS,
        set_up: level_zero::set_up,
    },
    SoftwareDevice { name: "vulkan", variants: vulkan::VARIANTS, set_up: vulkan::set_up },
];

/// Those that run nothing, so that the suites cannot pass on them.
const IDLE_DEVICES: &[SoftwareDevice] = &[SoftwareDevice {
    name: "level-zero-intel",
    variants: trunnion_testkit::level_zero::INTEL_CHIPS,
    set_up: level_zero::set_up_intel,
}];

/// Prints the `export` lines for `DEVICE [VARIANT]`.
pub fn print(args: &[&str]) -> Result {
    for (name, value) in set_up(args)? {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    Ok(())
}

pub fn set_up(args: &[&str]) -> Result<Variables> {
    let all = || SOFTWARE_DEVICES.iter().chain(IDLE_DEVICES);
    let chosen = all().find_map(|device| match *args {
        [name] if name == device.name => Some((device, *device.variants.first()?)),
        [name, variant] if name == device.name && device.variants.contains(&variant) => {
            Some((device, variant))
        }
        _ => None,
    });
    let Some((device, variant)) = chosen else {
        let choice = |d: &SoftwareDevice| format!("\n  {} [{}]", d.name, d.variants.join("|"));
        let choices: String = all().map(choice).collect();
        return Err(format!("cargo xtask env takes one of:{choices}").into());
    };
    (device.set_up)(variant)
}
