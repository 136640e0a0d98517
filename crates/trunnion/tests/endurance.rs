//! The memory use of long runs and large models on the CPU.

use std::fmt::Write;
use std::process::ExitCode;

use trunnion::{Device, ErrorKind, Function, Model, Module, Parameters, Tensor};
use trunnion_testkit::{CountingAllocator, Target, Trial, compile, in_own_process, run_tests};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> ExitCode {
    macro_rules! named {
        ($($test:ident,)*) => { [$((stringify!($test), $test as fn())),*] };
    }
    let tests = named![
        a_million_calls_from_sixteen_threads_hold_no_more_memory,
        a_model_recovers_after_its_outputs_have_filled_memory,
        ten_times_the_dispatches_take_ten_times_the_memory_to_load,
        ten_times_the_weights_take_ten_times_the_memory_to_load,
    ];
    // Each test needs its own process, because it measures or limits the whole process's memory.
    run_tests(tests.map(|(name, body)| {
        Trial::test(name, move || {
            in_own_process(name, &[], body);
            Ok(())
        })
    }))
}

const ADD: &str = "
    func.func @add(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
      %sum = arith.addf %a, %b : tensor<4xf32>
      return %sum : tensor<4xf32>
    }";

fn load(device: &Device, file: &std::path::Path, weights: Option<Parameters>) -> Function {
    // SAFETY: the module is compiled from a test's source, and cached modules never change.
    let builder = Model::builder(unsafe { Module::open(file) }.unwrap()).device(device);
    let builder = weights.into_iter().fold(builder, |to, weights| to.parameters("model", weights));
    builder.build().unwrap().only_function().unwrap()
}

/// Returns the named size from `/proc/self/status`, in bytes.
fn process_size(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
}

fn a_million_calls_from_sixteen_threads_hold_no_more_memory() {
    let device = Device::open("local-task").unwrap();
    let add = load(&device, &compile(ADD, Target::Cpu, &[]), None);
    // Each call's output is the next call's input, so any wrong result changes the final one.
    let count_up = |step: f32, calls: u16| {
        let mut inputs = [0.0, step].map(|n| Tensor::from_slice(&device, &[4], &[n; 4]).unwrap());
        for _ in 0..calls {
            inputs[0] = add.call(&inputs).unwrap().remove(0);
        }
        assert_eq!(inputs[0].to_vec::<f32>().unwrap(), [step * f32::from(calls); 4]);
    };
    let held_after = |calls_each| {
        std::thread::scope(|scope| {
            for step in 1..=16u8 {
                scope.spawn(move || count_up(step.into(), calls_each));
            }
        });
        let statistics = device.statistics();
        (process_size("RssAnon"), (statistics.bytes_in_use, statistics.bytes_reserved))
    };
    let warm = held_after(1000);
    let after = held_after(62_500);
    assert_eq!(after.1, warm.1);
    // The process may grow by less than one byte per call.
    assert!(after.0 < warm.0 + 1_000_000, "from {} bytes to {}", warm.0, after.0);
}

fn a_model_recovers_after_its_outputs_have_filled_memory() {
    const COUNT: usize = 8 << 20;
    let source = "
        func.func @repeat(%value: f32, %count: index) -> tensor<?xf32> {
          %many = flow.tensor.splat %value : tensor<?xf32>{%count}
          return %many : tensor<?xf32>
        }";
    let device = Device::open("local-sync").unwrap();
    let repeat = load(&device, &compile(source, Target::Cpu, &[]), None);
    // The limit fits four and a half outputs. The spare half keeps heap allocations from failing.
    let limit = process_size("VmData") + 18 * COUNT as u64;
    let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
    // SAFETY: `limit` is a valid `rlimit`, which `setrlimit` only reads.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);

    let call = |value: u8| repeat.call_values(&[f32::from(value).into(), (COUNT as i64).into()]);
    for _ in 0..3 {
        let kept: Vec<_> = (0..10).map_while(|value| call(value).ok()).flatten().collect();
        assert_eq!(kept.len(), 4);
        assert_eq!(call(0).unwrap_err().kind(), ErrorKind::OutOfMemory);
        for (value, output) in (0u8..).zip(&kept) {
            let trunnion::Value::Tensor(output) = output else { panic!("{output:?}") };
            let mut last = [0; 4];
            output.buffer().read(4 * COUNT - 4, &mut last).unwrap();
            assert_eq!(f32::from_le_bytes(last), f32::from(value));
        }
        drop(kept);
        assert_eq!(device.statistics().bytes_in_use, 0);
    }
}

/// Loads and calls a model whose `dispatches` dispatches each add a weight to the input, cycling
/// through `weights` weights of `len` ones. Returns the number of heap allocations, their total
/// bytes, and the bytes in use on the device.
fn cost_of_loading(dispatches: usize, weights: usize, len: usize) -> [u64; 3] {
    let row = format!("tensor<{len}xf32>");
    let mut source = String::new();
    let mut entries = Vec::new();
    for index in 0..weights {
        let name = format!(r#"#flow.parameter.named<"model"::"w{index}">"#);
        writeln!(source, "util.global private @w{index} = {name} : {row}").unwrap();
        let offsets = [index, index + 1].map(|index| 4 * len * index);
        entries.push(format!(
            r#""w{index}":{{"dtype":"F32","shape":[{len}],"data_offsets":{offsets:?}}}"#
        ));
    }
    writeln!(source, "func.func @main(%v0: {row}) -> {row} {{").unwrap();
    for (index, next) in (0..dispatches).zip(1..) {
        let step = format!(
            "%w{index} = util.global.load @w{} : {row}
            %v{next} = flow.dispatch.region -> ({row}) {{
              %sum = arith.addf %v{index}, %w{index} : {row}
              flow.return %sum : {row}
            }}\n",
            index % weights
        );
        source.push_str(&step);
    }
    writeln!(source, "return %v{dispatches} : {row} }}").unwrap();
    let module = compile(&source, Target::Cpu, &[]);
    let header = format!("{{{}}}", entries.join(","));
    let ones = 1f32.to_le_bytes().repeat(weights * len);
    let file = [&header.len().to_le_bytes(), header.as_bytes(), &ones].concat();
    // The data is misaligned, so that each weight is copied, as it would be for a GPU.
    let mut padded = vec![0; 2 + file.len()];
    let start = (padded.as_ptr().addr() + header.len() + 1) % 2;
    padded[start..][..file.len()].copy_from_slice(&file);
    let file = trunnion::Bytes::from(padded).slice(start..start + file.len());

    let device = Device::open("local-sync").unwrap();
    let zeros = Tensor::from_slice(&device, &[len], &vec![0f32; len]).unwrap();
    let ((_function, outputs), allocations) = ALLOCATOR.in_process(|| {
        let function = load(&device, &module, Some(Parameters::from_bytes(file).unwrap()));
        let outputs = function.call(&[zeros]).unwrap();
        (function, outputs)
    });
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), vec![dispatches as f32; len]);
    [allocations.count, allocations.bytes, device.statistics().bytes_in_use]
}

/// Asserts that each tenfold step in size adds about ten times the cost that the previous step
/// added. Unlike a plain ratio, this does not let a large fixed cost hide superlinear growth. The
/// bound is loose because vectors grow by doubling.
fn assert_linear(cost_of_size: impl Fn(usize) -> [u64; 3]) {
    // A process's first load also initializes static data, which would shrink the first step.
    cost_of_size(3);
    let [small, middle, large] = [3, 30, 300].map(cost_of_size);
    for index in 0..3 {
        let steps = [middle[index] - small[index], large[index] - middle[index]];
        assert!(large[index] <= 11 * middle[index], "{middle:?}, then {large:?}");
        assert!(steps[1] <= 15 * steps[0], "{small:?}, then {middle:?}, then {large:?}");
    }
}

fn ten_times_the_dispatches_take_ten_times_the_memory_to_load() {
    assert_linear(|dispatches| cost_of_loading(dispatches, 1, 64));
}

fn ten_times_the_weights_take_ten_times_the_memory_to_load() {
    assert_linear(|weights| cost_of_loading(weights, weights, 64));
    // Longer weights need more device memory, but hardly any more heap.
    let [short, long] = [102_400, 1_024_000].map(|len| cost_of_loading(3, 3, len));
    assert!(long[1] < 2 * short[1] && long[2] <= 11 * short[2], "{short:?}, then {long:?}");
}
