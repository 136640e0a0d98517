//! Times a step of the example's solver on an NVIDIA GPU, beside the same launches through `cudarc`.

#[path = "../../../crates/trunnion/examples/jacobi/cpu.rs"]
mod cpu;
#[path = "../../../crates/trunnion/examples/jacobi/solver.rs"]
mod solver;

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
};
use solver::{PTX, Problem, Solver, THREADS};
use trunnion::Device;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The side of the plate, and the sweeps in a step. The first is the example's.
const CASES: [(u32, u32); 4] = [(65, 99), (65, 9), (257, 99), (2049, 99)];
const ROUNDS: usize = 9;
const STEPS_IN_A_ROUND: usize = 20;

// SAFETY: it is the kernel's struct of the same name.
unsafe impl DeviceRepr for Problem {}

struct Peer {
    stream: Arc<CudaStream>,
    kernels: [CudaFunction; 3],
    plates: [CudaSlice<f32>; 2],
    partial: CudaSlice<f32>,
    change: CudaSlice<f32>,
    problem: Problem,
    sweeps: u32,
}

impl Peer {
    fn new(problem: Problem, sweeps: u32) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to one stream. This is the peer's fastest setting.
        unsafe { context.disable_event_tracking() };
        let (stream, module) = (context.new_stream()?, context.load_module(PTX.into())?);
        let [sweep, differ, reduce] =
            ["sweep", "differ", "reduce"].map(|k| module.load_function(k));
        let start = problem.start();
        Ok(Self {
            kernels: [sweep?, differ?, reduce?],
            plates: [stream.clone_htod(&start)?, stream.clone_htod(&start)?],
            partial: stream.alloc_zeros(start.len().div_ceil(THREADS as usize))?,
            change: stream.alloc_zeros(1)?,
            stream,
            problem,
            sweeps,
        })
    }

    /// Unlike ours, it is not timed reading the change back.
    fn step(&mut self) -> Result {
        let Self { stream, kernels: [sweep, differ, reduce], plates: [from, to], .. } = self;
        let (inner, points) = (self.problem.side - 2, self.problem.side * self.problem.side);
        let groups = points.div_ceil(THREADS);
        let shape = |x, y, shared_mem_bytes| LaunchConfig {
            grid_dim: (x, y, 1),
            block_dim: (THREADS, 1, 1),
            shared_mem_bytes,
        };
        // SAFETY: these are the solver's own launches.
        unsafe {
            for _ in 0..self.sweeps {
                let mut launch = stream.launch_builder(sweep);
                launch.arg(&self.problem).arg(&*from).arg(&mut *to);
                launch.launch(shape(inner.div_ceil(THREADS), inner, 0))?;
                std::mem::swap(from, to);
            }
            let mut launch = stream.launch_builder(differ);
            launch.arg(&*from).arg(&*to).arg(&points).arg(&mut self.partial);
            launch.launch(shape(groups, 1, 4 * THREADS))?;
            let mut launch = stream.launch_builder(reduce);
            launch.arg(&self.partial).arg(&groups).arg(&mut self.change);
            launch.launch(shape(1, 1, 4 * THREADS))?;
        }
        Ok(stream.synchronize()?)
    }
}

/// Microseconds for a step.
fn time(mut step: impl FnMut() -> Result) -> Result<f64> {
    let start = Instant::now();
    (0..STEPS_IN_A_ROUND).try_for_each(|_| step())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / STEPS_IN_A_ROUND as f64)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result {
    let (gpu, cpu) = (Device::open("cuda")?, Device::open("cpu")?);
    println!("One step on {}, in µs; medians of {ROUNDS} rounds.\n", gpu.info().description);
    println!("| plate | launches | trunnion | cudarc | ratio |\n| --- | --- | --- | --- | --- |");
    for (side, sweeps) in CASES {
        let problem = Problem { side, source: 1.0 / 4096.0 };
        let (mut ours, mut peer) =
            (Solver::new(&gpu, problem, sweeps)?, Peer::new(problem, sweeps)?);
        let mut reference = Solver::new(&cpu, problem, sweeps)?;
        let (mut our_times, mut peer_times) = (Vec::new(), Vec::new());
        for round in 0..=ROUNDS {
            let mut change = 0.0;
            let our_time = time(|| Ok(ours.step().map(|last| change = last)?))?;
            let peer_time = time(|| peer.step())?;
            let values = ours.values()?;
            let mut agree = values == peer.stream.clone_dtoh(&peer.plates[0])?
                && peer.stream.clone_dtoh(&peer.change)? == [change];
            if round == 0 {
                // The round that warms up is checked against the CPU too.
                time(|| Ok(reference.step().map(drop)?))?;
                agree &= values == reference.values()?;
            } else {
                our_times.push(our_time);
                peer_times.push(peer_time);
            }
            if !agree {
                return Err(format!("the results differ, with a side of {side}").into());
            }
        }
        let (ours, peer, launches) = (median(our_times), median(peer_times), sweeps + 2);
        println!("| {side}² | {launches} | {ours:.1} | {peer:.1} | {:.2}× |", peer / ours);
    }
    Ok(())
}
