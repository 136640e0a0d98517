//! A command, with its addresses resolved.

use std::ffi::c_void;

use smallvec::SmallVec;
use trunnion_hal::backend::{Address, LaunchConfig, Pattern};
use trunnion_rewrite::ptx::may_start_early;

use super::gpu::Handle;
use super::vendor::Vendor;

/// The most buffers that a kernel may take, so that a launch's arguments fit on the stack.
pub(super) const MAX_BINDINGS: usize = 64;
/// The same for its constants.
pub(super) const MAX_CONSTANTS: usize = 128;

/// The same for all the arguments of a user's kernel.
pub(super) const MAX_ARGUMENTS: usize = MAX_BINDINGS + MAX_CONSTANTS;

/// A pointer to each argument of a launch in turn, for the vendor to copy.
pub(super) type Arguments = SmallVec<[*mut c_void; MAX_ARGUMENTS]>;

pub(super) fn pointer_to<T: ?Sized>(argument: &T) -> *mut c_void {
    std::ptr::from_ref(argument).cast_mut().cast()
}

pub(super) enum Operation<'a, V: Vendor> {
    Launch(Launch<'a, V>),
    Transfer(Transfer),
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Copy { source: Address, target: Address, len: usize },
    Fill { target: Address, len: usize, pattern: Pattern },
}

/// A function and the shape of its workgroups.
pub(super) struct Kernel<V: Vendor> {
    pub(super) function: Handle<V::Function>,
    pub(super) shape: LaunchConfig,
    /// Whether it was rewritten to wait by itself for the kernel before it.
    pub(super) can_wait: bool,
}

impl<V: Vendor> Kernel<V> {
    /// One of our own, with a row of threads.
    pub(super) fn own(function: Handle<V::Function>, threads: u32) -> Self {
        let shape = LaunchConfig {
            workgroup_size: [threads, 1, 1],
            shared_memory: 0,
            is_cooperative: false,
        };
        Self { function, shape, can_wait: false }
    }

    /// Whether a launch may be started before the kernel that it follows is over.
    pub(super) fn starts_early(&self, grid: [u32; 3]) -> bool {
        self.can_wait && may_start_early(grid)
    }
}

pub(super) struct Launch<'a, V: Vendor> {
    pub(super) kernel: &'a Kernel<V>,
    pub(super) grid: [u32; 3],
    /// As [`Arguments`]. They point to values that live as long as this does.
    pub(super) arguments: &'a [*mut c_void],
}
