//! Times rebinding and loading weights on an NVIDIA GPU, each with a lower bound for comparison.
//! `cargo xtask bench cuda` starts this program, which needs `nvcc`.

mod rebinding;
mod weights;

use std::time::Instant;

use trunnion::Device;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    // This comes before opening the GPU, so that a machine without one can collect the module.
    let large_module = weights::large_module();
    let device = Device::open("cuda")?;
    println!("On {}:\n", device.info().description);
    weights::measure(&device, &large_module)?;
    rebinding::measure(&device)
}

fn microseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
