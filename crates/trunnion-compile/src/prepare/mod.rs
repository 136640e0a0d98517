//! The `prepare` stage: an ONNX file becomes MLIR that checks what ONNX Runtime checks.
//!
//! Each operator is written directly as `linalg` operations. IREE's own importer is not used,
//! because it ignores attributes, drops signedness and assumes that dynamic dimensions are equal,
//! all without an error.

mod mlir;
mod onnx;
mod ops;

use std::path::Path;

pub(crate) use self::mlir::Unfused;
use self::mlir::{Builder, Tensor, port_type};
use self::onnx::{Model, Scope};
use crate::{Options, Result};

/// A model that is ready for IREE's compiler.
pub(crate) struct Prepared {
    /// The model as MLIR text.
    pub mlir: Vec<u8>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// An input or an output of a model.
pub(crate) struct Port {
    pub name: String,
    /// The type in MLIR syntax, including signedness: `tensor<?x4xui8>`.
    pub tensor_type: String,
}

pub(crate) fn prepare(source: &Path, options: &Options, unfused: &Unfused) -> Result<Prepared> {
    let model = Model::read(source)?;
    let b = &Builder::new(options.target.has_float64, unfused.clone());
    let graph = model.graph();
    let mut scope = Scope::top_level(b, &model);
    let port = |name: &str, tensor: &Tensor<'_>| Port {
        name: name.into(),
        tensor_type: port_type(tensor),
    };

    let mut inputs = Vec::new();
    let mut input_ports = Vec::new();
    let updated = graph.updated_values();
    for declared in graph.run_time_inputs() {
        let input = scope.add_input(declared, updated.contains(&*declared.name))?;
        input_ports.push(port(&declared.name, &input.tensor));
        inputs.push(input);
    }
    scope.run(graph)?;
    let outputs = graph.output.iter().map(|declared| scope.output(declared));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;

    b.set_subject("the model's outputs");
    let name = if graph.name.is_empty() { "main" } else { &graph.name };
    Ok(Prepared {
        mlir: b.finish(name, &inputs, &outputs)?.into_bytes(),
        inputs: input_ports,
        outputs: graph
            .output
            .iter()
            .zip(&outputs)
            .map(|(o, tensor)| port(&o.name, tensor))
            .collect(),
    })
}
