//! The subcommands and their flags. Flag names follow `iree-run-module`.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use trunnion::DeviceOptions;

use crate::compat::benchmark::BenchmarkFlags;
use crate::compat::listing::ListingFlags;
use crate::compat::machine::MachineFlags;
use crate::tolerance::Tolerance;

const VALUES: &str = "\
Values:
  3.5                a number
  2x2xf32=1 2 3 4    a tensor; a single value fills every element, and no value means zeros
  2x2xf32=@FILE      a tensor from a file's raw bytes; +FILE continues after the previous read
  @FILE.npy          the first array of a .npy or .npz; +FILE is the next, *FILE all remaining
  &4xf32             a buffer, such as the storage for an output
  (null), (ignored)  as an input, null or zero; as an expected output, matches any result";

/// Runs, times and inspects ONNX models, and modules compiled by IREE.
#[derive(Parser)]
#[command(name = "trunnion", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Call a function once, and print, save or check its results
    #[command(after_help = VALUES)]
    Run(CallFlags),
    /// Time a function
    #[command(after_help = VALUES)]
    Bench(BenchFlags),
    /// Run each function of a compiled test module, and count the executed checks
    Check(CheckFlags),
    /// Compile an ONNX or MLIR file for a device, with IREE's compiler
    Compile(crate::compile::CompileFlags),
    /// Run an ONNX model beside onnxruntime, and report the largest error of each output
    #[command(after_help = VALUES)]
    Verify(crate::verify::VerifyFlags),
    /// List each driver's devices, or the reason why it has none
    Devices(LogFlags),
    /// Show a module's functions, inputs, outputs, targets and parameters
    Inspect(InspectFlags),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Returns the call flags of `run` or `bench`.
    pub fn call(&self) -> Option<&CallFlags> {
        match self {
            Self::Run(call) | Self::Bench(BenchFlags { call, .. }) => Some(call),
            _ => None,
        }
    }

    /// Returns the model flags of `run`, `bench` or `check`.
    pub fn model(&self) -> Option<&ModelFlags> {
        match self {
            Self::Check(flags) => Some(&flags.model),
            _ => self.call().map(|call| &call.model),
        }
    }

    /// How many times `--verbose` was given.
    pub fn verbosity(&self) -> u8 {
        match self {
            Self::Compile(flags) => flags.log.verbose,
            Self::Verify(flags) => flags.log.verbose,
            Self::Devices(log) => log.verbose,
            _ => self.model().map_or(0, |flags| flags.log.verbose),
        }
    }

    /// Sets the default of `--module_mode` and `--parameter_mode`. `run` and `inspect` map their
    /// files, to start quickly. `bench` and `check` read theirs into memory, because they run long
    /// enough for a file to be rebuilt in the meantime.
    pub fn resolve_file_modes(&mut self) {
        let (modules, model, mode) = match self {
            Self::Run(call) => (&mut call.modules, Some(&mut call.model), FileMode::Mmap),
            Self::Inspect(flags) => (&mut flags.modules, None, FileMode::Mmap),
            Self::Bench(BenchFlags { call, .. }) => {
                (&mut call.modules, Some(&mut call.model), FileMode::Preload)
            }
            Self::Check(flags) => (&mut flags.modules, Some(&mut flags.model), FileMode::Preload),
            _ => return,
        };
        modules.module_mode.get_or_insert(mode);
        if let Some(model) = model {
            model.parameter_mode.get_or_insert(mode);
        }
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("modules").required(true).multiple(true)))]
pub struct ModuleFlags {
    /// An .onnx model, a compiled .vmfb module, or - for a module on stdin
    #[arg(group = "modules", value_name = "MODULE")]
    path: Option<PathBuf>,
    /// Same as MODULE. If repeated, the last module is the main one, and may import from the others
    #[arg(long, group = "modules", value_name = "FILE")]
    module: Vec<PathBuf>,
    /// Whether to read or map each module [default: mmap for run and inspect, else preload]
    #[arg(long = "module_mode", value_name = "MODE")]
    pub module_mode: Option<FileMode>,
    /// Check embedded weights against their checksums. false avoids reading mapped weights just for
    /// the check, and true rejects a module without checksums [default: check if there are any]
    #[arg(long = "verify_weights", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub verify_weights: Option<Option<Switch>>,
    /// Read flags from a file, one per line
    // Declared only for `--help`: `flagfile::expand` replaces this flag before clap parses it.
    #[arg(long, value_name = "FILE")]
    flagfile: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileMode {
    /// Read the file into memory, so that later changes to the file have no effect
    #[value(alias = "file")]
    Preload,
    /// Map the file, which must not change until the command ends
    Mmap,
}

impl ModuleFlags {
    /// Returns the path of every module. The main module is last.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.module.iter().chain(&self.path)
    }

    /// Returns whether any module is an ONNX model, which may need to be compiled.
    pub fn has_onnx(&self) -> bool {
        self.paths().any(|path| trunnion_formats::source::is_onnx(path))
    }
}

#[derive(Args)]
pub struct ModelFlags {
    /// A device name from `trunnion devices`, or cpu. Repeat the flag for a multi-device module
    /// [default: the best device that can run the module]
    #[arg(long, value_name = "NAME")]
    pub device: Vec<String>,
    /// Weights: an .irpa, .safetensors or .gguf file, or the .json index of several shards. May be
    /// repeated
    #[arg(long, value_name = "[SCOPE=]FILE")]
    pub parameters: Vec<OsString>,
    /// Let weights be rounded to the float type that the module reads
    #[arg(long = "round_weights")]
    pub round_weights: bool,
    /// Whether to read or map each weights file [default: mmap for run, else preload]
    #[arg(long = "parameter_mode", value_name = "MODE")]
    pub parameter_mode: Option<FileMode>,
    #[command(flatten)]
    pub log: LogFlags,
    #[command(flatten)]
    options: DeviceOptionFlags,
    #[command(flatten)]
    pub machine: MachineFlags,
}

impl ModelFlags {
    /// Returns the options for every device that the command opens.
    pub fn device_options(&self) -> DeviceOptions {
        let flags = &self.options;
        let mut options = DeviceOptions::new();
        if let Some(count) = flags.threads.or_else(|| self.machine.threads()) {
            options = options.threads(count);
        }
        if flags.move_workers.is_some() {
            options = options.move_workers(is_on(flags.move_workers));
        }
        if let Some(timeout) = flags.collective_timeout {
            options = options.collective_timeout(timeout);
        }
        if let Some(directory) = &flags.cache_dir {
            options = options.cache_dir(directory);
        }
        if flags.cuda_rewrite.is_some() {
            options = options.cuda_rewrite(is_on(flags.cuda_rewrite));
        }
        if flags.cuda_programmatic_edges.is_some() {
            options = options.cuda_programmatic_edges(is_on(flags.cuda_programmatic_edges));
        }
        options
    }
}

#[derive(Args)]
#[command(rename_all = "snake_case", next_help_heading = "Device options")]
struct DeviceOptionFlags {
    /// How many threads local-task uses [default: $TRUNNION_CPU_THREADS, or one per processor]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// Let local-task's workers move off shared cores [default: $TRUNNION_CPU_MOVE_WORKERS, or
    /// false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    move_workers: Option<Option<Switch>>,
    /// How long a collective waits for the other ranks [default: $TRUNNION_COLLECTIVE_TIMEOUT, or
    /// 300]
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout)]
    collective_timeout: Option<Duration>,
    /// Where compiled models and kernels are cached; empty for no cache
    /// [default: $TRUNNION_CACHE_DIR, or ~/.cache/trunnion/binaries]
    #[arg(long, value_name = "DIRECTORY")]
    cache_dir: Option<OsString>,
    /// Rewrite PTX to make CUDA's graph replays cheaper [default: $TRUNNION_CUDA_REWRITE, or true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    cuda_rewrite: Option<Option<Switch>>,
    /// Let a rewritten CUDA kernel start while its predecessor finishes
    /// [default: $TRUNNION_CUDA_PROGRAMMATIC_EDGES, or true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    cuda_programmatic_edges: Option<Option<Switch>>,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).ok_or("expected a positive number of seconds")
}

#[derive(Args)]
pub struct LogFlags {
    /// Log fallbacks and their reasons to stderr; -vv adds those that may occur on every call
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub struct CallFlags {
    #[command(flatten)]
    pub modules: ModuleFlags,
    /// The function to call [default: the module's only function]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// An input value. Pass one for each input, in order or as NAME=VALUE
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub input: Vec<OsString>,
    /// A result's destination, one per result: - prints, @FILE saves (.npy or raw), +FILE appends,
    /// and an empty value discards
    #[arg(long, value_name = "WHERE")]
    pub output: Vec<OsString>,
    /// The maximum number of elements to print per tensor; -1 for all
    #[arg(long, value_name = "N", default_value = "1024", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| text.parse::<isize>().map(isize::cast_unsigned))]
    pub output_max_element_count: usize,
    /// An expected value, one per result. The exit status is 1 unless all results match
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub expected_output: Vec<OsString>,
    /// Write a trace of calls, memory and dispatches, for viewing at ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// On exit, report each device's memory use and counters on stderr
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub print_statistics: Option<Option<Switch>>,
    /// Time each dispatch, which slows the calls, and report each kernel's total on stderr on exit
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub print_device_statistics: Option<Option<Switch>>,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub listing: ListingFlags,
    #[command(flatten)]
    pub tolerance: Tolerance,
}

#[derive(Args)]
pub struct BenchFlags {
    /// How long to measure for. A warm-up of one tenth of this time comes first
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub time: Duration,
    /// Print one JSON object, with times in microseconds
    #[arg(long)]
    pub json: bool,
    /// Also time each dispatch, and print each kernel's total and the time between dispatches
    #[arg(long)]
    pub profile: bool,
    #[command(flatten)]
    pub call: CallFlags,
    #[command(flatten)]
    pub benchmark: Option<BenchmarkFlags>,
}

#[derive(Args)]
pub struct CheckFlags {
    #[command(flatten)]
    pub modules: ModuleFlags,
    /// The test to run [default: all]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    #[command(flatten)]
    pub model: ModelFlags,
}

#[derive(Args)]
pub struct InspectFlags {
    #[command(flatten)]
    pub modules: ModuleFlags,
    /// Show everything, instead of shortening the output to fit one screen
    #[arg(long)]
    pub all: bool,
}

/// A mistake on the command line that clap cannot detect. Like clap's errors, it causes exit
/// status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// The value of a flag that IREE's tools take as `--flag`, `--flag=true` or `--flag=false`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    #[value(aliases = ["1", "True"])]
    True,
    #[value(aliases = ["0", "False"])]
    False,
}

/// Whether a boolean flag was given, either without a value or with a true one.
pub fn is_on(flag: Option<Option<Switch>>) -> bool {
    flag.is_some_and(|value| value != Some(Switch::False))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0, such as 0.5")
}
