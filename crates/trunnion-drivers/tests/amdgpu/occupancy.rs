//! Compares the driver's occupancy with that of HIP on the same GPU.

use std::collections::BTreeSet;
use std::fs;

use bytes::Bytes;
use trunnion_hal::Device;
use trunnion_testkit::amd;

use super::rig::load;

/// Each kernel is limited by another resource, and none is ever run. HIP rounds vector registers
/// up to a multiple of 24 with a bit mask, so these counts are ones for which that is correct.
const SOURCE: &str = r#"
    #define KERNEL __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(1, 256))) void
    KERNEL small(void) {}
    KERNEL some_vgprs(void) { __asm__ volatile("" ::: "v167"); }
    KERNEL many_vgprs(void) { __asm__ volatile("" ::: "v191"); }
    KERNEL many_sgprs(void) { __asm__ volatile("" ::: "s99"); }
"#;

const KERNELS: [&str; 4] = ["small", "some_vgprs", "many_vgprs", "many_sgprs"];

/// The threads and the bytes of dynamic LDS of a workgroup.
const WORKGROUPS: [(u32, usize); 5] = [(1, 0), (65, 0), (256, 0), (64, 12 << 10), (1, 64 << 10)];

/// Returns the occupancy of each kernel with each workgroup.
fn occupancies(device: &Device, mode: &str) -> Vec<u32> {
    let chip = format!("-mcpu={}", amd::chip());
    let file = amd::clang(SOURCE, &[&chip, "-O2", "-mcode-object-version=5", mode]);
    let executable = load(device, &Bytes::from(fs::read(file).unwrap())).unwrap();
    let occupancy = |name, (threads, shared_memory)| {
        let kernel = executable.kernel(name)?.with_workgroup_size([threads, 1, 1])?;
        kernel.with_shared_memory(shared_memory)?.occupancy()
    };
    KERNELS.iter().flat_map(|name| WORKGROUPS.map(|it| occupancy(name, it).unwrap())).collect()
}

/// HIP is asked about code for single compute units, because HIP 6.3 takes all code to be that, and
/// later releases count only half of a workgroup processor's LDS.
pub fn compare(hip: Device) {
    let amdgpu = trunnion_drivers::open("amdgpu").unwrap();
    let units = amdgpu.info().concurrency;
    let mut expected = occupancies(&hip, "-mcumode");
    expected.iter_mut().for_each(|groups| *groups = *groups / hip.info().concurrency * units);
    assert!(BTreeSet::from_iter(&expected).len() >= 6, "few limits apply: {expected:?}");
    assert_eq!(occupancies(&amdgpu, "-mcumode"), expected);

    // Two compute units that pool their resources have room for at most one more workgroup.
    if !amd::chip().starts_with("gfx9") {
        let pooled = occupancies(&amdgpu, "-mno-cumode");
        let gains = BTreeSet::from_iter(pooled.iter().zip(expected).map(|(a, b)| a - b));
        assert_eq!(gains, [0, units / 2].into());
    }
}
