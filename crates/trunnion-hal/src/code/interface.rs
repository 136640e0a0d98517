//! A driver's description of a user kernel, which the HAL checks each launch against.

pub use trunnion_formats::kernel::{Parameter, ParameterKind};

/// The parameters of a user kernel, and its workgroup limits on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The parameters that the caller passes, in order, excluding any that the driver supplies.
    pub parameters: Vec<Parameter>,
    /// The workgroup size, if the kernel was compiled for a fixed size.
    pub workgroup_size: Option<[u32; 3]>,
    /// The most threads of a workgroup, if the kernel has a limit besides the device's.
    pub max_threads: Option<u32>,
    /// The most bytes of shared memory that a launch can add to what the kernel declares.
    pub max_shared_memory: u32,
    /// Whether the driver can launch the kernel with all its workgroups running at once.
    pub supports_cooperative_launch: bool,
}

/// How a user kernel is launched, within the limits of its [`Interface`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchConfig {
    /// The threads of a workgroup along each axis, none of them 0.
    pub workgroup_size: [u32; 3],
    /// The bytes of dynamic shared memory that each workgroup gets.
    pub shared_memory: u32,
    /// Whether all workgroups must run at once. The grid is then within the kernel's occupancy.
    pub is_cooperative: bool,
}
