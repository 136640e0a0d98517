//! The C structures that are passed to a compiled kernel. Kernels assume that each structure is
//! aligned to 16 bytes, which is more than C guarantees.

use std::ffi::{c_int, c_void};

use trunnion_hal::backend::Address;

/// The structures have 16 bits for the z axis. A module computes x and y as signed numbers, and a
/// negative count, read as unsigned, would run for hours.
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, i32::MAX as u32, u16::MAX as u32];

/// Returns the address of an executable's tables for an ABI version, or null if the executable does
/// not support that version.
pub(super) type Query = unsafe extern "C" fn(version: u32, &Environment) -> *const c_void;

/// Runs one workgroup, and returns 0 on success.
pub(super) type Function = unsafe extern "C" fn(&Environment, &Dispatch, &Workgroup) -> c_int;

/// The state that all dispatches of an executable share.
#[repr(C, align(16))]
pub(super) struct Environment {
    pub(super) constants: *const u32,
    pub(super) import_thunk: *const c_void,
    pub(super) import_functions: *const usize,
    pub(super) import_contexts: *const usize,
    pub(super) processor_data: [u64; 8],
}

// SAFETY: the data behind the pointers is never modified, and is owned by the executable that owns
// this environment.
unsafe impl Send for Environment {}
// SAFETY: shared references only read the data behind the pointers, which is never modified.
unsafe impl Sync for Environment {}

/// The state that all workgroups of a dispatch share.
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
    /// An index into the per-processor data. The environment has only one set, so this is 0.
    pub(super) processor: u32,
    pub(super) local_memory: *mut u8,
    pub(super) local_memory_len: u32,
}
