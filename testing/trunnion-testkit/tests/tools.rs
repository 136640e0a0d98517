//! Compiled modules and workloads, checked with IREE's runtime.

use std::process::Command;

use trunnion_testkit::{Target, WORKLOADS, compile, python, stdout_of, temp_dir, tool, workload};

const DOUBLE: &str = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}";

#[test]
fn irees_runtime_runs_a_compiled_module() {
    let module = format!("--module={}", compile(DOUBLE, Target::Cpu, &[]).display());
    let flags = [&module, "--device=local-sync", "--function=main", "--input=2xf32=1 3"];
    assert!(stdout_of(tool("iree-run-module").args(flags)).contains("2xf32=2 6"));
}

#[test]
fn each_target_produces_its_own_format() {
    use Target::*;
    for (target, format) in [
        (Cpu, "embedded-elf-x86_64"),
        (CpuGeneric, "embedded-elf-x86_64"),
        (Cuda, "cuda-nvptx-fb"),
        (Hip, "rocm-hsaco-fb"),
        (Amdgpu, "AMD1"),
        (HipGfx942, "gfx942"),
        (AmdgpuGfx942, "gfx942"),
        (HipGfx1201, "gfx1201"),
        (AmdgpuGfx1201, "gfx1201"),
        (Vulkan, "vulkan-spirv"),
    ] {
        let bytes = std::fs::read(compile(DOUBLE, target, &[])).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains(format), "{target:?} lacks {format}");
    }
}

#[test]
#[should_panic(expected = "source.mlir:1:1: error")]
fn a_failure_shows_the_compilers_message() {
    compile("nonsense", Target::Vm, &[]);
}

#[test]
fn collected_modules_run_on_a_machine_without_tools() {
    let collection = temp_dir();
    let empty_cache = temp_dir();
    let rerun = |test: &str, variable: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test]).env(variable, collection.path());
        command
    };
    stdout_of(&mut rerun("irees_runtime_runs_a_compiled_module", "TRUNNION_COLLECT"));
    let names = [Target::Cpu, Target::Cuda].map(|target| compile(DOUBLE, target, &[]));
    assert!(names.iter().all(|path| collection.path().join(path.file_name().unwrap()).is_file()));
    assert_eq!(collection.path().read_dir().unwrap().count(), 2);

    let iree = tool("iree-run-module");
    std::os::unix::fs::symlink(iree.get_program(), collection.path().join("iree-run-module"))
        .unwrap();
    let prebuilt = |test| {
        let mut command = rerun(test, "TRUNNION_PREBUILT");
        command.env("XDG_CACHE_HOME", empty_cache.path());
        command
    };
    assert!(stdout_of(&mut prebuilt("irees_runtime_runs_a_compiled_module")).contains("1 passed"));
    let missing =
        prebuilt("each_target_produces_its_own_format").arg("--nocapture").output().unwrap();
    assert!(String::from_utf8_lossy(&missing.stderr).contains("was not packed"));
    assert_eq!(empty_cache.path().read_dir().unwrap().count(), 0);
}

#[test]
fn irees_runtime_gets_each_workloads_expected_result() {
    for name in WORKLOADS {
        let workload = workload(name, Target::Cpu);
        let mut iree = tool("iree-run-module");
        iree.arg(format!("--flagfile={}", workload.flagfile.display())).arg("--device=local-sync");
        assert!(stdout_of(iree.args(workload.check_flags)).contains("[SUCCESS]"), "{name}");
    }
}

#[test]
fn the_scripts_define_the_same_workloads() {
    let mut python = python();
    python.args(["-c", "import workloads; print(*workloads.WORKLOADS)"]);
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts"));
    assert_eq!(stdout_of(&mut python).trim(), WORKLOADS.join(" "));
}
