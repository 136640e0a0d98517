//! The C structures that a compiled kernel is called with. It assumes that each is aligned to 16
//! bytes, which is more than C gives them.

use std::ffi::{c_int, c_void};

use trunnion_hal::backend::Address;

/// The structures have 16 bits for the third axis. A module computes the others as signed numbers,
/// and one that came out negative would run for hours.
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, i32::MAX as u32, u16::MAX as u32];

/// Gives the address of an executable's tables in a version, or null if it has none such.
pub(super) type Query = unsafe extern "C" fn(version: u32, &Environment) -> *const c_void;

/// Runs one workgroup, and gives 0 unless it failed.
pub(super) type Function = unsafe extern "C" fn(&Environment, &Dispatch, &Workgroup) -> c_int;

/// What is the same for all of an executable's dispatches.
#[repr(C, align(16))]
pub(super) struct Environment {
    pub(super) constants: *const u32,
    pub(super) import_thunk: *const c_void,
    pub(super) import_functions: *const usize,
    pub(super) import_contexts: *const usize,
    pub(super) processor_data: [u64; 8],
}

// SAFETY: what it points to is never changed, and is owned by the executable that holds it.
unsafe impl Send for Environment {}
// SAFETY: as above.
unsafe impl Sync for Environment {}

/// What is the same for all of a dispatch's workgroups.
#[repr(C, align(16))]
pub(super) struct Dispatch {
    pub(super) workgroup_size_xy: [u32; 2],
    pub(super) workgroup_size_z: u16,
    pub(super) constant_count: u16,
    pub(super) grid_xy: [u32; 2],
    pub(super) grid_z: u16,
    pub(super) max_concurrency: u8,
    pub(super) binding_count: u8,
    pub(super) constants: *const u32,
    pub(super) binding_addresses: *const Address,
    pub(super) binding_lengths: *const usize,
}

#[repr(C, align(16))]
pub(super) struct Workgroup {
    pub(super) x: u32,
    pub(super) y: u32,
    pub(super) z: u16,
    pub(super) reserved: u16,
    /// An index into per-processor data, of which the environment has one set.
    pub(super) processor: u32,
    pub(super) local_memory: *mut u8,
    pub(super) local_memory_len: u32,
}
