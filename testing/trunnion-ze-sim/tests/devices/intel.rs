//! Checks that Intel's own compiler accepts the rewritten kernels.

use std::fs;

use trunnion_formats::module::Module;
use trunnion_formats::vulkan::Executable;
use trunnion_rewrite::spirv::kernels::Kernel;
use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::INTEL_ARCHITECTURES;
use trunnion_testkit::{Target, WORKLOADS, workload};

use crate::fixture::*;
use crate::rewritten::rewritten;
use crate::shaders::CASES;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    for chip in INTEL_ARCHITECTURES {
        suite.on_intel(chip, "compiles_the_workloads", compiles_the_workloads);
        suite.on_intel(chip, "compiles_every_instruction", compiles_every_instruction);
    }
}

fn compiles_the_workloads(fixture: &Fixture) {
    let mut kernels = Vec::new();
    for name in WORKLOADS {
        let flags = fs::read_to_string(workload(name, Target::Vulkan).flagfile).unwrap();
        let path = flags.lines().find_map(|line| line.strip_prefix("--module=")).unwrap();
        let file = fs::read(path).unwrap().into();
        let before = kernels.len();
        let rodata = Module::parse(&file).unwrap().rodata;
        for image in rodata.iter().filter(|segment| segment.data.starts_with(b"VKE1")) {
            let executable = Executable::read(&image.data).unwrap();
            kernels.extend(executable.pipelines.iter().map(|it| rewritten(&executable, it, None)));
        }
        assert!(kernels.len() > before, "{name} has no kernel");
    }
    kernels.sort_by(|a, b| a.words.cmp(&b.words));
    kernels.dedup();
    kernels.iter().for_each(|kernel| compile(fixture, kernel));
}

fn compiles_every_instruction(fixture: &Fixture) {
    let mut module =
        desc!(ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
    ze!(zeDeviceGetModuleProperties(fixture.device, &mut module));
    let has_f64 = module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0;
    let kernels = CASES.iter().map(|case| case.kernel());
    kernels
        .filter(|kernel| has_f64 || !kernel.needs_f64)
        .for_each(|kernel| compile(fixture, &kernel));
}

fn compile(fixture: &Fixture, kernel: &Kernel) {
    let flags = c"-ze-opt-greater-than-4GB-buffer-required";
    let built = fixture
        .try_build(bytemuck::cast_slice(&kernel.words), |it| it.pBuildFlags = flags.as_ptr());
    let module =
        built.unwrap_or_else(|(result, log)| panic!("{}: {result:#x}: {log}", kernel.name));
    let mut found = desc!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
    ze!(zeKernelGetProperties(fixture.kernel_in(module, &kernel.name), &mut found));
    assert_eq!(found.numKernelArgs as usize, kernel.binding_count + kernel.constant_count);
    let size = [found.requiredGroupSizeX, found.requiredGroupSizeY, found.requiredGroupSizeZ];
    assert_eq!(size, kernel.workgroup_size);
    assert!(kernel.subgroup_size.is_none_or(|size| size == found.maxSubgroupSize), "{found:?}");
}
