//! What differs between CUDA and HIP.

use std::ops::Range;
use std::sync::Arc;

use trunnion_formats::kernel::Library;
use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::{DeviceInfo, Error, MemoryKind, NativeHandle, Result, error};
use trunnion_rewrite::ptx::Changes;

use super::operation::{Launch, Transfer};
use super::table::{Constants, Raw, Status, Table};

/// One open device, through its vendor's library.
///
/// The calls from [`allocate`](Self::allocate) on need the thread to have
/// [selected](Self::select) the device. After a fault, a call that fails has the kind `DeviceLost`.
///
/// # Safety
///
/// The table's functions take their handles on any thread. A stream runs its work in order, and a
/// graph each node after its dependencies. An update of a node leaves launches in flight alone. An
/// operation touches only the memory that it names, and work is reported as over only when it is.
pub(super) unsafe trait Vendor: Send + Sync + Sized + 'static {
    /// What errors call the library.
    const LIBRARY: &str;
    /// The compiler's name for the format of its executables.
    const FORMAT: &str;
    const CONSTANTS: Constants;
    const GRAPHS: GraphLimits;
    /// The most threads that a whole grid may have along an axis, if they are counted.
    const MAX_GRID_THREADS: Option<u32>;

    type Pointer: Raw;
    type Stream: Raw;
    type Event: Raw;
    type Module: Raw;
    /// Valid while its module is.
    type Function: Raw;
    type Graph: Raw;
    /// Valid while its graph is.
    type Node: Raw;
    /// A graph that is ready to launch.
    type Instance: Raw;
    type NodeParameters;
    /// Keeps host memory registered.
    type Registration: Send + Sync;

    fn table(&self) -> &Table<Self>;

    /// What it means that a function of the library gave this status, which is not success.
    fn error(&self, function: &str, status: Status) -> Error;

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(function, status)) }
    }

    fn info(&self) -> &DeviceInfo;

    fn limits(&self) -> &Limits;

    fn has_feature(&self, name: &str) -> Option<bool>;

    /// As [`query`](trunnion_hal::backend::TargetQueries::query).
    fn query(&self, _category: &str, _key: &str) -> Option<i64> {
        None
    }

    /// As [`native_handle`](trunnion_hal::backend::Introspection::native_handle), but for the
    /// queue.
    fn native_handle(&self, which: NativeHandle) -> Option<u64>;

    /// Whether users' images of a format can be loaded.
    fn is_library_format(format: &str) -> bool;

    /// Reads a module of the compiler's, and refuses one for another chip, without the library's
    /// help.
    fn read_module<'a>(&self, code: &'a [u8]) -> Result<Library<'a>>;

    /// The same for a user's image, of which it gives the part that suits the chip best.
    fn read_library<'a>(&self, image: &'a [u8]) -> Result<Library<'a>>;

    /// What this device can make use of in code that is PTX.
    fn rewrites(&self) -> Changes {
        Changes::default()
    }

    /// Makes a kernel's node follow another by an edge that lets it start before that one is over.
    ///
    /// # Safety
    ///
    /// Both are kernels' nodes of the graph, which nothing else is using. The second is of a kernel
    /// that was rewritten to [start early](Changes::start_early), and keeps to grids that may.
    unsafe fn add_programmatic_edge(&self, _: Self::Graph, _: [Self::Node; 2]) -> Result<()> {
        Err(error!(Failed, "{} has no programmatic edges", Self::LIBRARY))
    }

    /// Our own kernels for this chip, if we have any.
    fn transfer_code(&self) -> Option<TransferCode>;

    /// How one of those does a transfer: its workgroups, and its arguments. One that is shorter than
    /// eight bytes lies in the low ones.
    fn plan_transfer(&self, transfer: Transfer) -> (u32, [u64; 4]);

    /// They point to the launch's arguments.
    fn node_parameters(launch: &Launch<'_, Self>) -> Self::NodeParameters;

    /// Makes this the thread's device until the guard is dropped, which gives the thread back the
    /// one that it had.
    fn select(&self) -> Result<impl Sized>;

    fn allocate(self: &Arc<Self>, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>>;

    /// The memory at an address, if the library knows of any.
    fn locate(&self, address: Address) -> Result<Option<Located>>;

    /// Lets the device reach the host's ordinary memory, unless a part of it is registered already.
    ///
    /// # Safety
    ///
    /// The bytes stay valid for as long as the registration lives.
    unsafe fn register(
        self: &Arc<Self>,
        at: Address,
        len: usize,
    ) -> Result<Option<Self::Registration>>;

    /// # Safety
    ///
    /// `code` is a [`Library`]'s, which is sound, and then a NUL. It is aligned to eight bytes, and
    /// outlives the module.
    unsafe fn load_module(&self, code: &[u8]) -> Result<Self::Module>;

    /// Lets launches of a function have up to `len` bytes of dynamic shared memory.
    ///
    /// # Safety
    ///
    /// The function is valid.
    unsafe fn allow_shared_memory(&self, function: Self::Function, len: u32) -> Result<()>;

    /// # Safety
    ///
    /// The stream is alive, and the memory stays valid until the transfer is over.
    unsafe fn start_transfer(&self, stream: Self::Stream, transfer: Transfer) -> Result<()>;
}

/// The capabilities of a GPU that [`DeviceInfo`] does not describe.
pub(super) struct Limits {
    pub(super) supports_cooperative_launch: bool,
    /// Whether the host may touch managed memory while a kernel that does not use it runs.
    pub(super) shares_managed_memory: bool,
    /// Whether pinned memory stands in for managed, as [`MemoryKind::Shared`].
    pub(super) pins_shared_memory: bool,
}

/// The graphs that a vendor runs well.
pub(super) struct GraphLimits {
    /// The most chains of nodes side by side.
    pub(super) branches: usize,
    /// The most commands in one. A longer run becomes several.
    pub(super) commands: usize,
    /// The most updates that one instance takes before another replaces it. No fewer than
    /// `commands`.
    pub(super) updates: usize,
}

/// A module with a kernel that copies and one that fills.
pub(super) struct TransferCode {
    /// As a [`Library`]'s.
    pub(super) code: &'static [u8],
    pub(super) copy: &'static str,
    pub(super) fill: &'static str,
    /// Takes an address, a `u32` count and an array of addresses, and writes so many of them there.
    /// It is needed if kernels are rewritten to read a table.
    pub(super) publish: Option<&'static str>,
    /// Takes an array of copies, as target, length and source, and makes one in each row of its grid.
    pub(super) gather: Option<&'static str>,
    /// Of a workgroup of any of them.
    pub(super) threads: u32,
}

/// What a vendor knows of an address.
pub(super) struct Located {
    pub(super) kind: MemoryKind,
    /// The native handle of the device that allocated it.
    pub(super) device: u64,
    /// Where this device sees it, or 0.
    pub(super) device_address: Address,
    /// The allocation or the registration around it, if it is the host's memory.
    pub(super) range: Range<Address>,
}
