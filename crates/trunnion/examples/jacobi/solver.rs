//! The host's side of the solver, which is the same for every device.

use bytemuck::{Pod, Zeroable};
use trunnion::{Buffer, CommandBuffer, Device, Image, MemoryKind, Result, args};

/// The threads of a workgroup. The reduction needs a power of two.
pub const THREADS: u32 = 128;

pub const PTX: &str = include_str!("images/kernels.ptx");

/// Poisson's equation on a square of `side` by `side` points, whose edge stays as it starts.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Problem {
    pub side: u32,
    /// The source at each point, times the square of the spacing.
    pub source: f32,
}

impl Problem {
    /// A plate that is held at 1 along its first row, and starts at 0 elsewhere.
    pub fn start(self) -> Vec<f32> {
        (0..self.side * self.side).map(|at| if at < self.side { 1.0 } else { 0.0 }).collect()
    }
}

pub struct Solver {
    device: Device,
    step: CommandBuffer,
    /// The latest values, and those of the sweep before.
    plates: [Buffer; 2],
    change: Buffer,
}

impl Solver {
    /// Records a step of an odd number of `sweeps`, for a side from 3 to 65,535.
    pub fn new(device: &Device, problem: Problem, sweeps: u32) -> Result<Self> {
        assert!(sweeps % 2 == 1 && (3..1 << 16).contains(&problem.side));
        // An image for another kind of device is one more entry here.
        let images = [
            Image::from(PTX),
            include_bytes!("images/kernels.hipfb").into(),
            include_bytes!("images/opencl.spv").into(),
            include_bytes!("images/shaders.spv").into(),
            super::cpu::image(),
        ];
        // SAFETY: the code is our own.
        let executable = unsafe { device.load_any(images) }?;
        let kernel = |name| executable.kernel(name)?.with_workgroup_size([THREADS, 1, 1]);
        let reduction = |name| kernel(name)?.with_shared_memory(4 * THREADS as usize);
        let (sweep, differ, reduce) =
            (kernel("sweep")?, reduction("differ")?, reduction("reduce")?);

        let (inner, points) = (problem.side - 2, problem.side * problem.side);
        let groups = points.div_ceil(THREADS);
        let partial = device.allocate(MemoryKind::Device, 4 * groups as usize)?;
        let change = device.allocate(MemoryKind::Host, 4)?;

        let mut recorder = device.record();
        let [mut from, mut to] = [(); 2].map(|()| recorder.slot().at_least(4 * points as usize));
        // SAFETY: each kernel stays inside these extents, the two slots always hold distinct buffers,
        // and a barrier parts each launch from the next.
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
        let plate = || device.upload(bytemuck::cast_slice(&start));
        let (step, plates) = (recorder.finish()?, [plate()?, plate()?]);
        Ok(Self { device: device.clone(), step, plates, change })
    }

    /// Does the sweeps, and gives the largest change that the last one made.
    pub fn step(&mut self) -> Result<f32> {
        self.device.submit(&self.step, &self.plates[..])?;
        // The latest values are now in the second slot. Nothing is copied, or recorded again.
        self.plates.swap(0, 1);
        let mut change = [0; 4];
        self.change.read(0, &mut change)?;
        Ok(f32::from_ne_bytes(change))
    }

    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.plates[0].to_vec()?))
    }
}
