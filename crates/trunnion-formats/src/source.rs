//! Recognises the model files that are not modules, by their names.

use std::path::Path;

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// Returns whether `path` names an ONNX model.
pub fn is_onnx(path: &Path) -> bool {
    extension(path).is_some_and(|extension| extension == "onnx")
}

/// If `path` names a model in a format that trunnion does not read, returns how to convert it.
pub fn conversion_advice(path: &Path) -> Option<&'static str> {
    Some(match &*extension(path)? {
        "pt2" => {
            "this is an exported PyTorch program; convert it to ONNX in Python: \
             torch.onnx.export(torch.export.load(FILE), f=\"model.onnx\")"
        }
        "pt" | "pth" => {
            "this is a PyTorch checkpoint or a TorchScript file; load it into its torch.nn.Module \
             in Python, and convert that to ONNX: torch.onnx.export(module.eval(), (x,), \
             \"model.onnx\"), with dynamo=False for TorchScript"
        }
        "tflite" => {
            "this is a TensorFlow Lite model; convert it to ONNX with the package tf2onnx: \
             python -m tf2onnx.convert --tflite FILE --output model.onnx"
        }
        _ => return None,
    })
}
