//! The choices that a user makes for one compilation.

use std::path::PathBuf;
use std::str::FromStr;

use crate::error::error;
use crate::{Error, Result, Target, Tools, name_of};

/// By default, IREE's compiler narrows float64 to float32 and assumes that dynamic dimensions
/// match. Both defaults can produce wrong results.
const SAFE_FLAGS: [&str; 2] =
    ["--iree-input-demote-f64-to-f32=false", "--iree-torch-use-strict-symbolic-shapes=false"];

/// IREE's compiler would run the kernels that pack constants on the host, whatever their target.
const NO_CONSTANT_EVALUATION: &str = "--iree-opt-const-eval=false";

/// Puts a barrier after every dispatch. Where launches overlap, a chain is quicker than branches.
const SERIAL_DISPATCHES: &str = "--iree-stream-partitioning-favor=debug";

/// IREE's compiler loses a tensor's offset in its buffer when the tensor passes through a
/// structured loop. This pass turns the host's loops and branches into jumps, which preserve the
/// offset.
const CONTROL_FLOW_PASS: &str = "util.func(iree-top-level-scf-to-cfg)";
const PASSES_FLAG: &str = "iree-preprocessing-pass-pipeline";

/// Who generates the kernels of an ONNX model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernels {
    /// trunnion, for all the operations that it supports. Its name is `trunnion`.
    #[default]
    Trunnion,
    /// IREE's compiler, whose kernels are slower. Its name is `iree`.
    Iree,
}

/// The least precision in which an ONNX model's `f32` products and convolutions may multiply. The
/// sums stay in `f32`. Only tensor cores gain by a lower precision, so other targets ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The precision of the model's own types. Its name is `model`.
    #[default]
    Model,
    /// Operands are rounded to 11 significant bits. Its name is `tf32`.
    Tf32,
    /// Operands are rounded to `f16`, which overflows past 65,504. Its name is `f16`.
    F16,
}

impl FromStr for Kernels {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "trunnion" => Ok(Self::Trunnion),
            "iree" => Ok(Self::Iree),
            _ => Err(error!(InvalidArgument, "the kernels are trunnion or iree, not {name:?}")),
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "model" => Ok(Self::Model),
            "tf32" => Ok(Self::Tf32),
            "f16" => Ok(Self::F16),
            _ => Err(error!(InvalidArgument, "the precision is model, tf32 or f16, not {name:?}")),
        }
    }
}

/// How a model is compiled.
#[derive(Clone, Debug)]
pub struct Options {
    /// The processor to compile for.
    pub target: Target,
    /// The user's flags for `iree-compile`. Each replaces trunnion's default flag of the same name.
    pub flags: Vec<String>,
    /// IREE's programs.
    pub tools: Tools,
    /// Who generates the kernels of an ONNX model.
    pub kernels: Kernels,
    /// The least precision of an ONNX model's products.
    pub precision: Precision,
    /// The names of inputs of an ONNX model, with the shapes that they are fixed to.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// The file that an ONNX model's weights are meant for. If it is set, the weights go to
    /// [`Compiled::weights`](crate::Compiled::weights), and not into the module.
    pub weights: Option<PathBuf>,
    /// Whether the host's loops stay structured, which omits [`CONTROL_FLOW_PASS`].
    pub(crate) keeps_loops: bool,
    /// Whether the source has generated kernels.
    pub(crate) has_generated_kernels: bool,
}

impl Options {
    /// Creates the default options, with the user's `flags`.
    pub fn new(target: Target, flags: Vec<String>, tools: Tools) -> Self {
        Self {
            target,
            flags,
            tools,
            kernels: Kernels::default(),
            precision: Precision::default(),
            shapes: Vec::new(),
            weights: None,
            keeps_loops: false,
            has_generated_kernels: false,
        }
    }

    /// Whether large constants [bypass IREE's compiler](crate::deferred). Without generated
    /// kernels, the compiler evaluates constant expressions, and a user's flag may make it read
    /// constants too.
    pub(crate) fn defers_constants(&self) -> bool {
        self.has_generated_kernels && self.flags.is_empty()
    }

    /// Returns all the flags for `iree-compile`: trunnion's defaults, followed by the user's flags.
    pub fn all_flags(&self) -> Result<Vec<String>> {
        let mut flags = self.target.flags(&self.flags, self.has_generated_kernels)?;
        flags.extend(SAFE_FLAGS.map(String::from));
        flags.extend(self.has_generated_kernels.then(|| NO_CONSTANT_EVALUATION.into()));
        if self.has_generated_kernels && self.target.overlaps_launches() {
            flags.push(SERIAL_DISPATCHES.into());
        }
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
