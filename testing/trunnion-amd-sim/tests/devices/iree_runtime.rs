//! Tests that the `hip` driver of IREE's runtime, on the real HIP, matches numpy and onnxruntime.
//! None of trunnion's runtime takes part, and no packet from HIP or ROCr may break a rule.

use std::path::Path;

use trunnion_testkit::{Target, amd, compile, run_python, temp_dir, tool, workload};

use crate::suite::{Expectation, Suite, expect};

/// The element types of a matmul's inputs and result, first in MLIR and then in numpy.
const MATMUL_TYPES: [[&str; 4]; 6] = [
    ["f32", "f32", "f4", "f4"],
    ["f64", "f64", "f8", "f8"],
    ["f16", "f32", "f2", "f4"],
    ["f16", "f16", "f2", "f2"],
    ["bf16", "f32", "f4", "f4"],
    ["i8", "i32", "i1", "i4"],
];

/// Functions that the compiler expands or takes from AMD's device library, with their numpy names.
const FUNCTIONS: [(&str, &str); 9] = [
    ("exp", "exp"),
    ("log", "log"),
    ("sin", "sin"),
    ("cos", "cos"),
    ("tanh", "tanh"),
    ("atan", "arctan"),
    ("sqrt", "sqrt"),
    ("cbrt", "cbrt"),
    ("log1p", "log1p"),
];

pub fn register(suite: &mut Suite) {
    for name in ["add", "chain", "fan", "minilm"] {
        suite.test(format!("hip::iree_runtime::{name}"), move || {
            let workload = workload(name, Target::for_device("hip"));
            let flagfile = format!("--flagfile={}", workload.flagfile.display());
            compare(&[&flagfile], &workload.expected, 1e-4, Expectation::Clean);
        });
    }
    for types in MATMUL_TYPES {
        let [input, output, ..] = types;
        // gfx942 has no matrix instruction with f16 sums, and IREE's compiler fails without one.
        if output != "f16" || amd::chip() != "gfx942" {
            let name = format!("hip::iree_runtime::matmul_{input}_{output}");
            suite.test(name, move || matmul(types, [128, 64, 256], Expectation::Clean));
        }
    }
    if amd::chip() == "gfx1100" {
        // At this size, the kernel spills registers.
        suite.test("hip::iree_runtime::matmul_with_scratch_memory".into(), || {
            let expectation = Expectation::Reported("asking ROCr for scratch memory");
            matmul(["f16", "f32", "f2", "f4"], [256; 3], expectation);
        });
    }
    for (kind, dtype, tolerance) in [("f32", "f4", 1e-5), ("f64", "f8", 1e-13)] {
        suite.test(format!("hip::iree_runtime::functions_{kind}"), move || {
            functions(kind, dtype, tolerance)
        });
    }
}

/// Runs `iree-run-module`, and compares its output with `expected` to an absolute `tolerance`.
/// numpy compares them, because IREE's own comparison treats i32 and si32 as different types.
fn compare(flags: &[&str], expected: &Path, tolerance: f64, expectation: Expectation) {
    let directory = temp_dir();
    let found = directory.path().join("found.npy");
    let mut command = tool("iree-run-module");
    command.arg("--device=hip").args(flags).arg(format!("--output=@{}", found.display()));
    if let Expectation::Reported(_) = expectation {
        command.env("TRUNNION_AMD_SIM_LOG", "1");
    }
    expect(command, expectation);
    run_python(&format!(
        "import numpy as np
found, expected = np.load({found:?}), np.load({expected:?})
np.testing.assert_allclose(found, expected, rtol=0, atol={tolerance:e}, strict=True)"
    ));
}

/// Compiles and runs `source`. The Python `script` must define the arrays `inputs` and `expected`.
fn check(source: &str, script: &str, tolerance: f64, expectation: Expectation) {
    let module =
        compile(source, Target::for_device("hip"), &["--iree-input-demote-f64-to-f32=false"]);
    let directory = run_python(&format!(
        "import numpy as np\nrng = np.random.default_rng(0)\n{script}\n\
         with open('in.npy', 'wb') as file: [np.save(file, array) for array in inputs]\n\
         np.save('expected.npy', expected)"
    ));
    let module = format!("--module={}", module.display());
    let inputs = format!("--input=*{}", directory.path().join("in.npy").display());
    compare(
        &[&module, "--function=main", &inputs],
        &directory.path().join("expected.npy"),
        tolerance,
        expectation,
    );
}

/// Tests one matmul. Small integers make every sum exact, so only a wrong matrix layout can cause a
/// difference.
fn matmul(
    [input, output, input_dtype, output_dtype]: [&str; 4],
    [m, k, n]: [usize; 3],
    expectation: Expectation,
) {
    // numpy has no bf16.
    let (arg, narrow) =
        if input == "bf16" { ("f32", "arith.truncf") } else { (input, "tensor.cast") };
    let [a, b, c] = [[m, k], [k, n], [m, n]].map(|[rows, columns]| format!("{rows}x{columns}x"));
    let zero = if output == "i32" { "0" } else { "0.0" };
    let source = format!(
        "func.func @main(%a: tensor<{a}{arg}>, %b: tensor<{b}{arg}>) -> tensor<{c}{output}> {{
          %x = {narrow} %a : tensor<{a}{arg}> to tensor<{a}{input}>
          %y = {narrow} %b : tensor<{b}{arg}> to tensor<{b}{input}>
          %zero = arith.constant dense<{zero}> : tensor<{c}{output}>
          %c = linalg.matmul ins(%x, %y : tensor<{a}{input}>, tensor<{b}{input}>)
                             outs(%zero : tensor<{c}{output}>) -> tensor<{c}{output}>
          return %c : tensor<{c}{output}>
        }}"
    );
    let script = format!(
        "a, b = rng.integers(-9, 10, ({m}, {k})), rng.integers(-9, 10, ({k}, {n}))\n\
         inputs = [a.astype('{input_dtype}'), b.astype('{input_dtype}')]\n\
         expected = (a @ b).astype('{output_dtype}')"
    );
    check(&source, &script, 0.0, expectation);
}

fn functions(kind: &str, dtype: &str, tolerance: f64) {
    let row = format!("tensor<256x{kind}>");
    let all = format!("tensor<{}x{kind}>", 256 * FUNCTIONS.len());
    // Large angles take a different code path in the device library.
    let argument = |name: &str| if ["sin", "cos"].contains(&name) { "angles" } else { "x" };
    let each = |text: &dyn Fn(&str, &str) -> String, between| {
        FUNCTIONS.map(|(a, b)| text(a, b)).join(between)
    };
    let source = format!(
        "func.func @main(%x: {row}, %angles: {row}) -> {all} {{
          {}
          %all = tensor.concat dim(0) {} : ({}) -> {all}
          return %all : {all}
        }}",
        each(&|name, _| format!("%{name} = math.{name} %{} : {row}", argument(name)), "\n"),
        each(&|name, _| format!("%{name}"), ", "),
        each(&|_, _| row.clone(), ", "),
    );
    let script = format!(
        "inputs = x, angles = [rng.uniform(0.01, 3, 256).astype('{dtype}') for _ in range(2)]\n\
         angles[:30] = 10.0 ** np.arange(30)\n\
         expected = np.concatenate([{}])",
        each(&|name, numpy| format!("np.{numpy}({})", argument(name)), ", ")
    );
    check(&source, &script, tolerance, Expectation::Clean);
}
