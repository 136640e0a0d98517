//! Models and weights that were written by each format's reference tools.

use trunnion::{ElementType, ErrorKind, Model, Module, Parameters, Tensor};
use trunnion_testkit::{Target, run_python, stdout_of, tool};

use crate::module;

#[test]
fn weights_come_from_every_format() {
    let dir = run_python(
        "
        import gguf, numpy as np, safetensors.numpy
        import iree.runtime as rt
        w = np.arange(4, dtype='f4')
        b = np.full(4, 10, dtype='f4')
        safetensors.numpy.save_file({'w': w, 'b': b}, 'a.safetensors')
        writer = gguf.GGUFWriter('a.gguf', 'test')
        writer.add_tensor('w', w)
        writer.add_tensor('b', b)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        index = rt.ParameterIndex()
        index.add_buffer('w', w)
        index.add_splat('b', b[:1], b.nbytes)
        index.create_archive_file('a.irpa')
        ",
    );
    let source = r#"
        util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
        util.global private @b = #flow.parameter.named<"model"::"b"> : tensor<4xf32>
        func.func @sum(%x: tensor<4xf32>) -> tensor<4xf32> {
          %w = util.global.load @w : tensor<4xf32>
          %b = util.global.load @b : tensor<4xf32>
          %scaled = arith.mulf %x, %w : tensor<4xf32>
          %sum = arith.addf %scaled, %b : tensor<4xf32>
          return %sum : tensor<4xf32>
        }"#;
    for name in ["a.safetensors", "a.gguf", "a.irpa"] {
        // SAFETY: the file is private to this test, which does not change it.
        let weights = unsafe { Parameters::map(dir.path().join(name)) }.unwrap();
        assert_eq!(weights.names().collect::<Vec<_>>(), ["b", "w"]);
        let builder = Model::builder(module(source, Target::Cpu, &[]));
        let model = builder.parameters("model", weights).build().unwrap();
        let x = Tensor::from_slice(model.device(), &[4], &[2f32; 4]).unwrap();
        let outputs = model.only_function().unwrap().call(&[x]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [10.0, 12.0, 14.0, 16.0], "{name}");
    }
}

#[test]
fn an_onnx_model_has_one_entry_point_whose_types_are_known() {
    let dir = run_python(
        "
        import onnx
        onnx.save(onnx.parser.parse_model('''
            <ir_version: 9, opset_import: [\"\": 17]>
            pick (float[N, 2] rows, int64[3] order) => (float[3, 2] picked) {
                picked = Gather(rows, order)
            }'''), 'pick.onnx')
        ",
    );
    let source = stdout_of(tool("iree-import-onnx").arg(dir.path().join("pick.onnx")));
    let model = Model::builder(module(&source, Target::Cpu, &[])).build().unwrap();
    let pick = model.only_function().unwrap();
    assert_eq!(pick.signature().to_string(), "pick(?x2xf32, 3xi64) -> 3x2xf32");

    let rows = Tensor::from_slice(model.device(), &[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    let order = Tensor::from_slice(model.device(), &[3], &[1i64, 0, 1]).unwrap();
    for function in [pick, model.function("pick$async").unwrap()] {
        let outputs = function.call(&[rows.clone(), order.clone()]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [3.0, 4.0, 1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn each_output_of_an_onnx_model_has_its_own_type() {
    let dir = run_python(
        "
        import onnx
        onnx.save(onnx.parser.parse_model('''
            <ir_version: 9, opset_import: [\"\": 17]>
            all (float[N, 2] x) => (bool[N, 2] is_nan, float sum, float[2, N] turned) {
                turned = Transpose(x)
                sum = ReduceSum<keepdims = 0>(x)
                is_nan = IsNaN(x)
            }'''), 'all.onnx')
        ",
    );
    let source = stdout_of(tool("iree-import-onnx").arg(dir.path().join("all.onnx")));
    let module = module(&source, Target::Cpu, &[]);
    for name in ["all", "all$async"] {
        let all = module.function(name).unwrap();
        assert_eq!(all.to_string(), format!("{name}(?x2xf32) -> (?x2xi1, tensor<f32>, 2x?xf32)"));
        let turned = &all.outputs()[2];
        assert_eq!(turned.element_type(), Some(ElementType::F32));
        assert_eq!(turned.shape(), Some(&[Some(2), None][..]));
    }
}

/// Reads the declarations from the compiler's shared library, which embeds one for every import
/// that the compiler can emit.
#[test]
fn every_import_of_the_compiler_is_supported() {
    let dir = run_python(
        r#"
        import pathlib, re, iree.compiler
        library = pathlib.Path(iree.compiler.__path__[0], '_mlir_libs/libIREECompiler.so').read_bytes()
        imports = []
        for name in ['hal', 'io_parameters', 'hal_inline', 'hal_loader']:
            start = library.index(f'vm.module @{name} {{'.encode())
            text = re.sub('//.*', '', library[start:library.index(0, start)].decode())
            for declaration in text[:text.rindex('}')].split('vm.import private @')[1:]:
                imports.append(f'vm.import public @{name}.{declaration}')
        pathlib.Path('all').write_text('vm.module @all {\n' + ''.join(imports) + '}')
        "#,
    );
    let source = std::fs::read_to_string(dir.path().join("all")).unwrap();
    let count = source.matches("vm.import").count();
    assert!(count >= 82, "{count}");
    Model::builder(module(&source, Target::Vm, &["--compile-mode=vm"])).build().unwrap();
}

#[test]
fn a_missing_or_wrong_file_is_named() {
    let dir = run_python("open('model.mlir', 'w').write('func.func @main() { return }')");
    for (name, kind) in [("absent.vmfb", ErrorKind::Io), ("model.mlir", ErrorKind::InvalidData)] {
        // SAFETY: neither path is a module, so no code is loaded.
        let error = unsafe { Module::open(dir.path().join(name)) }.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(name), "{error}");
    }
}
