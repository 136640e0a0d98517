//! A call changes neither its inputs nor earlier results, even in a module that comes straight from
//! `iree-compile` and so has none of trunnion's metadata.

use trunnion::{Device, ErrorKind, Model, Semaphore, Tensor, Value};

use crate::{ADD, assert_rejected, builder, call, cases, floats, function, vector};

cases![
    an_input_that_the_compiler_overwrites_keeps_its_values,
    a_queued_call_copies_its_input_after_the_waits,
    a_donated_input_is_updated_in_place,
    a_tensor_that_is_passed_twice_is_not_written_while_it_is_read,
    declared_writes_reach_the_caller,
    a_tensor_that_torch_code_mutates_is_written_in_place,
    results_share_no_memory_with_inputs_or_each_other,
    state_shares_no_memory_with_inputs_or_results,
    an_input_that_a_gpu_only_reads_is_not_copied,
    a_result_never_exceeds_its_buffer,
    a_failed_check_is_the_callers_error_and_the_model_works_afterwards,
];

const SOURCE: &str = include_str!("isolation.mlir");

const FENCED: &[&str] = &["--iree-execution-model=async-external"];
/// With these flags, command buffers bind their buffers statically and have no slots.
const DIRECT: &[&str] = &["--iree-hal-indirect-command-buffers=false"];

fn model(device: &Device, flags: &[&str]) -> Model {
    builder(device, SOURCE, flags).build().unwrap()
}

fn matrix(device: &Device, elements: [f32; 4]) -> Tensor {
    Tensor::from_slice(device, &[2, 2], &elements).unwrap()
}

fn read(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn overwrite(tensor: &Tensor) {
    tensor.buffer().write(0, &vec![0; tensor.buffer().len()]).unwrap();
}

fn an_input_that_the_compiler_overwrites_keeps_its_values(device: Device) {
    for flags in [&[], FENCED, DIRECT] {
        let model = model(&device, flags);
        let [accumulate, patch] = ["accumulate", "patch"].map(|name| model.function(name).unwrap());
        let a = matrix(&device, [1.0, 2.0, 3.0, 4.0]);
        let sum = matrix(&device, [10.0; 4]);
        let first = accumulate.call(&[a.clone(), sum.clone()]).unwrap();
        assert_eq!(call(&accumulate, &[&sum, &sum]), [210.0; 4]);
        assert_eq!(read(&first[0]), [17.0, 20.0, 25.0, 32.0]);
        assert_eq!(read(&sum), [10.0; 4]);

        let x = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
        assert_eq!(call(&patch, &[&x, &vector(&device, &[7.0, 8.0])]), [2.0, 4.0, 14.0, 16.0]);
        assert_eq!(read(&x), [1.0, 2.0, 3.0, 4.0]);
    }
}

fn a_queued_call_copies_its_input_after_the_waits(device: Device) {
    let accumulate = model(&device, FENCED).function("accumulate").unwrap();
    let ones = matrix(&device, [1.0; 4]);
    let sum = matrix(&device, [0.0; 4]);
    let steps = Semaphore::new(0);
    let inputs = [ones.into(), sum.clone().into()];
    let outputs = accumulate.enqueue(&inputs, &[steps.at(1)], &[steps.at(2)]).unwrap();
    sum.buffer().write(0, &5f32.to_le_bytes().repeat(4)).unwrap();
    steps.signal(1).unwrap();
    steps.wait(2).unwrap();
    assert_eq!((floats(&outputs[0]), read(&sum)), (vec![7.0; 4], vec![5.0; 4]));
}

fn a_donated_input_is_updated_in_place(device: Device) {
    for flags in [&[], FENCED] {
        let accumulate = model(&device, flags).function("accumulate").unwrap();
        let ones = matrix(&device, [1.0; 4]);
        let mut sum = matrix(&device, [0.0; 4]);
        let address = sum.buffer().address();
        for _ in 0..3 {
            sum = accumulate.call(&[ones.clone(), sum.donate()]).unwrap().remove(0);
        }
        assert_eq!((read(&sum), sum.buffer().address()), (vec![6.0; 4], address));
        // A result does not inherit the donation of the input whose memory it reuses.
        assert_eq!(call(&accumulate, &[&ones, &sum]), [8.0; 4]);
        assert_eq!(read(&sum), [6.0; 4]);
    }
}

fn a_tensor_that_is_passed_twice_is_not_written_while_it_is_read(device: Device) {
    let accumulate = model(&device, &[]).function("accumulate").unwrap();
    for donated in [[false, false], [false, true], [true, false], [true, true]] {
        let a = matrix(&device, [1.0, 2.0, 3.0, 4.0]);
        let inputs =
            donated.map(|is_donated| if is_donated { a.clone().donate() } else { a.clone() });
        assert_eq!(read(&accumulate.call(&inputs).unwrap()[0]), [8.0, 12.0, 18.0, 26.0]);
    }
}

fn declared_writes_reach_the_caller(device: Device) {
    let model = model(&device, &[]);
    let square_into = model.function("square_into").unwrap();
    let signature = square_into.signature();
    assert_eq!([0, 1].map(|index| signature.writes_input(index)), [false, true]);
    let a = matrix(&device, [1.0, 2.0, 3.0, 4.0]);
    let target = matrix(&device, [0.0; 4]);
    for target in [&target, &a] {
        square_into.call(&[a.clone(), target.clone()]).unwrap();
        assert_eq!(read(target), [7.0, 10.0, 15.0, 22.0]);
    }

    let both = model.function("into_both").unwrap().call(&[a.clone(), a.clone()]);
    assert_rejected(both, ErrorKind::InvalidArgument, &["inputs 0 and 1 share memory"]);
    let constant = device.import(&vec![0; 16].into()).unwrap();
    let constant = Tensor::from_buffer(constant, a.element_type(), a.shape()).unwrap();
    assert_rejected(square_into.call(&[a, constant]), ErrorKind::InvalidArgument, &["read-only"]);
}

fn a_tensor_that_torch_code_mutates_is_written_in_place(device: Device) {
    for flags in [&[][..], &["--iree-opt-level=O3"]] {
        let step = function(&device, include_str!("mutation.mlir"), flags);
        let written = [0, 1, 2].map(|index| step.signature().writes_input(index));
        assert_eq!(written, [true, false, true]);
        let [total, x, last] = [1.0, 3.0, 0.0].map(|value| vector(&device, &[value; 4]));
        assert_eq!(call(&step, &[&total, &x, &last]), [9.0; 4]);
        assert_eq!([&total, &x, &last].map(read), [[4.0; 4], [3.0; 4], [3.0; 4]]);
    }
}

fn results_share_no_memory_with_inputs_or_each_other(device: Device) {
    for flags in [&[], FENCED] {
        let x = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
        let repeat = model(&device, flags).function("repeat").unwrap();
        let results = repeat.call(std::slice::from_ref(&x)).unwrap();
        overwrite(&x);
        let same = [1.0, 2.0, 3.0, 4.0];
        let double = [2.0, 4.0, 6.0, 8.0];
        for (result, expected) in
            results.iter().zip([&same[..], &same, &same[2..], &double, &double])
        {
            assert_eq!(read(result), expected);
            overwrite(result);
        }
    }
}

fn state_shares_no_memory_with_inputs_or_results(device: Device) {
    for flags in [&[], FENCED] {
        let model = model(&device, flags);
        let [keep, kept, constant] =
            ["keep", "kept", "constant"].map(|name| model.function(name).unwrap());
        let x = vector(&device, &[1.0, 2.0, 3.0, 4.0]);
        keep.call(std::slice::from_ref(&x)).unwrap();
        overwrite(&x);
        for function in [&kept, &kept, &constant, &constant] {
            let result = function.call(&[]).unwrap().remove(0);
            assert_eq!(read(&result), [1.0, 2.0, 3.0, 4.0]);
            overwrite(&result);
        }
    }
}

fn an_input_that_a_gpu_only_reads_is_not_copied(device: Device) {
    let add = function(&device, ADD, &[]);
    let a = vector(&device, &[1.0; 4]);
    let submissions_for = |inputs: [Tensor; 2]| {
        let before = device.statistics().submissions;
        assert_eq!(read(&add.call(&inputs).unwrap()[0]), [2.0; 4]);
        device.statistics().submissions - before
    };
    let donated = [(); 2].map(|()| vector(&device, &[1.0; 4]).donate());
    let without_copies = submissions_for(donated);
    let plain = submissions_for([a.clone(), a]);
    // A CPU executable does not declare which bindings it writes, so its inputs are copied. The
    // host makes such small copies itself, without a submission.
    assert_eq!(plain, without_copies);
}

fn a_result_never_exceeds_its_buffer(device: Device) {
    let overstate = model(&device, &[]).function("overstate").unwrap();
    let outcome = overstate.call(&[vector(&device, &[1.0; 4])]);
    assert_rejected(outcome, ErrorKind::InvalidData, &["5xf32", "20 bytes", "16 bytes"]);
}

fn a_failed_check_is_the_callers_error_and_the_model_works_afterwards(device: Device) {
    for flags in [&[], FENCED] {
        let checked = model(&device, flags).function("checked").unwrap();
        let x = Value::from(vector(&device, &[1.0; 4]));
        let inputs =
            |status| [x.clone(), Tensor::from_slice(&device, &[], &[status]).unwrap().into()];
        let error = checked.call_values(&inputs(3)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert_eq!(error.to_string(), format!("calling {}: the ids are bad", checked.signature()));
        assert_rejected(checked.call_values(&inputs(13)), ErrorKind::Failed, &["the ids are bad"]);

        let done = Semaphore::new(0);
        checked.enqueue(&inputs(3), &[], &[done.at(1)]).unwrap_err();
        assert_rejected(done.wait(1), ErrorKind::InvalidArgument, &["the ids are bad"]);
        assert_eq!(floats(&checked.call_values(&inputs(0)).unwrap()[0]), [2.0; 4]);
    }
}
