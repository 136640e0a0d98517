//! The handshake by which a queue gets scratch memory from ROCr.

use trunnion_sys::hsa::*;

use crate::hsa::*;
use crate::machine::counter;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.case(a_queue_asks_only_when_it_needs_more);
    suite.case(a_large_allocation_serves_one_dispatch);
    suite.variables = &[("TRUNNION_AMD_SIM_VRAM_MIB", "64")];
    suite.case(a_lack_of_vram_is_a_queue_error);
    suite.variables = &[];
}

/// Creates a dispatch that stores 5 in `result`, and has `bytes` of private memory.
fn dispatch(gpu: &Gpu, result: Memory, bytes: u32) -> Packet {
    Packet { private_segment: bytes, ..gpu.dispatch("use_scratch", &[result.0, 3]) }
}

/// Runs a dispatch for each size of private memory, with no barriers between them. Returns the
/// number of requests to ROCr.
fn requests_for(gpu: &Gpu, sizes: &[u32]) -> u64 {
    let before = counter("scratch_requests");
    let results: Vec<_> = sizes.iter().map(|_| Memory::host(FINE, 4)).collect();
    let packets = results.iter().zip(sizes).map(|(&to, &bytes)| dispatch(gpu, to, bytes));
    let packets = packets.map(|packet| packet.barrier(false));
    gpu.run(&packets.chain([Packet::with_words(BARRIER_AND, &[])]).collect::<Vec<_>>());
    assert!(results.iter().all(|result| result.get::<u32>(0) == 5));
    counter("scratch_requests") - before
}

fn a_queue_asks_only_when_it_needs_more() {
    let gpu = Gpu::first();
    let before = counter("device_bytes");
    assert_eq!(requests_for(&gpu, &[256, 256, 128]), 1);
    assert!(counter("device_bytes") > before);
    assert_eq!(requests_for(&gpu, &[256, 260, 256, 1024, 1024]), 2);
    assert_eq!(requests_for(&Gpu::first(), &[128]), 1);
}

/// ROCr lets a queue keep 140 MiB, and 64 KiB for every lane of the GPU is more.
fn a_large_allocation_serves_one_dispatch() {
    let gpu = Gpu::first();
    assert_eq!(requests_for(&gpu, &[64 << 10, 64 << 10, 128, 128]), 3);
    gpu.destroy();
}

fn a_lack_of_vram_is_a_queue_error() {
    let gpu = Gpu::first();
    let packet = dispatch(&gpu, Memory::host(FINE, 4), 64 << 10);
    while gpu.agent.allocate(COARSE, 2 << 20).is_ok() {}
    let done = gpu.submit(&[packet]);
    let error = *eventually(|| QUEUE_ERROR.get());
    assert_eq!((error, done.get()), (HSA_STATUS_ERROR_OUT_OF_RESOURCES, 1));
}
