//! The commands and their flags, which are spelled as `iree-run-module` spells them.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use trunnion::DeviceOptions;
use trunnion_formats::compare::Tolerance;

use crate::compat::benchmark::BenchmarkFlags;
use crate::compat::listing::ListingFlags;
use crate::compat::machine::MachineFlags;

const VALUES: &str = "\
Values:
  3.5                a number
  2x2xf32=1 2 3 4    a tensor; one value fills it, and none means zeros
  2x2xf32=@FILE      a tensor's raw bytes; with +FILE, the next ones
  @FILE.npy          the first array of a .npy or .npz; with +, the next; with *, all the rest
  &4xf32             a buffer, such as the storage for an output
  (null)             no object; as an expected output, also (ignored)";

/// Runs, times and inspects models compiled by IREE.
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
    /// Run each function of a compiled test, and count the checks that it makes
    Check(CheckFlags),
    /// Compile an ONNX or MLIR file for a device, with IREE's compiler
    Compile(crate::compile::CompileFlags),
    /// List each driver's devices, or why it has none
    Devices(LogFlags),
    /// Show a module's functions, targets and parameters
    Inspect(InspectFlags),
    /// Print the script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// The flags of a command that calls one function.
    pub fn call(&self) -> Option<&CallFlags> {
        match self {
            Self::Run(call) | Self::Bench(BenchFlags { call, .. }) => Some(call),
            _ => None,
        }
    }

    /// The flags of a command that runs a model.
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
            Self::Devices(log) => log.verbose,
            _ => self.model().map_or(0, |flags| flags.log.verbose),
        }
    }

    /// Fills in the modes that no flag gave. A command that makes at most one call maps its files, to
    /// start quickly. The others run for long enough that a file may be rebuilt, so they read them.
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
    /// A .vmfb file from iree-compile, or - for stdin
    #[arg(group = "modules", value_name = "MODULE")]
    path: Option<PathBuf>,
    /// The same. Of several, the last is the main one, and may import from the others
    #[arg(long, group = "modules", value_name = "FILE")]
    module: Vec<PathBuf>,
    /// Whether to read or map each module [default: mmap for run and inspect, else preload]
    #[arg(long = "module_mode", value_name = "MODE")]
    pub module_mode: Option<FileMode>,
    /// With false, a mapped module's weights are not read just to check them. With true, a module
    /// must have checksums [default: check those that it has]
    #[arg(long = "verify_weights", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub verify_weights: Option<Option<Switch>>,
    /// Read flags from a file, one on each line
    // Only for the help: it is replaced by the file's flags before they are parsed.
    #[arg(long, value_name = "FILE")]
    flagfile: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileMode {
    /// Read the file, which may then change
    #[value(alias = "file")]
    Preload,
    /// Map the file, which must not change until the command ends
    Mmap,
}

impl ModuleFlags {
    /// The main module comes last.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.module.iter().chain(&self.path)
    }
}

#[derive(Args)]
pub struct ModelFlags {
    /// As `trunnion devices` names it, or cpu. Repeat it for a module that uses several
    /// [default: the best that can run the module]
    #[arg(long, value_name = "NAME")]
    pub device: Vec<String>,
    /// Weights: an .irpa, .safetensors or .gguf file. May be repeated
    #[arg(long, value_name = "[SCOPE=]FILE")]
    pub parameters: Vec<OsString>,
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
    /// Where Vulkan and Level Zero cache compiled kernels; empty for no cache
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
    /// The function to call [default: the only one]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// One for each input, in order
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub input: Vec<OsString>,
    /// One for each result: - prints it, @FILE saves it (.npy or raw), +FILE appends, empty drops it
    #[arg(long, value_name = "WHERE")]
    pub output: Vec<OsString>,
    /// The most elements of a tensor to print; -1 for all
    #[arg(long, value_name = "N", default_value = "1024", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| text.parse::<isize>().map(isize::cast_unsigned))]
    pub output_max_element_count: usize,
    /// One for each result. The exit status is 1 unless all match
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub expected_output: Vec<OsString>,
    /// Write a trace of calls, memory and dispatches, which ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// At the end, tell on stderr what memory each device holds, and what it has done
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub print_statistics: Option<Option<Switch>>,
    /// Time each dispatch, which slows the calls, and at the end tell each kernel's total on stderr
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    pub print_device_statistics: Option<Option<Switch>>,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub listing: ListingFlags,
    #[command(flatten)]
    pub tolerance: ToleranceFlags,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
#[command(next_help_heading = "A float matches within threshold + rtol * |expected|")]
pub struct ToleranceFlags {
    #[arg(long, value_name = "X", value_parser = threshold::<f32>)]
    #[arg(default_value_t = Tolerance::default().f16)]
    expected_f16_threshold: f32,
    #[arg(long, value_name = "X", value_parser = threshold::<f32>)]
    #[arg(default_value_t = Tolerance::default().bf16)]
    expected_bf16_threshold: f32,
    #[arg(long, value_name = "X", value_parser = threshold::<f32>)]
    #[arg(default_value_t = Tolerance::default().f32)]
    expected_f32_threshold: f32,
    #[arg(long, value_name = "X", value_parser = threshold::<f64>)]
    #[arg(default_value_t = Tolerance::default().f64)]
    expected_f64_threshold: f64,
    #[arg(long, value_name = "X", value_parser = threshold::<f64>)]
    #[arg(default_value_t = Tolerance::default().relative)]
    expected_rtol: f64,
    #[arg(long, value_name = "MODE", default_value = "approximate")]
    equality_mode: EqualityMode,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EqualityMode {
    Approximate,
    Exact,
}

impl From<&ToleranceFlags> for Tolerance {
    fn from(flags: &ToleranceFlags) -> Self {
        Self {
            f16: flags.expected_f16_threshold,
            bf16: flags.expected_bf16_threshold,
            f32: flags.expected_f32_threshold,
            f64: flags.expected_f64_threshold,
            relative: flags.expected_rtol,
            exact: flags.equality_mode == EqualityMode::Exact,
        }
    }
}

#[derive(Args)]
pub struct BenchFlags {
    /// How long to measure for, after warming up for a tenth of that
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub time: Duration,
    /// Print one JSON object, with times in microseconds
    #[arg(long)]
    pub json: bool,
    /// Also time each dispatch, and print the kernels by total time and the share between them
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
    /// Leave nothing out, however long
    #[arg(long)]
    pub all: bool,
}

/// Flags that are used wrongly, in a way that the parser cannot tell.
#[derive(Debug)]
pub struct Misuse(pub String);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

/// The value of a flag that IREE's tools take as `--flag`, `--flag=true` or `--flag=false`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    #[value(aliases = ["1", "True"])]
    True,
    #[value(aliases = ["0", "False"])]
    False,
}

pub fn is_on(flag: Option<Option<Switch>>) -> bool {
    flag.is_some_and(|value| value != Some(Switch::False))
}

fn threshold<T: FromStr + PartialOrd + Default>(text: &str) -> Result<T, &'static str> {
    text.parse().ok().filter(|value| *value >= T::default()).ok_or("expected a number, 0 or more")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0, such as 0.5")
}
