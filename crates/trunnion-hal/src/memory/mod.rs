//! Buffers, the pools that they come from, and the host's access to them.

mod allocation;
mod buffer;
mod cgroup;
mod conveyor;
mod duplicate;
mod host;
mod pool;
mod read_only;
mod transfer;
mod upload;

pub(crate) use allocation::Allocation;
pub use buffer::{Buffer, Span};
#[cfg(test)]
pub(crate) use conveyor::{Shares, convey};
pub use duplicate::{duplicate, is_unique};
pub use host::{Mapping, MappingMut};
pub(crate) use pool::Pools;
pub use read_only::make_read_only;
pub use upload::{import_all, write_all};

/// The alignment in bytes that compiled kernels assume of each buffer bound to them.
pub const BINDING_ALIGNMENT: usize = 64;

/// The whole of a buffer, as it was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// Where the device sees its first byte.
    pub address: u64,
    /// Its size in bytes.
    pub len: usize,
    /// Where it lives.
    pub kind: MemoryKind,
}

/// Where a buffer lives. Kernels and transfers can use every kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The device's own memory: the fastest for kernels. It cannot be mapped.
    Device,
    /// Pinned host memory that the device reaches over its bus. It can be mapped.
    Host,
    /// Memory that moves to whichever side uses it. It can be mapped.
    Shared,
}
