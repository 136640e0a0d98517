//! Chooses a product's tiles on a GPU, by a model of the cycles that each choice takes.
//!
//! Large tiles reuse their operands most. But a small product has too few of them to fill the GPU,
//! and then its time is the latency of one workgroup's passes along the depth. So small tiles
//! divide the depth among their warps, and take few, deep passes.

use super::gpu_multiply::{Cores, Tiling};
use super::tile::divide_up;
use crate::generate::kernel::WARP_SIZE;
use crate::generate::machine::Gpu;

/// The cycles from a load to its value, with a miss in the first-level cache.
pub const LOAD_LATENCY: f64 = 700.0;
/// The cycles of a pass's barrier, and of the latency of its first multiplication.
const PASS_OVERHEAD: f64 = 150.0;
pub const GLOBAL_BYTES_PER_CYCLE: f64 = 36.0;
const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
/// The units of a multiprocessor that each issue the instructions of their own warps.
pub const SCHEDULERS: i64 = 4;
const REGISTERS_PER_MULTIPROCESSOR: i64 = 1 << 16;
const MAX_REGISTERS: i64 = 232;
/// The padding of the tile of sums, which keeps a warp's stores of pairs in distinct banks.
pub const SUM_PADDING: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub tiling: Tiling,
    /// See [`Pipeline::stages`](super::gpu_pipeline::Pipeline::stages).
    pub stages: i64,
}

impl Tiling {
    /// The elements of the tile that [`Tiling::store`] fills.
    pub fn sum_length(self) -> i64 {
        let [rows, columns, _] = self.shape();
        self.warps[2] * rows * (columns + SUM_PADDING)
    }

    fn steps(self) -> f64 {
        (self.warp_depth / self.cores.step()) as f64
    }

    /// The cycles in which a scheduler issues one warp's product of two tiles.
    pub fn warp_cycles(self) -> f64 {
        let [down, across] = self.fragments.map(|count| count as f64);
        let words = 4.0 * down + 2.0 * across;
        let step = match self.cores {
            Cores::Scalar(sum) => 5.0 * down * across * sum.bytes() as f64,
            Cores::Half(_) => 6.0 * down * across,
            Cores::Tf32 => (6.0 * down * across).max(3.0 * words),
            Cores::SplitTf32 { .. } => (18.0 * down * across).max(4.0 * (words + down * across)),
        };
        step * self.steps()
    }

    /// The bytes of shared memory that one warp reads for a product of two tiles.
    fn warp_bytes(self) -> f64 {
        let [down, across] = self.fragments.map(|count| count as f64);
        let left = if matches!(self.cores, Cores::Scalar(_)) { 256.0 } else { 512.0 };
        (left * down + 256.0 * across) * self.steps()
    }
}

impl Plan {
    /// The elements of the two operands' tiles in one stage.
    pub fn stage_length(self) -> i64 {
        let [rows, columns, depth] = self.tiling.shape();
        (rows + columns) * (depth + self.tiling.cores.padding())
    }

    fn shared_bytes(self) -> i64 {
        let cores = self.tiling.cores;
        (self.stages * self.stage_length() * cores.operand_type().bytes())
            .max(self.tiling.sum_length() * cores.sum_type().bytes())
    }

    fn tile_bytes(self) -> i64 {
        let [rows, columns, depth] = self.tiling.shape();
        (rows + columns) * depth * self.tiling.cores.operand_type().bytes()
    }

    /// An estimate of a thread's registers.
    fn registers(self) -> i64 {
        let Tiling { cores, fragments: [down, across], .. } = self.tiling;
        let sums = down * across * cores.sum_type().bytes();
        let fragments = 4 * down + 2 * across;
        let multiplying = match cores {
            Cores::Scalar(_) => sums + 2 * fragments,
            Cores::SplitTf32 { .. } => 2 * sums + 2 * fragments,
            _ => sums + fragments,
        };
        24 + multiplying + self.tile_bytes() * 5 / 16 / self.tiling.threads()
    }

    /// How many workgroups fit on a multiprocessor.
    pub fn resident(self, gpu: Gpu) -> i64 {
        let by_registers =
            REGISTERS_PER_MULTIPROCESSOR / (self.registers() * self.tiling.threads());
        by_registers.min(gpu.multiprocessor_shared_bytes / (self.shared_bytes() + 1024)).clamp(1, 4)
    }

    fn cycles(self, gpu: Gpu, [batch, rows, columns, depth]: [i64; 4]) -> f64 {
        let tiling = self.tiling;
        let shape = tiling.shape();
        let workgroups =
            batch.saturating_mul(divide_up(rows, shape[0]) * divide_up(columns, shape[1]));
        let per_multiprocessor = divide_up(workgroups, gpu.multiprocessors);
        let resident = self.resident(gpu).min(per_multiprocessor.max(1)) as f64;
        let warps = tiling.threads() / WARP_SIZE;
        let tile_bytes = self.tile_bytes() as f64;
        let shared = (tiling.warp_bytes() * warps as f64 + tile_bytes) / SHARED_BYTES_PER_CYCLE;
        let computing = (tiling.warp_cycles() * divide_up(warps, SCHEDULERS) as f64).max(shared);
        let loading = tile_bytes / GLOBAL_BYTES_PER_CYCLE;
        let alone = match self.stages - 1 {
            0 => LOAD_LATENCY + loading + computing + PASS_OVERHEAD,
            ahead => (computing + PASS_OVERHEAD).max((LOAD_LATENCY + loading) / ahead as f64),
        };
        let pass = alone.max(resident * computing.max(loading));
        let first = if self.stages == 1 { 0.0 } else { LOAD_LATENCY + loading };
        let finishing = (tiling.sum_length() * 8) as f64 / SHARED_BYTES_PER_CYCLE * resident;
        let whole = first + divide_up(depth, shape[2]) as f64 * pass + LOAD_LATENCY + finishing;
        whole * (per_multiprocessor as f64 / resident).max(1.0)
    }

    /// The quickest plan for a batch, rows, columns and depth.
    pub fn choose(gpu: Gpu, cores: Cores, shape: [i64; 4]) -> Self {
        if let Ok(forced) = std::env::var("TUNE_PRODUCT") {
            let f: Vec<i64> = forced.split(',').map(|it| it.parse().unwrap()).collect();
            let cores = if let Cores::SplitTf32 { .. } = cores {
                Cores::SplitTf32 { run: f[7] }
            } else {
                cores
            };
            return Self {
                tiling: Tiling {
                    cores,
                    fragments: [f[0], f[1]],
                    warps: [f[2], f[3], f[4]],
                    warp_depth: f[5],
                },
                stages: f[6],
            };
        }
        const FRAGMENTS: [[i64; 2]; 7] = [[1, 1], [1, 2], [2, 2], [1, 4], [2, 4], [4, 4], [2, 8]];
        let warps =
            [1, 2, 4, 8].into_iter().flat_map(|down| [1, 2, 4].map(|across| (down, across)));
        let warps = warps
            .flat_map(|(down, across)| [4, 8].map(|total| [down, across, total / (down * across)]));
        let tilings = warps
            .flat_map(|warps| FRAGMENTS.map(|fragments| (warps, fragments)))
            .flat_map(|(warps, fragments)| {
                [32, 64, 128, 256].map(|bytes| Tiling {
                    cores,
                    fragments,
                    warps,
                    warp_depth: bytes / cores.operand_type().bytes(),
                })
            });
        // Only asynchronous copies can be in flight for more than one pass.
        let max_stages = if gpu.has_tensor_cores { 4 } else { 2 };
        let plans =
            tilings.flat_map(|tiling| (1..=max_stages).map(move |stages| Self { tiling, stages }));
        let fits = |plan: &Self| {
            (1..=gpu.max_threads).contains(&plan.tiling.threads())
                && plan.tiling.shape()[2] >= 16
                && plan.shared_bytes() <= gpu.shared_bytes
                && plan.registers() <= MAX_REGISTERS
        };
        let smallest = Tiling { cores, fragments: [1, 1], warps: [1, 1, 1], warp_depth: 16 };
        let timed = plans.filter(fits).map(|plan| (plan.cycles(gpu, shape), plan));
        timed
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(Self { tiling: smallest, stages: 1 }, |best| best.1)
    }
}
