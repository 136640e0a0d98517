//! The host code of the solver, which is the same for every device.

use bytemuck::{Pod, Zeroable};
use trunnion::{Buffer, CommandBuffer, Device, Image, MemoryKind, Result, args};

/// The number of threads in a workgroup. The reduction needs a power of two.
pub const THREADS: u32 = 128;

pub const PTX: &str = include_str!("images/kernels.ptx");

/// Poisson's equation on a grid of `side` by `side` points, with fixed boundary values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Problem {
    pub side: u32,
    /// The source term at each point, multiplied by the square of the grid spacing.
    pub source: f32,
}

impl Problem {
    /// Returns the initial values: 1 along the first row, and 0 elsewhere.
    pub fn start(self) -> Vec<f32> {
        (0..self.side * self.side).map(|at| if at < self.side { 1.0 } else { 0.0 }).collect()
    }
}

pub struct Solver {
    device: Device,
    step: CommandBuffer,
    /// The latest values, followed by the values of the previous sweep.
    values: [Buffer; 2],
    change: Buffer,
}

impl Solver {
    /// Records a step of `sweeps` sweeps. `sweeps` must be odd, and the side from 3 to 65,535.
    pub fn new(device: &Device, problem: Problem, sweeps: u32) -> Result<Self> {
        assert!(sweeps % 2 == 1 && (3..1 << 16).contains(&problem.side));
        // To support another kind of device, add an image for it to this list.
        let images = [
            Image::from(PTX),
            include_bytes!("images/kernels.hipfb").into(),
            include_bytes!("images/opencl.spv").into(),
            include_bytes!("images/shaders.spv").into(),
            super::cpu::image(),
        ];
        // SAFETY: the images are built from this example's sources, so they are trusted.
        let executable = unsafe { device.load_any(images) }?;
        let kernel = |name| executable.kernel(name)?.with_workgroup_size([THREADS, 1, 1]);
        let reduction = |name| kernel(name)?.with_shared_memory(4 * THREADS as usize);
        let sweep = kernel("sweep")?;
        let differ = reduction("differ")?;
        let reduce = reduction("reduce")?;

        let inner = problem.side - 2;
        let points = problem.side * problem.side;
        let groups = points.div_ceil(THREADS);
        let partial = device.allocate(MemoryKind::Device, 4 * groups as usize)?;
        let change = device.allocate(MemoryKind::Host, 4)?;

        let mut recorder = device.record();
        let [mut from, mut to] = [(); 2].map(|()| recorder.slot().at_least(4 * points as usize));
        // SAFETY: each kernel stays within the buffer sizes above, the two slots always hold
        // distinct buffers, and a barrier separates each launch from the next.
        unsafe {
            for _ in 0..sweeps {
                let grid = [inner.div_ceil(THREADS), inner, 1];
                recorder.launch(&sweep, grid, args![problem, from, to])?;
                recorder.barrier();
                (from, to) = (to, from);
            }
            recorder.launch(&differ, [groups, 1, 1], args![from, to, points, &partial])?;
            recorder.barrier();
            recorder.launch(&reduce, [1, 1, 1], args![&partial, groups, &change])?;
        }

        let start = problem.start();
        let upload = || device.upload(bytemuck::cast_slice(&start));
        let step = recorder.finish()?;
        let values = [upload()?, upload()?];
        Ok(Self { device: device.clone(), step, values, change })
    }

    /// Runs one step, and returns the largest change that its last sweep made.
    pub fn step(&mut self) -> Result<f32> {
        self.device.submit(&self.step, &self.values[..])?;
        // The latest values are now in the second buffer. Swapping the bindings needs no copy and
        // no new recording.
        self.values.swap(0, 1);
        let mut change = [0; 4];
        self.change.read(0, &mut change)?;
        Ok(f32::from_ne_bytes(change))
    }

    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.values[0].to_vec()?))
    }
}
