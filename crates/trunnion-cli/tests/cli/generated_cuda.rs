//! What can be checked of the generated CUDA kernels without a GPU.

use std::collections::HashSet;

use trunnion_formats::module::Module;
use trunnion_formats::native::Executable;
use trunnion_rewrite::ptx::{Changes, rewrite};
use trunnion_testkit::ptx::assemble;
use trunnion_testkit::run_python;

use crate::compile::compile;
use crate::fixture::{Fixture, files_in};

/// A dynamic product, which gets a variant for each range of sizes, and one query's attention.
const MAKE_MODEL: &str = r#"
    import onnx
    onnx.save(onnx.parser.parse_model('''
        <ir_version: 9, opset_import: ["" : 17]>
        main (float[rows, 768] x, float[384, 768] w,
              float[4, 1, 64] q, float[4, 64, 2000] k, float[4, 2000, 64] v)
            => (float[rows, 384] y, float[4, 1, 64] z) {
            g = Gemm <transB = 1> (x, w)
            y = Relu (g)
            s = MatMul (q, k)
            p = Softmax (s)
            z = MatMul (p, v)
        }'''), 'm.onnx')
"#;

#[test]
fn generated_cuda_kernels_assemble_and_have_their_own_shared_memory() {
    let fixture = Fixture::new();
    let model = files_in(run_python(MAKE_MODEL).path());
    model.iter().for_each(|(name, contents)| fixture.write(name, contents));
    // The limits are those of the CUDA Programming Guide, for `sm_86` and for `sm_90`.
    for (target, assembled_for, limit) in
        [("sm_86", "sm_90", 99 << 10), ("sm_90", "sm_90a", 227 << 10)]
    {
        let outcome =
            compile(&fixture, &format!("m.onnx --target=cuda:{target}")).assert_exit(0, &[]);
        assert!(!outcome.stderr.contains("warning"), "{outcome:#?}");
        let module = Module::parse(&fixture.read("m.vmfb").into()).unwrap();
        let segment = module.rodata.iter().find(|it| it.data.starts_with(b"CDA1")).unwrap();
        let executable = Executable::read(&segment.data).unwrap();

        let products = executable.exports.iter().filter(|it| it.name.contains("_product_"));
        let sizes: HashSet<_> = products.map(|export| export.shared_memory).collect();
        assert!(sizes.len() > 1, "{sizes:?}");
        assert!(executable.exports.iter().all(|export| export.shared_memory <= limit));

        let both = Changes { start_early: true, read_table: true };
        let rewritten = rewrite(executable.modules[0], both).unwrap();
        assert!(executable.exports.iter().all(|export| rewritten.kernels[export.symbol] == both));
        assemble(&rewritten.code, assembled_for);
        let code = String::from_utf8_lossy(&rewritten.code);
        assert!(code.contains("max.NaN.f32"), "a Relu must keep a NaN");
        for feature in ["wgmma.mma_async", ".reqnctapercluster"] {
            assert_eq!(code.contains(feature), target == "sm_90", "{feature} for {target}");
        }
    }
}

/// PTX's `max` returns its other operand for a NaN, and has no `.NaN` form before `sm_80`.
#[test]
fn a_maximum_tests_for_nan_where_the_compiler_would_drop_it() {
    let fixture = Fixture::new();
    let source = "func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
        %r = arith.maximumf %a, %b : tensor<8xf32>
        return %r : tensor<8xf32>
    }";
    fixture.write("m.mlir", source);
    compile(&fixture, "m.mlir --target=cuda:sm_75").assert_exit(0, &[]);
    assert!(String::from_utf8_lossy(&fixture.read("m.vmfb")).contains("setp.nan.f32"));
}
