//! The `prepare` stage: an ONNX file becomes MLIR that checks what ONNX Runtime checks.
//!
//! Each operator is written directly as `linalg` operations. IREE's own importer is not used,
//! because it ignores attributes, drops signedness and assumes that dynamic dimensions are equal,
//! all without an error.

mod onnx;
mod ops;
mod weights;

use std::path::Path;

use trunnion_formats::metadata::Port;

use self::onnx::{FixedShapes, Model, Scope, ValueInfo, dimension_names};
use self::weights::SeparateWeights;
use crate::deferred::Deferred;
use crate::generate::{Machine, generate};
use crate::mlir::{Builder, Tensor, Unfused, port_type};
use crate::{Options, Result};

/// A model that is ready for IREE's compiler.
pub(crate) struct Prepared {
    /// The model as MLIR text.
    pub mlir: Vec<u8>,
    pub deferred: Deferred,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub weights: Option<SeparateWeights>,
}

/// With a `machine`, the `generate` stage writes the kernels.
pub(crate) fn prepare(
    source: &Path,
    options: &Options,
    machine: Option<Machine>,
    unfused: &Unfused,
) -> Result<Prepared> {
    options.tools.report("translating the ONNX graph");
    let model = Model::read(source)?;
    let b = &Builder::new(options.target.has_float64, unfused.clone());
    let graph = model.graph();
    let mut scope = Scope::top_level(b, &model);
    let port = |declared: &ValueInfo, tensor: &Tensor<'_>| Port {
        name: Some(declared.name.clone()),
        source_type: Some(port_type(tensor)),
        dimension_names: dimension_names(declared),
    };

    let mut inputs = Vec::new();
    let mut input_ports = Vec::new();
    let updated = graph.updated_values();
    let fixed = FixedShapes::new(graph, &options.shapes)?;
    for declared in graph.run_time_inputs() {
        let input = scope.add_input(declared, &fixed, updated.contains(&*declared.name))?;
        input_ports.push(port(declared, &input.tensor));
        inputs.push(input);
    }
    let mut weights = options.weights.is_some().then(SeparateWeights::default);
    scope.run(graph, weights.as_mut())?;
    let outputs = graph.output.iter().map(|declared| scope.output(declared));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;

    b.set_subject("the model's outputs");
    let name = if graph.name.is_empty() { "main" } else { &graph.name };
    let mut mlir = b.finish(name, &inputs, &outputs, |text| generate(b, text, machine))?;
    let deferred = b.write_resources(&mut mlir, options.defers_constants())?;
    Ok(Prepared {
        mlir: mlir.into_bytes(),
        deferred,
        weights,
        inputs: input_ports,
        outputs: graph.output.iter().zip(&outputs).map(|(o, tensor)| port(o, tensor)).collect(),
    })
}
