//! `trunnion verify`: compares a model's results with onnxruntime's.

mod reference;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use trunnion::{Compiler, Device, ElementType, Model, Module, Signature, Value, ValueKind};
use trunnion_formats::Array;
use trunnion_formats::compare::{Deviation, deviation};

use self::reference::Reference;
use crate::console::{eprint_line, escaped, pluralize};
use crate::flags::LogFlags;
use crate::interrupt::defer_termination;
use crate::values::{HostValue, Reader};
use crate::{load, results};

/// An error this small always passes, because a result that should be zero has only rounding error.
const NEGLIGIBLE: f64 = 1e-6;

#[derive(Args)]
pub struct VerifyFlags {
    /// An ONNX model
    model: PathBuf,
    /// A device name from `trunnion devices`, or cpu [default: the best available device]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// An input value, in order or as NAME=VALUE. The other inputs are generated
    #[arg(long, value_name = "VALUE")]
    input: Vec<OsString>,
    /// The size of a named dimension of the generated inputs, as in batch=4 [default: 1 for the
    /// first of several dimensions, else 32]
    #[arg(long, value_name = "NAME=SIZE", value_parser = named_size)]
    dim: Vec<(String, usize)>,
    /// The largest error of a float that passes, as a fraction of the tensor's largest value
    /// [default: 0.001, or 0.02 for 16-bit floats]
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    tolerance: Option<f64>,
    /// A Python that has the packages onnxruntime and onnx
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    #[command(flatten)]
    pub log: LogFlags,
}

fn named_size(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name, size.parse().ok()?)));
    parsed.map(|(name, size)| (name.into(), size)).ok_or("expected a name and a size: batch=4")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number that is not negative, such as 0.001")
}

pub fn verify(flags: &VerifyFlags, out: &mut dyn Write) -> Result<()> {
    let device = flags.device.as_deref().map(Device::open).transpose()?;
    let compiler = device.iter().fold(Compiler::new(), Compiler::device);
    let module = load::onnx(&flags.model, compiler)?;
    let signature = module.only_function()?;
    check_dimensions(flags, signature)?;
    let given = given_inputs(flags, signature)?;
    let device = device.map_or_else(|| module.best_device(), Ok)?;
    eprint_line(format_args!("running on {} ({})", device.info().name, device.info().description));

    // The signal waits, so that the reference's files are removed. They include a model's copy.
    defer_termination(|_| {
        let reference = Reference::new(flags, signature, &given)?;
        let names = reference.run_outputs()?;
        let inputs = (0..given.len()).map(|index| reference.input(index));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        for (index, input) in inputs.iter().enumerate() {
            let origin = if given[index].is_some() { "given" } else { "generated" };
            writeln!(out, "{}: {}, {origin}", signature.input_label(index), input.tensor_type())?;
        }
        let comparison = Comparison { flags, reference, device, inputs };
        let verdicts = comparison.run(module.clone())?;
        for (name, Verdict { passes, text }) in names.iter().zip(&verdicts) {
            writeln!(out, "output {name:?}: {text}: {}", if *passes { "ok" } else { "MISMATCH" })?;
        }
        let failures = verdicts.iter().filter(|verdict| !verdict.passes).count();
        if failures == 0 {
            return Ok(());
        }
        out.flush()?;
        match comparison.first_differing_node() {
            Ok(finding) => writeln!(out, "{}", escaped(finding))?,
            Err(error) => eprint_line(format_args!("warning: cannot compare the nodes: {error}")),
        }
        bail!("{failures} of {} did not match onnxruntime", pluralize(verdicts.len(), "output"))
    })
}

fn check_dimensions(flags: &VerifyFlags, signature: &Signature) -> Result<()> {
    let mut known = Vec::new();
    for input in signature.inputs() {
        let axes = 0..input.shape().map_or(0, <[_]>::len);
        known.extend(axes.filter_map(|axis| input.dimension_name(axis)));
    }
    known.sort_unstable();
    known.dedup();
    for (name, _) in &flags.dim {
        ensure!(known.contains(&&**name), "no input has a dimension {name:?}; there are {known:?}");
    }
    Ok(())
}

/// Returns the value of each input that `--input` sets.
fn given_inputs(flags: &VerifyFlags, signature: &Signature) -> Result<Vec<Option<Array>>> {
    let (leading, named) = Reader::default().read_inputs(&flags.input, signature)?;
    let others = (leading.len()..signature.inputs().len())
        .filter_map(|index| signature.input_name(index))
        .filter(|name| named.iter().all(|(given, _)| given != name));
    let mut all: Vec<_> = others.map(|name| (name, HostValue::Null)).collect();
    all.extend(named);
    let array = |value| match value {
        HostValue::Tensor(array) => Ok(Some(array)),
        HostValue::Null => Ok(None),
        _ => bail!("the inputs of an ONNX model are tensors; remove the &"),
    };
    signature.arrange_inputs(leading, all)?.into_iter().map(array).collect()
}

struct Comparison<'a> {
    flags: &'a VerifyFlags,
    reference: Reference<'a>,
    device: Device,
    inputs: Vec<Array>,
}

/// How one result compares with onnxruntime's.
struct Verdict {
    passes: bool,
    text: String,
}

impl Comparison<'_> {
    /// Runs a module, and compares its results with those of the reference's latest step.
    fn run(&self, module: Module) -> Result<Vec<Verdict>> {
        let model = Model::builder(module).device(&self.device).build()?;
        let upload = |array: &Array| {
            HostValue::Tensor(array.clone()).upload(ValueKind::Object, &self.device)
        };
        let inputs = self.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let judge = |(index, result): (usize, &Value)| {
            Ok(self.judge(&self.reference.expected(index)?, &results::to_array(result)?))
        };
        model.only_function()?.call_values(&inputs)?.iter().enumerate().map(judge).collect()
    }

    fn judge(&self, expected: &Array, actual: &Array) -> Verdict {
        let actual_type = actual.tensor_type();
        let Some(Deviation { largest_error, magnitude }) = deviation(expected, actual) else {
            let text = format!("{actual_type}, but onnxruntime has {}", expected.tensor_type());
            return Verdict { passes: false, text };
        };
        let Some(magnitude) = magnitude else {
            let text = format!("{actual_type}, largest error {largest_error}");
            return Verdict { passes: largest_error == 0.0, text };
        };
        let is_narrow = [ElementType::F16, ElementType::BF16].contains(&actual.element_type());
        let tolerance = self.flags.tolerance.unwrap_or(if is_narrow { 0.02 } else { 0.001 });
        Verdict {
            passes: largest_error <= NEGLIGIBLE.max(tolerance * magnitude),
            text: format!(
                "{actual_type}, largest error {largest_error:.1e} in values up to {magnitude:.1e}"
            ),
        }
    }

    fn first_differing_node(&self) -> Result<String> {
        eprint_line("comparing the result of each node");
        let (nodes, model) = self.reference.run_nodes()?;
        // The model is used once, so it should not evict others from the cache.
        let compiler = Compiler::new().device(&self.device).cache_dir(Path::new(""));
        let verdicts = self.run(load::onnx(&model, compiler)?)?;
        Ok(match nodes.iter().zip(verdicts).find(|(_, verdict)| !verdict.passes) {
            Some((node, Verdict { text, .. })) => format!("first differing node: {node}: {text}"),
            None => {
                "no node differs when every result is stored, so the fault is in a kernel that \
                     fuses several nodes"
                    .into()
            }
        })
    }
}
