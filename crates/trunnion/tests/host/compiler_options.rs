//! The options of `Compiler` for ONNX models.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use trunnion::{Compiler, Device, ErrorKind, Kernels, Model, Module, Parameters, Tensor};
use trunnion_testkit::{python, run_python};

const MAKE_MODEL: &str = "
    import numpy as np, onnx
    text = '''<ir_version: 8, opset_import: [\"\" : 17]>
        main (float[n, 8] x) => (float[n, 4] y) { y = MatMul(x, w) }'''
    model = onnx.parser.parse_model(text)
    w = np.arange(32, dtype='f4').reshape(8, 4)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, 'w'))
    onnx.save(model, 'm.onnx')
    (np.ones((2, 8), 'f4') @ w).tofile('y.bin')
";

fn compiler() -> Compiler {
    Compiler::new().installed_in(Path::new(python().get_program()).parent().unwrap())
}

#[test]
fn a_module_with_a_fixed_shape_and_separate_weights_matches_numpy() {
    let directory = run_python(MAKE_MODEL);
    let path = |name| directory.path().join(name);
    // Saving the weights must keep a link to the file, and the file's permissions.
    fs::write(path("real"), "old").unwrap();
    fs::set_permissions(path("real"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("real", path("w.safetensors")).unwrap();
    let compiler = compiler().target("cpu").shape("x", &[2, 8]).weights(path("w.safetensors"));

    let in_memory = compiler.clone().kernels(Kernels::Iree).compile_in_memory(path("m.onnx"));
    assert_eq!(fs::read(path("real")).unwrap(), b"old");
    let (module, warnings) = compiler.compile_with_warnings(path("m.onnx")).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(fs::read(path("real")).ok(), in_memory.unwrap().weights);
    assert_eq!(fs::metadata(path("real")).unwrap().permissions().mode() & 0o777, 0o600);

    // SAFETY: the module is compiled from this test's source, so its code is trusted.
    let module = unsafe { Module::from_bytes(module) }.unwrap();
    assert_eq!(module.only_function().unwrap().to_string(), "main(2x8xf32) -> 2x4xf32");
    assert_eq!(module.weights_file(), Some("w.safetensors"));
    let device = Device::open("local-sync").unwrap();
    let weights = Parameters::read(path("w.safetensors")).unwrap();
    let model =
        Model::builder(module).device(&device).parameters("model", weights).build().unwrap();
    let x = Tensor::from_slice(&device, &[2, 8], &[1f32; 16]).unwrap();
    let y = model.only_function().unwrap().call(&[x]).unwrap();
    assert_eq!(y[0].to_bytes().unwrap(), fs::read(path("y.bin")).unwrap());
}

#[test]
fn the_last_device_or_target_counts() {
    let cpu = Device::open("cpu").unwrap();
    let first_flag = |compiler: Compiler| compiler.all_flags().unwrap().remove(0);
    assert!(first_flag(compiler().device(&cpu).target("hip:gfx942")).ends_with("=hip"));
    assert!(first_flag(compiler().target("hip:gfx942").device(&cpu)).ends_with("=local"));
    let error = compiler().target("hip").all_flags().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}
