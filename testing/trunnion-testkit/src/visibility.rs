//! Hides the machine's own GPUs from the tests, so that results do not depend on what is installed.
//!
//! The vendors' own environment variables do the hiding. They also apply to a test that opens a
//! driver directly or lets trunnion choose a device, and child processes inherit them.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::{cache, devices};

/// A vendor's library, and how to make it report no GPU.
struct Vendor {
    /// The trunnion drivers that use the library.
    drivers: &'static [&'static str],
    /// A variable that `cargo xtask env` sets when it points the library at a software GPU.
    software_marker: Option<&'static str>,
    hiding_variables: &'static [(&'static str, &'static str)],
}

/// A driver path that a loader fails to open. Loaders treat an empty value as unset.
const NO_DRIVER: &str = "/nonexistent/hidden-from-tests";

/// HIP obeys `CUDA_VISIBLE_DEVICES` unless this variable is set, so hiding NVIDIA's GPUs would also
/// hide AMD's. HIP ignores the indices that have no GPU.
const ALL_HIP_DEVICES: (&str, &str) = ("HIP_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7");

const VENDORS: &[Vendor] = &[
    Vendor {
        drivers: &["cuda"],
        software_marker: None,
        hiding_variables: &[("CUDA_VISIBLE_DEVICES", "")],
    },
    Vendor {
        drivers: &["amdgpu", "hip"],
        software_marker: Some("TRUNNION_AMD_SIM_HOME"),
        hiding_variables: &[("ROCR_VISIBLE_DEVICES", "")],
    },
    Vendor {
        drivers: &["level-zero"],
        software_marker: Some("TRUNNION_ZE_SIM"),
        hiding_variables: &[("ZE_ENABLE_ALT_DRIVERS", NO_DRIVER)],
    },
    Vendor {
        drivers: &["vulkan"],
        software_marker: Some("TRUNNION_VULKAN_SIM"),
        // Loaders before 1.3.207 read only the second variable.
        hiding_variables: &[("VK_DRIVER_FILES", NO_DRIVER), ("VK_ICD_FILENAMES", NO_DRIVER)],
    },
];

/// The environment variables that hide each GPU which is neither named in
/// `TRUNNION_REQUIRE_DEVICES` nor set up by `cargo xtask env`.
///
/// A pack hides nothing, because its purpose is to test the machine's GPUs.
#[track_caller]
pub fn gpu_hiding_variables() -> Vec<(&'static str, &'static str)> {
    variables_to_hide(&hidden_vendors(), is_set)
}

/// Whether the environment enables any software GPU, as `cargo xtask env` does.
pub fn has_software_gpu() -> bool {
    VENDORS.iter().filter_map(|vendor| vendor.software_marker).any(is_set)
}

/// Whether [`gpu_hiding_variables`] hides the devices of `driver`.
pub(crate) fn is_hidden(driver: &str) -> bool {
    hidden_vendors().iter().any(|vendor| vendor.drivers.contains(&driver))
}

/// Restarts this program with [`gpu_hiding_variables`], unless they are set already. Setting them
/// in place would be unsound if the program had started a thread.
pub(crate) fn restart_with_gpus_hidden() {
    let variables = gpu_hiding_variables();
    if variables.iter().all(|(name, value)| env::var_os(name).is_some_and(|set| set == *value)) {
        return;
    }
    let program = env::current_exe().expect("the test program's path");
    let error = Command::new(program).args(env::args_os().skip(1)).envs(variables).exec();
    panic!("cannot restart the test program: {error}");
}

#[track_caller]
fn hidden_vendors() -> Vec<&'static Vendor> {
    if cache::prebuilt().is_some() {
        return Vec::new();
    }
    vendors_to_hide(&devices::required_by_environment(), is_set)
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

fn variables_to_hide(
    vendors: &[&Vendor],
    is_set: fn(&str) -> bool,
) -> Vec<(&'static str, &'static str)> {
    let hides = |driver| vendors.iter().any(|vendor| vendor.drivers.contains(&driver));
    let must_expose_hip = hides("cuda") && !hides("hip") && !is_set(ALL_HIP_DEVICES.0);
    let variables = vendors.iter().flat_map(|vendor| vendor.hiding_variables).copied();
    variables.chain(must_expose_hip.then_some(ALL_HIP_DEVICES)).collect()
}

fn vendors_to_hide(required: &[String], is_set: fn(&str) -> bool) -> Vec<&'static Vendor> {
    let is_wanted = |vendor: &Vendor| {
        vendor.software_marker.is_some_and(is_set)
            || required.iter().any(|name| vendor.drivers.contains(&name.as_str()))
    };
    VENDORS.iter().filter(|vendor| !is_wanted(vendor)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(required: &[String], is_set: fn(&str) -> bool) -> Vec<&'static str> {
        vendors_to_hide(required, is_set).iter().flat_map(|v| v.drivers).copied().collect()
    }

    #[test]
    fn every_gpu_driver_is_hidden_by_default() {
        let gpus = crate::DEVICES.iter().copied().filter(|name| !name.starts_with("local-"));
        assert_eq!(hidden(&[], |_| false), gpus.collect::<Vec<_>>());
    }

    #[test]
    fn required_devices_and_software_gpus_stay_visible() {
        let has_lavapipe = |name: &str| name == "TRUNNION_VULKAN_SIM";
        assert_eq!(hidden(&["hip".into()], has_lavapipe), ["cuda", "level-zero"]);
    }

    #[test]
    fn hiding_cuda_leaves_hip_its_devices() {
        let vendors = vendors_to_hide(&["hip".into()], |_| false);
        assert!(variables_to_hide(&vendors, |_| false).contains(&ALL_HIP_DEVICES));
        let user_chose_devices = |name: &str| name == "HIP_VISIBLE_DEVICES";
        assert!(!variables_to_hide(&vendors, user_chose_devices).contains(&ALL_HIP_DEVICES));
    }
}
