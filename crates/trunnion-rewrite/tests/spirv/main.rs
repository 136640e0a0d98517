//! The rewrites of SPIR-V.

mod addresses;
mod barriers;
mod fold;
mod kernels;

use bytes::Bytes;
use trunnion_formats::Result;
use trunnion_formats::module::Module;
use trunnion_testkit::{Target, compile};

/// The one executable that the compiler makes of `source` for Vulkan.
fn executable(source: &str, flags: &[&str]) -> Bytes {
    let file = std::fs::read(compile(source, Target::Vulkan, flags)).unwrap().into();
    let mut rodata = Module::parse(&file).unwrap().rodata.into_iter();
    rodata.find(|segment| segment.data.starts_with(b"VKE1")).unwrap().data
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, phrase: &str) {
    let error = result.err().expect("a refusal").to_string();
    assert!(error.contains(phrase), "{error}");
}

/// Gives `read` each truncation of `bytes`, and several changes of each byte.
fn damage(bytes: &[u8], mut read: impl FnMut(&[u8])) {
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
