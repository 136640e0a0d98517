//! Solves Poisson's equation by Jacobi iteration, with user kernels, on any device:
//!
//!     cargo run --release -p trunnion --example jacobi -- cuda

mod cpu;
mod solver;

use solver::{Problem, Solver};
use trunnion::{Device, Result};

const PROBLEM: Problem = Problem { side: 65, source: 1.0 / 4096.0 };
const SWEEPS_IN_A_STEP: u32 = 99;
const TOLERANCE: f32 = 1e-6;

fn main() -> Result<()> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("cpu".into()))?;
    let mut solver = Solver::new(&device, PROBLEM, SWEEPS_IN_A_STEP)?;
    let mut sweeps = SWEEPS_IN_A_STEP;
    while solver.step()? > TOLERANCE {
        sweeps += SWEEPS_IN_A_STEP;
    }
    let values = solver.values()?;
    let centre = values[values.len() / 2];
    println!("on {}, the centre is {centre:.6} after {sweeps} sweeps", device.info().name);
    Ok(())
}
