//! Tests of the SPIR-V parser and of IREE's Vulkan executable container.

mod container;
mod inspect;
mod support;

use support::{assert_rejected, for_each_corruption, vulkan_executable};
