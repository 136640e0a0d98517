//! Times a bare replay of one call's kernels, which estimates a lower bound for any runtime.
//!
//! The program calls the model on a device that captures its commands. It then replays the captured
//! commands with each of a few launch strategies. None of trunnion's drivers is involved.
//!
//! The arguments are `cuda` or a number of CPU threads, the seconds to spend on each strategy, and
//! the lines of a workload's `.flags` and `.check` files. The output is a JSON object with each
//! strategy's mean time in microseconds.

mod capture;
mod cpu;
mod cuda;

use std::error::Error;
use std::num::NonZero;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use trunnion::{Device, Model, Module, Parameters, Tensor};

use capture::{CommandCapture, Executor};
use cpu::Cpu;
use cuda::Cuda;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Flags(Vec<String>);

impl Flags {
    fn all(&self, prefix: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |flag| flag.strip_prefix(prefix))
    }

    fn one(&self, prefix: &str) -> Result<&str> {
        Ok(self.all(prefix).next().ok_or(format!("no argument starts with {prefix}"))?)
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [device, seconds, flags @ ..] = &args[..] else {
        return Err("usage: trunnion-bare-replay cuda|THREADS SECONDS FLAG...".into());
    };
    let time = Duration::try_from_secs_f64(seconds.parse()?)?;
    let flags = Flags(flags.into());
    match &**device {
        "cuda" => measure(Cuda::open()?, &flags, time),
        threads => measure(Cpu::open(threads.parse::<NonZero<u8>>()?.get())?, &flags, time),
    }
}

fn measure(executor: impl Executor, flags: &Flags, time: Duration) -> Result<()> {
    let (capture, device) = CommandCapture::new(executor);
    let read = |path: &str| -> Result<Tensor> {
        let file = fs::read(path).map_err(|cause| format!("{path}: {cause}"))?;
        Ok(Tensor::from_npy(&device, file)?)
    };
    let expected: Vec<f32> = read(flags.one("--expected_output=@")?)?.to_vec()?;
    let threshold: f32 = flags.one("--expected_f32_threshold=")?.parse()?;
    let inputs = flags.all("--input=@").map(read).collect::<Result<Vec<_>>>()?;
    let function = model(flags, &device)?.function(flags.one("--function=")?)?;

    // The first call may do one-time work, so only the second call's commands are kept.
    function.call(&inputs)?;
    device.wait_idle()?;
    capture.take();
    let outputs = function.call(&inputs)?;
    device.wait_idle()?;
    let steps = capture.take();
    let result = outputs.first().filter(|_| !steps.is_empty()).ok_or("the call does nothing")?;
    let poison = f32::NAN.to_ne_bytes().repeat(expected.len());

    let mut figures = Vec::new();
    for strategy in capture.executor.strategies() {
        result.buffer().write(0, &poison)?;
        device.wait_idle()?;
        // SAFETY: the steps' memory is valid, because the device frees nothing and the model and
        // the inputs are alive. The device is idle, so nothing else uses that memory.
        let mean = unsafe { capture.executor.time(strategy, &steps, time) }?;
        let is_near = |(found, wanted): (&f32, &f32)| (found - wanted).abs() <= threshold;
        let found = result.to_vec::<f32>()?;
        if found.len() != expected.len() || !found.iter().zip(&expected).all(is_near) {
            return Err(format!("the strategy \"{strategy}\" computed a wrong result").into());
        }
        figures.push(format!("\"{strategy}\": {}", mean.as_secs_f64() * 1e6));
    }
    println!("{{{}}}", figures.join(", "));
    Ok(())
}

fn model(flags: &Flags, device: &Device) -> Result<Model> {
    // SAFETY: the benchmark compiled the module, and does not modify the file while this runs.
    let module = unsafe { Module::open(flags.one("--module=")?) }?;
    let mut builder = Model::builder(module).device(device);
    for path in flags.all("--parameters=model=") {
        // SAFETY: the benchmark does not modify the file of weights while this runs.
        builder = builder.parameters("model", unsafe { Parameters::map(path) }?);
    }
    Ok(builder.build()?)
}
