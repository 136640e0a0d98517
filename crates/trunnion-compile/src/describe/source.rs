//! Recovers the types that lowering erases, from an earlier form of the model.
//!
//! Each lookup runs one of IREE's tools again, so it is done only for the models that need it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use trunnion_formats::metadata::{Port, Weight};

use super::Ports;
use crate::ir::Operation;
use crate::{ErrorKind, Options, Result, Source};

/// Flags that print a module without the data of its constants.
const OUTLINE_FLAGS: [&str; 4] = [
    "--mlir-print-op-generic",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=16",
    "--mlir-elide-resource-strings-if-larger=16",
];

/// Returns the external weights, with their types after any demotion that the flags request.
pub(super) fn weights(source: &Source, options: &Options) -> Result<Vec<Weight>> {
    // The `lower` stage has reported the same warnings already.
    let options = Options { tools: options.tools.without_warnings(), ..options.clone() };
    let flags = [&["--compile-to=input"], &OUTLINE_FLAGS[..]].concat();
    let text = crate::lower::print(source, &options, &flags)?;
    let mut weights: Vec<_> =
        text.split(".parameter.named<\"").skip(1).filter_map(weight).collect();
    weights.sort_by(|a, b| (&a.scope, &a.name).cmp(&(&b.scope, &b.name)));
    weights.dedup();
    Ok(weights)
}

/// Parses `scope"::"name"> : tensor<2x3xf16>`. The compiler prints the two names without escapes.
fn weight(text: &str) -> Option<Weight> {
    let (reference, mut rest) = text.lines().next()?.split_once("> : tensor<")?;
    let reference = match reference.strip_suffix('"') {
        Some(reference) => reference,
        None => reference.split_once("\", {")?.0,
    };
    let (scope, name) = reference.split_once("\"::\"").unwrap_or(("", reference));
    let mut shape = Vec::new();
    while let Some((size, after)) = rest.split_once('x')
        && let Ok(size) = size.parse()
    {
        shape.push(size);
        rest = after;
    }
    let element_type = match rest.split(['>', ',']).next()? {
        "complex<f32" => "cf64",
        "complex<f64" => "cf128",
        other => other,
    };
    Some(Weight {
        scope: scope.into(),
        name: name.into(),
        element_type: element_type.parse().ok()?,
        shape,
    })
}

/// Returns the input and output types of each function in a file of the `torch` dialect, whose
/// lowering drops signedness.
pub(super) fn torch_ports(path: &Path, options: &Options) -> Result<HashMap<String, Ports>> {
    let mut arguments: Vec<&OsStr> = OUTLINE_FLAGS.iter().map(AsRef::as_ref).collect();
    arguments.push(path.as_ref());
    let text = match options.tools.without_warnings().run("iree-opt", &arguments, &[]) {
        // An installation that was built by hand may have only `iree-compile`.
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            options.tools.warn(format!("unsigned results will be labelled as signed: {error}"));
            return Ok(HashMap::new());
        }
        outcome => outcome?,
    };
    let text = String::from_utf8_lossy(&text);
    let port = |text: &str| Port { source_type: tensor_type(text), ..Port::default() };
    let ports = |function: &Operation| {
        let (inputs, outputs) = function.function_type()?;
        let inputs = inputs.into_iter().map(port).collect();
        let outputs = outputs.into_iter().map(port).collect();
        Some((function.symbol()?, Ports { inputs, outputs }))
    };
    Ok(Operation::parse_module(&text)?.children().filter_map(ports).collect())
}

/// Turns `!torch.vtensor<[?,4],ui8>` into `tensor<?x4xui8>`.
fn tensor_type(torch_type: &str) -> Option<String> {
    let (_, rest) = torch_type.strip_prefix("!torch.")?.split_once("tensor<[")?;
    let (sizes, element) = rest.strip_suffix('>')?.split_once("],")?;
    let sizes: String = sizes.split_terminator(',').map(|size| format!("{size}x")).collect();
    Some(format!("tensor<{sizes}{element}>"))
}
