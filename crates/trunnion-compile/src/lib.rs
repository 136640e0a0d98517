//! Compiles ONNX and MLIR models into checked modules.
//!
//! This crate is an internal part of `trunnion`, and its interface may change in any release.

mod describe;
mod diagnostics;
mod error;
mod finish;
mod ir;
mod lower;
mod prepare;
mod repair;
mod target;
mod tools;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use error::error;
pub use error::{Error, ErrorKind, Result};
use prepare::{Prepared, Unfused};
pub use target::Target;
pub use tools::Tools;

/// The compiler's defaults narrow float64 and assume that dynamic dimensions match, and both give
/// wrong results.
const SAFE_FLAGS: [&str; 2] =
    ["--iree-input-demote-f64-to-f32=false", "--iree-torch-use-strict-symbolic-shapes=false"];

/// The compiler loses a tensor's offset in its buffer when the tensor passes through a structured
/// loop. This pass turns the host's loops and branches into jumps, which keep it.
const CONTROL_FLOW_PASS: &str = "util.func(iree-top-level-scf-to-cfg)";
const PASSES_FLAG: &str = "iree-preprocessing-pass-pipeline";

/// A user who gives one of these chooses the compiler's phases, so the pipeline is not split, and
/// the output has no metadata.
const PIPELINE_FLAGS: [&str; 3] = ["compile-from", "compile-to", "compile-mode"];

/// How a model is compiled.
#[derive(Clone, Debug)]
pub struct Options {
    /// The chip to compile for.
    pub target: Target,
    /// The user's flags for `iree-compile`. One replaces our own of the same name.
    pub flags: Vec<String>,
    /// IREE's programs.
    pub tools: Tools,
    /// Whether the host's loops stay structured.
    keeps_loops: bool,
}

impl Options {
    /// Options with the user's `flags`.
    pub fn new(target: Target, flags: Vec<String>, tools: Tools) -> Self {
        Self { target, flags, tools, keeps_loops: false }
    }

    /// All the flags that `iree-compile` gets: ours, and then the user's.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        let mut flags = self.target.flags(&self.flags)?;
        flags.extend(SAFE_FLAGS.map(String::from));
        flags.retain(|ours| self.flags.iter().all(|theirs| name_of(theirs) != name_of(ours)));

        let (passes, others): (Vec<_>, Vec<_>) =
            self.flags.iter().partition(|flag| name_of(flag) == PASSES_FLAG && flag.contains('='));
        let users_passes =
            passes.iter().filter_map(|flag| flag.split_once('=')).map(|(_, passes)| {
                let inner = passes
                    .trim()
                    .strip_prefix("builtin.module(")
                    .and_then(|rest| rest.strip_suffix(')'));
                inner.unwrap_or(passes)
            });
        let passes: Vec<_> =
            users_passes.chain((!self.keeps_loops).then_some(CONTROL_FLOW_PASS)).collect();
        flags.push(format!("--{PASSES_FLAG}=builtin.module({})", passes.join(",")));
        flags.extend(others.into_iter().cloned());
        Ok(flags)
    }
}

fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name).trim_start_matches('-')
}

/// A compiled model.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The contents of the `.vmfb` file.
    pub module: Vec<u8>,
    /// What the stages and IREE's programs warned of.
    pub warnings: Vec<String>,
}

/// What IREE's compiler starts from.
enum Source {
    File(PathBuf),
    Onnx(Prepared),
}

impl Source {
    /// Runs `iree-compile` on this source.
    fn compile<'a>(&'a self, mut arguments: Vec<&'a OsStr>, options: &Options) -> Result<Vec<u8>> {
        let (name, input) = match self {
            Self::File(path) => (path.as_os_str(), &[][..]),
            Self::Onnx(prepared) => (OsStr::new("-"), &prepared.mlir[..]),
        };
        arguments.push(name);
        options.tools.run_compiler(arguments, input)
    }
}

/// Compiles a file whose name ends in `.onnx`, or one that `iree-compile` reads, into a `.vmfb`.
pub fn compile(path: &Path, options: &Options) -> Result<Compiled> {
    std::fs::metadata(path).map_err(|cause| error!(Io, "{cause}"))?;
    // A name that starts with a dash must not be read as a flag.
    let path = Path::new(".").join(path);
    if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx")) {
        compile_onnx(&path, options)
    } else {
        compile_mlir(path, options)
    }
}

/// The compiler fails on some loops that call functions, once they have become jumps. Those can stay
/// structured, unless there is a `while` among them.
fn compile_mlir(path: PathBuf, options: &Options) -> Result<Compiled> {
    let has_only_for_loops = || {
        let source =
            String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).into_owned();
        source.contains("scf.for") && !source.contains("while")
    };
    match run_stages(Source::File(path.clone()), options) {
        Err(failure) if options.tools.may_retry(&failure) && has_only_for_loops() => {
            run_stages(Source::File(path), &Options { keeps_loops: true, ..options.clone() })
        }
        outcome => outcome,
    }
}

/// Most failures of IREE's code generator are in kernels that it has fused. So a model that fails is
/// compiled again, without fusion in the nodes that the errors name, and at last without any.
fn compile_onnx(path: &Path, options: &Options) -> Result<Compiled> {
    const RETRIES_BY_NODE: usize = 2;
    let mut options = options.clone();
    options.tools.names_nodes = true;
    let mut failures: Vec<String> = Vec::new();
    let mut unfused = Unfused::NamedIn(String::new());
    loop {
        let source = Source::Onnx(prepare::prepare(path, &options, &unfused)?);
        let failure = match run_stages(source, &options) {
            Ok(mut compiled) => {
                let slower =
                    |cause| format!("some kernels are not fused, and so slower, because {cause}");
                compiled.warnings.extend(failures.first().map(slower));
                return Ok(compiled);
            }
            Err(failure) => failure,
        };
        if !options.tools.may_retry(&failure) || matches!(unfused, Unfused::All) {
            return Err(failure);
        }
        let message = failure.to_string();
        let names_other_nodes = message.contains(" node ") && !failures.contains(&message);
        failures.push(message);
        unfused = if names_other_nodes && failures.len() <= RETRIES_BY_NODE {
            Unfused::NamedIn(failures.concat())
        } else {
            Unfused::All
        };
    }
}

fn run_stages(source: Source, options: &Options) -> Result<Compiled> {
    let flags = options.all_flags()?;
    let options = Options { tools: options.tools.without_warnings(), ..options.clone() };
    let module = if flags.iter().any(|flag| PIPELINE_FLAGS.contains(&name_of(flag))) {
        source.compile(flags.iter().map(AsRef::as_ref).collect(), &options)?
    } else {
        let mut lowered = lower::lower(&source, &options)?;
        describe::describe(&mut lowered, &source, &options)?;
        repair::repair(&mut lowered)?;
        // The source may hold all the weights, and the last stage needs the most memory.
        drop(source);
        finish::finish(&lowered, &options)?
    };
    Ok(Compiled { module, warnings: options.tools.take_warnings() })
}
