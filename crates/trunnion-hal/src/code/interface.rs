//! What a driver tells of a user's kernel, for the HAL to check each launch against.

pub use trunnion_formats::kernel::{Parameter, ParameterKind};

/// The parameters of a user's kernel, and the workgroups that it can have on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Those that the caller passes, in order. What the driver supplies is not among them.
    pub parameters: Vec<Parameter>,
    /// The one size of workgroup that it was compiled for, if there is one.
    pub workgroup_size: Option<[u32; 3]>,
    /// The most threads of a workgroup, if the kernel has a limit besides the device's.
    pub max_threads: Option<u32>,
    /// The most bytes of shared memory that a launch can add to what the kernel declares.
    pub max_shared_memory: u32,
    /// Whether the driver can launch it with all its workgroups running at once.
    pub supports_cooperative_launch: bool,
}

/// How a user's kernel is launched, within the limits of its [`Interface`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchConfig {
    /// The threads of a workgroup along each axis, none of them 0.
    pub workgroup_size: [u32; 3],
    /// The bytes of dynamic shared memory that each workgroup gets.
    pub shared_memory: u32,
    /// Whether all workgroups must run at once. The grid is then within the kernel's occupancy.
    pub is_cooperative: bool,
}
