//! The `prepare` stage: an ONNX file becomes MLIR that IREE's compiler gets right.

use std::path::Path;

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
    /// As MLIR writes it, with its signedness: `tensor<?x4xui8>`.
    pub tensor_type: String,
}

pub(crate) fn prepare(source: &Path, options: &Options) -> Result<Prepared> {
    let arguments = [source.as_ref(), "--opset-version=17".as_ref()];
    let mlir = options.tools.run("iree-import-onnx", &arguments, &[])?;
    Ok(Prepared { mlir, inputs: Vec::new(), outputs: Vec::new() })
}
