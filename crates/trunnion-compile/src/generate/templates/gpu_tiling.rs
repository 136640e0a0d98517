//! Chooses a product's tiles on a GPU, by a model of the cycles that each choice takes.
//!
//! Large tiles reuse their operands most. But a small product has too few of them to fill the GPU,
//! and then its time is the latency of one workgroup's passes along the depth. So the depth can be
//! divided among a workgroup's warps, and among the workgroups of a cluster.
use super::gpu_cycles::{Workload, cluster_sizes, resident_by_memory, warps_per_scheduler};
use super::gpu_multiply::{Cores, FRAGMENT_COLUMNS, Tiling};
use super::gpu_warpgroup::{self, LOW_TILES, TILE_ALIGNMENT};
use super::tile::{LINE_BYTES, divide_up};
use crate::generate::machine::Gpu;

const REGISTERS_PER_MULTIPROCESSOR: i64 = 1 << 16;
const MAX_REGISTERS: i64 = 232;
/// The model of cycles is not fitted to smaller passes, whose time is mostly their overhead.
const MIN_PASS_BYTES: i64 = 12 << 10;

/// The padding of the tile of sums, which keeps a warp's stores of pairs in distinct banks.
pub const SUM_PADDING: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub tiling: Tiling,
    /// See [`Pipeline::stages`](super::gpu_pipeline::Pipeline::stages).
    pub stages: i64,
    /// The workgroups of the cluster that divides a tile's depth.
    pub split: i64,
    pub has_warpgroups: bool,
}

impl Tiling {
    /// The elements of the tile that [`Tiling::store`] fills.
    pub fn sum_length(self) -> i64 {
        let [rows, columns, _] = self.shape();
        self.warps[2] * rows * (columns + SUM_PADDING)
    }

    /// The cycles in which a scheduler issues one warp's product of two tiles.
    pub fn warp_cycles(self) -> f64 {
        let [down, across] = self.fragments.map(|count| count as f64);
        let product = 8.5 * down * across + 0.5 * (4.0 * down + 2.0 * across);
        let step = match self.cores {
            Cores::Scalar(sum) => {
                (5.0 * down * across * sum.bytes() as f64).max(8.0 * (down + across))
            }
            Cores::Half(_) | Cores::Tf32 => product,
            Cores::SplitTf32 { .. } => 3.0 * product,
        };
        step * (self.warp_depth / self.cores.step()) as f64
    }
}

impl Plan {
    fn is_split_tf32(self) -> bool {
        matches!(self.tiling.cores, Cores::SplitTf32 { .. })
    }

    /// The elements of the two operands' tiles in one stage.
    pub fn stage_length(self) -> i64 {
        let [rows, columns, depth] = self.tiling.shape();
        (rows + columns) * self.tiling.cores.pitch(depth)
    }

    /// The elements of all the operands' tiles.
    pub fn operand_length(self) -> i64 {
        let [_, columns, depth] = self.tiling.shape();
        let low_tiles = if self.has_warpgroups && self.is_split_tf32() { LOW_TILES } else { 0 };
        self.stages * self.stage_length() + low_tiles * columns * depth
    }

    /// The stages that a multiplication may still read after its pass has ended.
    pub fn lingering_stages(self) -> i64 {
        i64::from(self.has_warpgroups)
    }

    pub fn alignment(self) -> Option<i64> {
        self.has_warpgroups.then_some(TILE_ALIGNMENT)
    }

    fn shared_bytes(self) -> i64 {
        let cores = self.tiling.cores;
        let sums = self.tiling.sum_length() * cores.sum_type().bytes();
        sums.max(self.operand_length() * cores.operand_type().bytes())
            + self.alignment().unwrap_or(0)
    }

    /// The bytes of one pass, if the left side has at most `rows`.
    fn tile_bytes(self, rows: i64) -> i64 {
        let [tile_rows, columns, depth] = self.tiling.shape();
        (rows.min(tile_rows) + columns) * depth * self.tiling.cores.operand_type().bytes()
    }

    /// An estimate of a thread's registers.
    fn registers(self) -> i64 {
        let Tiling { cores, fragments: [down, across], .. } = self.tiling;
        let sums = down * across * cores.sum_type().bytes();
        let fragments = 4 * down + 2 * across;
        let multiplying = match (cores, self.has_warpgroups) {
            (Cores::SplitTf32 { .. }, true) => 2 * sums + 52,
            (_, true) => sums + 8,
            (Cores::Scalar(_), _) => sums + 2 * fragments,
            (Cores::SplitTf32 { .. }, _) => 2 * sums + 2 * fragments,
            _ => sums + fragments,
        };
        let copying = self.tile_bytes(i64::MAX) / self.tiling.threads();
        24 + multiplying + copying * if self.has_warpgroups { 3 } else { 5 } / 16
    }

    /// How many workgroups fit on a multiprocessor.
    pub fn resident(self, gpu: Gpu) -> i64 {
        let by_registers =
            REGISTERS_PER_MULTIPROCESSOR / (self.registers() * self.tiling.threads());
        by_registers.min(resident_by_memory(gpu, self.shared_bytes())).clamp(1, 4)
    }

    /// The cycles in which a multiprocessor multiplies one pair of tiles.
    fn computing_cycles(self) -> f64 {
        let warps = warps_per_scheduler(self.tiling.threads());
        if !self.has_warpgroups {
            return self.tiling.warp_cycles() * warps;
        }
        let columns = self.tiling.shape()[1] as f64;
        warps * if self.is_split_tf32() { 6.8 * columns + 170.0 } else { 1.7 * columns.max(64.0) }
    }

    fn cycles(self, gpu: Gpu, [batch, rows, columns, depth]: [i64; 4]) -> f64 {
        let shape = self.tiling.shape();
        let tiles = divide_up(rows, shape[0]) * divide_up(columns, shape[1]);
        let workload = Workload {
            tiles: batch.saturating_mul(tiles),
            passes: divide_up(depth, shape[2]),
            split: self.split,
            resident: self.resident(gpu),
            computing: self.computing_cycles(),
            // Without asynchronous copies, each byte also passes through a register.
            bytes: self.tile_bytes(rows) * if gpu.has_tensor_cores { 1 } else { 2 },
            ahead: self.stages - 1 - self.lingering_stages(),
            sums: self.tiling.sum_length(),
        };
        workload.cycles(gpu)
    }

    fn for_warps(gpu: Gpu, cores: Cores) -> impl Iterator<Item = Self> {
        const FRAGMENTS: [[i64; 2]; 8] =
            [[1, 1], [1, 2], [2, 2], [1, 4], [2, 4], [4, 4], [2, 8], [4, 8]];
        let warps =
            [1, 2, 4, 8].into_iter().flat_map(|down| [1, 2, 4].map(|across| (down, across)));
        let warps = warps
            .flat_map(|(down, across)| [4, 8].map(|total| [down, across, total / (down * across)]));
        let tilings = warps.flat_map(|warps| FRAGMENTS.map(|fragments| (warps, fragments)));
        let tilings = tilings.flat_map(move |(warps, fragments)| {
            let depths = [32, 64, 128, 256].map(|bytes| bytes / cores.operand_type().bytes());
            depths.map(|warp_depth| Tiling { cores, fragments, warps, warp_depth })
        });
        let least_depth = if matches!(cores, Cores::Scalar(_)) {
            16
        } else {
            LINE_BYTES / cores.operand_type().bytes()
        };
        // Only asynchronous copies can be in flight for more than one pass.
        let stages = if gpu.has_tensor_cores { 2..=4 } else { 1..=2 };
        tilings.filter(move |tiling| tiling.shape()[2] >= least_depth).flat_map(move |tiling| {
            stages.clone().map(move |stages| Self {
                tiling,
                stages,
                split: 1,
                has_warpgroups: false,
            })
        })
    }

    fn for_warpgroups(cores: Cores) -> impl Iterator<Item = Self> {
        let warp_depth = LINE_BYTES / cores.operand_type().bytes();
        let tilings = [32, 48, 64, 96, 128, 192, 256].into_iter().flat_map(move |columns| {
            [1, 2].map(|warpgroups| Tiling {
                cores,
                fragments: [1, columns / FRAGMENT_COLUMNS],
                warps: [warpgroups * gpu_warpgroup::WARPS, 1, 1],
                warp_depth,
            })
        });
        tilings.flat_map(|tiling| {
            (3..=6).map(move |stages| Self { tiling, stages, split: 1, has_warpgroups: true })
        })
    }

    /// The quickest plan for a batch, rows, columns and depth.
    pub fn choose(gpu: Gpu, cores: Cores, shape: [i64; 4]) -> Self {
        let may_use_warpgroups = gpu.is_hopper
            && match cores {
                Cores::Scalar(_) => false,
                Cores::SplitTf32 { run } => run * cores.operand_type().bytes() >= LINE_BYTES,
                Cores::Half(_) | Cores::Tf32 => true,
            };
        let plans = Self::for_warps(gpu, cores)
            .chain(Self::for_warpgroups(cores).filter(|_| may_use_warpgroups));
        let fits = |plan: &Self| {
            (1..=gpu.max_threads).contains(&plan.tiling.threads())
                && plan.shared_bytes() <= gpu.shared_bytes
                && plan.registers() <= MAX_REGISTERS
                && (!gpu.has_tensor_cores
                    || plan.tile_bytes(i64::MAX) >= MIN_PASS_BYTES
                    || shape[3] <= 2 * plan.tiling.shape()[2])
        };
        let plans = plans
            .filter(fits)
            .flat_map(|plan| cluster_sizes(gpu, cores).map(move |split| Self { split, ..plan }));
        let best =
            plans.map(|plan| (plan.cycles(gpu, shape), plan)).min_by(|a, b| a.0.total_cmp(&b.0));
        let tiling = Tiling { cores, fragments: [1, 1], warps: [1, 1, 1], warp_depth: 16 };
        best.map_or(Self { tiling, stages: 1, split: 1, has_warpgroups: false }, |best| best.1)
    }
}
