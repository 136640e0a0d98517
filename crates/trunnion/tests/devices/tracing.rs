//! Traces of model calls, and of work that is submitted directly to a device.

use std::time::Duration;

use trunnion::{Device, ErrorKind, MemoryKind, Profile, Tensor, Trace};

use crate::{ADD, SQUARE_ANY, assert_rejected, builder, call, cases, function, vector};

cases![
    a_trace_has_each_dispatch_and_changes_no_result,
    a_trace_can_start_with_the_load,
    a_device_is_in_one_trace_at_a_time,
    a_trace_can_end_with_work_in_flight,
    a_tensor_is_copied_within_its_device_without_the_host,
];

/// Three dispatches: one kernel runs once, and another runs twice.
const THREE_STEPS: &str = "
    func.func @steps(%a: tensor<4xf32>) -> tensor<4xf32> {
      %0 = arith.mulf %a, %a : tensor<4xf32>
      %1 = util.optimization_barrier %0 : tensor<4xf32>
      %2 = arith.addf %1, %1 : tensor<4xf32>
      %3 = util.optimization_barrier %2 : tensor<4xf32>
      %4 = arith.addf %3, %3 : tensor<4xf32>
      return %4 : tensor<4xf32>
    }";

fn start_trace(device: &Device) -> Trace {
    let trace = Trace::new();
    trace.watch(device).unwrap();
    trace
}

fn dispatches(profile: &Profile) -> u64 {
    assert_eq!(profile.omission(), None);
    profile.kernels().iter().map(|kernel| kernel.dispatches).sum()
}

fn count(profile: &Profile, name: &str) -> usize {
    let mut json = Vec::new();
    profile.write_json(&mut json).unwrap();
    String::from_utf8(json).unwrap().matches(&format!("\"name\":\"{name}\"")).count()
}

fn a_trace_has_each_dispatch_and_changes_no_result(device: Device) {
    let steps = function(&device, THREE_STEPS, &[]);
    let run = |x: f32| assert_eq!(call(&steps, &[&vector(&device, &[x; 4])]), [4.0 * x * x; 4]);
    run(1.0);
    let trace = start_trace(&device);
    [2.0, 3.0, 4.0].into_iter().for_each(run);
    let profile = trace.finish();
    run(5.0);

    assert_eq!((profile.calls().len(), dispatches(&profile)), (3, 9));
    let kernels = profile.kernels();
    let mut counts: Vec<_> = kernels.iter().map(|kernel| kernel.dispatches).collect();
    counts.sort_unstable();
    assert_eq!(counts, [3, 6]);
    for location in kernels.iter().map(|kernel| kernel.location.as_ref().unwrap()) {
        assert!(location.file.ends_with(".mlir") && (2..=7).contains(&location.line), "{location}");
    }
    assert!(kernels.iter().all(|kernel| kernel.name.starts_with("steps_dispatch_")), "{kernels:?}");
    assert!(kernels.is_sorted_by(|a, b| a.total >= b.total));
    assert!(profile.time_in_dispatches() > Duration::ZERO);
    assert!(profile.time_in_dispatches() <= kernels.iter().map(|kernel| kernel.total).sum());
    assert_eq!(count(&profile, "steps"), 3);
    assert!(count(&profile, "allocate") >= 6 && count(&profile, "free") >= 6);
}

fn a_trace_can_start_with_the_load(device: Device) {
    let trace = Trace::new();
    let model = builder(&device, SQUARE_ANY, &[]).trace(&trace).build().unwrap();
    let matrix = Tensor::from_slice(&device, &[1, 2], &[3f32, 4.0]).unwrap();
    assert_eq!(call(&model.only_function().unwrap(), &[&matrix]), [9.0, 16.0]);
    drop(model);
    let profile = trace.finish();
    assert_eq!(dispatches(&profile), 1);
    assert_eq!(["load model", "load executable"].map(|name| count(&profile, name)), [1, 1]);
}

fn a_device_is_in_one_trace_at_a_time(device: Device) {
    let first = start_trace(&device);
    first.watch(&device).unwrap();
    assert_rejected(Trace::new().watch(&device), ErrorKind::InvalidArgument, &["another trace"]);
    device.allocate(MemoryKind::Device, 1).unwrap();
    drop(first);
    assert_eq!(count(&start_trace(&device).finish(), "allocate"), 0);
}

fn a_trace_can_end_with_work_in_flight(device: Device) {
    let add = function(&device, ADD, &["--iree-execution-model=async-external"]);
    let one = vector(&device, &[1.0; 4]);
    for is_finished in [true, false] {
        let trace = start_trace(&device);
        let mut total = one.clone().into();
        for _ in 0..20 {
            total = add.enqueue(&[total, one.clone().into()], &[], &[]).unwrap().remove(0);
        }
        if is_finished {
            assert_eq!(dispatches(&trace.finish()), 20);
        } else {
            drop(trace);
        }
        assert_eq!(crate::floats(&total), [21.0; 4]);
    }
}

fn a_tensor_is_copied_within_its_device_without_the_host(device: Device) {
    let original = vector(&device, &[1.0, 2.0, 3.0]);
    let trace = start_trace(&device);
    let copy = original.copy_to(&device).unwrap();
    let profile = trace.finish();
    assert_eq!(["submit", "read", "write"].map(|name| count(&profile, name)), [1, 0, 0]);

    original.buffer().write(0, &[0; 12]).unwrap();
    let on_cpu = copy.copy_to(&Device::open("local-sync").unwrap()).unwrap();
    assert_eq!(on_cpu.copy_to(&device).unwrap().to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0]);
    assert_eq!(vector(&device, &[]).copy_to(&device).unwrap().shape(), [0]);
}
