//! A kernel, and the workgroups that it is launched with.

use std::fmt;
use std::sync::OnceLock;

use trunnion_formats::debug_info::Origin;

use super::interface::{Interface, LaunchConfig, Parameter, ParameterKind};
use crate::backend::unsupported;
use crate::internal::{DescribeDevice, WorkgroupNeeds};
use crate::{
    DeviceInfo, ErrorKind, Executable, KernelSource, Result, SourceLocation, ensure, error,
};

/// How a kernel is called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The name that finds it in its executable.
    pub name: String,
    /// How many of its arguments are not known to be buffers. For a kernel from `iree-compile`,
    /// these are the 32-bit constants that a dispatch passes.
    pub constant_count: usize,
    /// How many of its arguments are known to be buffers.
    pub binding_count: usize,
    /// Where it came from, if `iree-compile` recorded that.
    pub source: Option<KernelSource>,
    /// What a user's kernel takes. One from `iree-compile` has none.
    pub(crate) interface: Option<Box<Interface>>,
    pub(crate) can_be_dispatched: bool,
    /// Whether its image declares buffers apart from values, so that each kind has its own order.
    pub(crate) has_separate_buffer_order: bool,
    /// Known only to a module that uses the kernel.
    operation: OnceLock<SourceLocation>,
}

impl KernelInfo {
    /// The line of the model's source that it came from. That is its operation's line, or
    /// where the compiler left no trace of that, the line of the function around it.
    pub fn location(&self) -> Option<&SourceLocation> {
        self.operation.get().or_else(|| self.source.as_ref()?.location.as_ref())
    }
}

/// Records the line of the operation that a kernel came from, unless one is known.
pub fn locate_kernel(kernel: &KernelInfo, file: &str, line: u32) {
    kernel.operation.get_or_init(|| SourceLocation { file: file.into(), line });
}

/// How a driver makes a [`KernelInfo`].
#[doc(hidden)]
pub trait DescribeKernel {
    /// A kernel from `iree-compile`.
    fn new(name: String, constant_count: usize, binding_count: usize) -> Self;

    /// The same, for a bare image, which may as well be a user's.
    #[must_use]
    fn also_launchable_with(self, interface: Interface) -> Self;

    /// The same, with the debug information of its export.
    #[must_use]
    fn with_source(self, origin: &Origin<'_>) -> Self;

    /// A user's kernel.
    fn with_interface(name: String, interface: Interface) -> Self;

    /// The same, where the image declares buffers apart from values.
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
        Self { source: KernelSource::of(origin), ..self }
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

/// One function of an [`Executable`], which it keeps loaded, and the workgroups to launch it with.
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

    /// How it is called.
    #[inline]
    pub fn info(&self) -> &KernelInfo {
        &self.executable.kernels()[self.ordinal]
    }

    /// Its place in [`Executable::kernels`].
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The threads of a workgroup along each axis, if they were chosen or its image fixes them.
    pub fn workgroup_size(&self) -> Option<[u32; 3]> {
        self.workgroup_size
    }

    /// The same kernel, with workgroups of this many threads along each axis. A launch needs that,
    /// unless the image fixes the size.
    pub fn with_workgroup_size(&self, size: [u32; 3]) -> Result<Self> {
        self.checked(|interface| {
            if let Some(fixed) = interface.workgroup_size {
                ensure!(
                    size == fixed,
                    InvalidArgument,
                    "it was compiled for workgroups of {fixed:?} threads, not {size:?}"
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

    /// The same kernel, with `len` bytes of dynamic shared memory for each workgroup.
    pub fn with_shared_memory(&self, len: usize) -> Result<Self> {
        self.checked(|&Interface { max_shared_memory: limit, .. }| {
            let resource = "bytes of dynamic shared memory for this kernel";
            (self.device_info().check_limit(resource, len as u64, limit.into()))
                .map_err(|error| error.with_kind(ErrorKind::InvalidArgument))?;
            Ok(Self { shared_memory: len as u32, ..self.clone() })
        })
    }

    /// The same kernel, launched with all its workgroups running at once, so that they can wait for
    /// each other. Its grid must be within its [`occupancy`](Self::occupancy).
    pub fn cooperative(&self) -> Result<Self> {
        self.checked(|interface| {
            let device = self.executable.engine.name();
            ensure!(
                interface.supports_cooperative_launch,
                Unsupported,
                "{device} has no cooperative launch"
            );
            Ok(Self { is_cooperative: true, ..self.clone() })
        })
    }

    /// How many of its workgroups the whole device can run at once.
    pub fn occupancy(&self) -> Result<u32> {
        self.checked(|_| self.occupancy_with(&self.launch_config()?))
    }

    pub(crate) fn occupancy_with(&self, shape: &LaunchConfig) -> Result<u32> {
        let Executable { code, engine } = &self.executable;
        engine.check_alive()?;
        let kernels = (engine.backend.user_kernels())
            .ok_or_else(|| unsupported(self.device_info(), "tell a kernel's occupancy"))?;
        kernels.occupancy(&*code.native, self.ordinal, shape)
    }

    fn device_info(&self) -> &DeviceInfo {
        self.executable.engine.backend.info()
    }

    pub(crate) fn launch_config(&self) -> Result<LaunchConfig> {
        let Self { shared_memory, is_cooperative, .. } = *self;
        let workgroup_size = self.workgroup_size.ok_or_else(|| {
            error!(InvalidArgument, "it has no size of workgroup; give one by with_workgroup_size")
        })?;
        Ok(LaunchConfig { workgroup_size, shared_memory, is_cooperative })
    }

    /// Runs a check of a user's kernel, and names the kernel in its error.
    pub(crate) fn checked<T>(&self, check: impl FnOnce(&Interface) -> Result<T>) -> Result<T> {
        let KernelInfo { name, interface, .. } = self.info();
        let outcome = match interface {
            Some(interface) => check(interface),
            None => Err(error!(
                InvalidArgument,
                "it comes from iree-compile, which fixed its workgroups; record it with dispatch"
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
