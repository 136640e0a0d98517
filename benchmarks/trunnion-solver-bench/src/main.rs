//! Times a step of the Jacobi example on an NVIDIA GPU, and the same launches through `cudarc`.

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

/// The plate's side length, and the number of sweeps in a step. The first case is the example's.
const CASES: [(u32, u32); 4] = [(65, 99), (65, 9), (257, 99), (2049, 99)];
const ROUNDS: usize = 9;
const STEPS_PER_ROUND: usize = 20;

// SAFETY: `Problem` has the layout of the kernels' struct of the same name.
unsafe impl DeviceRepr for Problem {}

struct CudarcSolver {
    stream: Arc<CudaStream>,
    kernels: [CudaFunction; 3],
    plates: [CudaSlice<f32>; 2],
    partial: CudaSlice<f32>,
    change: CudaSlice<f32>,
    problem: Problem,
    sweeps: u32,
}

impl CudarcSolver {
    fn new(problem: Problem, sweeps: u32) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to one stream, so no events are needed to order it. This is
        // cudarc's fastest setting.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let module = context.load_module(PTX.into())?;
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

    /// Unlike trunnion's step, this does not read the change back to the host.
    fn step(&mut self) -> Result {
        let Self { stream, kernels: [sweep, differ, reduce], plates: [from, to], .. } = self;
        let inner = self.problem.side - 2;
        let points = self.problem.side * self.problem.side;
        let groups = points.div_ceil(THREADS);
        let shape = |x, y, shared_mem_bytes| LaunchConfig {
            grid_dim: (x, y, 1),
            block_dim: (THREADS, 1, 1),
            shared_mem_bytes,
        };
        // SAFETY: each launch has the arguments and the grid that the example's solver uses.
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

/// The mean time of a step over one round, in microseconds.
fn time(mut step: impl FnMut() -> Result) -> Result<f64> {
    let start = Instant::now();
    (0..STEPS_PER_ROUND).try_for_each(|_| step())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / STEPS_PER_ROUND as f64)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result {
    let gpu = Device::open("cuda")?;
    let cpu = Device::open("cpu")?;
    println!("One step on {}, in µs; medians of {ROUNDS} rounds.\n", gpu.info().description);
    println!("| plate | launches | trunnion | cudarc | ratio |\n| --- | --- | --- | --- | --- |");
    for (side, sweeps) in CASES {
        let problem = Problem { side, source: 1.0 / 4096.0 };
        let mut ours = Solver::new(&gpu, problem, sweeps)?;
        let mut theirs = CudarcSolver::new(problem, sweeps)?;
        let mut reference = Solver::new(&cpu, problem, sweeps)?;
        let mut our_times = Vec::new();
        let mut their_times = Vec::new();
        for round in 0..=ROUNDS {
            let mut change = 0.0;
            let our_time = time(|| Ok(ours.step().map(|last| change = last)?))?;
            let their_time = time(|| theirs.step())?;
            let values = ours.values()?;
            let mut agree = values == theirs.stream.clone_dtoh(&theirs.plates[0])?
                && theirs.stream.clone_dtoh(&theirs.change)? == [change];
            if round == 0 {
                // The warm-up round is also checked against the CPU.
                time(|| Ok(reference.step().map(drop)?))?;
                agree &= values == reference.values()?;
            } else {
                our_times.push(our_time);
                their_times.push(their_time);
            }
            if !agree {
                return Err(format!("the results differ, with a side of {side}").into());
            }
        }
        let ours = median(our_times);
        let theirs = median(their_times);
        let launches = sweeps + 2;
        println!("| {side}² | {launches} | {ours:.1} | {theirs:.1} | {:.2}× |", theirs / ours);
    }
    Ok(())
}
