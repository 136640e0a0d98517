//! Kernels read and write every element type in the same encoding as numpy and `ml_dtypes`.

use trunnion::{ElementType, Model, Tensor};
use trunnion_testkit::{Target, run_python};

use crate::module;

/// The compiler's and numpy's names for each real element type.
const REALS: [(&str, &str); 16] = [
    ("i1", "bool"),
    ("i2", "int2"),
    ("i4", "int4"),
    ("i8", "int8"),
    ("i16", "int16"),
    ("i32", "int32"),
    ("i64", "int64"),
    ("f8E4M3FN", "float8_e4m3fn"),
    ("f8E4M3FNUZ", "float8_e4m3fnuz"),
    ("f8E5M2", "float8_e5m2"),
    ("f8E5M2FNUZ", "float8_e5m2fnuz"),
    ("f8E8M0FNU", "float8_e8m0fnu"),
    ("bf16", "bfloat16"),
    ("f16", "float16"),
    ("f32", "float32"),
    ("f64", "float64"),
];

fn load(source: &str) -> Model {
    let module = module(source, Target::Cpu, &["--iree-input-demote-f64-to-f32=false"]);
    Model::builder(module).build().unwrap()
}

/// Returns a function that converts its first input from the named type to `f32`, and its second
/// input from `f32` to the named type.
fn converter(name: &str) -> String {
    let (up, down) = match name {
        "i1" => ("uitofp", "fptoui"),
        "f32" => ("bitcast", "bitcast"),
        "f64" => ("truncf", "extf"),
        _ if name.starts_with('i') => ("sitofp", "fptosi"),
        _ => ("extf", "truncf"),
    };
    let typed = format!("tensor<8x{name}>");
    let floats = "tensor<8xf32>";
    format!(
        "func.func @convert_{name}(%a: {typed}, %b: {floats}) -> ({floats}, {typed}) {{
          %up = arith.{up} %a : {typed} to {floats}
          %down = arith.{down} %b : {floats} to {typed}
          return %up, %down : {floats}, {typed}
        }}"
    )
}

#[test]
fn every_real_type_is_converted_both_ways() {
    let dir = run_python(&format!(
        "
        import ml_dtypes, numpy as np
        for name, numpys in {REALS:?}:
            if name == 'f8E8M0FNU':
                values = 2.0 ** np.arange(-3, 5)
            elif name[0] == 'i':
                values = np.array([1, -2, 0, -1, 7, -8, 3, 0]).astype(numpys)
            else:
                values = np.array([0, 1, -1.5, 0.375, 3, -28, 96, -0.0625])
            values.astype('f4').tofile(name + '.floats')
            data = values.astype(numpys).view('u1')
            if name in ['i2', 'i4']:
                bits = np.unpackbits(data[:, None], axis=1, count=int(name[1]), bitorder='little')
                data = np.packbits(bits, bitorder='little')
            data.tofile(name + '.own')
        "
    ));
    let model = load(&REALS.map(|(name, _)| converter(name)).join("\n"));
    for (name, _) in REALS {
        let sides = [(name.parse().unwrap(), "own"), (ElementType::F32, "floats")];
        let inputs = sides.map(|(element_type, side)| {
            let bytes = std::fs::read(dir.path().join(format!("{name}.{side}"))).unwrap();
            Tensor::from_bytes(model.device(), element_type, &[8], &bytes).unwrap()
        });
        let described = |tensor: &Tensor| (tensor.element_type(), tensor.to_bytes().unwrap());
        let expected: Vec<_> = inputs.iter().rev().map(described).collect();
        let outputs = model.function(&format!("convert_{name}")).unwrap().call(&inputs).unwrap();
        assert_eq!(outputs.iter().map(described).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn complex_numbers_are_squared() {
    let square = |part: &str| {
        let numbers = format!("tensor<2xcomplex<{part}>>");
        format!(
            "func.func @square_{part}(%a: {numbers}) -> {numbers} {{
              %empty = tensor.empty() : {numbers}
              %square = linalg.map {{ complex.mul }} ins(%a, %a : {numbers}, {numbers})
                outs(%empty : {numbers})
              return %square : {numbers}
            }}"
        )
    };
    let dir = run_python(
        "
        import numpy as np
        for part, numpys in ('f32', 'c8'), ('f64', 'c16'):
            numbers = np.array([1 + 2j, -3.5 + 0.25j], numpys)
            np.save(part, numbers)
            np.save(part + '.squared', numbers * numbers)
        ",
    );
    let read = |name: String| std::fs::read(dir.path().join(name + ".npy")).unwrap();
    let model = load(&["f32", "f64"].map(square).join("\n"));
    for part in ["f32", "f64"] {
        let input = Tensor::from_npy(model.device(), read(part.into())).unwrap();
        let outputs = model.function(&format!("square_{part}")).unwrap().call(&[input]).unwrap();
        assert_eq!(outputs[0].to_npy().unwrap(), read(format!("{part}.squared")));
    }
}
