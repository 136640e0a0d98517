//! Weights, from a file in the page cache to the GPU, beside one copy from pinned memory.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use trunnion::{Device, MemoryKind, Model, Module, Parameters};
use trunnion_testkit::{Target, compile, temp_dir};

use crate::{Result, median, microseconds_since};

const ROUNDS: usize = 7;
const LEAST_SHARE: f64 = 0.8;

/// One weight of 2 GiB, as large models have many.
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

/// Prints the figures, and tells whether they meet their goal.
pub fn measure(device: &Device, large_module: &Path) -> Result<bool> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, weights] = &args[..] else {
        return Err("give a module for cuda, and the file of weights for its scope `model`".into());
    };
    println!("| weights | pinned copy, GB/s | trunnion | share | first load |");
    println!("| ---: | ---: | ---: | ---: | ---: |");
    let (given, _) = row(device, module.as_ref(), weights.as_ref())?;

    let (folder, period) = (temp_dir(), (0..251).collect::<Vec<u8>>().repeat(4177));
    let (path, whole) = (folder.path().join("large.safetensors"), LARGE_LEN / period.len());
    let count = LARGE_LEN / 4;
    let header =
        format!(r#"{{"w":{{"dtype":"I32","shape":[{count}],"data_offsets":[0,{LARGE_LEN}]}}}}"#);
    let mut file = File::create(&path)?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    (0..=whole).try_for_each(|at| {
        file.write_all(&period[..period.len().min(LARGE_LEN - at * period.len())])
    })?;
    let (large, model) = row(device, large_module, &path)?;
    let arrived = model.function("main")?.call(&[])?[0].buffer().to_vec()?;
    if !arrived.chunks(period.len()).all(|chunk| period.starts_with(chunk)) {
        return Err("the weight arrived changed".into());
    }
    println!();
    Ok(given.min(large) >= LEAST_SHARE)
}

/// Prints a row, and gives our share of the pinned copy's speed, and a model that was loaded.
fn row(device: &Device, module: &Path, weights: &Path) -> Result<(f64, Model)> {
    // SAFETY: whoever runs the benchmark trusts the files, and leaves them alone.
    let module = unsafe { Module::open(module) }?;
    let len = usize::try_from(std::fs::metadata(weights)?.len())?;
    // This one also has memory allocated and its code loaded, which it keeps for the others.
    let (first, model) = load(device, &module, weights)?;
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
    let (megabytes, share) = (len / 1_000_000, pinned / ours);
    let [pinned, ours, first] = [pinned, ours, first].map(rate);
    println!("| {megabytes} MB | {pinned:.1} | {ours:.1} | {:.0}% | {first:.1} |", 100.0 * share);
    Ok((share, model))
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
