//! Times rebinding and loading weights on an NVIDIA GPU, each beside its floor. It needs `nvcc`.

mod rebinding;
mod weights;

use std::time::Instant;

use trunnion::Device;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    // Compiled before the GPU is needed, so that it can be collected for another machine.
    let large_module = weights::large_module();
    let device = Device::open("cuda")?;
    println!("On {}:\n", device.info().description);
    let rows = [weights::measure(&device, &large_module)?, rebinding::measure(&device)?];
    if rows.contains(&false) { Err("a goal was missed".into()) } else { Ok(()) }
}

fn microseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
