//! The real Level Zero loader over our test driver, or over Intel's. `docs/testing-intel.md`
//! describes both.

use trunnion_testkit::conda;
use trunnion_testkit::level_zero::intel_driver;

use super::Variables;
use super::libraries::{build, link_libraries, prepend};
use crate::Result;

pub const VERSIONS: &[&str] = &["current", "1.3"];

const PACKAGES: &[&str] = &["level-zero=1.33.1", "intel-opencl-rt=2026.2.0"];

const LIBRARIES: &[&str] =
    &["libze_loader.so.1", "libze_validation_layer.so.1", "libze_tracing_layer.so.1"];

const CHECKS: [&str; 6] = [
    "ZE_ENABLE_VALIDATION_LAYER",
    "ZE_ENABLE_PARAMETER_VALIDATION",
    "ZE_ENABLE_HANDLE_LIFETIME",
    "ZEL_ENABLE_EVENTS_CHECKER",
    "ZEL_ENABLE_BASIC_LEAK_CHECKER",
    // The test driver observes the validation layer through the tracing layer.
    "ZE_ENABLE_TRACING_LAYER",
];

pub fn set_up(version: &str) -> Result<Variables> {
    let loader = link_libraries("level-zero", PACKAGES, LIBRARIES)?.join("lib");
    let opencl = conda(PACKAGES)?.join("lib/intel-ocl-cpu/libintelocl.so");
    let mut variables = vec![
        ("LD_LIBRARY_PATH", prepend("LD_LIBRARY_PATH", &loader)),
        ("ZE_ENABLE_ALT_DRIVERS", build("trunnion-ze-sim")?.display().to_string()),
        ("TRUNNION_ZE_SIM", version.into()),
        ("TRUNNION_ZE_SIM_OPENCL", opencl.display().to_string()),
    ];
    variables.extend(CHECKS.map(|name| (name, "1".into())));
    Ok(variables)
}

pub fn set_up_intel(architecture: &str) -> Result<Variables> {
    let keep_search_path = |(name, value): (_, String)| match name {
        "LD_LIBRARY_PATH" => (name, prepend(name, value.as_ref())),
        _ => (name, value),
    };
    Ok(intel_driver(architecture)?.into_iter().map(keep_search_path).collect())
}
