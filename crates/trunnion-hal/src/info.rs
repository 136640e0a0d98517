//! What a device tells about itself.

use crate::{Result, ensure};

/// What kind of processor a device is, from the most to the least preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A GPU with memory of its own.
    DiscreteGpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// The host's processor.
    Cpu,
    /// A GPU that the host's processor imitates. It is used only when it is asked for by name.
    Software,
}

/// A device and its limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that opens it, such as `cuda:0`.
    pub name: String,
    /// The driver's name, such as `cuda`.
    pub driver: &'static str,
    /// What kind of processor it is.
    pub class: DeviceClass,
    /// The vendor's name for it, such as `NVIDIA H100 80GB HBM3`.
    pub description: String,
    /// What to compile for, such as `sm_90` or `x86_64`.
    pub architecture: String,
    /// The size of its memory in bytes.
    pub memory: u64,
    /// How many threads or multiprocessors share a dispatch, or 1 if the driver cannot tell.
    pub concurrency: u32,
    /// The most workgroups that a dispatch may have along each axis.
    pub max_grid: [u32; 3],
    /// Whether its kernels can compute in 64-bit floats.
    pub has_float64: bool,
}

/// What a driver does with a [`DeviceInfo`].
#[doc(hidden)]
pub trait DescribeDevice {
    /// A description to fill in.
    fn new(driver: &'static str, name: String, class: DeviceClass) -> Self;

    /// Refuses a grid past [`DeviceInfo::max_grid`].
    fn check_grid(&self, grid: [u32; 3]) -> Result<()>;
}

impl DescribeDevice for DeviceInfo {
    fn new(driver: &'static str, name: String, class: DeviceClass) -> Self {
        Self {
            name,
            driver,
            class,
            description: String::new(),
            architecture: String::new(),
            memory: 0,
            concurrency: 1,
            max_grid: [u32::MAX; 3],
            has_float64: true,
        }
    }

    #[inline]
    fn check_grid(&self, grid: [u32; 3]) -> Result<()> {
        ensure!(
            grid.iter().zip(&self.max_grid).all(|(count, limit)| count <= limit),
            InvalidArgument,
            "a grid of {grid:?} workgroups is past the limit of {}, which is {:?}",
            self.name,
            self.max_grid
        );
        Ok(())
    }
}

/// What a device has done since it was opened, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Command buffers issued, those of reads and writes included.
    pub submissions: u64,
    /// Executables loaded; one found in the cache does not count.
    pub executables_loaded: u64,
    /// Allocations asked of the vendor; one served from a pool does not count.
    pub native_allocations: u64,
    /// Bytes that the pools hold, used or not.
    pub bytes_reserved: u64,
    /// Bytes of the pools that buffers occupy.
    pub bytes_in_use: u64,
    /// Bytes of host memory that were imported without a copy.
    pub bytes_imported_in_place: u64,
    /// Native graphs built.
    pub graphs_built: u64,
    /// Nodes of native graphs changed for a replay with other buffers.
    pub graph_nodes_updated: u64,
    /// Edges of native graphs that let a kernel start while the one before it drains.
    pub programmatic_edges: u64,
    /// Launches that wrote a part of a replay's addresses for its kernels to read, in place of
    /// changes to nodes.
    pub tables_published: u64,
}
