//! The properties of the simulated hardware. The two GPUs differ in the ways that real GPUs do.

use std::sync::LazyLock;
use std::time::Instant;

use trunnion_sys::level_zero::*;

use crate::violation::violation;

pub struct GpuModel {
    pub name: &'static str,
    pub id: u32,
    pub groups: [QueueGroup; 2],
    pub max_threads: u32,
    pub workgroup_memory: u32,
    pub subgroup_sizes: &'static [u32],
    pub has_f64: bool,
    pub is_integrated: bool,
}

pub struct QueueGroup {
    pub flags: u32,
    pub max_pattern: usize,
    pub queues: u32,
}

pub const COPY: u32 = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
pub const COMPUTE: u32 = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
pub const COOPERATIVE: u32 = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS;

pub static GPUS: [GpuModel; 2] = [
    GpuModel {
        name: "Simulated large GPU",
        id: 0xF000,
        groups: [
            QueueGroup { flags: COMPUTE | COPY | COOPERATIVE, max_pattern: 128, queues: 4 },
            QueueGroup { flags: COPY, max_pattern: 16, queues: 1 },
        ],
        max_threads: 1024,
        workgroup_memory: 128 << 10,
        subgroup_sizes: &[16, 32],
        has_f64: true,
        is_integrated: false,
    },
    GpuModel {
        name: "Simulated small GPU",
        id: 0xF001,
        groups: [
            QueueGroup { flags: COPY, max_pattern: 1, queues: 1 },
            QueueGroup { flags: COMPUTE | COPY, max_pattern: 16, queues: 1 },
        ],
        max_threads: 512,
        workgroup_memory: 64 << 10,
        subgroup_sizes: &[8, 16, 32],
        has_f64: false,
        is_integrated: true,
    },
];

/// The memory capacity of each GPU, and also of the host, in bytes.
pub const MEMORY: u64 = 8 << 30;
pub const MAX_ALLOCATION: u64 = (4 << 30) - (8 << 10);
pub const MAX_ARGUMENT_BYTES: u64 = 2048;

/// The OpenCL runtime does not guarantee that any two workgroups run concurrently.
pub const MAX_COOPERATIVE_GROUPS: u32 = 1;

pub const NANOSECONDS_PER_TICK: u64 = 80;
pub const TICK_BITS: u32 = 36;
pub const KERNEL_TICK_BITS: u32 = 32;

/// Whether to simulate a current driver, as opposed to a driver of API version 1.3.
pub fn is_current() -> bool {
    static IS_CURRENT: LazyLock<bool> =
        LazyLock::new(|| match std::env::var("TRUNNION_ZE_SIM").as_deref() {
            Ok("current") => true,
            Ok("1.3") => false,
            other => violation!("TRUNNION_ZE_SIM is {other:?}, and must be current or 1.3"),
        });
    *IS_CURRENT
}

/// Reads the device clock. The clock starts at a value that makes the narrower kernel timestamps
/// wrap around one second after the first read, so that tests exercise the wraparound.
pub fn ticks() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    const FIRST: u64 = (3 << KERNEL_TICK_BITS) - 1_000_000_000 / NANOSECONDS_PER_TICK;
    (FIRST + START.elapsed().as_nanos() as u64 / NANOSECONDS_PER_TICK) % (1 << TICK_BITS)
}
