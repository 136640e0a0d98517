//! The seam between the HAL and a driver: only what differs by vendor.
//!
//! A device has one queue, which runs work in the order it was issued. Each piece of work has a
//! [`Ticket`], and the HAL keeps all that the work uses alive until that ticket has completed. The
//! objects that a backend gives out free themselves when dropped, on any thread, and all are dropped
//! idle; executables may outlive the backend.

mod capabilities;

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

pub(crate) use self::capabilities::unsupported;
pub use self::capabilities::{
    ExternalMemory, Introspection, NonCoherentMemory, PoolHooks, StreamInterop, TargetQueries,
    UserKernels,
};
pub use crate::code::LoadOptions;
pub use crate::code::interface::{Interface, LaunchConfig, Parameter, ParameterKind};
pub use crate::command::program::{
    Block, Command, Dispatch, Grid, KernelArg, MAX_BLOCK_COMMANDS, Operand, Pattern, Program,
};
use crate::{DeviceInfo, KernelInfo, MemoryKind, Result, SourceFile, error};

/// Counts the work issued to a device, from 1. Ticket 0 has always completed.
pub type Ticket = u64;

/// Where a device sees a byte.
pub type Address = u64;

/// The alignment of every [`Slab`] that is allocated.
pub const SLAB_ALIGNMENT: usize = 256;

/// One open device.
///
/// A driver must implement only the first six methods. Each optional capability is a trait of its
/// own, which the HAL reaches through an accessor that returns `None` by default.
///
/// # Safety
///
/// Work must touch only the memory that its operands name, and must start after, and see the writes
/// of, all work issued and all host writes made before it. Once [`wait`](Self::wait) reports a
/// ticket, that work is over and the host sees its writes. Once `wait` fails, or
/// [`BackendCommandBuffer::issue`] fails with `DeviceLost`, no work is running or will run. The
/// capabilities that the accessors return must behave as their traits document.
pub unsafe trait Backend: Any + Send + Sync {
    /// Describes the device and its limits.
    fn info(&self) -> &DeviceInfo;

    /// Whether the device loads executables of `format`, as `trunnion_formats::executable` names
    /// it.
    fn supports_format(&self, format: &str) -> bool;

    /// Allocates `len` bytes, never 0. A failure for lack of memory has the kind `OutOfMemory`.
    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>>;

    /// Loads an executable of a supported format. Returns `InvalidData` for a damaged image, and
    /// `Unsupported` for an image that was compiled for another architecture.
    ///
    /// # Safety
    ///
    /// The image's code may be run, and must be sound.
    unsafe fn load(
        &self,
        image: &Bytes,
        options: &LoadOptions,
    ) -> Result<Box<dyn BackendExecutable>>;

    /// Converts a finished command buffer, whose kernels this backend loaded, to its native form.
    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn BackendCommandBuffer>>;

    /// Waits until an issued `ticket` has completed or the timeout expires, and returns the latest
    /// ticket known to have completed. A zero timeout polls, and repeated polls must eventually
    /// report `ticket`. Any number of threads may wait while another issues. An error means that
    /// the device is lost.
    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket>;

    /// Frees the driver's cached objects that were last used by tickets up to `completed`.
    fn trim(&self, _completed: Ticket) {}

    /// Destroys the queue of an idle device before its slabs are dropped. May be called twice.
    fn close_queue(&mut self) {}

    /// Returns the device's [`TargetQueries`], if it has that capability.
    fn target_queries(&self) -> Option<&dyn TargetQueries> {
        None
    }

    /// Returns the device's [`NonCoherentMemory`], if it has that capability.
    fn non_coherent_memory(&self) -> Option<&dyn NonCoherentMemory> {
        None
    }

    /// Returns the device's [`PoolHooks`], if it has that capability.
    fn pool_hooks(&self) -> Option<&dyn PoolHooks> {
        None
    }

    /// Returns the device's [`ExternalMemory`], if it has that capability.
    fn external_memory(&self) -> Option<&dyn ExternalMemory> {
        None
    }

    /// Returns the device's [`UserKernels`], if it has that capability.
    fn user_kernels(&self) -> Option<&dyn UserKernels> {
        None
    }

    /// Returns the device's [`StreamInterop`], if it has that capability.
    fn stream_interop(&self) -> Option<&dyn StreamInterop> {
        None
    }

    /// Returns the device's [`Introspection`], if it has that capability.
    fn introspection(&self) -> Option<&dyn Introspection> {
        None
    }
}

/// Memory from a [`Backend`].
///
/// # Safety
///
/// Both addresses stay valid for the slab's whole length until it is dropped, and bytes that the
/// host can reach are initialised.
pub unsafe trait Slab: Send + Sync {
    /// Where the device sees the first byte.
    fn address(&self) -> Address;

    /// Where the host sees it. Only [`MemoryKind::Device`] may have no such place.
    fn host(&self) -> Option<NonNull<u8>>;
}

/// An executable that a [`Backend`] has loaded.
pub trait BackendExecutable: Any + Send + Sync {
    /// Its kernels, by ordinal.
    fn kernels(&self) -> &[KernelInfo];

    /// The files that the compiler embedded.
    fn source_files(&self) -> &[SourceFile] {
        &[]
    }

    /// The variables of a user's image. One that has any is not cached, so each load has its own.
    fn globals(&self) -> &[Global] {
        &[]
    }
}

/// A variable of an executable, which copies can read and write for as long as that is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    /// Its name in the image.
    pub name: String,
    /// Where the device sees it.
    pub address: Address,
    /// Its size in bytes.
    pub len: usize,
}

/// A command buffer in a [`Backend`]'s native form.
pub trait BackendCommandBuffer: Send {
    /// Starts the work, after all that was issued before it. Earlier issues of the same work may
    /// still be running. `table` is the dense table, which the backend must copy if it needs it
    /// later. A warm call makes no heap allocation.
    ///
    /// After an error none of this work is running, and the ticket will be used again. Only an error
    /// of the kind `DeviceLost` is sticky.
    ///
    /// # Safety
    ///
    /// `table` has [`Program::table_len`] entries, and every operand resolves to memory that stays
    /// valid until `ticket` has completed, as does `self`. Calls for one device never overlap, and
    /// each has the next ticket.
    unsafe fn issue(&mut self, table: &[Address], ticket: Ticket) -> Result<Progress>;

    /// As [`issue`](Self::issue), and times each dispatch. It may allocate.
    ///
    /// # Safety
    ///
    /// As for `issue`, and the timer too is kept until `ticket` has completed.
    unsafe fn issue_timed(
        &mut self,
        _table: &[Address],
        _ticket: Ticket,
    ) -> Result<Box<dyn Timer>> {
        Err(error!(Unsupported, "the device's driver cannot time dispatches"))
    }
}

/// Holds the times of one submission.
pub trait Timer: Send {
    /// When each [`Command::Dispatch`] ran, in the program's order. Its ticket has completed.
    fn read(&self) -> Result<Vec<Range<Instant>>>;
}

/// How far work had come when [`BackendCommandBuffer::issue`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It may be running still.
    Running,
    /// It has completed, as has all work before it.
    Completed,
}
