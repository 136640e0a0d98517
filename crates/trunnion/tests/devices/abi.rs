//! Less common inputs and outputs of a function, and modules that call each other.

use trunnion::ErrorKind::{InvalidArgument, Unsupported};
use trunnion::{Buffer, Device, ElementType, Semaphore, Tensor};

use crate::{
    RUNNING_TOTAL, assert_rejected, builder, call, cases, floats, function, module, vector,
};

cases![
    every_type_of_element_passes_in_and_out,
    empty_and_nonempty_tensors_pass_together,
    a_call_writes_only_the_storage_that_it_is_given,
    modules_in_a_diamond_share_their_librarys_state,
];

/// The functions only copy, because a device's kernels may not support every element type.
fn every_type_of_element_passes_in_and_out(device: Device) {
    let names = "i1 i2 i4 i8 i16 i32 i64 f8E4M3FN f8E4M3FNUZ f8E5M2 f8E5M2FNUZ f8E8M0FNU bf16 f16 \
        f32 f64 cf64 cf128";
    let names: Vec<_> = names.split(' ').collect();
    let tail = |name: &&str| {
        let element = name.replace("cf64", "complex<f32>").replace("cf128", "complex<f64>");
        format!(
            "func.func @tail_{name}(%a: tensor<24x{element}>) -> tensor<16x{element}> {{
              %c8 = arith.constant 8 : index
              %c16 = arith.constant 16 : index
              %tail = flow.tensor.slice %a[%c8 for %c16] : tensor<24x{element}> -> tensor<16x{element}>
              return %tail : tensor<16x{element}>
            }}"
        )
    };
    let source: String = names.iter().map(tail).collect();
    let model = builder(&device, &source, &["--iree-input-demote-f64-to-f32=false"]).build();
    let model = model.unwrap();
    for name in names {
        let element_type: ElementType = name.parse().unwrap();
        let len = element_type.byte_len(&[24]).unwrap();
        let bytes: Vec<_> = (0..len).map(|index| (index * 37) as u8).collect();
        let input = Tensor::from_bytes(&device, element_type, &[24], &bytes).unwrap();
        let outputs = model.function(&format!("tail_{name}")).unwrap().call(&[input]).unwrap();
        assert_eq!((outputs[0].element_type(), outputs[0].shape()), (element_type, &[16][..]));
        assert_eq!(outputs[0].to_bytes().unwrap(), bytes[len / 3..], "{name}");
    }
}

fn empty_and_nonempty_tensors_pass_together(device: Device) {
    let source = "
        func.func @join(%never: tensor<0x3xf32>, %a: tensor<?xf32>, %b: tensor<?xf32>)
            -> (tensor<0x3xf32>, tensor<?xf32>, tensor<f32>) {
          %still = arith.addf %never, %never : tensor<0x3xf32>
          %both = tensor.concat dim(0) %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
          %ten = arith.constant dense<10.0> : tensor<f32>
          %sum = linalg.reduce { arith.addf } ins(%a : tensor<?xf32>) outs(%ten : tensor<f32>) dimensions = [0]
          return %still, %both, %sum : tensor<0x3xf32>, tensor<?xf32>, tensor<f32>
        }";
    let join = function(&device, source, &[]);
    let never = Tensor::from_slice::<f32>(&device, &[0, 3], &[]).unwrap();
    let none = &[][..];
    let some = &[1.0, 2.0][..];
    for (a, b) in [(none, none), (none, some), (some, none), (some, some), (none, none)] {
        let outputs = join.call(&[never.clone(), vector(&device, a), vector(&device, b)]).unwrap();
        let shapes: Vec<_> = outputs.iter().map(Tensor::shape).collect();
        assert_eq!(shapes, [&[0, 3][..], &[a.len() + b.len()], &[]]);
        let values: Vec<_> = outputs.iter().map(|output| output.to_vec::<f32>().unwrap()).collect();
        assert_eq!(values, [vec![], [a, b].concat(), vec![10.0 + a.iter().sum::<f32>()]]);
    }
}

fn a_call_writes_only_the_storage_that_it_is_given(device: Device) {
    let source = "
        func.func @square(%a: tensor<?xf32>, %to: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<?xf32> {
          %square = arith.mulf %a, %a : tensor<?xf32>
          return %square : tensor<?xf32>
        }";
    let square = function(&device, source, &["--iree-execution-model=async-external"]);
    let mut expected = vec![-1f32; 64];
    let steps = Semaphore::new(0);
    let arena = device.upload(bytemuck::cast_slice(&expected)).unwrap();
    let inputs = |elements: &[f32], to: Buffer| [vector(&device, elements).into(), to.into()];
    for (step, (start, elements)) in (1..).zip([(16, &[2.0, 3.0, 4.0][..]), (32, &[5.0])]) {
        let storage = arena.slice(4 * start, 64).unwrap();
        let outputs = square.enqueue(&inputs(elements, storage), &[], &[steps.at(step)]).unwrap();
        steps.wait(step).unwrap();
        let squares: Vec<_> = elements.iter().map(|element| element * element).collect();
        expected[start..][..squares.len()].copy_from_slice(&squares);
        assert_eq!(floats(&outputs[0]), squares);
    }
    let too_short = square.call_values(&inputs(&[1.0; 3], arena.slice(0, 8).unwrap()));
    assert_rejected(too_short, InvalidArgument, &["8 bytes", "12"]);
    assert_eq!(arena.to_vec().unwrap(), bytemuck::cast_slice::<_, u8>(&expected));
}

fn modules_in_a_diamond_share_their_librarys_state(device: Device) {
    const TYPE: &str = "(tensor<4xf32>) -> tensor<4xf32>";
    // Builds a module whose `step` function passes a tensor through two imported functions.
    let caller = |name: &str, [first, second]: [&str; 2]| {
        let import = |name| format!("func.func private @{name}{TYPE}");
        let others = if first == second { String::new() } else { import(second) };
        format!(
            "module @{name} {{ {} {others}
              func.func @step(%a: tensor<4xf32>) -> tensor<4xf32> {{
                %b = func.call @{first}(%a) : {TYPE}
                %c = arith.addf %b, %a : tensor<4xf32>
                %d = func.call @{second}(%c) : {TYPE}
                return %d : tensor<4xf32>
              }}
            }}",
            import(first)
        )
    };
    let base = module(&device, &format!("module @base {{ {RUNNING_TOTAL} }}"), &[]);
    let sides = ["left", "right"].map(|name| caller(name, ["base.accumulate"; 2]));
    let [left, right] = sides.map(|source| module(&device, &source, &[]));
    let top = || builder(&device, &caller("top", ["left.step", "right.step"]), &[]);
    let lacking = top().library(base.clone()).library(left.clone()).build();
    assert_rejected(lacking, Unsupported, &["right"]);

    let step = top().library(base).library(left).library(right).build().unwrap();
    let mut totals = [1.0, 2.0, 3.0, 4.0];
    for input in [1.0, -2.0] {
        let expected = totals.each_mut().map(|total: &mut f32| {
            let mut side = |a: f32| {
                *total += a;
                *total = 2.0 * *total + a;
                *total
            };
            let left = side(input);
            side(left + input)
        });
        assert_eq!(
            call(&step.only_function().unwrap(), &[&vector(&device, &[input; 4])]),
            expected
        );
    }
}
