//! The memory, graphs and executables that calls use, as the device's statistics report them.

use trunnion::{Device, Statistics, Tensor};

use crate::{ADD, RUNNING_TOTAL, SQUARE_ANY, call, cases, function, vector};

cases![
    repeated_calls_hold_no_more_memory,
    repeated_calls_reuse_one_graph,
    a_dropped_model_frees_its_memory,
    two_models_share_their_executables,
    temporaries_are_reused_within_a_call,
];

fn repeated_calls_hold_no_more_memory(device: Device) {
    let row = vector(&device, &[1.0; 4]);
    let matrix = Tensor::from_slice(&device, &[2, 2], &[1f32; 4]).unwrap();
    let programs =
        [(ADD, vec![row.clone(); 2]), (RUNNING_TOTAL, vec![row]), (SQUARE_ANY, vec![matrix])];
    for (source, inputs) in programs {
        let function = function(&device, source, &[]);
        let held_after = |calls| {
            (0..calls).for_each(|_| drop(function.call(&inputs).unwrap()));
            let Statistics { bytes_in_use, native_allocations, .. } = device.statistics();
            (bytes_in_use, native_allocations)
        };
        assert_eq!(held_after(10), held_after(1000));
    }
}

/// Guards against the problems reported in iree-org/iree#20095 and ggml-org/llama.cpp#9017.
fn repeated_calls_reuse_one_graph(device: Device) {
    let source = "
        func.func @quadruple(%a: tensor<4xf32>) -> tensor<4xf32> {
          %double = arith.addf %a, %a : tensor<4xf32>
          %apart = util.optimization_barrier %double : tensor<4xf32>
          %quadruple = arith.addf %apart, %apart : tensor<4xf32>
          return %quadruple : tensor<4xf32>
        }";
    let quadruple = function(&device, source, &[]);
    let inputs: Vec<_> = (0..7u8).map(|value| vector(&device, &[value.into(); 4])).collect();
    let run =
        |index: usize| assert_eq!(call(&quadruple, &[&inputs[index]]), [4.0 * index as f32; 4]);
    (0..3).for_each(run);
    let warm = device.statistics();
    (0..1000).for_each(|round| run(round % inputs.len()));
    assert_eq!(device.statistics().graphs_built, warm.graphs_built);

    run(0);
    let settled = device.statistics();
    (0..100).for_each(|_| run(0));
    assert_eq!(device.statistics().graph_nodes_updated, settled.graph_nodes_updated);
}

fn a_dropped_model_frees_its_memory(device: Device) {
    call(&function(&device, RUNNING_TOTAL, &[]), &[&vector(&device, &[1.0; 4])]);
    device.wait_idle().unwrap();
    let Statistics { bytes_in_use, bytes_reserved, .. } = device.statistics();
    assert_eq!((bytes_in_use, bytes_reserved), (0, 0));
}

fn two_models_share_their_executables(device: Device) {
    let _both = [function(&device, ADD, &[]), function(&device, ADD, &[])];
    assert_eq!(device.statistics().executables_loaded, 1);
}

fn temporaries_are_reused_within_a_call(device: Device) {
    let source = "
        func.func @count_up(%start: tensor<?xf32>, %rounds: i32) -> tensor<?xf32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %n = arith.index_cast %rounds : i32 to index
          %end = scf.for %i = %c0 to %n step %c1 iter_args(%a = %start) -> tensor<?xf32> {
            %next = arith.addf %a, %start : tensor<?xf32>
            scf.yield %next : tensor<?xf32>
          }
          return %end : tensor<?xf32>
        }";
    const LEN: usize = 10 << 20;
    // A driver may preallocate its pools, which would count towards `bytes_reserved`.
    device.trim().unwrap();
    let ones = vector(&device, &vec![1.0; LEN / 4]);
    let outputs = function(&device, source, &[]).call_values(&[ones.into(), 40.into()]).unwrap();
    assert!(device.statistics().bytes_reserved <= 6 * LEN as u64, "{:?}", device.statistics());
    assert!(crate::floats(&outputs[0]).iter().all(|&element| element == 41.0));
}
