//! Which device is selected for a module when the caller names none.

use trunnion::{Device, Driver, ErrorKind, Model, Module, Tensor, Value};
use trunnion_testkit::{Target, stdout_of, tool};

use crate::{DOUBLE, module};

const LLVM_CPU: &str = "--iree-hal-local-target-device-backends=llvm-cpu";

#[test]
fn a_cpu_module_gets_the_threaded_driver() {
    let model = Model::builder(module(DOUBLE, Target::Cpu, &[])).build().unwrap();
    assert_eq!(model.device().info().driver, "local-task");
}

#[test]
fn a_module_with_no_device_code_runs() {
    let source = "func.func @id(%a: i32) -> i32 { return %a : i32 }";
    let model = Model::builder(module(source, Target::Vm, &[])).build().unwrap();
    let outputs = model.only_function().unwrap().call_values(&[7.into()]).unwrap();
    assert!(matches!(outputs[..], [Value::I32(7)]));
}

#[test]
fn a_module_for_several_devices_gets_the_best_that_is_present() {
    let flags = [
        "--iree-hal-target-device=any=local,hip,cuda",
        "--iree-hal-link-executables=false",
        "--iree-cuda-target=sm_80",
        "--iree-rocm-target=gfx942",
        "--iree-llvmcpu-target-cpu=generic",
        LLVM_CPU,
    ];
    let module = module(DOUBLE, Target::Vm, &flags);
    assert_eq!(
        module.targets().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "local (embedded-elf-x86_64, generic)",
            "hip (rocm-hsaco-fb, gfx942)",
            "cuda (cuda-nvptx-fb, sm_80)"
        ]
    );
    let has_gpu = Driver::all().any(|driver| driver.name() == "cuda" && driver.devices().is_ok());
    let model = Model::builder(module).build().unwrap();
    assert_eq!(model.device().info().driver, if has_gpu { "cuda" } else { "local-task" });
}

#[test]
fn a_module_that_no_device_supports_is_rejected_with_its_targets() {
    let flags = [
        "--iree-hal-target-device=local",
        LLVM_CPU,
        "--iree-llvmcpu-target-triple=aarch64-linux-gnu",
        "--iree-llvmcpu-target-cpu=generic",
    ];
    let error = Model::builder(module(DOUBLE, Target::Vm, &flags)).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("local (embedded-elf-arm_64"), "{error}");
}

#[test]
fn code_for_a_processor_with_other_features_is_rejected_before_it_runs() {
    // No processor has both Intel's AMX and AMD's FMA4.
    let flags = [
        "--iree-hal-target-device=local",
        "--iree-llvmcpu-target-cpu=generic",
        "--iree-llvmcpu-target-cpu-features=+amx-tile,+fma4",
        LLVM_CPU,
    ];
    let flags_here = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let missing = if flags_here.contains(" fma4") { "amx-tile" } else { "fma4" };
    let builder = || Model::builder(module(DOUBLE, Target::Vm, &flags));
    let named = builder().device(&Device::open("local-sync").unwrap());
    for error in [builder().build().unwrap_err(), named.build().unwrap_err()] {
        let message = error.to_string();
        assert!(message.contains(missing) && message.contains("target-cpu=host"), "{message}");
    }
}

#[test]
fn a_group_has_distinct_devices_of_one_driver() {
    assert_eq!(Device::open_group(&["cpu"]).unwrap()[0].info().driver, "local-task");
    for names in [&[][..], &["cpu", "local-task:0"], &["local-task", "local-sync"]] {
        assert_eq!(Device::open_group(names).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(Device::open_group(&["cpu", "cpu:1"]).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_feature_that_is_turned_off_again_is_not_needed() {
    let flags = [
        "--iree-hal-target-device=local",
        "--iree-llvmcpu-target-cpu=sapphirerapids",
        "--iree-llvmcpu-target-cpu-features=-amx-tile",
        LLVM_CPU,
    ];
    let module = module(DOUBLE, Target::Vm, &flags);
    let needs = |name| module.targets().any(|target| target.features.iter().any(|f| f == name));
    assert!(needs("avx512f") && !needs("amx-tile"));
}

#[test]
fn a_module_for_the_host_processor_runs_on_it() {
    let flags = ["--iree-hal-target-device=local", "--iree-llvmcpu-target-cpu=host", LLVM_CPU];
    // Bypass the compile cache, which may have been filled on another processor.
    let dir = trunnion_testkit::temp_dir();
    let source = dir.path().join("a.mlir");
    let output = dir.path().join("a.vmfb");
    std::fs::write(&source, DOUBLE).unwrap();
    stdout_of(tool("iree-compile").args(flags).arg(source).arg("-o").arg(&output));
    // SAFETY: the module is compiled from this test's source, and the file is private to the test.
    let model = Model::builder(unsafe { Module::open(output) }.unwrap()).build().unwrap();
    let input = Tensor::from_slice(model.device(), &[4], &[1.5f32; 4]).unwrap();
    let outputs = model.only_function().unwrap().call(&[input]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [3.0; 4]);
}

#[test]
fn a_module_for_hsa_names_its_architecture_and_modes() {
    let flags = ["--iree-rocm-target-features=+sramecc"];
    let module = module(DOUBLE, Target::AmdgpuGfx942, &flags);
    let target = module.targets().next().unwrap();
    assert_eq!(target.to_string(), "amdgpu (gfx942:sramecc+)");
    assert_eq!(target.architecture.as_deref(), Some("gfx942"));
}
