//! Calls that are ordered by semaphores.

use std::time::Duration;

use trunnion::{Device, Error, ErrorKind, Semaphore, Value};

use crate::{
    ADD, RUNNING_TOTAL, SQUARE_ANY, assert_rejected, call, cases, floats, function, vector,
};

cases![
    a_fenced_function_can_simply_be_called,
    a_fenced_call_is_queued_before_its_inputs_are_ready,
    a_misaligned_input_is_copied_after_the_waits,
    queued_calls_keep_their_state_in_order,
    state_stays_in_order_after_a_call_that_signals_nothing,
    state_outlasts_the_failure_of_a_semaphore_that_it_signalled,
    a_failed_wait_fails_the_signal,
    a_rejected_call_fails_the_signal,
    a_synchronous_function_can_be_queued,
];

const FENCED: &[&str] = &["--iree-execution-model=async-external"];

fn a_fenced_function_can_simply_be_called(device: Device) {
    let add = function(&device, ADD, FENCED);
    assert!(add.signature().is_fenced());
    assert_eq!(add.signature().to_string(), "add(4xf32, 4xf32) -> 4xf32");
    let a = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
    assert_eq!(call(&add, &[&a, &a]), [2.0, 4.0, 6.0, 8.0]);
}

fn a_fenced_call_is_queued_before_its_inputs_are_ready(device: Device) {
    let square = function(&device, SQUARE_ANY, FENCED);
    let input = trunnion::Tensor::from_slice(&device, &[1, 2], &[0f32, 0.0]).unwrap();
    let steps = Semaphore::new(0);
    let mut outputs = vec![Value::from(input.clone())];
    for step in 1..=3 {
        outputs = square.enqueue(&outputs, &[steps.at(step)], &[steps.at(step + 1)]).unwrap();
    }
    let waited = steps.wait_timeout(2, Duration::from_millis(5));
    assert_rejected(waited, ErrorKind::TimedOut, &[]);

    input.buffer().write(0, &[2f32.to_le_bytes(), 3f32.to_le_bytes()].concat()).unwrap();
    steps.signal(1).unwrap();
    steps.wait(4).unwrap();
    assert_eq!(floats(&outputs[0]), [256.0, 6561.0]);
}

fn a_misaligned_input_is_copied_after_the_waits(device: Device) {
    let source = "
        func.func @tail(%whole: !hal.buffer) -> !hal.buffer_view {
          %c4 = arith.constant 4 : index
          %c16 = arith.constant 16 : index
          %type = hal.element_type<f32> : i32
          %dense = hal.encoding_type<dense_row_major> : i32
          %view = hal.buffer_view.create buffer(%whole : !hal.buffer)[%c4, %c16] shape([%c4]) type(%type) encoding(%dense) : !hal.buffer_view
          return %view : !hal.buffer_view
        }";
    let whole = device.upload(&[0; 20]).unwrap();
    let tail = function(&device, source, &[]).call_values(&[whole.clone().into()]).unwrap();
    let steps = Semaphore::new(0);
    let inputs = [tail[0].clone(), vector(&device, &[1.0; 4]).into()];
    let add = function(&device, ADD, FENCED);
    let outputs = add.enqueue(&inputs, &[steps.at(1)], &[steps.at(2)]).unwrap();
    whole.write(0, &[1f32, 2.0, 3.0, 4.0, 5.0].map(f32::to_le_bytes).concat()).unwrap();
    steps.signal(1).unwrap();
    steps.wait(2).unwrap();
    assert_eq!(floats(&outputs[0]), [3.0, 4.0, 5.0, 6.0]);
}

fn queued_calls_keep_their_state_in_order(device: Device) {
    let accumulate = function(&device, RUNNING_TOTAL, FENCED);
    let go = Semaphore::new(0);
    let ones = [vector(&device, &[1.0; 4]).into()];
    let queue = |_| {
        let done = Semaphore::new(0);
        (accumulate.enqueue(&ones, &[go.at(1)], &[done.at(1)]).unwrap(), done)
    };
    let calls: Vec<_> = (0..100).map(queue).collect();
    go.signal(1).unwrap();
    for ((outputs, done), count) in calls.iter().zip(1u8..) {
        done.wait(1).unwrap();
        assert_eq!(floats(&outputs[0]), [1.0, 2.0, 3.0, 4.0].map(|start| start + f32::from(count)));
    }
}

fn state_stays_in_order_after_a_call_that_signals_nothing(device: Device) {
    let accumulate = function(&device, RUNNING_TOTAL, FENCED);
    let steps = Semaphore::new(0);
    let tens = [vector(&device, &[10.0; 4]).into()];
    accumulate.enqueue(&tens, &[steps.at(1)], &[]).unwrap();
    let outputs = accumulate.enqueue(&tens, &[], &[steps.at(2)]).unwrap();
    steps.signal(1).unwrap();
    steps.wait(2).unwrap();
    assert_eq!(floats(&outputs[0]), [21.0, 22.0, 23.0, 24.0]);
}

fn state_outlasts_the_failure_of_a_semaphore_that_it_signalled(device: Device) {
    let accumulate = function(&device, RUNNING_TOTAL, FENCED);
    let steps = Semaphore::new(0);
    let tens = vector(&device, &[10.0; 4]);
    accumulate.enqueue(&[tens.clone().into()], &[], &[steps.at(1)]).unwrap();
    let rejected = accumulate.enqueue(&[vector(&device, &[1.0]).into()], &[], &[steps.at(2)]);
    assert_rejected(rejected, ErrorKind::InvalidArgument, &["1xf32"]);
    assert_eq!(call(&accumulate, &[&tens]), [21.0, 22.0, 23.0, 24.0]);
}

fn a_failed_wait_fails_the_signal(device: Device) {
    let add = function(&device, ADD, FENCED);
    let ready = Semaphore::new(0);
    let done = Semaphore::new(0);
    let a = vector(&device, &[1.0; 4]);
    add.enqueue(&[a.clone().into(), a.clone().into()], &[ready.at(1)], &[done.at(1)]).unwrap();
    ready.fail(Error::new(ErrorKind::Io, "the camera is gone"));
    assert_rejected(done.wait(1), ErrorKind::Io, &["the camera is gone"]);
    assert_eq!(call(&add, &[&a, &a]), [2.0; 4]);
}

fn a_rejected_call_fails_the_signal(device: Device) {
    for flags in [FENCED, &[]] {
        let done = Semaphore::new(0);
        let short = Value::from(vector(&device, &[1.0; 3]));
        let queued =
            function(&device, ADD, flags).enqueue(&[short.clone(), short], &[], &[done.at(1)]);
        assert_rejected(queued, ErrorKind::InvalidArgument, &["3xf32"]);
        assert_rejected(done.wait(1), ErrorKind::InvalidArgument, &["3xf32"]);
    }
}

fn a_synchronous_function_can_be_queued(device: Device) {
    let add = function(&device, ADD, &[]);
    let steps = Semaphore::new(0);
    let a = vector(&device, &[0.0; 4]);
    let outputs = std::thread::scope(|scope| {
        let inputs = [a.clone().into(), a.clone().into()];
        let add = &add;
        let steps = &steps;
        let caller = scope.spawn(move || add.enqueue(&inputs, &[steps.at(1)], &[steps.at(2)]));
        a.buffer().write(0, &5f32.to_le_bytes().repeat(4)).unwrap();
        steps.signal(1).unwrap();
        caller.join().unwrap().unwrap()
    });
    assert_eq!(steps.query().unwrap(), 2);
    assert_eq!(floats(&outputs[0]), [10.0; 4]);
}
