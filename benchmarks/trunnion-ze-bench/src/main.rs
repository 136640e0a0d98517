//! Times a pooled allocation and `zeMemAllocDevice`, in one context of the installed driver.
//!
//! `cargo xtask bench level-zero` starts this program on Intel's driver, with a mock GPU.

use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::time::{Duration, Instant};

use trunnion::{LevelZeroContext, MemoryKind, NativeHandle};
use trunnion_sys::level_zero::*;

const LENS: [usize; 5] = [256, 4 << 10, 64 << 10, 1 << 20, 16 << 20];

/// A round allocates this many buffers, and then frees them all.
const BATCH: usize = 16;
const ROUNDS: usize = 201;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = LevelZeroContext::open(&["level-zero"])?;
    let api = Api::load()?;
    let device = &context[0];
    let info = device.info();
    let native = with_exposed_provenance_mut(context.native_context() as usize);
    let gpu = with_exposed_provenance_mut(device.native_handle(NativeHandle::Device)? as usize);
    let stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC;
    let desc = ze_device_mem_alloc_desc_t { stype, ..Default::default() };
    let allocate = |len| {
        let mut start = null_mut();
        // SAFETY: `gpu` belongs to the context `native`, and `start` is valid for the call to
        // write.
        let result = unsafe { (api.zeMemAllocDevice)(native, &desc, len, 256, gpu, &mut start) };
        assert_eq!(result, ZE_RESULT_SUCCESS, "zeMemAllocDevice");
        start
    };
    // SAFETY: each pointer comes from `allocate`, is freed once, and is not used by any GPU work.
    let free = |start| assert_eq!(unsafe { (api.zeMemFree)(native, start) }, ZE_RESULT_SUCCESS);

    println!("{} ({}): median ns for each buffer", info.description, info.architecture);
    println!("    bytes  zeMemAllocDevice  pooled   ratio  with the free  pooled   ratio");
    for len in LENS {
        let pooled = || device.allocate(MemoryKind::Device, len).expect("a pooled allocation");
        let both = |_| [round(|| allocate(len), free), round(pooled, drop)];
        let rounds: Vec<_> = (0..ROUNDS).map(both).collect();
        let [[theirs, theirs_freed], [ours, ours_freed]] =
            [0, 1].map(|side| [0, 1].map(|part| median(rounds.iter().map(|it| it[side][part]))));
        let ratio = theirs / ours;
        let ratio_freed = theirs_freed / ours_freed;
        println!(
            "{len:9} {theirs:17.0} {ours:7.0} {ratio:6.0}x {theirs_freed:14.0} {ours_freed:7.0} \
             {ratio_freed:6.0}x"
        );
    }
    Ok(context.close()?)
}

/// The time to allocate a batch, and to allocate and free it.
fn round<T>(allocate: impl Fn() -> T, free: impl Fn(T)) -> [Duration; 2] {
    let start = Instant::now();
    let batch = [(); BATCH].map(|()| allocate());
    let allocated = start.elapsed();
    batch.into_iter().for_each(free);
    [allocated, start.elapsed()]
}

/// The median of the batches' times, in nanoseconds per buffer.
fn median(batches: impl Iterator<Item = Duration>) -> f64 {
    let mut batches: Vec<_> = batches.collect();
    batches.sort_unstable();
    batches[batches.len() / 2].as_nanos() as f64 / BATCH as f64
}
