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

/// By default, IREE's compiler narrows float64 to float32 and assumes that dynamic dimensions
/// match. Both defaults can produce wrong results.
const SAFE_FLAGS: [&str; 2] =
    ["--iree-input-demote-f64-to-f32=false", "--iree-torch-use-strict-symbolic-shapes=false"];

/// IREE's compiler loses a tensor's offset in its buffer when the tensor passes through a
/// structured loop. This pass turns the host's loops and branches into jumps, which preserve the
/// offset.
const CONTROL_FLOW_PASS: &str = "util.func(iree-top-level-scf-to-cfg)";
const PASSES_FLAG: &str = "iree-preprocessing-pass-pipeline";

/// Flags with which the user selects the compiler's phases. With any of these flags, the pipeline
/// is not split into stages, and the output has no metadata.
const PIPELINE_FLAGS: [&str; 3] = ["compile-from", "compile-to", "compile-mode"];

/// How a model is compiled.
#[derive(Clone, Debug)]
pub struct Options {
    /// The processor to compile for.
    pub target: Target,
    /// The user's flags for `iree-compile`. Each replaces trunnion's default flag of the same name.
    pub flags: Vec<String>,
    /// IREE's programs.
    pub tools: Tools,
    /// Whether the host's loops stay structured, which omits [`CONTROL_FLOW_PASS`].
    keeps_loops: bool,
}

impl Options {
    /// Creates options with the user's `flags`.
    pub fn new(target: Target, flags: Vec<String>, tools: Tools) -> Self {
        Self { target, flags, tools, keeps_loops: false }
    }

    /// Returns all the flags for `iree-compile`: trunnion's defaults, followed by the user's flags.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        let mut flags = self.target.flags(&self.flags)?;
        flags.extend(SAFE_FLAGS.map(String::from));
        flags.retain(|default| self.flags.iter().all(|user| name_of(user) != name_of(default)));

        let (passes, others): (Vec<_>, Vec<_>) =
            self.flags.iter().partition(|flag| name_of(flag) == PASSES_FLAG && flag.contains('='));
        let user_passes =
            passes.iter().filter_map(|flag| flag.split_once('=')).map(|(_, passes)| {
                let inner = passes
                    .trim()
                    .strip_prefix("builtin.module(")
                    .and_then(|rest| rest.strip_suffix(')'));
                inner.unwrap_or(passes)
            });
        let passes: Vec<_> =
            user_passes.chain((!self.keeps_loops).then_some(CONTROL_FLOW_PASS)).collect();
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
    /// The warnings from the stages and from IREE's programs.
    pub warnings: Vec<String>,
}

/// The input to IREE's compiler.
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

/// Compiles a model into a `.vmfb`. A file whose name ends in `.onnx` is read as ONNX, and any
/// other file is passed to `iree-compile`.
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

/// Compiles an MLIR file. IREE's compiler fails on some loops that call functions once the loops
/// have become jumps. So after a failure, a file with `scf.for` loops and no `while` loop is
/// compiled again with its loops left structured.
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

/// Compiles an ONNX file. Most failures of IREE's code generator are in fused kernels. So a model
/// that fails is compiled again without fusion in the nodes that the errors name, and finally
/// without any fusion.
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
