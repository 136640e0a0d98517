//! Tests of the SPIR-V rewrites.

mod addresses;
mod barriers;
mod fold;
mod isolate;
mod kernels;
#[path = "../../../trunnion-formats/tests/spirv/support.rs"]
mod support;

use support::{assert_rejected, for_each_corruption, vulkan_executable};
