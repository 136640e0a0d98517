//! Computes how many workgroups of a kernel a GPU can run at once, for which HSA has no query.

use trunnion_formats::amd::Kernel;
use trunnion_hal::backend::LaunchConfig;

use super::topology::Gpu;

/// The scalar registers that the waves of a SIMD share on gfx9, and the multiple in which a wave is
/// allocated them. Later architectures give each wave its own.
const GFX9_SGPRS: (u32, u32) = (800, 16);

/// Returns how many times `needed`, rounded up to a multiple of `granule`, fits in `available`.
fn fitting((available, granule): (u32, u32), needed: u32) -> u32 {
    (available / granule).checked_div(needed.div_ceil(granule)).unwrap_or(u32::MAX)
}

/// Returns the vector registers of a SIMD, and the multiple in which a wave is allocated them. An
/// unknown member of a family is assumed to have the family's smaller register file.
fn vgprs(chip: &str, wave_size: u32) -> (u32, u32) {
    let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| chip.starts_with(prefix));
    if is_any(&["gfx9"]) {
        return if is_any(&["gfx90a", "gfx94", "gfx95"]) { (512, 8) } else { (256, 4) };
    }
    let (count, granule) = match chip {
        "gfx1100" | "gfx1101" | "gfx1151" | "gfx1200" | "gfx1201" => (1536, 24),
        _ => (1024, 16),
    };
    // A register of a wave of 64 takes the room of two registers of a wave of 32.
    if wave_size == 64 { (count / 2, granule / 2) } else { (count, granule) }
}

pub(super) fn occupancy(gpu: &Gpu, kernel: &Kernel, config: &LaunchConfig) -> u32 {
    let chip = gpu.architectures().next().unwrap_or_default();
    let by_vgprs = fitting(vgprs(chip, kernel.wave_size), kernel.vgprs);
    // A compute unit has four SIMDs on gfx9, and two later. The SIMDs of gfx900 to gfx908 have 10
    // wave slots, but HIP counts 8 on all of gfx9, because a unit is given at most 32 waves.
    let waves_per_unit = if chip.starts_with("gfx9") {
        4 * by_vgprs.min(fitting(GFX9_SGPRS, kernel.sgprs)).min(8)
    } else {
        2 * by_vgprs.min(16)
    };

    // A workgroup processor pools the SIMDs and the LDS of two compute units.
    let units = if kernel.uses_workgroup_processor { 2 } else { 1 };
    let threads = config.workgroup_size.into_iter().fold(1, u32::saturating_mul);
    let by_waves = units * waves_per_unit / threads.div_ceil(kernel.wave_size).max(1);
    let shared_memory = kernel.shared_memory.saturating_add(config.shared_memory);
    let by_lds = gpu.info.max_shared_memory.saturating_mul(units).checked_div(shared_memory);
    by_waves.min(by_lds.unwrap_or(u32::MAX)).saturating_mul(gpu.info.concurrency / units)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are the occupancies that LLVM 22 prints for kernels with 97 and with 201
    /// vector registers. HIP is the reference only for the simulated architectures.
    #[test]
    fn vector_registers_limit_a_simd_as_llvm_reports() {
        for (chips, wave_size, expected) in [
            ("gfx906 gfx908", 64, [2, 1]),
            ("gfx90a gfx950", 64, [4, 2]),
            ("gfx1030 gfx1102 gfx1103 gfx1150 gfx1152 gfx1153", 32, [9, 4]),
            ("gfx1030 gfx1102 gfx1103 gfx1150 gfx1152 gfx1153", 64, [4, 2]),
            ("gfx1100 gfx1101 gfx1151 gfx1200 gfx1201", 32, [12, 7]),
            ("gfx1100 gfx1101 gfx1151 gfx1200 gfx1201", 64, [7, 3]),
        ] {
            for chip in chips.split(' ') {
                let waves = [97, 201].map(|needed| fitting(vgprs(chip, wave_size), needed));
                assert_eq!(waves, expected, "{chip} in waves of {wave_size}");
            }
        }
    }
}
