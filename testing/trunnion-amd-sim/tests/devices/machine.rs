//! The simulated machine: its configuration by environment variables, its clocks and its counters.

use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

use crate::hsa::*;
use crate::suite::Expectation::{Fatal, Reported};
use crate::suite::{OWN_PAGES, Suite};

pub fn register(suite: &mut Suite) {
    suite.case(the_default_is_one_gpu_of_the_selected_architecture);
    suite.case(new_vram_is_not_zero);
    suite.case(the_simulator_has_one_named_thread);
    suite.case(dispatch_timestamps_are_ordered_with_host_timestamps);
    suite.case(queues_can_be_created_and_destroyed_repeatedly);
    suite.variables = OWN_PAGES;
    suite.case(counters_follow_memory_and_packets);
    suite.variables = &[("TRUNNION_AMD_SIM_VRAM_MIB", "64")];
    suite.case(vram_runs_out);
    suite.rule(vram_does_not_run_out_after_a_queue_is_destroyed, Fatal("use after free"));
    suite.variables = &[("TRUNNION_AMD_SIM_GPUS", "none")];
    suite.case(there_can_be_no_gpu);
    suite.variables =
        &[("TRUNNION_AMD_SIM_GPUS", "gfx942,gfx1100"), ("TRUNNION_AMD_SIM_CPUS", "2")];
    suite.case(each_gpu_has_its_own_architecture_and_nearest_cpu);
    suite.case(without_peers_vram_cannot_be_shared);
    suite.variables =
        &[("TRUNNION_AMD_SIM_GPUS", "gfx942,gfx942"), ("TRUNNION_AMD_SIM_PEERS", "1")];
    suite.rule(peer_vram_must_be_made_accessible, Reported("memory fault: packet 0 of queue"));
    suite.variables = &[];
}

pub fn counter(name: &str) -> u64 {
    amd::counter(name).unwrap()
}

fn the_default_is_one_gpu_of_the_selected_architecture() {
    let (cpus, gpus) = agents();
    assert_eq!((cpus.len(), gpus.len(), &*gpus[0].chip()), (1, 1, amd::chip()));
}

fn counters_follow_memory_and_packets() {
    let gpu = Gpu::first();
    let bytes = || ["device_bytes", "host_bytes"].map(counter);
    let [device, host] = bytes();
    let both = [gpu.agent.allocate(COARSE, 3 << 20).unwrap(), Memory::host(FINE, 8192)];
    assert_eq!(bytes(), [device + (3 << 20), host + 8192]);
    both.into_iter().for_each(Memory::free);
    assert_eq!(bytes(), [device, host]);

    let names = ["packets", "dispatches", "barrier_bits", "system_acquires", "system_releases"];
    let before = names.map(counter);
    let store = || gpu.store(gpu.vram(), 1);
    let agent_scoped = store().barrier(false).fences(Scope::Agent, Scope::Agent);
    let last = Packet::with_words(BARRIER_AND, &[]).fences(Scope::None, Scope::System);
    gpu.run(&[store(), agent_scoped, last]);
    let after = names.map(counter);
    assert_eq!(std::array::from_fn(|index| after[index] - before[index]), [3, 2, 2, 1, 2]);
}

fn new_vram_is_not_zero() {
    let gpu = Gpu::first();
    let result = Memory::host(FINE, 4);
    gpu.run(&[gpu.copy(result, gpu.vram())]);
    assert!(result.get::<f32>(0).is_nan());
}

fn the_simulator_has_one_named_thread() {
    let _queues = [Gpu::first(), Gpu::first()];
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
    let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    assert_eq!(names.filter(|name| name.trim() == amd::SIMULATOR_THREAD).count(), 1);
}

fn dispatch_timestamps_are_ordered_with_host_timestamps() {
    let gpu = Gpu::first();
    let flags = Memory::host(FINE, 20);
    // SAFETY: the queue is live, and a timestamp is a `u64`.
    let now = unsafe {
        assert_eq!((API.hsa_amd_profiling_set_profiler_enabled)(gpu.queue, 1), 0);
        || query(|into: *mut u64| (API.hsa_system_get_info)(HSA_SYSTEM_INFO_TIMESTAMP, into.cast()))
    };
    let before = now();
    let done = gpu.submit(&[gpu.dispatch("handshake", &[flags.0])]);
    eventually(|| (flags.get::<u32>(0) == 1).then_some(()));
    let during = now();
    flags.set(2, 1u32);
    done.wait();
    // SAFETY: the signal is that of a dispatch on this agent.
    let time = query(|into| unsafe {
        (API.hsa_amd_profiling_get_dispatch_time)(gpu.agent.0, done.0, into)
    });
    let times = [before, time.start, during, time.end, now()];
    // A tick is 10 ns, and ROCr extrapolates.
    assert!(times.windows(2).all(|pair| pair[0] < pair[1] + 100), "{times:?}");
}

/// ROCr's queue destructor and its event thread wait on the same event, and both must be woken.
fn queues_can_be_created_and_destroyed_repeatedly() {
    let _first = Gpu::first();
    let queues = counter("queues");
    for _ in 0..30 {
        let gpu = Gpu::first();
        gpu.run(&[gpu.store(gpu.vram(), 1)]);
        assert_eq!(counter("queues"), queues + 1);
        gpu.destroy();
    }
    assert_eq!(counter("queues"), queues);
}

fn vram_runs_out() {
    let allocate = || agents().1[0].allocate(COARSE, 40 << 20);
    let first = allocate().unwrap();
    assert_eq!(allocate().err(), Some(HSA_STATUS_ERROR_OUT_OF_RESOURCES));
    first.free();
    allocate().unwrap();
}

fn vram_does_not_run_out_after_a_queue_is_destroyed(break_rule: bool) {
    let gpu = Gpu::first();
    gpu.inactivate();
    if break_rule {
        gpu.destroy();
    }
    vram_runs_out();
}

fn there_can_be_no_gpu() {
    let (cpus, gpus) = agents();
    assert_eq!((cpus.len(), gpus.len()), (1, 0));
}

fn each_gpu_has_its_own_architecture_and_nearest_cpu() {
    let (cpus, gpus) = agents();
    assert_eq!((cpus.len(), gpus.len()), (2, 2));
    for (index, chip) in ["gfx942", "gfx1100"].into_iter().enumerate() {
        let gpu = Gpu::at(index);
        let result = cpus[1 - index].allocate(FINE, 4).unwrap();
        assert_eq!(gpu.agent.chip(), chip);
        assert_eq!(gpu.agent.info::<u64>(HSA_AMD_AGENT_INFO_NEAREST_CPU), cpus[index].0.handle);
        assert_eq!(result.share(), 0);
        gpu.run(&[gpu.store(result, 7)]);
        assert_eq!(result.get::<u32>(0), 7);
    }
}

fn without_peers_vram_cannot_be_shared() {
    assert_ne!(Gpu::first().vram().share(), 0);
}

fn peer_vram_must_be_made_accessible(break_rule: bool) {
    let owner = Gpu::at(0);
    let peer = Gpu::at(1);
    let result = Memory::host(FINE, 4);
    let word = owner.vram();
    if !break_rule {
        assert_eq!(word.share(), 0);
    }
    owner.run(&[owner.store(word, 7)]);
    let done = peer.submit(&[peer.copy(result, word)]);
    if break_rule {
        assert_eq!(eventually(|| MEMORY_FAULT.get()).0, word.0);
        // Only the GPU that faulted is lost.
        owner.run(&[owner.copy(result, word)]);
    } else {
        done.wait();
    }
    assert_eq!(result.get::<u32>(0), 7);
}
