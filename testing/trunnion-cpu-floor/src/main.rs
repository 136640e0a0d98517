//! Times a bare replay of one call's kernels on the CPU: the floor under any runtime.
//!
//! The model is called on a device that tapes its commands. Spinning threads then replay the tape by
//! each of a few routes. None of the CPU driver's code takes part.
//!
//! The arguments are a number of threads, the seconds for each route, and the lines of a workload's
//! `.flags` and `.check` files. It prints each route's mean time in microseconds, as JSON.

mod device;
mod replay;
mod step;

use std::error::Error;
use std::num::NonZero;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, slice};

use trunnion::{Device, Model, Module, Parameters, Tensor};

use device::Taping;
use replay::Route;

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
    let [threads, seconds, flags @ ..] = &args[..] else {
        return Err("usage: trunnion-cpu-floor THREADS SECONDS FLAG...".into());
    };
    let threads: NonZero<u8> = threads.parse()?;
    let time = Duration::try_from_secs_f64(seconds.parse()?)?;
    let flags = Flags(flags.into());

    let (taping, tape) = Taping::new(threads.get());
    let device = Device::from_hal(trunnion_hal::Device::new(Box::new(taping)));
    let read = |path: &str| -> Result<Tensor> {
        let file = fs::read(path).map_err(|cause| format!("{path}: {cause}"))?;
        Ok(Tensor::from_npy(&device, file)?)
    };
    let expected: Vec<f32> = read(flags.one("--expected_output=@")?)?.to_vec()?;
    let threshold: f32 = flags.one("--expected_f32_threshold=")?.parse()?;
    let inputs = flags.all("--input=@").map(read).collect::<Result<Vec<_>>>()?;
    let function = model(&flags, &device)?.function(flags.one("--function=")?)?;

    // A first call may do more than the later ones.
    function.call(&inputs)?;
    device.wait_idle()?;
    tape.take();
    let outputs = function.call(&inputs)?;
    device.wait_idle()?;
    let steps = tape.take();
    let result = outputs.first().ok_or("the function gives nothing")?.buffer();
    if result.len() != size_of_val(&expected[..]) {
        return Err("the result is not of the expected size".into());
    }
    let result = step::pointer::<f32>(result.address());

    let mut figures = Vec::new();
    for route in Route::all(threads.get()) {
        // SAFETY: the result is in the host's memory, which nothing uses between replays.
        let result = || unsafe { slice::from_raw_parts_mut(result, expected.len()) };
        result().fill(f32::NAN);
        // SAFETY: the device frees nothing, the model and the inputs are alive, and all are idle.
        let mean = unsafe { route.time(&steps, threads.get(), time) }?;
        let is_near = |(found, wanted): (&f32, &f32)| (found - wanted).abs() <= threshold;
        if !result().iter().zip(&expected).all(is_near) {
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
