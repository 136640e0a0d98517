//! Helpers for the SPIR-V tests. The tests of `trunnion-rewrite` include this file too.

use bytes::Bytes;
use trunnion_formats::Result;
use trunnion_formats::module::Module;
use trunnion_testkit::{Target, compile};

/// Compiles `source` for Vulkan, and returns the first executable in the module.
pub fn vulkan_executable(source: &str, flags: &[&str]) -> Bytes {
    let file = std::fs::read(compile(source, Target::Vulkan, flags)).unwrap().into();
    let mut rodata = Module::parse(&file).unwrap().rodata.into_iter();
    rodata.find(|segment| segment.data.starts_with(b"VKE1")).unwrap().data
}

#[track_caller]
pub fn assert_rejected<T>(result: Result<T>, phrase: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(phrase), "{error}");
}

/// Calls `read` with every truncation of `bytes`, and with several corruptions of each byte.
pub fn for_each_corruption(bytes: &[u8], mut read: impl FnMut(&[u8])) {
    let mut bytes = bytes.to_vec();
    for at in 0..bytes.len() {
        read(&bytes[..at]);
        let original = bytes[at];
        for byte in [0, 0xFF, original ^ 1, original.wrapping_add(2)] {
            bytes[at] = byte;
            if byte != original {
                read(&bytes);
            }
        }
        bytes[at] = original;
    }
}
