//! The compiler's other execution models and linking modes for the CPU, and source locations in
//! errors.

use trunnion::{Device, ErrorKind, Model, Tensor};
use trunnion_testkit::Target;

use crate::{DOUBLE, module};

const INLINE: &str = "--iree-execution-model=inline-dynamic";

#[test]
fn an_inline_module_keeps_state_and_builds_tensors() {
    let source = "
        util.global private mutable @total = dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
        func.func @step(%a: tensor<4xf32>) -> (tensor<4xf32>, tensor<7xf32>, f32) {
          %old = util.global.load @total : tensor<4xf32>
          %new = arith.addf %a, %old : tensor<4xf32>
          util.global.store %new, @total : tensor<4xf32>
          %factors = arith.constant dense<[1.0, 10.0, 100.0, 1000.0]> : tensor<4xf32>
          %scaled = arith.mulf %new, %factors : tensor<4xf32>
          %sevens = arith.constant dense<7.0> : tensor<7xf32>
          %framed = tensor.insert_slice %scaled into %sevens[1] [4] [1] : tensor<4xf32> into tensor<7xf32>
          %c3 = arith.constant 3 : index
          %last = tensor.extract %new[%c3] : tensor<4xf32>
          return %scaled, %framed, %last : tensor<4xf32>, tensor<7xf32>, f32
        }";
    for name in ["local-sync", "local-task"] {
        let device = Device::open(name).unwrap();
        let model = Model::builder(module(source, Target::Cpu, &[INLINE])).device(&device).build();
        let step = model.unwrap().only_function().unwrap();
        let ones = [Tensor::from_slice(&device, &[4], &[1f32; 4]).unwrap().into()];
        step.call_values(&ones).unwrap();
        let outputs = step.call_values(&ones).unwrap();
        use trunnion::Value::{F32, Tensor as Of};
        let [Of(scaled), Of(framed), F32(last)] = &outputs[..] else { panic!("{outputs:?}") };
        assert_eq!(scaled.to_vec::<f32>().unwrap(), [3.0, 40.0, 500.0, 6000.0]);
        assert_eq!(framed.to_vec::<f32>().unwrap(), [7.0, 3.0, 40.0, 500.0, 6000.0, 7.0, 7.0]);
        assert_eq!(*last, 6.0);
    }
}

#[test]
fn an_inline_module_takes_dynamic_shapes() {
    let source = DOUBLE.replace("4xf32", "?xf32");
    let model = Model::builder(module(&source, Target::Cpu, &[INLINE])).build().unwrap();
    let input = Tensor::from_slice(model.device(), &[3], &[1f32, 2.0, 3.0]).unwrap();
    let outputs = model.only_function().unwrap().call(&[input]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0, 4.0, 6.0]);
}

#[test]
fn a_system_library_calls_the_c_library() {
    // An embedded executable has no double-precision sine.
    let source = "
        func.func @sine(%a: tensor<2xf64>) -> tensor<2xf64> {
          %sine = math.sin %a : tensor<2xf64>
          return %sine : tensor<2xf64>
        }";
    let flags = ["--iree-llvmcpu-link-embedded=false", "--iree-input-demote-f64-to-f32=false"];
    let model = Model::builder(module(source, Target::Cpu, &flags)).build().unwrap();
    assert_eq!(model.module().targets().next().unwrap().format, "system-elf-x86_64");
    let input = Tensor::from_slice(model.device(), &[2], &[1f64, -2.5]).unwrap();
    let outputs = model.only_function().unwrap().call(&[input]).unwrap();
    assert_eq!(outputs[0].to_vec::<f64>().unwrap(), [1f64.sin(), (-2.5f64).sin()]);
}

#[test]
fn the_vmvx_interpreter_is_rejected_by_name() {
    let flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"];
    let error = Model::builder(module(DOUBLE, Target::Vm, &flags)).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("vmvx interpreter"), "{error}");
}

#[test]
fn an_error_never_names_a_location_in_another_function() {
    let function = |name| {
        format!(
            "func.func @{name}(%a: i32, %b: i32) -> i32 {{
              %quotient = arith.divsi %a, %b : i32
              return %quotient : i32
            }}\n"
        )
    };
    let source = function("first") + &function("second");
    let model = Model::builder(module(&source, Target::Cpu, &[])).build().unwrap();
    let error = |name| {
        model.function(name).unwrap().call_values(&[1.into(), 0.into()]).unwrap_err().to_string()
    };
    // The compiler keeps the source map of only the last function.
    assert!(error("first").ends_with("`module.first`)"), "{}", error("first"));
    assert!(error("second").contains("`module.second` at source.mlir:6:"), "{}", error("second"));
}

#[test]
fn an_error_names_its_source_location() {
    let source = "func.func @divide(%a: i32, %b: i32) -> i32 {
  %sum = arith.addi %a, %a : i32
  %quotient = arith.divsi %sum, %b : i32
  return %quotient : i32
}";
    let divide = |flags| {
        let model = Model::builder(module(source, Target::Cpu, flags)).build().unwrap();
        let outcome = model.only_function().unwrap().call_values(&[1.into(), 0.into()]);
        outcome.unwrap_err().to_string()
    };
    assert!(divide(&[]).ends_with("`module.divide` at source.mlir:3:15)"), "{}", divide(&[]));
    assert!(divide(&["--iree-vm-bytecode-module-strip-source-map"]).ends_with("`module.divide`)"));
}
