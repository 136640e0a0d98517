//! The seam between the HAL and a driver: only what differs by vendor.
//!
//! A device has one queue, which runs work in the order it was issued. Each piece of work has a
//! [`Ticket`], and the HAL keeps all that the work uses alive until that ticket has completed. The
//! objects that a backend gives out free themselves when dropped, on any thread, and all are dropped
//! idle; executables may outlive the backend.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

pub use crate::code::LoadOptions;
pub use crate::code::interface::{Interface, Parameter, ParameterKind, Shape};
pub use crate::command::program::{
    Block, Command, Dispatch, Grid, MAX_BLOCK_COMMANDS, Operand, Passed, Pattern, Program,
};
use crate::{
    CpuKernel, DeviceInfo, KernelInfo, MemoryKind, NativeHandle, Result, SourceFile, Statistics,
    error,
};

/// Counts the work issued to a device, from 1. Ticket 0 has always completed.
pub type Ticket = u64;

/// Where a device sees a byte.
pub type Address = u64;

/// The alignment of every [`Slab`] that is allocated.
pub const SLAB_ALIGNMENT: usize = 256;

/// One open device.
///
/// # Safety
///
/// Work must touch only the memory that its operands name, and must start after, and see the writes
/// of, all work issued and all host writes made before it. Once [`wait`](Self::wait) reports a
/// ticket, that work is over and the host sees its writes. Once `wait` fails, or
/// [`Prepared::issue`] fails with `DeviceLost`, no work is running or will run.
pub unsafe trait Backend: Any + Send + Sync {
    /// The device and its limits.
    fn info(&self) -> &DeviceInfo;

    /// Whether executables of this format, as `trunnion_formats::executable` names it, can be
    /// loaded.
    fn supports_format(&self, format: &str) -> bool;

    /// Whether the processor has a feature, as LLVM names it, or `None` if that cannot be told.
    fn has_feature(&self, _name: &str) -> Option<bool> {
        None
    }

    /// The answer to a compiled module's query that only this driver knows.
    fn query(&self, _category: &str, _key: &str) -> Option<i64> {
        None
    }

    /// The least alignment of a binding at which a kernel that assumes no more can use it. A power
    /// of two, up to [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT). The default is what
    /// rewritten SPIR-V assumes.
    fn binding_alignment(&self) -> usize {
        16
    }

    /// Allocates `len` bytes, never 0. A failure for lack of memory has the kind `OutOfMemory`.
    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>>;

    /// Makes the host see the device's writes to mapped bytes that no work is using, where the two
    /// are not coherent. It comes before each use of them by the host, a write too. No two buffers
    /// of the pools share a block of [`SLAB_ALIGNMENT`] bytes, so the range may grow to whole blocks.
    fn invalidate(&self, _at: Address, _len: usize) -> Result<()> {
        Ok(())
    }

    /// Makes later work see the host's writes to such bytes. An error loses the device, and comes
    /// only once no work is running or will run.
    fn flush(&self, _at: Address, _len: usize) -> Result<()> {
        Ok(())
    }

    /// A buffer of this kind is about to be made, maybe of a slab that the pools already have.
    fn note_use(&self, _kind: MemoryKind) {}

    /// Whether the host can use one part of a slab while work uses another. If not, as where a slab
    /// moves between them as a whole, each buffer gets its own.
    fn can_divide(&self, _kind: MemoryKind) -> bool {
        true
    }

    /// Lets kernels read host memory where it lies, if they can do so at full speed.
    fn import(&self, _bytes: &Bytes) -> Option<Box<dyn Slab>> {
        None
    }

    /// Lets work use `len` bytes, never 0, that other code allocated. The host's ordinary memory
    /// comes as [`MemoryKind::Host`], and is registered for as long as the slab lives. What the vendor
    /// knows not to be such memory is refused. The slab frees nothing.
    ///
    /// # Safety
    ///
    /// The memory is initialised, and stays valid until the slab is dropped.
    unsafe fn adopt(&self, _kind: MemoryKind, _at: Address, _len: usize) -> Result<Box<dyn Slab>> {
        Err(unsupported(self.info(), "use memory that other code allocated"))
    }

    /// Whether a copy, in a program that is not reusable, can read the [`MemoryKind::Device`] memory
    /// of another open device at the address that it has there.
    fn can_copy_from(&self, _other: &dyn Backend) -> bool {
        false
    }

    /// Loads an executable of a supported format. A damaged image gives `InvalidData`, and one for
    /// another chip `Unsupported`.
    ///
    /// # Safety
    ///
    /// The image's code may be run, and must be sound.
    unsafe fn load(&self, image: &Bytes, options: &LoadOptions) -> Result<Box<dyn Loaded>>;

    /// Makes kernels of Rust functions, whose names are distinct.
    fn load_functions(&self, _kernels: &[CpuKernel]) -> Result<Box<dyn Loaded>> {
        Err(unsupported(self.info(), "run Rust functions"))
    }

    /// How many workgroups of a user's kernel the whole device can run at once.
    fn occupancy(&self, _executable: &dyn Loaded, _ordinal: usize, _shape: &Shape) -> Result<u32> {
        Err(unsupported(self.info(), "tell a kernel's occupancy"))
    }

    /// Turns a finished command buffer into its native form. Its kernels came from this backend.
    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn Prepared>>;

    /// Waits until an issued `ticket` has completed or the time is up, and returns the latest ticket
    /// known to have completed. A zero timeout polls: polled again and again, it must report
    /// `ticket` in the end. Any number of threads may wait while another issues. An error means that
    /// the device is lost.
    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket>;

    /// Lets go of what the driver keeps only to be fast, where work up to this ticket, which has
    /// completed, was its last use.
    fn trim(&self, _completed: Ticket) {}

    /// The device is idle and is closing: its slabs are dropped next. It may be called again.
    fn close_queue(&mut self) {}

    /// Fills in the counts that only the driver knows.
    fn count(&self, _statistics: &mut Statistics) {}

    /// One of the vendor's own objects, if the driver has such a one.
    fn native_handle(&self, _which: NativeHandle) -> Option<u64> {
        None
    }

    /// Issues, as [`Prepared::issue`] does, a wait for the work that is now on another's stream.
    ///
    /// # Safety
    ///
    /// `stream` is a live one of the vendor's. Calls that issue never overlap, and each has the next
    /// ticket.
    unsafe fn wait_for_stream(&self, _stream: u64, _ticket: Ticket) -> Result<Progress> {
        Err(unsupported(self.info(), "order its work against a stream"))
    }

    /// Makes later work on another's stream start after all that has been issued here.
    ///
    /// # Safety
    ///
    /// `stream` is a live one of the vendor's, and nothing is being issued.
    unsafe fn make_stream_wait(&self, _stream: u64) -> Result<()> {
        Err(unsupported(self.info(), "order its work against a stream"))
    }

    /// Waits for the work that is now on any stream of the device.
    fn wait_for_all_streams(&self) -> Result<()> {
        Err(unsupported(self.info(), "order its work against a stream"))
    }
}

fn unsupported(device: &DeviceInfo, what: &str) -> crate::Error {
    error!(Unsupported, "{} cannot {what}", device.name)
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

    /// A buffer is about to get these bytes.
    fn note_loan(&mut self, _bytes: Range<usize>) {}
}

/// An executable that a [`Backend`] has loaded.
pub trait Loaded: Any + Send + Sync {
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
pub trait Prepared: Send {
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

/// How far work had come when [`Prepared::issue`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It may be running still.
    Running,
    /// It has completed, as has all work before it.
    Completed,
}
