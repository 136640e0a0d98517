//! A caller's mistake returns an error that names the mistake, and the model keeps working.

use trunnion::ErrorKind::{InvalidArgument, NotFound, OutOfMemory, Unsupported};
use trunnion::{Device, ElementType, Model, Module, Tensor, Value};
use trunnion_testkit::{Target, compile};

use crate::{ADD, SQUARE_ANY, assert_rejected, builder, call, cases, function, vector};

cases![
    wrong_inputs_are_named,
    wrong_objects_are_named,
    a_wrong_rank_is_named_where_shapes_are_dynamic,
    a_missing_function_lists_those_that_exist,
    a_module_for_another_device_is_rejected,
    tensors_are_checked_as_they_are_made_and_read,
    a_model_works_after_running_out_of_memory,
];

fn wrong_inputs_are_named(device: Device) {
    let add = function(&device, ADD, &[]);
    let good = vector(&device, &[1.0; 4]);
    let with = |second: Tensor| add.call(&[good.clone(), second]);

    let one_only = add.call(std::slice::from_ref(&good));
    assert_rejected(one_only, InvalidArgument, &["add(4xf32, 4xf32)", "takes 2", "given 1"]);
    let long = vector(&device, &[1.0; 5]);
    assert_rejected(with(long), InvalidArgument, &["input1 must be 4xf32, but is 5xf32"]);
    let integers = Tensor::from_slice(&device, &[4], &[1i32; 4]).unwrap();
    assert_rejected(with(integers), InvalidArgument, &["input1 must be 4xf32, but is 4xi32"]);
    let number = add.call_values(&[good.clone().into(), 1.into()]);
    assert_rejected(number, InvalidArgument, &["input 1 must be 4xf32, but is i32"]);
    let elsewhere = vector(&Device::open("local-sync").unwrap(), &[1.0; 4]);
    assert_rejected(with(elsewhere), InvalidArgument, &["input 1", "another device", "copy_to"]);

    assert_eq!(call(&add, &[&good, &good]), [2.0; 4]);
}

fn wrong_objects_are_named(device: Device) {
    let source = "
        func.func @double(%unused: !hal.fence, %a: tensor<?xf32>, %to: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<?xf32> {
          %double = arith.addf %a, %a : tensor<?xf32>
          return %double : tensor<?xf32>
        }";
    let double = function(&device, source, &[]);
    let with = |a: &Value, to: &Value| double.call_values(&[Value::Null, a.clone(), to.clone()]);
    let tensor = Value::from(vector(&device, &[3.0]));
    let buffer = Value::from(device.upload(&[0; 4]).unwrap());
    let list = Value::List(vec![tensor.clone()]);
    for (a, to, message) in [
        (&Value::Null, &buffer, "input 1 must be ?xf32, but is null"),
        (&buffer, &buffer, "input 1 must be ?xf32, but is a buffer"),
        (&list, &buffer, "input 1 must be ?xf32, but is a list"),
        (&tensor, &Value::Null, "input 2 must be !hal.buffer, but is null"),
        (&tensor, &tensor, "input 2 must be !hal.buffer, but is a tensor"),
    ] {
        assert_rejected(with(a, to), InvalidArgument, &[message]);
    }
    assert_eq!(crate::floats(&with(&tensor, &buffer).unwrap()[0]), [6.0]);
}

fn a_wrong_rank_is_named_where_shapes_are_dynamic(device: Device) {
    let outcome = function(&device, SQUARE_ANY, &[]).call(&[vector(&device, &[1.0; 3])]);
    assert_rejected(outcome, InvalidArgument, &["square(?x?xf32)", "3xf32"]);
}

fn a_missing_function_lists_those_that_exist(device: Device) {
    let model = builder(&device, &[ADD, SQUARE_ANY].concat(), &[]).build().unwrap();
    let both = "add(4xf32, 4xf32) -> 4xf32, square(?x?xf32) -> ?x?xf32";
    assert_rejected(model.function("predict"), NotFound, &["\"predict\"", ".vmfb", both]);
    assert_rejected(model.function("__init"), NotFound, &[both]);
    assert_rejected(model.only_function(), InvalidArgument, &["several", both]);
}

fn a_module_for_another_device_is_rejected(device: Device) {
    let (target, driver, architecture) = match device.info().driver {
        "hip" => (Target::Cuda, "cuda", "sm_80"),
        _ => (Target::Hip, "hip", "gfx1100"),
    };
    // SAFETY: the module is compiled from this test's source, and cached modules never change.
    let module = unsafe { Module::open(compile(ADD, target, &[])) }.unwrap();
    let built = Model::builder(module).device(&device).build();
    assert_rejected(built, Unsupported, &[driver, architecture, &device.info().name]);
}

fn tensors_are_checked_as_they_are_made_and_read(device: Device) {
    let short = Tensor::from_slice(&device, &[2, 3], &[0f32; 5]);
    assert_rejected(short, InvalidArgument, &["2x3xf32", "24 bytes", "20"]);
    let huge = Tensor::from_slice(&device, &[usize::MAX, 2], &[0f32]);
    assert_rejected(huge, InvalidArgument, &["too large"]);
    let misaligned = device.upload(&[0; 12]).unwrap().slice(4, 8).unwrap();
    let misaligned = Tensor::from_buffer(misaligned, ElementType::F32, &[2]);
    assert_rejected(misaligned, InvalidArgument, &["multiple of 64"]);
    assert_rejected(vector(&device, &[1.0]).to_vec::<i32>(), InvalidArgument, &["1xf32", "i32"]);
}

fn a_model_works_after_running_out_of_memory(device: Device) {
    let source = "
        func.func @sevens(%count: i64) -> tensor<?xf32> {
          %len = arith.index_cast %count : i64 to index
          %seven = arith.constant 7.0 : f32
          %sevens = flow.tensor.splat %seven : tensor<?xf32>{%len}
          return %sevens : tensor<?xf32>
        }";
    let sevens = function(&device, source, &[]);
    assert_rejected(sevens.call_values(&[(1i64 << 50).into()]), OutOfMemory, &["cannot allocate"]);
    assert_eq!(crate::floats(&sevens.call_values(&[3i64.into()]).unwrap()[0]), [7.0; 3]);
}
