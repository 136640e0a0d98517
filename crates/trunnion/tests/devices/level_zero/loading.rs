//! Loading SPIR-V and native binaries, and the on-disk binary cache.

use std::fs;
use std::path::PathBuf;

use trunnion::{ErrorKind, Image};
use trunnion_testkit::spirv::{from_assembly, from_glsl};

use super::*;
use crate::assert_rejected;

super::cases![
    a_module_is_compiled_once_per_architecture_and_again_when_damaged,
    a_native_binary_runs_only_on_its_architecture,
    a_failed_build_reports_its_log,
    unsupported_features_are_rejected_by_name,
    constants_specialise_a_kernel,
];

fn cached_files() -> Vec<PathBuf> {
    let dir = fs::read_dir(std::env::var_os("TRUNNION_CACHE_DIR").unwrap()).unwrap();
    dir.map(|file| file.unwrap().path()).collect()
}

/// Returns the only native binary in the cache, without the key and the checksum that follow it.
fn native_binary() -> Vec<u8> {
    let [file] = &cached_files()[..] else { panic!("not one binary") };
    fs::read(file).unwrap().split_last_chunk::<36>().unwrap().0.into()
}

/// Runs a kernel on the named device, and returns how many SPIR-V builds that took.
fn builds_to_run_on(name: &str) -> [u64; 1] {
    counter_deltas(["SPIR-V builds"], || {
        let device = Device::open(name).unwrap();
        let row = row(&device, 1);
        device.submit(&step_of_slot_0(&device, 2), &[&row]).unwrap();
        assert_row(&row, 33);
    })
}

fn a_module_is_compiled_once_per_architecture_and_again_when_damaged() {
    let builds_per_run = || {
        [BOTH_GPUS, BOTH_GPUS].concat().into_iter().flat_map(builds_to_run_on).collect::<Vec<_>>()
    };
    assert_eq!(builds_per_run(), [1, 1, 0, 0]);
    for file in cached_files() {
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len() - 1]).unwrap();
    }
    assert_eq!(builds_per_run(), [1, 1, 0, 0]);
}

fn a_native_binary_runs_only_on_its_architecture() {
    builds_to_run_on(BOTH_GPUS[0]);
    let device = open();
    let binary = native_binary();
    let row = row(&device, 1);
    let mut recorder = device.record();
    let builds = counter_deltas(["SPIR-V builds"], || {
        let step = try_load(&device, binary.clone()).unwrap().kernel("step").unwrap();
        let step = step.with_workgroup_size([WORDS as u32, 1, 1]).unwrap();
        // SAFETY: the launch is rejected for its argument's size, so it never runs.
        let wrong = unsafe { recorder.launch(&step, [1; 3], args![&row, 2u64]) };
        assert_rejected(wrong, ErrorKind::InvalidArgument, &["4-byte integer"]);
        record_step(&mut recorder, &step, &row, 2);
    });
    device.submit(&recorder.finish().unwrap(), &[&row]).unwrap();
    assert_row(&row, 33);
    assert_eq!(builds, [0]);

    let other = Device::open(BOTH_GPUS[1]).unwrap();
    let architecture = [&other.info().architecture[..]];
    assert_rejected(try_load(&other, binary.clone()), ErrorKind::Unsupported, &architecture);
    // SAFETY: both images are built from `kernels.cl`, so their code is trusted.
    assert!(unsafe { other.load_any([binary.clone().into(), spirv().into()]) }.is_ok());

    let half = binary[..binary.len() / 2].to_vec();
    assert_rejected(try_load(&device, half), ErrorKind::InvalidData, &[]);
    let mut stripped = binary.clone();
    let section_type = 0xFF00_0009u32.to_le_bytes();
    stripped[binary.windows(4).rposition(|bytes| bytes == section_type).unwrap()] = 0x14;
    assert_rejected(try_load(&device, stripped), ErrorKind::Unsupported, &["lacks the SPIR-V"]);
}

pub const UNLINKED: &str =
    "void nowhere(global int *x); kernel void calls(global int *x) { nowhere(x); }";

fn a_failed_build_reports_its_log() {
    let failed = try_load(&open(), from_opencl(UNLINKED));
    assert_rejected(failed, ErrorKind::InvalidData, &["build log", "nowhere"]);
}

fn unsupported_features_are_rejected_by_name() {
    let devices = BOTH_GPUS.map(|name| Device::open(name).unwrap());
    let sized =
        |attribute| format!("__attribute__(({attribute})) kernel void k(global int *x) {{}}");
    for (index, source, phrase) in [
        (1, "kernel void k(global double *x) { *x *= 3; }".into(), "Float64"),
        (0, sized("intel_reqd_sub_group_size(8)"), "subgroups of 8"),
        (1, sized("reqd_work_group_size(32, 32, 1)"), "which is 512"),
        (0, "kernel void k(local int *a, local int *b) { *a = *b; }".into(), "local memory"),
        (0, "kernel void k(read_only image2d_t image) {}".into(), "parameter 0 is an image"),
    ] {
        let rejected = try_load(&devices[index], from_opencl(&source));
        assert_rejected(rejected, ErrorKind::Unsupported, &[phrase]);
    }
    let shader = from_glsl("#version 450\nlayout(local_size_x = 1) in;\nvoid main() {}");
    assert_rejected(try_load(&devices[0], shader), ErrorKind::Unsupported, &["shaders"]);
    assert_eq!(count("objects") - count("fences"), 10, "a context, a queue and three slabs each");
}

fn constants_specialise_a_kernel() {
    let module = from_assembly(
        r#"OpCapability Addresses
           OpCapability Kernel
           OpMemoryModel Physical64 OpenCL
           OpEntryPoint Kernel %store "store"
           OpExecutionMode %store LocalSize 1 1 1
           OpDecorate %value SpecId 1
   %void = OpTypeVoid
   %word = OpTypeInt 32 0
  %words = OpTypePointer CrossWorkgroup %word
   %type = OpTypeFunction %void %words
  %value = OpSpecConstant %word 5
  %store = OpFunction %void None %type
    %out = OpFunctionParameter %words
  %start = OpLabel
           OpStore %out %value
           OpReturn
           OpFunctionEnd"#,
    );
    let device = open();
    let out = device.allocate(trunnion::MemoryKind::Device, 4).unwrap();
    for (constants, expected) in [(&[][..], 5), (&[0, 6], 6), (&[0, 7, 0], 7)] {
        let mut recorder = device.record_once();
        // SAFETY: the code is this test's, and the kernel writes one word, which `out` holds.
        unsafe {
            let executable = device.load(Image::from(module.clone()).with_constants(constants));
            let store = executable.unwrap().kernel("store").unwrap();
            recorder.launch(&store, [1; 3], args![&out]).unwrap();
        }
        device.submit(&recorder.finish().unwrap(), &[&out]).unwrap();
        assert_eq!(words_of(&out), [expected]);
    }
}
