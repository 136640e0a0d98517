//! Code that is not loaded yet.

use std::fmt;

use bytes::Bytes;
use trunnion_formats::executable::identify;

use crate::{CpuKernel, Result};

/// Kernels that are not loaded yet: a compiler's output, or Rust functions.
///
/// Bytes and text convert into an `Image`, and the format is detected from the content: PTX, a
/// cubin or a fatbin for CUDA; a code object or an offload bundle for AMD's GPUs; Kernel SPIR-V or
/// a native binary for Level Zero; or an executable from `iree-compile`. A list of [`CpuKernel`]s
/// converts into an `Image` too.
#[derive(Clone)]
pub struct Image {
    pub(super) content: Content,
    pub(super) options: LoadOptions,
}

/// Everything besides an image's bytes that affects the loaded executable.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct LoadOptions {
    /// The specialisation constants, for formats that have them.
    pub constants: Vec<u32>,
    /// The subgroup size, a power of two, for SPIR-V kernels that do not declare one.
    pub subgroup_size: Option<u32>,
}

#[derive(Clone)]
pub(super) enum Content {
    Bytes(Bytes),
    Functions(Vec<CpuKernel>),
}

impl Image {
    /// Returns the executable format, which is read from the image's headers without loading it.
    ///
    /// An executable from `iree-compile` has the compiler's name for its format, such as
    /// `cuda-nvptx-fb` or `embedded-elf-x86_64`. Other formats include `cuda-ptx`, `cuda-cubin`,
    /// `cuda-fatbin`, `clang-offload-bundle`, `spirv`, and the ISA of a bare AMD code object. A
    /// list of [`CpuKernel`]s has the format `rust-functions`.
    ///
    /// Fails with [`InvalidData`](crate::ErrorKind::InvalidData) if the bytes are no known format.
    pub fn format(&self) -> Result<String> {
        match &self.content {
            Content::Bytes(bytes) => Ok(identify(bytes)?.format),
            Content::Functions(_) => Ok("rust-functions".into()),
        }
    }

    /// Sets the specialisation constants that are applied at load, for formats that have them.
    #[must_use]
    pub fn with_constants(mut self, constants: &[u32]) -> Self {
        self.options.constants = constants.into();
        self
    }

    /// Makes SPIR-V kernels run with subgroups of `size` threads. A device that does not support
    /// that size rejects the image. Machine code and PTX fix the size themselves.
    #[must_use]
    pub fn with_subgroup_size(mut self, size: u32) -> Self {
        self.options.subgroup_size = Some(size);
        self
    }

    fn new(content: Content) -> Self {
        Self { content, options: LoadOptions::default() }
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Image {
            fn from(bytes: $source) -> Self {
                Self::new(Content::Bytes(bytes.into()))
            }
        }
    )*};
}

from_bytes!(Bytes, Vec<u8>, String, &'static [u8], &'static str);

impl From<&Bytes> for Image {
    fn from(bytes: &Bytes) -> Self {
        bytes.clone().into()
    }
}

impl<const N: usize> From<&'static [u8; N]> for Image {
    fn from(bytes: &'static [u8; N]) -> Self {
        bytes[..].into()
    }
}

impl From<Vec<CpuKernel>> for Image {
    fn from(kernels: Vec<CpuKernel>) -> Self {
        Self::new(Content::Functions(kernels))
    }
}

impl<const N: usize> From<[CpuKernel; N]> for Image {
    fn from(kernels: [CpuKernel; N]) -> Self {
        Vec::from(kernels).into()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Bytes(bytes) => write!(f, "Image({} bytes)", bytes.len()),
            Content::Functions(kernels) => f.debug_tuple("Image").field(kernels).finish(),
        }
    }
}
