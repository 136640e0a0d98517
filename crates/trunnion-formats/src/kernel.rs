//! The kernels of a user's image, as any vendor's format declares them.

use std::borrow::Cow;
use std::fmt;

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// What may be passed.
    pub kind: ParameterKind,
    /// Where it lies in the kernel's block of arguments, if the kernel takes one.
    pub offset: usize,
    /// Its size in bytes, which for a buffer is that of an address.
    pub len: usize,
}

/// As much as an image says of a parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// The address of a buffer.
    Buffer {
        /// The power of two that the address must be a multiple of.
        alignment: usize,
        /// Whether the kernel is known to write there.
        is_written: bool,
    },
    /// An integer.
    Integer,
    /// A floating-point number.
    Float,
    /// Anything but a buffer.
    Value,
    /// Anything of its size.
    Unknown,
}

impl ParameterKind {
    /// A buffer of which nothing more is known.
    pub const BUFFER: Self = Self::Buffer { alignment: 1, is_written: false };
}

impl Parameter {
    /// The size of a device's address.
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

/// What an image says of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// Its symbol.
    pub name: String,
    /// Those that its caller passes, in order.
    pub parameters: Vec<Parameter>,
    /// The one size of workgroup that it was compiled for, if there is one.
    pub workgroup_size: Option<[u32; 3]>,
    /// The most threads that a workgroup may have, if that is known before it is loaded.
    pub max_threads: Option<u32>,
    /// The same for its bytes of static shared memory.
    pub shared_memory: Option<u32>,
}

/// One module from a vendor's own compiler, which a loader that takes no length can be given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library<'a> {
    /// Text with no NUL in it, or an ELF file whose headers stay inside it.
    pub code: Cow<'a, [u8]>,
    /// Its kernels.
    pub kernels: Vec<Declaration>,
    /// The names of the variables that it defines in the device's memory.
    pub globals: Vec<String>,
}

impl Library<'_> {
    /// The same, apart from the bytes that it was read from.
    pub fn into_owned(self) -> Library<'static> {
        Library { code: self.code.into_owned().into(), ..self }
    }
}
