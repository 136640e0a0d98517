//! The functions that CUDA and HIP declare with the same signatures under different names.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::vendor::Vendor;

/// What every call returns. Success is 0.
pub(super) type Status = c_uint;

pub(super) type Destructor<T> = unsafe extern "C" fn(T) -> Status;

/// A function, and its name for errors.
#[derive(Clone, Copy)]
pub(super) struct Named<F>(pub(super) &'static str, pub(super) F);

/// Makes a [`Named`] entry of a [`FunctionTable`] from a function of a vendor's `Api`.
macro_rules! named {
    ($api:ident.$function:ident) => {
        $crate::stream::table::Named(stringify!($function), $api.$function)
    };
}
pub(super) use named;

/// Calls a function of a vendor's [`FunctionTable`]. An error names the function.
macro_rules! invoke {
    ($vendor:ident.$function:ident($($argument:expr),* $(,)?)) => {{
        let $crate::stream::table::Named(name, function) = $vendor.table().$function;
        $vendor.check(name, function($($argument),*))
    }};
}
pub(super) use invoke;

/// The type of a [`Named`] function with these parameters.
macro_rules! function {
    ($($parameter:ty),*) => { Named<unsafe extern "C" fn($($parameter),*) -> Status> };
}

type Arguments = *mut *mut c_void;

/// The seven integers of a launch are the grid, the workgroup size and the bytes of shared memory.
#[rustfmt::skip]
#[allow(clippy::type_complexity, reason = "the types are the vendors' declarations")]
pub(super) struct FunctionTable<V: Vendor> {
    pub(super) exchange_capture_mode: function!(*mut c_uint),

    pub(super) load_module:
        function!(*mut V::Module, *const c_void, c_uint, *mut c_uint, *mut *mut c_void),
    pub(super) unload_module: Destructor<V::Module>,
    pub(super) find_function: function!(*mut V::Function, V::Module, *const c_char),
    pub(super) find_global: function!(*mut V::Pointer, *mut usize, V::Module, *const c_char),
    pub(super) function_attribute: function!(*mut c_int, c_uint, V::Function),
    pub(super) occupancy: function!(*mut c_int, V::Function, c_int, usize),

    pub(super) create_stream: function!(*mut V::Stream, c_uint),
    pub(super) destroy_stream: Destructor<V::Stream>,
    pub(super) query_stream: function!(V::Stream),
    pub(super) wait_for_stream: function!(V::Stream),
    pub(super) wait_for_all_streams: function!(),
    pub(super) make_stream_wait: function!(V::Stream, V::Event, c_uint),

    pub(super) create_event: function!(*mut V::Event, c_uint),
    pub(super) destroy_event: Destructor<V::Event>,
    pub(super) record_event: function!(V::Event, V::Stream),
    pub(super) query_event: function!(V::Event),
    pub(super) wait_for_event: function!(V::Event),
    pub(super) elapsed_time: function!(*mut f32, V::Event, V::Event),

    pub(super) launch:
        function!(V::Function, u32, u32, u32, u32, u32, u32, u32, V::Stream, Arguments, Arguments),
    pub(super) launch_cooperative:
        function!(V::Function, u32, u32, u32, u32, u32, u32, u32, V::Stream, Arguments),

    pub(super) create_graph: function!(*mut V::Graph, c_uint),
    pub(super) destroy_graph: Destructor<V::Graph>,
    pub(super) add_empty_node: function!(*mut V::Node, V::Graph, *const V::Node, usize),
    pub(super) add_kernel_node:
        function!(*mut V::Node, V::Graph, *const V::Node, usize, *const V::NodeParameters),
    pub(super) instantiate: function!(*mut V::Instance, V::Graph, u64),
    pub(super) destroy_instance: Destructor<V::Instance>,
    pub(super) launch_instance: function!(V::Instance, V::Stream),
}

/// A vendor's values for the flags and statuses that those functions use.
pub(super) struct Constants {
    pub(super) not_ready: Status,
    pub(super) not_found: Status,
    pub(super) relaxed_capture: c_uint,
    pub(super) non_blocking_stream: c_uint,
    pub(super) timed_event: c_uint,
    pub(super) untimed_event: c_uint,
    /// The options of a load that pass a buffer for error messages, and the buffer's length.
    pub(super) error_log_options: [c_uint; 2],
    pub(super) max_threads_attribute: c_uint,
    pub(super) static_shared_memory_attribute: c_uint,
}

/// A vendor's handle or pointer.
pub(super) trait Raw: Copy + 'static {
    fn from_bits(bits: u64) -> Self;

    fn bits(self) -> u64;

    fn null() -> Self {
        Self::from_bits(0)
    }
}

impl Raw for u64 {
    fn from_bits(bits: u64) -> Self {
        bits
    }

    fn bits(self) -> u64 {
        self
    }
}

impl<T: 'static> Raw for *mut T {
    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }

    fn bits(self) -> u64 {
        self.expose_provenance() as u64
    }
}
