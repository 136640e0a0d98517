//! Times loading weights from a file in the page cache to the GPU, and compares that with a single
//! copy from pinned memory.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use trunnion::{Device, MemoryKind, Model, Module, Parameters};
use trunnion_testkit::{Target, compile, temp_dir};

use crate::{Result, median, microseconds_since};

const ROUNDS: usize = 7;

/// A module with one 2 GiB weight, to represent a large model.
const LARGE: &str = r#"
    util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<536870912xi32>
    func.func @main() -> tensor<536870912xi32> {
      %w = util.global.load @w : tensor<536870912xi32>
      return %w : tensor<536870912xi32>
    }"#;
const LARGE_LEN: usize = 2 << 30;

pub fn large_module() -> PathBuf {
    compile(LARGE, Target::Cuda, &[])
}

/// Prints a row for the model on the command line, and a row for `large_module`.
pub fn measure(device: &Device, large_module: &Path) -> Result {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, weights] = &args[..] else {
        return Err("pass a CUDA module, and the file of weights for its scope `model`".into());
    };
    println!("| weights | pinned copy, GB/s | trunnion | share | first load |");
    println!("| ---: | ---: | ---: | ---: | ---: |");
    print_row(device, module.as_ref(), weights.as_ref())?;

    let directory = temp_dir();
    let path = directory.path().join("large.safetensors");
    // The file repeats these bytes. The period is not a power of two, so a misplaced chunk shows.
    let period = (0..251).collect::<Vec<u8>>().repeat(4177);
    let whole = LARGE_LEN / period.len();
    let count = LARGE_LEN / 4;
    let header =
        format!(r#"{{"w":{{"dtype":"I32","shape":[{count}],"data_offsets":[0,{LARGE_LEN}]}}}}"#);
    let mut file = File::create(&path)?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    (0..=whole).try_for_each(|at| {
        file.write_all(&period[..period.len().min(LARGE_LEN - at * period.len())])
    })?;
    let model = print_row(device, large_module, &path)?;
    let arrived = model.function("main")?.call(&[])?[0].buffer().to_vec()?;
    if !arrived.chunks(period.len()).all(|chunk| period.starts_with(chunk)) {
        return Err("the weight on the GPU differs from the file".into());
    }
    println!();
    Ok(())
}

/// Measures and prints one row of the table. Returns the model from the first load.
fn print_row(device: &Device, module: &Path, weights: &Path) -> Result<Model> {
    // SAFETY: the user who runs the benchmark trusts the module, and does not modify it meanwhile.
    let module = unsafe { Module::open(module) }?;
    let len = usize::try_from(std::fs::metadata(weights)?.len())?;
    // The first load also allocates memory and loads the code. Keeping its model alive spares the
    // later loads that work.
    let (first, model) = load(device, &module, weights)?;
    let source = device.allocate(MemoryKind::Host, len)?;
    let target = device.allocate(MemoryKind::Device, len)?;
    let mut ours = Vec::new();
    let mut pinned = Vec::new();
    for _ in 0..ROUNDS {
        ours.push(load(device, &module, weights)?.0);
        let start = Instant::now();
        source.copy_to(&target)?;
        device.wait_idle()?;
        pinned.push(microseconds_since(start));
    }
    let ours = median(ours);
    let pinned = median(pinned);
    let rate = |microseconds: f64| len as f64 / microseconds / 1e3;
    let megabytes = len / 1_000_000;
    let share = pinned / ours;
    let [pinned, ours, first] = [pinned, ours, first].map(rate);
    println!("| {megabytes} MB | {pinned:.1} | {ours:.1} | {:.0}% | {first:.1} |", 100.0 * share);
    Ok(model)
}

/// Builds a model. Also returns the microseconds until all of its weights were on the GPU.
fn load(device: &Device, module: &Module, weights: &Path) -> Result<(f64, Model)> {
    // Each round maps the file again, so that its time includes the page faults.
    // SAFETY: nothing modifies the file while the benchmark runs.
    let weights = unsafe { Parameters::map(weights) }?;
    let start = Instant::now();
    let model =
        Model::builder(module.clone()).device(device).parameters("model", weights).build()?;
    device.wait_idle()?;
    Ok((microseconds_since(start), model))
}
