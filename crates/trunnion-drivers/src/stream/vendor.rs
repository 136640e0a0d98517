//! What the stream backend asks of a vendor's library.

use std::ffi::c_void;
use std::time::Duration;

use smallvec::SmallVec;
use trunnion_formats::cuda::Executable;
use trunnion_formats::kernel::Library;
use trunnion_hal::backend::{Address, Pattern, Shape, Slab};
use trunnion_hal::{DeviceInfo, MemoryKind, NativeHandle, Result};

/// The most buffers that a kernel may take, so that a launch's arguments fit on the stack.
pub(super) const MAX_BINDINGS: usize = 64;
/// The same for its constants.
pub(super) const MAX_CONSTANTS: usize = 128;

/// The same for all the arguments of a user's kernel.
pub(super) const MAX_ARGUMENTS: usize = MAX_BINDINGS + MAX_CONSTANTS;

/// A pointer to each argument of a launch in turn, for the vendor to copy.
pub(super) type Arguments = SmallVec<[*mut c_void; MAX_ARGUMENTS]>;

pub(super) fn pointer_to<T: ?Sized>(argument: &T) -> *mut c_void {
    std::ptr::from_ref(argument).cast_mut().cast()
}

/// One open device, through its vendor's library.
///
/// The calls from [`allocate`](Self::allocate) on fail unless the thread has
/// [entered](Self::enter) the device. Objects free themselves when dropped, on any thread, and may
/// outlive the vendor. After a fault, a call that fails has the kind `DeviceLost`.
///
/// # Safety
///
/// A stream runs its work in order, and a graph each node after its dependencies. An operation
/// touches only the memory that it names, and work is reported as over only when it is.
pub(super) unsafe trait Vendor: Send + Sync + Sized + 'static {
    /// The compiler's name for the format of its executables.
    const FORMAT: &str;

    /// Whether users' images of a format can be loaded.
    fn is_library_format(format: &str) -> bool;

    type Stream: Send + Sync;
    type Event: Send + Sync;
    type Module: Send + Sync;
    /// Valid while its module is.
    type Function: Copy + Send + Sync;
    type Graph: Send;
    /// Valid while its graph is.
    type Node: Copy + Send;
    /// A graph that is ready to launch.
    type Instance: Send;

    fn info(&self) -> &DeviceInfo;

    fn limits(&self) -> &Limits;

    fn has_feature(&self, name: &str) -> Option<bool>;

    /// Reads an executable, and refuses one that is for another chip, without the library's help.
    fn read_executable<'a>(&self, image: &'a [u8]) -> Result<Executable<'a>>;

    /// The same for a user's image, of which it gives the part that suits the chip best.
    fn read_library<'a>(&self, image: &'a [u8]) -> Result<Library<'a>>;

    /// As [`Backend::native_handle`](trunnion_hal::backend::Backend::native_handle).
    fn native_handle(&self, which: NativeHandle, stream: &Self::Stream) -> Option<u64>;

    /// Makes this the thread's device until the guard is dropped, which leaves the thread as the
    /// program around us had it.
    fn enter(&self) -> Result<impl Sized>;

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>>;

    /// # Safety
    ///
    /// As for [`Backend::adopt`](trunnion_hal::backend::Backend::adopt).
    unsafe fn adopt(&self, kind: MemoryKind, at: Address, len: usize) -> Result<Box<dyn Slab>>;

    /// # Safety
    ///
    /// `code` is from [`read_executable`](Self::read_executable) or
    /// [`read_library`](Self::read_library), and is sound.
    unsafe fn load_module(&self, code: &[u8]) -> Result<Self::Module>;

    fn find_function(&self, module: &Self::Module, symbol: &str) -> Result<Self::Function>;

    /// The address and length of a variable, unless the vendor's compiler left it out.
    fn find_global(&self, module: &Self::Module, symbol: &str) -> Result<Option<(Address, usize)>>;

    /// # Safety
    ///
    /// The function is valid, as it is for the next two calls.
    unsafe fn footprint(&self, function: Self::Function) -> Result<Footprint>;

    /// Lets launches of a function have up to `len` bytes of dynamic shared memory.
    unsafe fn allow_shared_memory(&self, function: Self::Function, len: u32) -> Result<()>;

    /// How many of a kernel's workgroups one multiprocessor can run at once.
    unsafe fn occupancy(&self, kernel: &Kernel<Self>) -> Result<u32>;

    /// A stream that waits for no other.
    fn create_stream(&self) -> Result<Self::Stream>;

    fn create_event(&self) -> Result<Self::Event>;

    /// An event that keeps the time at which it is reached.
    fn create_timing_event(&self) -> Result<Self::Event>;

    /// The time between two such events, which are both reached.
    fn elapsed(&self, from: &Self::Event, to: &Self::Event) -> Result<Duration>;

    /// Makes later work on the stream `then` wait for what is now on `first`, by way of an event.
    ///
    /// # Safety
    ///
    /// Both are native handles of live streams, or name default ones.
    unsafe fn order_streams(&self, first: u64, then: u64, event: &Self::Event) -> Result<()>;

    /// Moves an event to the end of the work now on a stream.
    fn record(&self, event: &Self::Event, stream: &Self::Stream) -> Result<()>;

    /// Whether the work before a point is over.
    fn is_reached(&self, point: Point<'_, Self>) -> Result<bool>;

    /// Waits until it is.
    fn reach(&self, point: Point<'_, Self>) -> Result<()>;

    /// # Safety
    ///
    /// The operation is sound, and its memory and function stay valid until it is over.
    unsafe fn start(&self, stream: &Self::Stream, operation: Operation<'_, Self>) -> Result<()>;

    fn create_graph(&self) -> Result<Self::Graph>;

    /// Adds an operation that is not cooperative, or with `None` a node that only joins others.
    ///
    /// # Safety
    ///
    /// `after` are nodes of this graph, and the operation's function outlives it.
    unsafe fn add_node(
        &self,
        graph: &mut Self::Graph,
        after: &[Self::Node],
        operation: Option<Operation<'_, Self>>,
    ) -> Result<Self::Node>;

    fn instantiate(&self, graph: &Self::Graph) -> Result<Self::Instance>;

    /// Changes a node's addresses for later launches, and leaves those in flight alone.
    ///
    /// # Safety
    ///
    /// `node` is of the graph that made the instance, and its operation differs only in addresses.
    unsafe fn update_node(
        &self,
        instance: &mut Self::Instance,
        node: Self::Node,
        operation: Operation<'_, Self>,
    ) -> Result<()>;

    /// # Safety
    ///
    /// As for [`start`](Self::start), for the operation that each node has now.
    unsafe fn launch(&self, stream: &Self::Stream, instance: &mut Self::Instance) -> Result<()>;
}

/// What one workgroup may have.
pub(super) struct Limits {
    pub(super) block: [u32; 3],
    pub(super) threads: u32,
    pub(super) shared_memory: u32,
    pub(super) can_cooperate: bool,
}

/// What a function's code asks of a workgroup.
pub(super) struct Footprint {
    /// The most threads that its registers, and its own bounds, allow.
    pub(super) threads: u32,
    /// The bytes of static shared memory.
    pub(super) shared_memory: u32,
}

/// A place in a stream's work.
pub(super) enum Point<'a, V: Vendor> {
    Event(&'a V::Event),
    End(&'a V::Stream),
}

/// A command, with its addresses resolved.
pub(super) enum Operation<'a, V: Vendor> {
    Launch(Launch<'a, V>),
    Copy { source: Address, target: Address, len: usize },
    Fill { target: Address, len: usize, pattern: Pattern },
}

/// A function and the shape of its workgroups.
pub(super) struct Kernel<V: Vendor> {
    pub(super) function: V::Function,
    pub(super) shape: Shape,
}

impl<V: Vendor> Kernel<V> {
    pub(super) fn new(function: V::Function, workgroup_size: [u32; 3], shared_memory: u32) -> Self {
        Self { function, shape: Shape { workgroup_size, shared_memory, is_cooperative: false } }
    }
}

pub(super) struct Launch<'a, V: Vendor> {
    pub(super) kernel: &'a Kernel<V>,
    pub(super) grid: [u32; 3],
    /// As [`Arguments`]. They point to values that live as long as this does.
    pub(super) arguments: &'a [*mut c_void],
}
