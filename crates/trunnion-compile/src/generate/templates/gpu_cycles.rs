//! A model of the cycles that a GPU takes for a kernel with a [pipeline](super::gpu_pipeline).
//!
//! The constants are a least-squares fit to the times of many tilings and shapes on an H100.

use super::gpu_multiply::Cores;
use super::tile::divide_up;
use crate::generate::kernel::{MAX_CLUSTER_SIZE, WARP_SIZE};
use crate::generate::machine::Gpu;

/// The cycles from a load to its value, with a miss in the first-level cache.
const LOAD_LATENCY: f64 = 700.0;
/// The cycles of a pass's barrier, and of the latency of its first multiplication.
const PASS_OVERHEAD: f64 = 160.0;
/// The cycles that a cluster's launch and barriers add.
const CLUSTER_OVERHEAD: f64 = 2600.0;
/// What one multiprocessor can load alone, and what each can if all of them do.
const BYTES_PER_CYCLE: [f64; 2] = [150.0, 48.0];
/// The part of the shorter of computing and loading that the longer does not hide.
const UNHIDDEN: f64 = 0.42;
/// The cycles for each sum that passes through shared memory, and those that a cluster adds.
const CYCLES_PER_SUM: [f64; 2] = [0.12, 0.08];
/// A cluster stays within one group of multiprocessors, so larger ones leave some unused.
const PERCENT_USED_BY_CLUSTERS: i64 = 88;
/// The units of a multiprocessor that each issue the instructions of their own warps.
const SCHEDULERS: i64 = 4;
/// The shared memory that each workgroup takes besides its own.
const RESERVED_SHARED_BYTES: i64 = 1024;

/// The work of a kernel.
pub struct Workload {
    /// The tiles of results.
    pub tiles: i64,
    /// The passes for each tile, which the `split` workgroups of a cluster divide.
    pub passes: i64,
    pub split: i64,
    /// How many workgroups fit on a multiprocessor.
    pub resident: i64,
    /// The cycles in which a multiprocessor computes one pass, and the bytes that the pass loads.
    pub computing: f64,
    pub bytes: i64,
    /// The passes by which loads precede their use.
    pub ahead: i64,
    /// The sums that a workgroup stores in shared memory at its end.
    pub sums: i64,
}

impl Workload {
    pub fn cycles(&self, gpu: Gpu) -> f64 {
        let workgroups = self.tiles.clamp(1, 1 << 40) * self.split;
        let percent = if self.split > 2 { PERCENT_USED_BY_CLUSTERS } else { 100 };
        let busiest = divide_up(workgroups * 100, gpu.multiprocessors * percent);
        let resident = self.resident.min(busiest) as f64;
        let idleness = (gpu.multiprocessors * busiest) as f64 / workgroups as f64;
        let loading = self.bytes as f64 / BYTES_PER_CYCLE[0].min(BYTES_PER_CYCLE[1] * idleness);
        let computing = self.computing;
        let alone = match self.ahead {
            0 => LOAD_LATENCY + loading + computing + PASS_OVERHEAD,
            ahead => (computing + PASS_OVERHEAD + UNHIDDEN * loading)
                .max((LOAD_LATENCY + loading) / ahead as f64),
        };
        let shared = resident * (computing.max(loading) + UNHIDDEN * computing.min(loading));
        let passes = divide_up(self.passes, self.split) as f64 * alone.max(shared);
        let mut ending = self.sums as f64 * CYCLES_PER_SUM[0] * resident;
        if self.split > 1 {
            ending += CLUSTER_OVERHEAD + self.sums as f64 * CYCLES_PER_SUM[1];
        }
        (LOAD_LATENCY + passes + ending) * busiest as f64 / resident
    }
}

/// The warps of a workgroup that one scheduler runs.
pub fn warps_per_scheduler(threads: i64) -> f64 {
    divide_up(threads / WARP_SIZE, SCHEDULERS) as f64
}

/// How many workgroups with this much shared memory fit on a multiprocessor.
pub fn resident_by_memory(gpu: Gpu, shared_bytes: i64) -> i64 {
    (gpu.multiprocessor_shared_bytes / (shared_bytes + RESERVED_SHARED_BYTES)).max(1)
}

/// The sizes of the clusters that may divide one tile's work.
pub fn cluster_sizes(gpu: Gpu, cores: Cores) -> std::ops::RangeInclusive<i64> {
    let has_clusters = gpu.is_hopper && !matches!(cores, Cores::Scalar(_));
    1..=if has_clusters { MAX_CLUSTER_SIZE } else { 1 }
}
