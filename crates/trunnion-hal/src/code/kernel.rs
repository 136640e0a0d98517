//! Kernels and their launch configuration.

use std::fmt;
use std::sync::OnceLock;

use trunnion_formats::debug_info::Origin;

use super::interface::{Interface, LaunchConfig, Parameter, ParameterKind};
use crate::backend::unsupported;
use crate::internal::{DescribeDevice, WorkgroupNeeds};
use crate::{
    DeviceInfo, ErrorKind, Executable, KernelSource, Result, SourceLocation, ensure, error,
};

/// A kernel's name, argument counts and source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The name by which [`Executable::kernel`] finds the kernel.
    pub name: String,
    /// How many arguments are not known to be buffers. For a kernel from `iree-compile`, these are
    /// the 32-bit constants that a dispatch passes.
    pub constant_count: usize,
    /// How many arguments are known to be buffers.
    pub binding_count: usize,
    /// The kernel's debug information, if `iree-compile` recorded any.
    pub source: Option<KernelSource>,
    /// The parameters and limits of a user kernel. `None` if the kernel can only be dispatched.
    pub(crate) interface: Option<Box<Interface>>,
    pub(crate) can_be_dispatched: bool,
    /// Whether the image declares buffers separately from values, so that the order of arguments
    /// matters only within each kind.
    pub(crate) has_separate_buffer_order: bool,
    /// The location of the source operation, which only a module that uses the kernel knows.
    operation: OnceLock<SourceLocation>,
}

impl KernelInfo {
    /// Returns the line of the model's source that the kernel came from: the line of its operation
    /// if the compiler recorded that, and otherwise the line of the enclosing function.
    pub fn location(&self) -> Option<&SourceLocation> {
        self.operation.get().or_else(|| self.source.as_ref()?.location.as_ref())
    }
}

/// Records the line of the operation that a kernel came from, unless a line is already recorded.
pub fn locate_kernel(kernel: &KernelInfo, file: &str, line: u32) {
    kernel.operation.get_or_init(|| SourceLocation { file: file.into(), line });
}

/// The constructors of [`KernelInfo`], which only drivers use.
#[doc(hidden)]
pub trait DescribeKernel {
    /// Describes a kernel from `iree-compile`.
    fn new(name: String, constant_count: usize, binding_count: usize) -> Self;

    /// Also allows the kernel to be launched as a user kernel. This is for a bare image, which
    /// could come from either `iree-compile` or a user.
    #[must_use]
    fn also_launchable_with(self, interface: Interface) -> Self;

    /// Adds the debug information of the kernel's export.
    #[must_use]
    fn with_source(self, origin: &Origin<'_>) -> Self;

    /// Describes a user kernel.
    fn with_interface(name: String, interface: Interface) -> Self;

    /// Marks the kernel's image as one that declares buffers separately from values.
    #[must_use]
    fn with_separate_buffer_order(self) -> Self;
}

impl DescribeKernel for KernelInfo {
    fn new(name: String, constant_count: usize, binding_count: usize) -> Self {
        Self {
            name,
            constant_count,
            binding_count,
            source: None,
            interface: None,
            can_be_dispatched: true,
            has_separate_buffer_order: false,
            operation: OnceLock::new(),
        }
    }

    fn also_launchable_with(self, interface: Interface) -> Self {
        Self { interface: Some(interface.into()), ..self }
    }

    fn with_source(self, origin: &Origin<'_>) -> Self {
        Self { source: KernelSource::from_origin(origin), ..self }
    }

    fn with_interface(name: String, interface: Interface) -> Self {
        let is_buffer = |p: &&Parameter| matches!(p.kind, ParameterKind::Buffer { .. });
        let binding_count = interface.parameters.iter().filter(is_buffer).count();
        let constant_count = interface.parameters.len() - binding_count;
        Self {
            name,
            constant_count,
            binding_count,
            source: None,
            interface: Some(interface.into()),
            can_be_dispatched: false,
            has_separate_buffer_order: false,
            operation: OnceLock::new(),
        }
    }

    fn with_separate_buffer_order(self) -> Self {
        Self { has_separate_buffer_order: true, ..self }
    }
}

/// One function of an [`Executable`], with its launch configuration. A kernel keeps its executable
/// loaded.
///
/// Record a user kernel with [`Recorder::launch`](crate::Recorder::launch), and a kernel from
/// `iree-compile` with [`Recorder::dispatch`](crate::Recorder::dispatch). The configuration methods
/// apply only to user kernels, and each returns a new `Kernel`. See [`Executable`] for an example.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) executable: Executable,
    ordinal: usize,
    workgroup_size: Option<[u32; 3]>,
    shared_memory: u32,
    is_cooperative: bool,
}

impl Kernel {
    pub(super) fn new(executable: Executable, ordinal: usize) -> Self {
        let interface = executable.kernels()[ordinal].interface.as_ref();
        let workgroup_size = interface.and_then(|interface| interface.workgroup_size);
        Self { executable, ordinal, workgroup_size, shared_memory: 0, is_cooperative: false }
    }

    /// Returns the kernel's name, argument counts and source.
    #[inline]
    pub fn info(&self) -> &KernelInfo {
        &self.executable.kernels()[self.ordinal]
    }

    /// Returns the kernel's index in [`Executable::kernels`].
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Returns the threads of a workgroup along each axis, if the size was set or the image fixes
    /// it.
    pub fn workgroup_size(&self) -> Option<[u32; 3]> {
        self.workgroup_size
    }

    /// Returns this kernel with workgroups of `size` threads along each axis. A launch requires a
    /// size, unless the image fixes one.
    pub fn with_workgroup_size(&self, size: [u32; 3]) -> Result<Self> {
        self.check_user_kernel(|interface| {
            if let Some(fixed) = interface.workgroup_size {
                ensure!(
                    size == fixed,
                    InvalidArgument,
                    "the kernel was compiled for workgroups of {fixed:?} threads, not {size:?}"
                );
            }
            ensure!(!size.contains(&0), InvalidArgument, "a workgroup of {size:?} has no threads");
            let needs = WorkgroupNeeds {
                size: Some(size),
                shared_memory: 0,
                max_threads: interface.max_threads,
            };
            self.device_info().check_workgroup(needs).map_err(|error| {
                error
                    .with_kind(ErrorKind::InvalidArgument)
                    .context(format_args!("a workgroup of {size:?}"))
            })?;
            Ok(Self { workgroup_size: Some(size), ..self.clone() })
        })
    }

    /// Returns this kernel with `len` bytes of dynamic shared memory for each workgroup.
    pub fn with_shared_memory(&self, len: usize) -> Result<Self> {
        self.check_user_kernel(|&Interface { max_shared_memory: limit, .. }| {
            let resource = "bytes of dynamic shared memory for this kernel";
            (self.device_info().check_limit(resource, len as u64, limit.into()))
                .map_err(|error| error.with_kind(ErrorKind::InvalidArgument))?;
            Ok(Self { shared_memory: len as u32, ..self.clone() })
        })
    }

    /// Returns this kernel configured for cooperative launches: all workgroups run at once, so they
    /// can wait for each other. The grid must not exceed the [`occupancy`](Self::occupancy).
    pub fn cooperative(&self) -> Result<Self> {
        self.check_user_kernel(|interface| {
            let device = self.executable.engine.name();
            ensure!(
                interface.supports_cooperative_launch,
                Unsupported,
                "{device} does not support cooperative launches"
            );
            Ok(Self { is_cooperative: true, ..self.clone() })
        })
    }

    /// Returns how many of the kernel's workgroups the whole device can run at once.
    pub fn occupancy(&self) -> Result<u32> {
        self.check_user_kernel(|_| self.occupancy_with(&self.launch_config()?))
    }

    pub(crate) fn occupancy_with(&self, config: &LaunchConfig) -> Result<u32> {
        let Executable { code, engine } = &self.executable;
        engine.check_alive()?;
        let kernels = (engine.backend.user_kernels())
            .ok_or_else(|| unsupported(self.device_info(), "report a kernel's occupancy"))?;
        kernels.occupancy(&*code.native, self.ordinal, config)
    }

    fn device_info(&self) -> &DeviceInfo {
        self.executable.engine.backend.info()
    }

    pub(crate) fn launch_config(&self) -> Result<LaunchConfig> {
        let Self { shared_memory, is_cooperative, .. } = *self;
        let workgroup_size = self.workgroup_size.ok_or_else(|| {
            error!(
                InvalidArgument,
                "no workgroup size is set; set one with `Kernel::with_workgroup_size`"
            )
        })?;
        Ok(LaunchConfig { workgroup_size, shared_memory, is_cooperative })
    }

    /// Calls `check` with the interface of a user kernel, and adds the kernel's name to any error.
    pub(crate) fn check_user_kernel<T>(
        &self,
        check: impl FnOnce(&Interface) -> Result<T>,
    ) -> Result<T> {
        let KernelInfo { name, interface, .. } = self.info();
        let outcome = match interface {
            Some(interface) => check(interface),
            None => Err(error!(
                InvalidArgument,
                "a kernel from iree-compile has fixed workgroups; record it with dispatch"
            )),
        };
        outcome.map_err(|error| error.context(format_args!("kernel {name:?}")))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.info()).finish()
    }
}
