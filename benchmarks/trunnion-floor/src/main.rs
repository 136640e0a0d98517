//! Times a bare replay of one call's kernels: the floor under any runtime.
//!
//! The model is called on a device that tapes its commands, and the tape is replayed by each of a few
//! routes. No driver of trunnion's takes part.
//!
//! The arguments are `cuda` or a number of the CPU's threads, the seconds for each route, and the
//! lines of a workload's `.flags` and `.check` files. It prints each route's mean time in
//! microseconds, as JSON.

mod cpu;
mod cuda;
mod tape;

use std::error::Error;
use std::num::NonZero;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use trunnion::{Device, Model, Module, Parameters, Tensor};

use cpu::Cpu;
use cuda::Cuda;
use tape::{Machine, Tape};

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
    let [place, seconds, flags @ ..] = &args[..] else {
        return Err("usage: trunnion-floor cuda|THREADS SECONDS FLAG...".into());
    };
    let (time, flags) = (Duration::try_from_secs_f64(seconds.parse()?)?, Flags(flags.into()));
    match &**place {
        "cuda" => measure(Cuda::open()?, &flags, time),
        threads => measure(Cpu::open(threads.parse::<NonZero<u8>>()?.get())?, &flags, time),
    }
}

fn measure(machine: impl Machine, flags: &Flags, time: Duration) -> Result<()> {
    let (tape, device) = Tape::new(machine);
    let read = |path: &str| -> Result<Tensor> {
        let file = fs::read(path).map_err(|cause| format!("{path}: {cause}"))?;
        Ok(Tensor::from_npy(&device, file)?)
    };
    let expected: Vec<f32> = read(flags.one("--expected_output=@")?)?.to_vec()?;
    let threshold: f32 = flags.one("--expected_f32_threshold=")?.parse()?;
    let inputs = flags.all("--input=@").map(read).collect::<Result<Vec<_>>>()?;
    let function = model(flags, &device)?.function(flags.one("--function=")?)?;

    // A first call may do more than the later ones.
    function.call(&inputs)?;
    device.wait_idle()?;
    tape.take();
    let outputs = function.call(&inputs)?;
    device.wait_idle()?;
    let steps = tape.take();
    let result = outputs.first().filter(|_| !steps.is_empty()).ok_or("the call does nothing")?;
    let poison = f32::NAN.to_ne_bytes().repeat(expected.len());

    let mut figures = Vec::new();
    for route in tape.machine.routes() {
        result.buffer().write(0, &poison)?;
        device.wait_idle()?;
        // SAFETY: the device frees nothing, the model and the inputs are alive, and all are idle.
        let mean = unsafe { tape.machine.time(route, &steps, time) }?;
        let is_near = |(found, wanted): (&f32, &f32)| (found - wanted).abs() <= threshold;
        let found = result.to_vec::<f32>()?;
        if found.len() != expected.len() || !found.iter().zip(&expected).all(is_near) {
            return Err(format!("the replay by {route} gave a wrong result").into());
        }
        figures.push(format!("\"{route}\": {}", mean.as_secs_f64() * 1e6));
    }
    println!("{{{}}}", figures.join(", "));
    Ok(())
}

fn model(flags: &Flags, device: &Device) -> Result<Model> {
    // SAFETY: the benchmark compiled the module, and changes none of its files meanwhile.
    let module = unsafe { Module::open(flags.one("--module=")?) }?;
    let mut builder = Model::builder(module).device(device);
    for path in flags.all("--parameters=model=") {
        // SAFETY: as above.
        builder = builder.parameters("model", unsafe { Parameters::map(path) }?);
    }
    Ok(builder.build()?)
}
