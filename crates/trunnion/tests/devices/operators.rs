//! The operators that models are made of, with static and dynamic shapes, against numpy.

use std::fs;

use trunnion::{Device, ElementType, Tensor};
use trunnion_testkit::run_python;

use crate::{cases, function};

cases![matmul, softmax, layer_norm, argmax, gather];

/// The values of `$M`, `$N` and `$K`. The first two cases are also compiled with static shapes: the
/// first fits the tiles of matrix units, and the second fits no tile size.
const SIZES: [[usize; 3]; 3] = [[32, 64, 48], [5, 131, 19], [1, 3, 1]];

const MAPS: &str = "
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    #column = affine_map<(i, j) -> (j)>";

/// Replaces the end of each function's header, to define the constants that the bodies use.
const CONSTANTS: &str = "> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
";

fn matmul(device: Device) {
    let source = "
        func.func @matmul(%a: tensor<$Mx$Kxf32>, %b: tensor<$Kx$Nxf32>) -> tensor<$Mx$Nxf32> {
          %m = tensor.dim %a, %c0 : tensor<$Mx$Kxf32>
          %n = tensor.dim %b, %c1 : tensor<$Kx$Nxf32>
          %empty = tensor.empty($BOTH) : tensor<$Mx$Nxf32>
          %c = linalg.fill ins(%zero : f32) outs(%empty : tensor<$Mx$Nxf32>) -> tensor<$Mx$Nxf32>
          %d = linalg.matmul ins(%a, %b : tensor<$Mx$Kxf32>, tensor<$Kx$Nxf32>)
            outs(%c : tensor<$Mx$Nxf32>) -> tensor<$Mx$Nxf32>
          return %d : tensor<$Mx$Nxf32>
        }";
    check(&device, source, "floats(M, K), floats(K, N)", "a, b: a @ b");
}

fn softmax(device: Device) {
    let source = "
        func.func @softmax(%x: tensor<$Mx$Nxf32>) -> tensor<$Mx$Nxf32> {
          %m = tensor.dim %x, %c0 : tensor<$Mx$Nxf32>
          %n = tensor.dim %x, %c1 : tensor<$Mx$Nxf32>
          %empty = tensor.empty($BOTH) : tensor<$Mx$Nxf32>
          %y = linalg.softmax dimension(1) ins(%x : tensor<$Mx$Nxf32>)
            outs(%empty : tensor<$Mx$Nxf32>) -> tensor<$Mx$Nxf32>
          return %y : tensor<$Mx$Nxf32>
        }";
    // In single precision, `exp` of these inputs overflows unless the kernel first subtracts the
    // row's maximum.
    check(&device, source, "floats(M, N) + 100,", "x: np.exp(x) / np.exp(x).sum(1, keepdims=True)");
}

fn layer_norm(device: Device) {
    let source = r#"
        func.func @layer_norm(%x: tensor<$Mx$Nxf32>, %scale: tensor<$Nxf32>, %bias: tensor<$Nxf32>)
            -> tensor<$Mx$Nxf32> {
          %m = tensor.dim %x, %c0 : tensor<$Mx$Nxf32>
          %n = tensor.dim %x, %c1 : tensor<$Mx$Nxf32>
          %empty = tensor.empty($BOTH) : tensor<$Mx$Nxf32>
          %unset = tensor.empty($ROWS) : tensor<$Mxf32>
          %zeros = linalg.fill ins(%zero : f32) outs(%unset : tensor<$Mxf32>) -> tensor<$Mxf32>
          %columns = arith.index_cast %n : index to i32
          %count = arith.sitofp %columns : i32 to f32
          %epsilon = arith.constant 1.0e-5 : f32
          %sums = linalg.reduce { arith.addf } ins(%x : tensor<$Mx$Nxf32>)
            outs(%zeros : tensor<$Mxf32>) dimensions = [1]
          %centred = linalg.generic
            {indexing_maps = [#row, #all, #all], iterator_types = ["parallel", "parallel"]}
            ins(%sums, %x : tensor<$Mxf32>, tensor<$Mx$Nxf32>) outs(%empty : tensor<$Mx$Nxf32>) {
            ^bb0(%sum: f32, %element: f32, %unused: f32):
              %mean = arith.divf %sum, %count : f32
              %deviation = arith.subf %element, %mean : f32
              linalg.yield %deviation : f32
          } -> tensor<$Mx$Nxf32>
          %squared = arith.mulf %centred, %centred : tensor<$Mx$Nxf32>
          %squares = linalg.reduce { arith.addf } ins(%squared : tensor<$Mx$Nxf32>)
            outs(%zeros : tensor<$Mxf32>) dimensions = [1]
          %y = linalg.generic
            {indexing_maps = [#row, #column, #column, #all, #all],
             iterator_types = ["parallel", "parallel"]}
            ins(%squares, %scale, %bias, %centred
              : tensor<$Mxf32>, tensor<$Nxf32>, tensor<$Nxf32>, tensor<$Mx$Nxf32>)
            outs(%empty : tensor<$Mx$Nxf32>) {
            ^bb0(%square: f32, %factor: f32, %shift: f32, %deviation: f32, %unused: f32):
              %variance = arith.divf %square, %count : f32
              %padded = arith.addf %variance, %epsilon : f32
              %inverse = math.rsqrt %padded : f32
              %normal = arith.mulf %deviation, %inverse : f32
              %scaled = arith.mulf %normal, %factor : f32
              %shifted = arith.addf %scaled, %shift : f32
              linalg.yield %shifted : f32
          } -> tensor<$Mx$Nxf32>
          return %y : tensor<$Mx$Nxf32>
        }"#;
    let expected = "x, scale, bias: (x - x.mean(1, keepdims=True)) \
        / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias";
    check(&device, source, "floats(M, N) + 3, floats(N), floats(N)", expected);
}

fn argmax(device: Device) {
    let source = r#"
        func.func @argmax(%x: tensor<$Mx$Nxf32>) -> tensor<$Mxi32> {
          %m = tensor.dim %x, %c0 : tensor<$Mx$Nxf32>
          %n = tensor.dim %x, %c1 : tensor<$Mx$Nxf32>
          %lowest = arith.constant 0xFF800000 : f32
          %first = arith.constant 0 : i32
          %floats = tensor.empty($ROWS) : tensor<$Mxf32>
          %integers = tensor.empty($ROWS) : tensor<$Mxi32>
          %values = linalg.fill ins(%lowest : f32) outs(%floats : tensor<$Mxf32>) -> tensor<$Mxf32>
          %places = linalg.fill ins(%first : i32) outs(%integers : tensor<$Mxi32>) -> tensor<$Mxi32>
          %best:2 = linalg.generic
            {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
            ins(%x : tensor<$Mx$Nxf32>) outs(%values, %places : tensor<$Mxf32>, tensor<$Mxi32>) {
            ^bb0(%element: f32, %value: f32, %place: i32):
              %j = linalg.index 1 : index
              %here = arith.index_cast %j : index to i32
              %larger = arith.maximumf %element, %value : f32
              %wins = arith.cmpf ogt, %element, %value : f32
              %winner = arith.select %wins, %here, %place : i32
              linalg.yield %larger, %winner : f32, i32
          } -> (tensor<$Mxf32>, tensor<$Mxi32>)
          return %best#1 : tensor<$Mxi32>
        }"#;
    check(&device, source, "floats(M, N),", "x: x.argmax(1)");
}

fn gather(device: Device) {
    let source = r#"
        func.func @gather(%table: tensor<$Kx$Nxf32>, %ids: tensor<$Mxi32>) -> tensor<$Mx$Nxf32> {
          %m = tensor.dim %ids, %c0 : tensor<$Mxi32>
          %n = tensor.dim %table, %c1 : tensor<$Kx$Nxf32>
          %empty = tensor.empty($BOTH) : tensor<$Mx$Nxf32>
          %rows = linalg.generic
            {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
            ins(%ids : tensor<$Mxi32>) outs(%empty : tensor<$Mx$Nxf32>) {
            ^bb0(%id: i32, %unused: f32):
              %i = arith.index_cast %id : i32 to index
              %j = linalg.index 1 : index
              %element = tensor.extract %table[%i, %j] : tensor<$Kx$Nxf32>
              linalg.yield %element : f32
          } -> tensor<$Mx$Nxf32>
          return %rows : tensor<$Mx$Nxf32>
        }"#;
    let inputs = "floats(K, N), random.integers(K, size=M, dtype='i4')";
    check(&device, source, inputs, "table, ids: table[ids]");
}

/// Compares `source` with numpy for each of [`SIZES`]. `inputs` is a Python tuple, and `expected`
/// is the parameters and body of a lambda over that tuple, evaluated in double precision.
fn check(device: &Device, source: &str, inputs: &str, expected: &str) {
    let dir = run_python(&format!(
        "
        import numpy as np
        random = np.random.default_rng(0)
        floats = lambda *shape: random.standard_normal(shape, 'f4')
        for case, (M, N, K) in enumerate({SIZES:?}):
            inputs = {inputs}
            for index, array in enumerate(inputs):
                np.save(f'{{case}}.{{index}}.npy', array)
            wide = [array.astype('f8') if array.dtype == 'f4' else array for array in inputs]
            np.save(f'{{case}}.expected.npy', (lambda {expected})(*wide).astype('f4'))
        "
    ));
    let read = |name: String| {
        let file = fs::read(dir.path().join(name)).ok()?;
        Some(Tensor::from_npy(device, file).unwrap())
    };
    let compile = |sizes| function(device, &with_sizes(source, sizes), &[]);
    let dynamic = compile(None);
    for (case, sizes) in SIZES.into_iter().enumerate() {
        let inputs: Vec<_> = (0..).map_while(|index| read(format!("{case}.{index}.npy"))).collect();
        let expected = read(format!("{case}.expected.npy")).unwrap();
        let fixed = (case < 2).then(|| compile(Some(sizes)));
        for function in fixed.iter().chain([&dynamic]) {
            let output = function.call(&inputs).unwrap().remove(0);
            assert_eq!(output.shape(), expected.shape());
            for (at, (actual, wanted)) in numbers(&output).zip(numbers(&expected)).enumerate() {
                let is_close = (actual - wanted).abs() <= 2e-5 * wanted.abs().max(1.0);
                assert!(
                    is_close,
                    "{function:?}, {sizes:?}: element {at} is {actual}, not {wanted}"
                );
            }
        }
    }
}

/// Substitutes static sizes into `source`, or `?` if `sizes` is `None`. `$ROWS` and `$BOTH` become
/// the dynamic-size operands of `tensor.empty`.
fn with_sizes(source: &str, sizes: Option<[usize; 3]>) -> String {
    let [m, n, k, rows, both] = match sizes {
        Some([m, n, k]) => [m.to_string(), n.to_string(), k.to_string(), "".into(), "".into()],
        None => ["?", "?", "?", "%m", "%m, %n"].map(str::to_owned),
    };
    let source = source.replace("$M", &m).replace("$N", &n).replace("$K", &k);
    let source = source.replace("$ROWS", &rows).replace("$BOTH", &both);
    [MAPS, &source.replacen("> {\n", CONSTANTS, 1)].concat()
}

fn numbers(tensor: &Tensor) -> impl Iterator<Item = f32> {
    match tensor.element_type() {
        ElementType::F32 => tensor.to_vec().unwrap(),
        _ => tensor.to_vec::<i32>().unwrap().into_iter().map(|n| n as f32).collect::<Vec<_>>(),
    }
    .into_iter()
}
