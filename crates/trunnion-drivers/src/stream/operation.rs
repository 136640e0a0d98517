//! A command, with its addresses resolved.

use std::ffi::c_void;

use smallvec::SmallVec;
use trunnion_hal::backend::{Address, LaunchConfig, Pattern};
use trunnion_rewrite::ptx::may_start_early;

use super::gpu::Handle;
use super::vendor::Vendor;

/// The most buffers that a kernel may take, so that a launch's arguments fit on the stack.
pub(super) const MAX_BINDINGS: usize = 64;
/// The most constants that a kernel may take, for the same reason.
pub(super) const MAX_CONSTANTS: usize = 128;

/// The most arguments that a user kernel may take.
pub(super) const MAX_ARGUMENTS: usize = MAX_BINDINGS + MAX_CONSTANTS;

/// A pointer to each argument of a launch, in order. The vendor copies the values.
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

/// A function and its launch configuration.
pub(super) struct Kernel<V: Vendor> {
    pub(super) function: Handle<V::Function>,
    pub(super) config: LaunchConfig,
    /// Whether the function was rewritten to wait for the previous kernel with
    /// `griddepcontrol.wait`.
    pub(super) waits_for_predecessor: bool,
}

impl<V: Vendor> Kernel<V> {
    /// Describes one of the driver's built-in kernels, which have one-dimensional workgroups.
    pub(super) fn builtin(function: Handle<V::Function>, threads: u32) -> Self {
        let config = LaunchConfig {
            workgroup_size: [threads, 1, 1],
            shared_memory: 0,
            is_cooperative: false,
        };
        Self { function, config, waits_for_predecessor: false }
    }

    /// A multiprocessor divides its memory between the cache and shared memory, and takes such a
    /// kernel only if its running kernels leave enough of the latter.
    pub(super) fn has_large_tiles(&self) -> bool {
        const LARGE_BYTES: u32 = 16 << 10;
        self.config.shared_memory > LARGE_BYTES
    }

    /// Whether a launch with this grid may start before the previous kernel has finished.
    pub(super) fn starts_early(&self, grid: [u32; 3]) -> bool {
        self.waits_for_predecessor && may_start_early(grid)
    }
}

impl<V: Vendor> Launch<'_, V> {
    /// Whether the launch occupies most multiprocessors, with little shared memory. If a kernel
    /// with large tiles started early behind it, its workgroups would gather on the few other ones.
    pub(super) fn is_wide_without_tiles(&self) -> bool {
        const WIDE_WORKGROUPS: u64 = 64;
        let workgroups = self.grid.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        workgroups > WIDE_WORKGROUPS && !self.kernel.has_large_tiles()
    }
}

pub(super) struct Launch<'a, V: Vendor> {
    pub(super) kernel: &'a Kernel<V>,
    pub(super) grid: [u32; 3],
    /// As [`Arguments`]. The values that they point to outlive the launch description.
    pub(super) arguments: &'a [*mut c_void],
}
