//! A vendor-neutral description of the user kernels in an image.

use std::borrow::Cow;
use std::fmt;

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// What may be passed for the parameter.
    pub kind: ParameterKind,
    /// The offset in the kernel's argument block, if the kernel takes one.
    pub offset: usize,
    /// The size in bytes. For a buffer, this is the size of an address.
    pub len: usize,
}

/// A parameter's type, as far as the image records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// The address of a buffer.
    Buffer {
        /// The power of two that the address must be a multiple of.
        alignment: usize,
        /// Whether the kernel is known to write to the buffer.
        is_written: bool,
    },
    /// An integer.
    Integer,
    /// A floating-point number.
    Float,
    /// Any value that is not a buffer.
    Value,
    /// Any argument of the right size, which may be a buffer.
    Unknown,
}

impl ParameterKind {
    /// A buffer with no known alignment or access.
    pub const BUFFER: Self = Self::Buffer { alignment: 1, is_written: false };
}

impl Parameter {
    /// The size of a device address.
    pub const ADDRESS_LEN: usize = size_of::<u64>();
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.len) {
            (ParameterKind::Buffer { .. }, _) => f.write_str("buffer"),
            (ParameterKind::Integer, len) => write!(f, "{len}-byte integer"),
            (ParameterKind::Float, len) => write!(f, "{len}-byte float"),
            (ParameterKind::Unknown, Self::ADDRESS_LEN) => f.write_str("buffer or 8-byte value"),
            (_, len) => write!(f, "{len}-byte value"),
        }
    }
}

/// A kernel as its image declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// The kernel's symbol.
    pub name: String,
    /// The parameters that the caller passes, in order. Hidden parameters are omitted.
    pub parameters: Vec<Parameter>,
    /// The workgroup size that the kernel requires, if any.
    pub workgroup_size: Option<[u32; 3]>,
    /// The maximum number of threads in a workgroup, if that is known before loading.
    pub max_threads: Option<u32>,
    /// The bytes of static shared memory, if that is known before loading.
    pub shared_memory: Option<u32>,
}

/// A module from a vendor's compiler, validated so that it is safe to pass to a loader that takes
/// no length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library<'a> {
    /// Text that contains no NUL, or an ELF file whose headers have been bounds-checked.
    pub code: Cow<'a, [u8]>,
    /// The module's kernels.
    pub kernels: Vec<Declaration>,
    /// The names of the variables that the module defines in device memory.
    pub globals: Vec<String>,
}

impl Library<'_> {
    /// Copies the code if it is borrowed, so that the library can outlive its source bytes.
    pub fn into_owned(self) -> Library<'static> {
        Library { code: self.code.into_owned().into(), ..self }
    }
}
