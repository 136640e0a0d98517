//! A module's code is checked at load, and its weights on request.

use std::fs;
use std::ops::Range;

use memmap2::MmapMut;
use trunnion::{Bytes, ErrorKind, Module, Result};
use trunnion_testkit::{Target, compile};

use crate::DOUBLE;

fn module_with_weights(flags: &[&str]) -> Vec<u8> {
    let weights: String = (0..1u32 << 14).map(|n| format!("{:08X}", n.swap_bytes())).collect();
    let source = format!(
        r#"func.func @add(%a: tensor<16384xi32>) -> tensor<16384xi32> {{
          %weights = arith.constant dense<"0x{weights}"> : tensor<16384xi32>
          %sum = arith.addi %a, %weights : tensor<16384xi32>
          return %sum : tensor<16384xi32>
        }}"#
    );
    fs::read(compile(&source, Target::Cpu, flags)).unwrap()
}

fn find(file: &[u8], part: &[u8]) -> usize {
    file.windows(part.len()).position(|window| window == part).unwrap()
}

fn weights_in(file: &[u8]) -> Range<usize> {
    let start = find(file, bytemuck::cast_slice(&[0u32, 1, 2, 3, 4, 5, 6, 7]));
    start..start + (4 << 14)
}

fn load(file: impl Into<Bytes>) -> Result<Module> {
    // SAFETY: these tests never run the module's code.
    unsafe { Module::from_bytes(file) }
}

fn flipped(file: &[u8], at: usize) -> Vec<u8> {
    let mut file = file.to_vec();
    file[at] ^= 1;
    file
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(outcome: Result<T>, part: &str) {
    let error = outcome.unwrap_err();
    let is_reported = ["checksum", part].iter().all(|word| error.to_string().contains(word));
    assert!(error.kind() == ErrorKind::InvalidData && is_reported, "{error:?}");
}

#[test]
fn one_wrong_bit_in_the_bytecode_or_any_kind_of_executable_is_rejected() {
    for (target, magic) in [
        (Target::Cpu, b"\x7fELF"),
        (Target::Cuda, b"CDA1"),
        (Target::Hip, b"HIP1"),
        (Target::Amdgpu, b"AMD1"),
        (Target::Vulkan, b"VKE1"),
    ] {
        let file = fs::read(compile(DOUBLE, target, &[])).unwrap();
        load(file.clone()).unwrap().verify_weights().unwrap();
        assert_damaged(load(flipped(&file, find(&file, b"IREE") + 900)), "bytecode");
        assert_damaged(load(flipped(&file, find(&file, magic) + 900)), "double_dispatch_0");
    }
}

#[test]
fn weights_are_checked_on_request() {
    let file = module_with_weights(&[]);
    load(file.clone()).unwrap().verify_weights().unwrap();
    for at in [weights_in(&file).start, weights_in(&file).end - 1] {
        assert_damaged(load(flipped(&file, at)).unwrap().verify_weights(), "weights");
    }
}

#[test]
fn a_load_touches_no_page_of_the_weights() {
    let file = module_with_weights(&[]);
    let mut pages = MmapMut::map_anon(file.len()).unwrap();
    pages.copy_from_slice(&file);
    let Range { start, end } = weights_in(&file);
    let inner = &mut pages[start.next_multiple_of(4096)..end / 4096 * 4096];
    // SAFETY: `pages` owns this range. If the load reads the range, the test crashes, as intended.
    let status = unsafe { libc::mprotect(inner.as_mut_ptr().cast(), inner.len(), libc::PROT_NONE) };
    assert_eq!(status, 0);
    assert_eq!(load(Bytes::from_owner(pages)).unwrap().functions().len(), 1);
}

#[test]
fn a_module_with_no_checksums_cannot_be_verified() {
    let module = load(module_with_weights(&["--iree-vm-emit-polyglot-zip=false"])).unwrap();
    let error = module.verify_weights().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("--iree-vm-emit-polyglot-zip"), "{error}");
}
