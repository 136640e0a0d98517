//! Many threads that share one model. The long runs, on the CPU, are in `tests/endurance.rs`.

use std::thread;

use trunnion::{Device, ErrorKind, Value};

use crate::{assert_rejected, call, cases, floats, function, vector};

cases![
    sixteen_threads_lose_no_update,
    calls_that_run_out_of_memory_do_not_affect_others,
    state_outlasts_a_call_that_runs_out_of_memory
];

const THREADS: u8 = 16;

/// Runs `work` on [`THREADS`] threads, passing each its index, and returns the results.
fn on_each_thread<T: Send>(work: impl Fn(f32) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |index: u8| {
            let work = &work;
            scope.spawn(move || work(index.into()))
        };
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn sixteen_threads_lose_no_update(device: Device) {
    const CALLS: u16 = 25;
    for flags in [&[][..], &["--iree-execution-model=async-external"]] {
        let accumulate = function(&device, crate::RUNNING_TOTAL, flags);
        let seen = on_each_thread(|_| {
            let ones = vector(&device, &[1.0; 4]);
            Vec::from_iter((0..CALLS).map(|_| call(&accumulate, &[&ones])))
        });
        let mut seen = seen.concat();
        seen.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let counts = (1..=CALLS * u16::from(THREADS)).map(f32::from);
        assert_eq!(seen, Vec::from_iter(counts.map(|n| [n + 1.0, n + 2.0, n + 3.0, n + 4.0])));
    }
}

fn calls_that_run_out_of_memory_do_not_affect_others(device: Device) {
    // The function has already queued work and holds memory when its oversized allocation fails.
    let source = "
        func.func @repeat(%a: tensor<4xf32>, %count: i64) -> (tensor<4xf32>, tensor<?xf32>) {
          %c0 = arith.constant 0 : index
          %double = arith.addf %a, %a : tensor<4xf32>
          %first = tensor.extract %double[%c0] : tensor<4xf32>
          %len = arith.index_cast %count : i64 to index
          %many = flow.tensor.splat %first : tensor<?xf32>{%len}
          return %double, %many : tensor<4xf32>, tensor<?xf32>
        }";
    for flags in [&[][..], &["--iree-execution-model=async-external"]] {
        let repeat = function(&device, source, flags);
        let held_after_rounds = |rounds| {
            on_each_thread(|value| {
                let a = Value::from(vector(&device, &[value; 4]));
                for _ in 0..rounds {
                    let too_many = repeat.call_values(&[a.clone(), (1i64 << 50).into()]);
                    assert_rejected(too_many, ErrorKind::OutOfMemory, &["cannot allocate"]);
                    let outputs = repeat.call_values(&[a.clone(), 3i64.into()]).unwrap();
                    assert_eq!(floats(&outputs[1]), [2.0 * value; 3]);
                }
            });
            device.wait_idle().unwrap();
            device.statistics().bytes_in_use
        };
        assert_eq!(held_after_rounds(1), held_after_rounds(3));
    }
}

fn state_outlasts_a_call_that_runs_out_of_memory(device: Device) {
    let source = "
        util.global private mutable @total = dense<1.0> : tensor<4xf32>
        func.func @double(%count: i64) -> (tensor<4xf32>, tensor<?xf32>) {
          %old = util.global.load @total : tensor<4xf32>
          %new = arith.addf %old, %old : tensor<4xf32>
          util.global.store %new, @total : tensor<4xf32>
          %len = arith.index_cast %count : i64 to index
          %seven = arith.constant 7.0 : f32
          %sevens = flow.tensor.splat %seven : tensor<?xf32>{%len}
          return %new, %sevens : tensor<4xf32>, tensor<?xf32>
        }";
    for flags in [&[][..], &["--iree-execution-model=async-external"]] {
        let double = function(&device, source, flags);
        for expected in [2.0, 4.0, 8.0] {
            assert_eq!(floats(&double.call_values(&[3i64.into()]).unwrap()[0]), [expected; 4]);
            let too_many = double.call_values(&[(1i64 << 50).into()]);
            assert_rejected(too_many, ErrorKind::OutOfMemory, &["cannot allocate"]);
        }
    }
}
