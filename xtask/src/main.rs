//! Builds, tests and benchmarks trunnion.

#[cfg(feature = "bindings")]
mod bindings;
mod conformance;
mod device_library;
mod env;
mod features;
mod fuzz;
mod images;
mod install;
mod releases;
mod suites;
mod test;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask TASK

  test       run the linters, then all tests; or, given a software GPU, only its tests,
             and with --slow its large models too
  lint       run only the linters
  conformance DRIVER
             run the conformance suite on this machine's GPU; more flags go to the tests
  fuzz       search for input that breaks each parser, or those named, for --seconds=60 each
  features   lint the builds that have one driver, or none
  install    install the binary, a new crate and the wheel outside the checkout, from packages and
             from git, and run the README's model with each; --debug does not optimise
  header     generate the C API's header
  bindings   generate the vendors' declarations in trunnion-sys
  device-library
             build the amdgpu driver's own kernels for each chip
  bench-amdgpu
             time the host's share of a replay on a simulated chip: gfx1100, or gfx942 if given
  bench-cuda time rebinding and loading weights beside their floors, on an NVIDIA GPU
  bench-level-zero
             time a pooled allocation beside zeMemAllocDevice, on Intel's driver: dg2, or pvc if given
  bench-solver
             time the example's solver beside cudarc, on an NVIDIA GPU
  images     build the kernels of the example and of the conformance suite
  env        set up a software GPU, and print the `export` lines that make it present
  releases   run the models' tests with each older release of the compiler, or with one given
  bench      time the workloads beside IREE's own runtime
  bench-python
             time a call of add from Python beside iree.runtime
  pack       fill a folder with the benchmark and the device tests, for another machine
  workloads  build the workloads, and print where their flagfiles are
  digits     train and compile the sample model
  onnx       run ONNX's operator cases through `trunnion compile` and `trunnion run`
  differential
             compare generated ONNX models with onnxruntime
  e2e        run IREE's end-to-end tests, from TRUNNION_IREE_CHECKOUT, on trunnion and IREE's runtime
  vm-suite   the same for its tests of the VM
  models     the same for three models from Hugging Face, against PyTorch's results

Those from bench on take --help.
";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome =
        match args[..] {
            ["test"] => test::lint().and_then(|()| test::test()),
            ["test", device] => test::on_software_devices(Some(device), false),
            ["test", device, "--slow"] => test::on_software_devices(Some(device), true),
            ["env", ref rest @ ..] => env::print(rest),
            ["bench-amdgpu"] => bench_amdgpu("gfx1100"),
            ["bench-amdgpu", chip] => bench_amdgpu(chip),
            ["bench-cuda"] => bench_cuda(),
            ["bench-level-zero"] => bench_level_zero("dg2"),
            ["bench-level-zero", chip] => bench_level_zero(chip),
            ["device-library"] => device_library::build(),
            ["bench-solver"] => {
                run(&mut cargo("run --release --package trunnion-solver-bench --features peer"))
            }
            ["images"] => images::build(),
            ["conformance", driver, ref rest @ ..] => conformance::on(driver, rest),
            ["fuzz", ref rest @ ..] => fuzz::search(rest),
            ["features"] => features::check(),
            ["install"] => install::check(true),
            ["install", "--debug"] => install::check(false),
            ["header"] => run(cargo("test --package trunnion-c --test c header")
                .env("TRUNNION_WRITE_HEADER", "1")),
            ["lint"] => test::lint(),
            #[cfg(feature = "bindings")]
            ["bindings"] => bindings::generate(),
            #[cfg(not(feature = "bindings"))]
            ["bindings"] => run(&mut cargo("run --package xtask --features bindings -- bindings")),
            [task @ ("bench" | "pack" | "workloads"), ref rest @ ..] => with_workloads(task, rest),
            ["onnx", ref rest @ ..] => suites::start("onnx_operators", rest),
            ["differential", ref rest @ ..] => suites::start("differential", rest),
            ["e2e", ref rest @ ..] => suites::start("end_to_end", rest),
            ["vm-suite", ref rest @ ..] => suites::start("virtual_machine", rest),
            ["models", ref rest @ ..] => suites::real_models(rest),
            ["releases"] => releases::test_all(),
            ["releases", release] => releases::test(release),
            ["bench-python", ref rest @ ..] => script("python_bench", rest),
            ["digits", ref rest @ ..] => script("digits", rest),
            ["help" | "--help" | "-h"] => {
                print!("{USAGE}");
                Ok(())
            }
            _ => {
                eprint!("{USAGE}");
                return ExitCode::from(2);
            }
        };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn bench_amdgpu(chip: &str) -> Result {
    let variables = env::set_up(&["amdgpu", chip])?;
    // Running would build only the program, and not the probe beside it.
    run(&mut cargo("build --release --package trunnion-amd-bench"))?;
    run(cargo("run --quiet --release --package trunnion-amd-bench").envs(variables))
}

fn bench_cuda() -> Result {
    let decode = trunnion_testkit::workload("decode", trunnion_testkit::Target::Cuda);
    let weights = trunnion_testkit::workload_folder()?.join("decode.safetensors");
    let mut bench = cargo("run --quiet --release --package trunnion-cuda-bench");
    run(bench.args([decode.flagfile.with_extension("vmfb"), weights]))
}

fn bench_level_zero(chip: &str) -> Result {
    let variables = env::set_up(&["level-zero-intel", chip])?;
    let mut bench = cargo("run --quiet --release --package trunnion-ze-bench");
    // The validation layer would add to the driver's time.
    run(bench.envs(variables).env_remove("ZE_ENABLE_VALIDATION_LAYER"))
}

/// Becomes the script `scripts/NAME`, so that its messages and exit status are the task's.
fn script(name: &str, args: &[&str]) -> Result {
    trunnion_testkit::install()?;
    let mut python = trunnion_testkit::python();
    // With -P, a folder named like the script in the current one does not stand in for it.
    python.args(["-P", "-m", name]).args(args).env("PYTHONPATH", root().join("scripts"));
    Err(python.exec().into())
}

/// The same, for a script that shares the tests' cache of workloads.
fn with_workloads(name: &str, args: &[&str]) -> Result {
    let folder = format!("--folder={}", trunnion_testkit::workload_folder()?.display());
    script(name, &[&[folder.as_str()], args].concat())
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo, in the checkout, with the space-separated `args`.
fn cargo(args: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(args.split(' ')).current_dir(root());
    cargo
}

/// Says what it runs, runs it, and fails if that does.
fn run(command: &mut Command) -> Result {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words: Vec<_> = [program].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).to_string_lossy().into_owned();
    eprintln!("$ {line}");
    let status = command.status().map_err(|error| format!("cannot start `{line}`: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("`{line}` failed ({status})").into()) }
}
