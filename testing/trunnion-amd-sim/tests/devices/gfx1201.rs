//! What only gfx1201 has: IDs in the trap registers, split barriers, and fences with a scope.

use trunnion_testkit::amd;

use crate::hsa::*;
use crate::suite::Expectation::{Clean, Fatal};
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    if amd::chip() != "gfx1201" {
        return;
    }
    suite.case(waves_start_with_their_ids);
    suite.case(a_barrier_completes_before_every_wave_waits);
    suite.rule(a_wait_needs_a_signal, Fatal("before signalling"));
    suite.rule(a_signal_needs_a_wait, Fatal("between a barrier's signal and its wait"));
    suite.rule(a_wave_signals_once, Fatal("twice with no wait"));
    suite.rule(only_a_system_fence_releases_to_the_host, Clean);
    suite.rule(a_workgroup_fence_does_not_acquire, Fatal("missing acquire"));
}

fn gpu() -> Gpu {
    Gpu::with(agents().1[0], &amd::clang(include_str!("gfx1201.c"), &["-O2", "-mcpu=gfx1201"]))
}

fn waves_start_with_their_ids() {
    let gpu = gpu();
    let log = Memory::host(COARSE, 4 * 96);
    let packet = gpu.dispatch("ids", &[log.0]).sized(256, 128);
    gpu.run(&[Packet { setup: 3, grid: [256, 3, 4], ..packet }]);
    for index in 0..96 {
        let [z, y, x, wave] = [index / 24, index / 8 % 3, index / 4 % 2, index % 4];
        assert_eq!(log.get::<u32>(index) as usize, 1000 * z + 100 * y + 10 * x + wave);
    }
}

fn a_barrier_completes_before_every_wave_waits() {
    let gpu = gpu();
    let flag = Memory::host(FINE, 4);
    gpu.run(&[gpu.dispatch("split_barrier", &[flag.0]).sized(64, 64)]);
    assert_eq!(flag.get::<u32>(0), 7);
}

fn signal_and_wait(signals: u64, waits: bool) {
    let gpu = gpu();
    gpu.run(&[gpu.dispatch("signal_and_wait", &[signals, waits.into()]).sized(64, 64)]);
}

fn a_wait_needs_a_signal(break_rule: bool) {
    signal_and_wait(u64::from(!break_rule), true);
}

fn a_signal_needs_a_wait(break_rule: bool) {
    signal_and_wait(1, !break_rule);
}

fn a_wave_signals_once(break_rule: bool) {
    signal_and_wait(1 + u64::from(break_rule), true);
}

fn only_a_system_fence_releases_to_the_host(break_rule: bool) {
    let gpu = gpu();
    let word = Memory::host(FINE, 4);
    let store = gpu.dispatch("store_and_release", &[word.0, u64::from(!break_rule)]);
    gpu.run(&[store.fences(Scope::System, Scope::Agent)]);
    assert_eq!(word.get::<u32>(0), if break_rule { 0 } else { 7 });
}

fn a_workgroup_fence_does_not_acquire(break_rule: bool) {
    let gpu = gpu();
    let word = gpu.vram();
    let result = Memory::host(FINE, 4);
    let store = gpu.dispatch("store_and_release", &[word.0, 0]);
    let copy = gpu.dispatch("acquire_and_copy", &[result.0, word.0, u64::from(!break_rule)]);
    gpu.run(&[store, copy.fences(Scope::None, Scope::System)]);
    assert_eq!(result.get::<u32>(0), 7);
}
