//! The `prepare` stage: an ONNX file becomes MLIR that IREE's compiler gets right.

use std::path::Path;

use crate::{Options, Result};

/// Returns the model as MLIR text.
pub(crate) fn prepare(source: &Path, options: &Options) -> Result<Vec<u8>> {
    options.tools.run("iree-import-onnx", &[source.as_ref(), "--opset-version=17".as_ref()], &[])
}
