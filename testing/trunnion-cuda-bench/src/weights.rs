//! Weights, from a file in the page cache to the GPU, beside one copy from pinned memory.

use std::path::Path;
use std::time::Instant;

use trunnion::{Device, MemoryKind, Model, Module, Parameters};

use crate::{Result, median, microseconds_since};

const ROUNDS: usize = 7;
const LEAST_SHARE: f64 = 0.8;

/// Prints the figures, and tells whether they meet their goal.
pub fn measure(device: &Device) -> Result<bool> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, weights] = &args[..] else {
        return Err("give a module for cuda, and the file of weights for its scope `model`".into());
    };
    // SAFETY: whoever runs the benchmark trusts the files, and leaves them alone.
    let (module, weights) = (unsafe { Module::open(module) }?, Path::new(weights));
    let len = usize::try_from(std::fs::metadata(weights)?.len())?;
    // This one also pins the staging memory and loads the code, which it keeps for the others.
    let (first, _model) = load(device, &module, weights)?;
    let [source, target] =
        [MemoryKind::Host, MemoryKind::Device].map(|it| device.allocate(it, len));
    let (source, target) = (source?, target?);
    let (mut ours, mut pinned) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(load(device, &module, weights)?.0);
        let start = Instant::now();
        source.copy_to(&target)?;
        device.wait_idle()?;
        pinned.push(microseconds_since(start));
    }
    let (ours, pinned) = (median(ours), median(pinned));
    let rate = |microseconds: f64| len as f64 / microseconds / 1e3;
    println!("| weights | pinned copy, GB/s | trunnion | share | first load in a process |");
    println!("| ---: | ---: | ---: | ---: | ---: |");
    let (megabytes, share) = (len / 1_000_000, pinned / ours);
    let [pinned, ours, first] = [pinned, ours, first].map(rate);
    println!("| {megabytes} MB | {pinned:.1} | {ours:.1} | {:.0}% | {first:.1} |\n", 100.0 * share);
    Ok(share >= LEAST_SHARE)
}

/// Builds a model, and gives the microseconds until the last byte of its weights had arrived.
fn load(device: &Device, module: &Module, weights: &Path) -> Result<(f64, Model)> {
    // SAFETY: as for the module. Each round maps the file anew, and so pays for its page faults.
    let weights = unsafe { Parameters::map(weights) }?;
    let start = Instant::now();
    let model =
        Model::builder(module.clone()).device(device).parameters("model", weights).build()?;
    device.wait_idle()?;
    Ok((microseconds_since(start), model))
}
