//! Chooses a product's tiles on a GPU, by a model of the cycles that each choice takes.
//!
//! Large tiles reuse their operands most. But a small product has too few of them to fill the GPU,
//! and then its time is the latency of one workgroup's passes along the depth. So small tiles
//! divide the depth among their warps, and take few, deep passes.

use super::gpu_multiply::{Cores, Tiling};
use crate::generate::kernel::WARP_SIZE;
use crate::generate::machine::Gpu;

/// The cycles from a load to its value, with a miss in the first-level cache.
const LOAD_LATENCY: f64 = 700.0;
/// The cycles of a pass's barriers and stores to shared memory.
const PASS_OVERHEAD: f64 = 120.0;
const GLOBAL_BYTES_PER_CYCLE: f64 = 36.0;
const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
/// The units of a multiprocessor that each issue the instructions of their own warps.
const SCHEDULERS: i64 = 4;
const REGISTERS_PER_MULTIPROCESSOR: i64 = 1 << 16;
const MAX_REGISTERS: i64 = 232;
/// The padding of the tile of sums, which keeps a warp's stores of pairs in distinct banks.
pub const SUM_PADDING: i64 = 8;

impl Tiling {
    /// The elements of the two operands' tiles together, and those of the sums' tile.
    pub fn lengths(self) -> [i64; 2] {
        let [rows, columns, depth] = self.shape();
        [
            (rows + columns) * (depth + self.cores.padding()),
            self.warps[2] * rows * (columns + SUM_PADDING),
        ]
    }

    fn shared_bytes(self) -> i64 {
        let [operands, sums] = self.lengths();
        (operands * self.cores.operand_type().bytes()).max(sums * self.cores.sum_type().bytes())
    }

    fn tile_bytes(self) -> i64 {
        let [rows, columns, depth] = self.shape();
        (rows + columns) * depth * self.cores.operand_type().bytes()
    }

    /// An estimate of a thread's registers.
    fn registers(self) -> i64 {
        let [down, across] = self.fragments;
        let sums = down * across * self.cores.sum_type().bytes();
        let fragments = 4 * down + 2 * across;
        let multiplying = match self.cores {
            Cores::Scalar(_) => sums + 2 * fragments,
            Cores::SplitTf32 { .. } => 2 * sums + 2 * fragments,
            _ => sums + fragments,
        };
        24 + multiplying + self.tile_bytes() * 5 / 16 / self.threads()
    }

    /// The cycles in which a scheduler issues one warp's pass, and the warp's bytes of shared memory.
    fn warp_work(self) -> (f64, f64) {
        let [down, across] = self.fragments.map(|count| count as f64);
        let steps = (self.warp_depth / self.cores.step()) as f64;
        let words = 4.0 * down + 2.0 * across;
        let (cycles, bytes) = match self.cores {
            Cores::Scalar(sum) => {
                (5.0 * down * across * sum.bytes() as f64, 256.0 * (down + across))
            }
            Cores::Half(_) => (6.0 * down * across, 128.0 * words),
            Cores::Tf32 => ((6.0 * down * across).max(3.0 * words), 128.0 * words),
            Cores::SplitTf32 { .. } => {
                ((18.0 * down * across).max(4.0 * (words + down * across)), 128.0 * words)
            }
        };
        (cycles * steps, bytes * steps)
    }

    fn cycles(self, gpu: Gpu, [batch, rows, columns, depth]: [i64; 4]) -> f64 {
        let divide_up = |size: i64, part: i64| (size + part - 1) / part;
        let shape = self.shape();
        let workgroups =
            batch.saturating_mul(divide_up(rows, shape[0]) * divide_up(columns, shape[1]));
        let per_multiprocessor = divide_up(workgroups, gpu.multiprocessors);
        let resident = (REGISTERS_PER_MULTIPROCESSOR / (self.registers() * self.threads()))
            .min(gpu.multiprocessor_shared_bytes / self.shared_bytes())
            .clamp(1, per_multiprocessor.max(1));
        let warps = self.threads() / WARP_SIZE;
        let (warp_cycles, warp_bytes) = self.warp_work();
        let tile_bytes = self.tile_bytes() as f64;
        let storing = tile_bytes / SHARED_BYTES_PER_CYCLE;
        let computing = (warp_cycles * divide_up(warps, SCHEDULERS) as f64)
            .max(warp_bytes * warps as f64 / SHARED_BYTES_PER_CYCLE);
        let loading = tile_bytes / GLOBAL_BYTES_PER_CYCLE;
        let alone = computing.max(LOAD_LATENCY + loading / 2.0) + storing + PASS_OVERHEAD;
        let pass = alone.max(resident as f64 * (computing + storing / 2.0).max(loading));
        let finishing = (self.lengths()[1] * 8) as f64 / SHARED_BYTES_PER_CYCLE * resident as f64;
        let whole = divide_up(depth, shape[2]) as f64 * pass + computing + LOAD_LATENCY + finishing;
        whole * (per_multiprocessor as f64 / resident as f64).max(1.0)
    }

    /// The quickest tiling for a batch, rows, columns and depth.
    pub fn choose(gpu: Gpu, cores: Cores, shape: [i64; 4]) -> Self {
        const FRAGMENTS: [[i64; 2]; 7] = [[1, 1], [1, 2], [2, 2], [1, 4], [2, 4], [4, 4], [2, 8]];
        let smallest = Self { cores, fragments: [1, 1], warps: [1, 1, 1], warp_depth: 16 };
        let mut best = (f64::INFINITY, smallest);
        for fragments in FRAGMENTS {
            for total in [4, 8] {
                for (down, across) in
                    [1, 2, 4, 8].into_iter().flat_map(|down| [1, 2, 4].map(|it| (down, it)))
                {
                    for bytes in [32, 64, 128, 256] {
                        let warp_depth = bytes / cores.operand_type().bytes();
                        let tiling = Self {
                            cores,
                            fragments,
                            warps: [down, across, total / (down * across)],
                            warp_depth,
                        };
                        let fits = (1..=gpu.max_threads).contains(&tiling.threads())
                            && tiling.shape()[2] >= 16
                            && tiling.shared_bytes() <= gpu.shared_bytes
                            && tiling.registers() <= MAX_REGISTERS;
                        let cycles = if fits { tiling.cycles(gpu, shape) } else { f64::INFINITY };
                        if cycles < best.0 {
                            best = (cycles, tiling);
                        }
                    }
                }
            }
        }
        best.1
    }
}
