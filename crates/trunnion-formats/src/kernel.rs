//! The parameters of a kernel, as any vendor's image declares them.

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
