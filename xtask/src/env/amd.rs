//! The real ROCr and HIP over a simulated GPU. `docs/testing-amd.md` describes it.

use super::Variables;
use super::libraries::{build, gather, in_front};
use crate::Result;

pub const CHIPS: &[&str] = &["gfx1100", "gfx942"];

/// LLVM 22 misreads some of the compiler's code for gfx1100.
const PACKAGES: &[&str] = &["rocr-runtime=6.3.3", "hip-runtime-amd=6.3.3", "libllvm23=23.1.3"];

/// Every name by which one of them may be opened.
const LIBRARIES: &[&str] = &[
    "libhsa-runtime64.so",
    "libhsa-runtime64.so.1",
    "libamdhip64.so",
    "libamdhip64.so.6",
    "libamd_comgr.so.2",
    "libLLVM.so.23.1",
];

pub fn set_up(chip: &str) -> Result<Variables> {
    let (home, simulator) = (gather("amd-sim", PACKAGES, LIBRARIES)?, build("trunnion-amd-sim")?);
    Ok(vec![
        ("TRUNNION_AMD_CHIP", chip.into()),
        ("TRUNNION_AMD_SIM_HOME", home.display().to_string()),
        ("LD_LIBRARY_PATH", in_front("LD_LIBRARY_PATH", &home.join("lib"))),
        ("LD_PRELOAD", in_front("LD_PRELOAD", &simulator)),
        ("HSA_ENABLE_SDMA", "0".into()),
        // Each buffer then has pages of its own, so a use after free is a fault.
        ("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1".into()),
        // The conformance suite's slow kernel still takes milliseconds here.
        ("TRUNNION_SPIN_ROUNDS", "100000".into()),
    ])
}
