//! The arguments that a compiled kernel receives, and the meaning of its return status.

use std::hint::black_box;

use trunnion_hal::{ErrorKind, Semaphore};
use trunnion_testkit::{Target, compile};

use crate::rig::*;

#[test]
fn an_executable_reads_its_constants() {
    let module = compile(include_str!("specialised.mlir"), Target::CpuGeneric, &[]);
    let module = std::fs::read(module).unwrap();
    let image = &module[module.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap()..];
    let rig = Rig::new(1);
    let loaded = [[11, 22], [33, 44]].map(|words| (load(&rig, image, &words).unwrap(), words));
    for (executable, constants) in loaded {
        let (mut recorder, out) = (rig.record(), rig.words(&[0; 2]));
        let kernel = executable.kernel("write").unwrap();
        // SAFETY: the kernel writes two words.
        unsafe { recorder.dispatch(&kernel, [1; 3], &[], &[(&out).into()]) }.unwrap();
        rig.run(&recorder.finish().unwrap()).unwrap();
        assert_eq!(words_of(&out), constants);
    }
}

#[test]
fn each_workgroup_has_local_memory_to_itself() {
    const LEN: u32 = 20_000;
    for rig in Rig::all() {
        let sums = rig.words(&[0; 2000]);
        rig.run(&rig.one("through_scratch", [2000, 1, 1], LEN, &sums)).unwrap();
        let expected: Vec<_> = (0..2000).map(|x| x * LEN + LEN * (LEN - 1) / 2).collect();
        assert_eq!(words_of(&sums), expected);
    }
}

#[test]
fn kernels_flush_denormals_and_the_caller_does_not() {
    let (least_normal, denormal) = (f32::MIN_POSITIVE, f32::MIN_POSITIVE / 2.0);
    let cases = [(least_normal, 0.5f32, 0.0f32), (denormal, 4.0, 0.0), (3.0, 0.5, 1.5)];
    for rig in Rig::all() {
        for (value, factor, product) in cases {
            let values = rig.words(&vec![value.to_bits(); 200_000]);
            rig.run(&rig.one("scale", [200_000, 1, 1], factor.to_bits(), &values)).unwrap();
            assert!(words_of(&values).iter().all(|&bits| bits == product.to_bits()), "{value:e}");
            assert_eq!((black_box(least_normal) * 0.5).to_bits(), denormal.to_bits());
        }
    }
}

#[test]
fn a_status_other_than_zero_loses_the_device() {
    for rig in Rig::all() {
        let words = rig.words(&[0; 64]);
        let (slow, bad) = (
            rig.one("visit", [64, 1, 1], 10_000, &words),
            rig.one("fail_at", [900, 1, 1], 617, &words),
        );
        rig.run(&rig.one("fail_at", [617, 1, 1], 617, &words)).unwrap();

        // The fault is reported by the first call that observes it, so these submissions may fail.
        let after = Semaphore::new(0);
        rig.submit(&slow, NO_SLOTS).unwrap();
        let _ = rig.submit(&bad, NO_SLOTS);
        let _ = rig.queue(&[], &[after.at(1)]).submit(&slow, NO_SLOTS);
        let phrases = ["fail_at", "[617, 0, 0]", "status 7"];
        assert_error(after.wait(1), ErrorKind::DeviceLost, &phrases);
        assert_error(rig.run(&slow), ErrorKind::DeviceLost, &phrases);
    }
}

#[test]
fn an_indirect_grid_past_the_limit_loses_the_device() {
    for rig in Rig::all() {
        let commands = rig.visit_indirect(&rig.words(&[1, 1, 65_536]), &rig.words(&[0; 65_536]));
        assert_error(rig.run(&commands), ErrorKind::DeviceLost, &["visit", "[1, 1, 65536]"]);
    }
}
