//! Device code: images, the executables that are loaded from them, and their kernels.

mod cpu;
mod executable;
mod image;
pub(crate) mod interface;
mod kernel;
mod source;

pub use cpu::{CpuArgument, CpuFunction, CpuKernel, RunKernel, Workgroup, workgroup};
pub use executable::Executable;
pub(crate) use executable::{ExecutableCache, LoadedCode};
pub use image::{Image, LoadOptions};
pub use kernel::{DescribeKernel, Kernel, KernelInfo, locate_kernel};
pub use source::{KernelSource, SourceFile, SourceLocation, source_file};
