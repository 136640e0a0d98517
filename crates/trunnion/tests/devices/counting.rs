//! The heap allocations of a warm call to a model with static shapes.

use trunnion::{Device, Function, MemoryKind, Tensor, Value};
use trunnion_testkit::CountingAllocator;

use crate::{ADD, cases, floats, function, vector};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

cases![
    a_call_allocates_only_its_results,
    temporaries_and_many_inputs_allocate_nothing,
    state_and_caller_storage_allocate_nothing,
];

const CALLS: u64 = 10;
/// A result needs three allocations: the tensor, its buffer, and the vector of results.
const FOR_ONE_RESULT: u64 = 3;

/// Asserts that warm calls average at most `most` allocations on this thread. Returns the last
/// result of one further call.
#[track_caller]
fn assert_allocates(
    device: &Device,
    function: &Function,
    inputs: &[Value],
    most: u64,
) -> Option<Value> {
    let call = || {
        let result = function.call_values(inputs).unwrap().pop();
        // A call does not wait for its update of the model's state, and a driver may allocate more
        // as the work in flight grows.
        device.wait_idle().unwrap();
        result
    };
    (0..CALLS).for_each(|_| drop(call()));
    let ((), allocations) = ALLOCATOR.on_this_thread(|| (0..CALLS).for_each(|_| drop(call())));
    assert!(allocations.count <= most * CALLS, "{allocations:?} in {CALLS} calls");
    call()
}

fn a_call_allocates_only_its_results(device: Device) {
    let inputs = [1.0, 2.0].map(|x| vector(&device, &[x; 4]).into());
    for flags in [&[][..], &["--iree-execution-model=async-external"]] {
        let sum =
            assert_allocates(&device, &function(&device, ADD, flags), &inputs, FOR_ONE_RESULT);
        assert_eq!(floats(&sum.unwrap()), [3.0; 4]);
    }
}

fn temporaries_and_many_inputs_allocate_nothing(device: Device) {
    const COUNT: u8 = 40;
    let kind = "tensor<1x1x1x1x4xf32>";
    let shape = [1, 1, 1, 1, 4];
    let parameters: Vec<_> = (0..COUNT).map(|i| format!("%x{i}: {kind}")).collect();
    let mut source = format!("func.func @sum({}) -> tensor<4xf32> {{\n", parameters.join(", "));
    let mut total = "%x0".to_owned();
    for i in 1..COUNT {
        source += &format!("%s{i} = arith.addf {total}, %x{i} : {kind}\n");
        source += &format!("%t{i} = util.optimization_barrier %s{i} : {kind}\n");
        total = format!("%t{i}");
    }
    source += &format!(
        "%flat = tensor.collapse_shape {total} [[0, 1, 2, 3, 4]] : {kind} into tensor<4xf32>
         return %flat : tensor<4xf32> }}"
    );
    let input = |i| Tensor::from_slice(&device, &shape, &[f32::from(i); 4]).unwrap().into();
    let inputs: Vec<_> = (0..COUNT).map(input).collect();
    let sum = assert_allocates(&device, &function(&device, &source, &[]), &inputs, FOR_ONE_RESULT);
    assert_eq!(floats(&sum.unwrap()), [780.0; 4]);
}

fn state_and_caller_storage_allocate_nothing(device: Device) {
    let source = "
        util.global private mutable @total = dense<1.0> : tensor<4xf32>
        func.func @gather(%a: tensor<4xf32>) {
          %old = util.global.load @total : tensor<4xf32>
          %new = arith.addf %old, %a : tensor<4xf32>
          util.global.store %new, @total : tensor<4xf32>
          return
        }
        func.func @double(%to: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<4xf32> {
          %total = util.global.load @total : tensor<4xf32>
          %double = arith.addf %total, %total : tensor<4xf32>
          return %double : tensor<4xf32>
        }";
    let model = crate::builder(&device, source, &[]).build().unwrap();
    assert_allocates(
        &device,
        &model.function("gather").unwrap(),
        &[vector(&device, &[1.0; 4]).into()],
        0,
    );
    let storage = device.allocate(MemoryKind::Device, 16).unwrap().into();
    let double =
        assert_allocates(&device, &model.function("double").unwrap(), &[storage], FOR_ONE_RESULT);
    assert_eq!(floats(&double.unwrap()), [2.0 * (2 * CALLS + 2) as f32; 4]);
}
