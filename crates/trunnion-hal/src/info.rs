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
    /// The most threads that a workgroup may have along each axis.
    pub max_workgroup_size: [u32; 3],
    /// The most threads that a workgroup may have in total. A kernel's own limit may be lower.
    pub max_workgroup_threads: u32,
    /// The most bytes of shared memory, static and dynamic together, that a workgroup may use.
    pub max_shared_memory: u32,
    /// The alignment in bytes that the device needs of a binding whose kernel assumes no more. A
    /// power of two, up to [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT).
    pub binding_alignment: usize,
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

    /// Returns `Unsupported` if a kernel needs more of a resource than `limit`. Every limit on a
    /// kernel is reported through this method, including those that only one vendor has.
    fn check_limit(&self, resource: &str, needed: u64, limit: u64) -> Result<()>;

    /// Returns `Unsupported` if `workgroup` exceeds the limits of the device or of its kernel.
    fn check_workgroup(&self, workgroup: WorkgroupNeeds) -> Result<()>;
}

/// What one workgroup of a kernel needs of a device.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkgroupNeeds {
    /// The threads along each axis, unless each launch chooses them.
    pub size: Option<[u32; 3]>,
    /// The bytes of shared memory.
    pub shared_memory: u64,
    /// The vendor's limit on the total threads of this kernel, which depends on its registers.
    pub max_threads: Option<u32>,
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
            max_workgroup_size: [u32::MAX; 3],
            max_workgroup_threads: u32::MAX,
            max_shared_memory: u32::MAX,
            // Rewritten SPIR-V assumes this alignment.
            binding_alignment: 16,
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

    fn check_limit(&self, resource: &str, needed: u64, limit: u64) -> Result<()> {
        ensure!(
            needed <= limit,
            Unsupported,
            "{needed} {resource} are past the limit of {} ({}), which is {limit}",
            self.name,
            self.architecture
        );
        Ok(())
    }

    fn check_workgroup(&self, workgroup: WorkgroupNeeds) -> Result<()> {
        const AXES: [&str; 3] = ["threads along x", "threads along y", "threads along z"];
        let size = workgroup.size.unwrap_or_default().map(u64::from);
        for ((axis, needed), limit) in AXES.into_iter().zip(size).zip(self.max_workgroup_size) {
            self.check_limit(axis, needed, limit.into())?;
        }
        let threads = size.into_iter().fold(1, u64::saturating_mul);
        self.check_limit("threads in a workgroup", threads, self.max_workgroup_threads.into())?;
        if let Some(limit) = workgroup.max_threads {
            self.check_limit("threads in a workgroup of this kernel", threads, limit.into())?;
        }
        let limit = self.max_shared_memory.into();
        self.check_limit("bytes of shared memory", workgroup.shared_memory, limit)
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
}
