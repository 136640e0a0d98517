//! Calls to each kind of program that the compiler emits.

use trunnion::{Bytes, Device, ElementType, MemoryKind, Model, Tensor, Value};

use crate::{
    ADD, RUNNING_TOTAL, SQUARE_ANY, builder, call, cases, floats, function, module, vector,
};

cases![
    outputs_feed_later_calls_and_inputs_are_unchanged,
    dynamic_shapes_change_from_call_to_call,
    state_is_kept_between_calls_and_not_between_models,
    a_read_only_input_is_never_written,
    scalars_and_tensors_pass_together,
    lists_pass_in_and_out,
    an_output_goes_to_the_callers_storage,
    control_flow_follows_values_on_the_device,
    an_outputs_shape_follows_values_on_the_device,
    fills_and_copies_build_a_tensor,
    the_main_module_calls_a_library,
    threads_share_a_model,
    outputs_outlive_their_model,
    tensors_move_between_devices_and_files,
];

fn outputs_feed_later_calls_and_inputs_are_unchanged(device: Device) {
    let add = function(&device, ADD, &[]);
    assert_eq!(add.signature().to_string(), "add(4xf32, 4xf32) -> 4xf32");
    let step = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
    let mut sums = vec![step.clone()];
    for _ in 0..20 {
        sums.extend(add.call(&[sums.last().unwrap().clone(), step.clone()]).unwrap());
    }
    for (sum, times) in sums.iter().zip(1u8..) {
        let expected = [1.0, 2.0, 3.0, 4.0].map(|element| element * f32::from(times));
        assert_eq!(sum.to_vec::<f32>().unwrap(), expected);
        assert_eq!((sum.element_type(), sum.shape()), (ElementType::F32, &[4][..]));
    }
}

fn dynamic_shapes_change_from_call_to_call(device: Device) {
    let square = function(&device, SQUARE_ANY, &[]);
    for shape in [[2, 3], [1, 1], [37, 101], [0, 5], [2, 3]] {
        let elements: Vec<_> = (0..shape[0] * shape[1]).map(|index| index as f32).collect();
        let input = Tensor::from_slice(&device, &shape, &elements).unwrap();
        let outputs = square.call(&[input]).unwrap();
        assert_eq!(outputs[0].shape(), shape);
        let squares: Vec<_> = elements.iter().map(|element| element * element).collect();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), squares);
    }
}

fn state_is_kept_between_calls_and_not_between_models(device: Device) {
    let module = module(&device, RUNNING_TOTAL, &[]);
    let load = || Model::builder(module.clone()).device(&device).build().unwrap();
    let [first, second] = [load(), load()].map(|model| model.function("accumulate").unwrap());
    let tens = vector(&device, &[10.0; 4]);
    let earlier = first.call(std::slice::from_ref(&tens)).unwrap();
    assert_eq!(call(&first, &[&tens]), [21.0, 22.0, 23.0, 24.0]);
    assert_eq!(call(&second, &[&tens]), [11.0, 12.0, 13.0, 14.0]);
    assert_eq!(earlier[0].to_vec::<f32>().unwrap(), [11.0, 12.0, 13.0, 14.0]);
}

fn a_read_only_input_is_never_written(device: Device) {
    // The compiler accumulates in the memory of `%sum`.
    let source = "
        func.func @add_square(%a: tensor<2x2xf32>, %sum: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %new = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%sum : tensor<2x2xf32>) -> tensor<2x2xf32>
          return %new : tensor<2x2xf32>
        }";
    let add_square = function(&device, source, &[]);
    let a = Tensor::from_slice(&device, &[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    // The input is aligned, so that a CPU device imports it in place instead of copying it.
    let memory = Bytes::from(10f32.to_le_bytes().repeat(32));
    let tens = memory.slice(memory.as_ptr().align_offset(64)..).slice(..16);
    let sum =
        Tensor::from_buffer(device.import(&tens).unwrap(), ElementType::F32, &[2, 2]).unwrap();
    for _ in 0..2 {
        assert_eq!(call(&add_square, &[&a, &sum]), [17.0, 20.0, 25.0, 32.0]);
    }
    assert_eq!(tens, 10f32.to_le_bytes().repeat(4));
}

fn scalars_and_tensors_pass_together(device: Device) {
    let source = "
        func.func @scale(%a: tensor<4xf32>, %by: f32, %n: i32, %wide: i64) -> (i64, tensor<4xf32>, i32) {
          %factors = flow.tensor.splat %by : tensor<4xf32>
          %scaled = arith.mulf %a, %factors : tensor<4xf32>
          %twice = arith.addi %n, %n : i32
          %square = arith.muli %wide, %wide : i64
          return %square, %scaled, %twice : i64, tensor<4xf32>, i32
        }";
    let scale = function(&device, source, &[]);
    assert_eq!(scale.signature().to_string(), "scale(4xf32, f32, i32, i64) -> (i64, 4xf32, i32)");
    let a = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
    let inputs = [a.into(), 0.5f32.into(), (-21).into(), (1i64 << 20).into()];
    let outputs = scale.call_values(&inputs).unwrap();
    assert!(
        matches!(outputs[..], [Value::I64(0x100_0000_0000), _, Value::I32(-42)]),
        "{outputs:?}"
    );
    assert_eq!(floats(&outputs[1]), [0.5, 1.0, 1.5, 2.0]);
}

fn lists_pass_in_and_out(device: Device) {
    let source = "
        func.func @and_double(%list: !util.list<!hal.buffer_view>) -> !util.list<!hal.buffer_view> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c2 = arith.constant 2 : index
          %view = util.list.get %list[%c0] : !util.list<!hal.buffer_view>
          %a = hal.tensor.import %view : !hal.buffer_view -> tensor<2xf32>
          %double = arith.addf %a, %a : tensor<2xf32>
          %new = hal.tensor.export %double : tensor<2xf32> -> !hal.buffer_view
          util.list.resize %list, %c2 : !util.list<!hal.buffer_view>
          util.list.set %list[%c1], %new : !util.list<!hal.buffer_view>
          return %list : !util.list<!hal.buffer_view>
        }";
    let input = Value::List(vec![vector(&device, &[3.0, 4.0]).into()]);
    let outputs = function(&device, source, &[]).call_values(&[input]).unwrap();
    let [Value::List(items)] = &outputs[..] else { panic!("{outputs:?}") };
    assert_eq!(items.iter().map(floats).collect::<Vec<_>>(), [[3.0, 4.0], [6.0, 8.0]]);
}

fn an_output_goes_to_the_callers_storage(device: Device) {
    let source = "
        func.func @double(%a: tensor<2xf32>, %to: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<2xf32> {
          %double = arith.addf %a, %a : tensor<2xf32>
          return %double : tensor<2xf32>
        }";
    let storage = device.allocate(MemoryKind::Device, 8).unwrap();
    let inputs = [vector(&device, &[3.0, 4.0]).into(), storage.clone().into()];
    let outputs = function(&device, source, &[]).call_values(&inputs).unwrap();
    assert_eq!(floats(&outputs[0]), [6.0, 8.0]);
    assert_eq!(storage.to_vec().unwrap(), [6f32.to_le_bytes(), 8f32.to_le_bytes()].concat());
}

fn control_flow_follows_values_on_the_device(device: Device) {
    let source = "
        func.func @double_until_100(%start: tensor<2xf32>) -> tensor<2xf32> {
          %c0 = arith.constant 0 : index
          %limit = arith.constant 100.0 : f32
          %end = scf.while (%a = %start) : (tensor<2xf32>) -> tensor<2xf32> {
            %first = tensor.extract %a[%c0] : tensor<2xf32>
            %below = arith.cmpf olt, %first, %limit : f32
            scf.condition(%below) %a : tensor<2xf32>
          } do {
          ^body(%a: tensor<2xf32>):
            %double = arith.addf %a, %a : tensor<2xf32>
            scf.yield %double : tensor<2xf32>
          }
          return %end : tensor<2xf32>
        }";
    let double = function(&device, source, &[]);
    assert_eq!(call(&double, &[&vector(&device, &[1.0, 3.0])]), [128.0, 384.0]);
    assert_eq!(call(&double, &[&vector(&device, &[60.0, 1.0])]), [120.0, 2.0]);
    assert_eq!(call(&double, &[&vector(&device, &[100.0, 7.0])]), [100.0, 7.0]);
}

fn an_outputs_shape_follows_values_on_the_device(device: Device) {
    let source = "
        func.func @first(%a: tensor<4xf32>, %count: tensor<i32>) -> tensor<?xf32> {
          %n = tensor.extract %count[] : tensor<i32>
          %len = arith.index_cast %n : i32 to index
          %part = tensor.extract_slice %a[1] [%len] [1] : tensor<4xf32> to tensor<?xf32>
          return %part : tensor<?xf32>
        }";
    let first = function(&device, source, &[]);
    let a = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
    for count in [2, 3, 1] {
        let count_tensor = Tensor::from_slice(&device, &[], &[count]).unwrap();
        assert_eq!(call(&first, &[&a, &count_tensor]), [2.0, 3.0, 4.0][..count as usize]);
    }
}

fn fills_and_copies_build_a_tensor(device: Device) {
    let source = "
        func.func @frame(%a: tensor<3xi8>, %b: tensor<2xi64>) -> (tensor<9xi8>, tensor<5xi64>) {
          %sevens = arith.constant dense<7> : tensor<9xi8>
          %narrow = tensor.insert_slice %a into %sevens[1] [3] [1] : tensor<3xi8> into tensor<9xi8>
          %large = arith.constant dense<4294967298> : tensor<5xi64>
          %wide = tensor.insert_slice %b into %large[2] [2] [1] : tensor<2xi64> into tensor<5xi64>
          return %narrow, %wide : tensor<9xi8>, tensor<5xi64>
        }";
    let a = Tensor::from_slice(&device, &[3], &[1i8, -2, 3]).unwrap();
    let b = Tensor::from_slice(&device, &[2], &[-1i64, 5]).unwrap();
    let outputs = function(&device, source, &[]).call(&[a, b]).unwrap();
    assert_eq!(outputs[0].to_vec::<i8>().unwrap(), [7, 1, -2, 3, 7, 7, 7, 7, 7]);
    const LARGE: i64 = 4_294_967_298;
    assert_eq!(outputs[1].to_vec::<i64>().unwrap(), [LARGE, LARGE, -1, 5, LARGE]);
}

fn the_main_module_calls_a_library(device: Device) {
    let library = module(&device, &format!("module @maths {{ {ADD} }}"), &[]);
    let source = "
        func.func private @maths.add(tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
        func.func @triple(%a: tensor<4xf32>) -> tensor<4xf32> {
          %double = arith.addf %a, %a : tensor<4xf32>
          %triple = call @maths.add(%double, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
          return %triple : tensor<4xf32>
        }";
    let model = builder(&device, source, &[]).library(library).build().unwrap();
    let a = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
    assert_eq!(call(&model.only_function().unwrap(), &[&a]), [3.0, 6.0, 9.0, 12.0]);
}

fn threads_share_a_model(device: Device) {
    let add = function(&device, ADD, &[]);
    std::thread::scope(|scope| {
        for thread in 0..8u8 {
            let add = &add;
            let device = &device;
            scope.spawn(move || {
                let base = f32::from(thread) * 1000.0;
                let input = vector(device, &[0.0; 4]);
                for round in (0..50u8).map(f32::from) {
                    input.buffer().write(0, &base.to_le_bytes().repeat(4)).unwrap();
                    assert_eq!(
                        call(add, &[&input, &vector(device, &[round; 4])]),
                        [base + round; 4]
                    );
                }
            });
        }
    });
}

fn outputs_outlive_their_model(device: Device) {
    let ones = vector(&device, &[1.0; 4]);
    let outputs = function(&device, RUNNING_TOTAL, &[]).call(&[ones]).unwrap();
    drop(device);
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0, 3.0, 4.0, 5.0]);
}

fn tensors_move_between_devices_and_files(device: Device) {
    let dir = trunnion_testkit::run_python(
        "
        import numpy as np
        a = np.arange(6, dtype='f4').reshape(2, 3)
        np.save('fortran.npy', np.asfortranarray(a))
        np.save('squares.npy', a * a)
        ",
    );
    let read = |name| std::fs::read(dir.path().join(name)).unwrap();
    let other = Device::open("local-sync").unwrap();
    let input = Tensor::from_npy(&other, read("fortran.npy")).unwrap().copy_to(&device).unwrap();
    let outputs = function(&device, SQUARE_ANY, &[]).call(&[input]).unwrap();
    assert_eq!(outputs[0].to_npy().unwrap(), read("squares.npy"));
}
