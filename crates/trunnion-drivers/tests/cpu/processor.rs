//! Compares the detected processor features with those that Linux and IREE's compiler report.

use std::collections::HashMap;

use trunnion_testkit::{stdout_of, temp_dir, tool};

use crate::rig::*;

#[test]
fn features_agree_with_the_compiler() {
    let directory = temp_dir();
    let source = directory.path().join("empty.mlir");
    std::fs::write(&source, "func.func @main() { return }").unwrap();
    // Bypass the compilation cache, which another machine may have filled.
    let text = stdout_of(tool("iree-compile").arg(source).args([
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--compile-to=flow",
    ]));
    let list = text.split("cpu_features = \"").nth(1).unwrap().split('"').next().unwrap();
    // The list has the features that the processor's name implies, and then the detected ones,
    // which override them.
    let found: HashMap<_, _> =
        list.split(',').map(|item| (&item[1..], &item[..1] == "+")).collect();

    let rig = Rig::new(1);
    let mut known = 0;
    for (name, is_present) in found {
        if let Some(answer) = rig.has_feature(name) {
            assert_eq!(answer, is_present, "{name}");
            known += 1;
        }
    }
    assert!(known >= 60, "only {known} features are known");
    assert_eq!(rig.has_feature("no-such-feature"), None);
}

#[test]
fn kernels_receive_the_features_that_linux_lists() {
    #[rustfmt::skip]
    let bits = [
        (0, "pni"), (1, "ssse3"), (2, "sse4_1"), (3, "sse4_2"), (4, "sse4a"), (10, "avx"),
        (11, "fma"), (12, "fma4"), (13, "xop"), (14, "f16c"), (15, "avx2"), (20, "avx512f"),
        (21, "avx512cd"), (22, "avx512vl"), (23, "avx512dq"), (24, "avx512bw"), (25, "avx512ifma"),
        (26, "avx512vbmi"), (27, "avx512_vpopcntdq"), (28, "avx512_vnni"), (29, "avx512_vbmi2"),
        (30, "avx512_bitalg"), (31, "avx512_bf16"), (32, "avx512_fp16"), (50, "amx_tile"),
        (51, "amx_int8"), (52, "amx_bf16"),
    ];
    let (rig, cpuinfo) = (Rig::new(1), std::fs::read_to_string("/proc/cpuinfo").unwrap());
    let flags = cpuinfo.lines().find(|line| line.starts_with("flags")).unwrap();
    let is_listed = |name| flags.split(' ').any(|flag| flag == name);
    let expected: u64 = bits.iter().map(|&(bit, name)| u64::from(is_listed(name)) << bit).sum();

    let word = rig.words(&[0; 2]);
    rig.run(&rig.one("processor", [1; 3], 0, &word)).unwrap();
    assert_eq!(word.to_vec().unwrap(), expected.to_le_bytes());
}
