//! Sets up the software GPUs: simulators and CPU implementations that a driver can run on.

mod amd;
mod level_zero;
mod libraries;
mod vulkan;

pub use amd::ARCHITECTURES as AMD_ARCHITECTURES;
pub use libraries::prepend;

use crate::Result;

/// The environment variables that enable a software GPU.
pub type Variables = Vec<(&'static str, String)>;

/// A GPU that needs no hardware.
pub struct SoftwareDevice {
    /// The driver's name.
    pub name: &'static str,
    /// The architectures or configurations that the device can simulate, the default first. The
    /// tests run on each.
    pub variants: &'static [&'static str],
    /// Installs and builds whatever is missing. Prints nothing on stdout, which a shell evaluates.
    pub set_up: fn(variant: &str) -> Result<Variables>,
}

pub const SOFTWARE_DEVICES: &[SoftwareDevice] = &[
    SoftwareDevice { name: "amdgpu", variants: AMD_ARCHITECTURES, set_up: amd::set_up },
    SoftwareDevice { name: "hip", variants: AMD_ARCHITECTURES, set_up: amd::set_up },
    SoftwareDevice {
        name: "level-zero",
        variants: level_zero::VERSIONS,
        set_up: level_zero::set_up,
    },
    SoftwareDevice { name: "vulkan", variants: vulkan::VARIANTS, set_up: vulkan::set_up },
];

/// Devices that accept calls but execute no kernels, so the test suites cannot pass on them.
const NON_EXECUTING_DEVICES: &[SoftwareDevice] = &[SoftwareDevice {
    name: "level-zero-intel",
    variants: trunnion_testkit::level_zero::INTEL_ARCHITECTURES,
    set_up: level_zero::set_up_intel,
}];

pub fn software_device_names() -> impl Iterator<Item = &'static str> {
    SOFTWARE_DEVICES.iter().map(|device| device.name)
}

fn all_devices() -> impl Iterator<Item = &'static SoftwareDevice> {
    SOFTWARE_DEVICES.iter().chain(NON_EXECUTING_DEVICES)
}

/// Lists the devices and their variants, for the help text and for errors.
pub fn choices() -> String {
    let line = |d: &SoftwareDevice| format!("\n  {} [{}]", d.name, d.variants.join("|"));
    format!("The devices and their variants are:{}", all_devices().map(line).collect::<String>())
}

/// Sets up a device, and prints the `export` lines that enable it.
pub fn print(device: &str, variant: Option<&str>) -> Result {
    for (name, value) in set_up(device, variant)? {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    Ok(())
}

pub fn set_up(name: &str, variant: Option<&str>) -> Result<Variables> {
    let device = all_devices().find(|device| device.name == name);
    let device = device.ok_or_else(|| format!("{name} is not a software GPU. {}", choices()))?;
    let variant = variant.unwrap_or(device.variants[0]);
    if !device.variants.contains(&variant) {
        return Err(format!("{name} has no variant {variant}. {}", choices()).into());
    }
    (device.set_up)(variant)
}
