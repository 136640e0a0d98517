//! What HIP does in a way of its own.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use trunnion_formats::amd::Isa;
use trunnion_formats::executable::OFFLOAD_BUNDLE;
use trunnion_formats::kernel::Library;
use trunnion_formats::native::HIP_FORMAT;
use trunnion_hal::backend::{Address, Slab};
use trunnion_hal::{DeviceInfo, Error, MemoryKind, NativeHandle, Result};
use trunnion_sys::hip::*;

use super::memory::{self, Memory, Registration};
use super::status::{self, call};
use super::{Hip, image, table, transfer};
use crate::stream::operation::{Kernel, Launch, Transfer};
use crate::stream::table::{Constants, Table};
use crate::stream::vendor::{GraphLimits, Limits, Located, TransferCode, Vendor};

// SAFETY: HIP promises this of its streams, events and graphs. An update gives a node new memory for
// its arguments, and a launch has copied the node's packet before it returns.
unsafe impl Vendor for Hip {
    const LIBRARY: &str = "HIP";
    const FORMAT: &str = HIP_FORMAT;
    const CONSTANTS: Constants = table::CONSTANTS;
    const GRAPHS: GraphLimits = GraphLimits {
        // Only a single chain is launched from packets made in advance. With branches, HIP forms each
        // launch afresh, and joins several streams.
        branches: 1,
        // HIP walks a chain by recursion, on the caller's stack.
        commands: 2048,
        // Each takes memory for the node's arguments, which is freed only with the instance.
        updates: 8192,
    };
    const MAX_GRID_THREADS: Option<u32> = Some(u32::MAX);

    type Pointer = *mut c_void;
    type Stream = hipStream_t;
    type Event = hipEvent_t;
    type Module = hipModule_t;
    type Function = hipFunction_t;
    type Graph = hipGraph_t;
    type Node = hipGraphNode_t;
    type Instance = hipGraphExec_t;
    type NodeParameters = hipKernelNodeParams;
    type Registration = Registration;

    fn table(&self) -> &Table<Self> {
        &self.table
    }

    fn error(&self, function: &str, status: hipError_t) -> Error {
        status::describe(&self.api, function, status)
    }

    fn info(&self) -> &DeviceInfo {
        &self.chip.info
    }

    fn limits(&self) -> &Limits {
        &self.chip.limits
    }

    /// The features are the targets whose code the chip runs, such as `gfx1100`.
    fn has_feature(&self, name: &str) -> Option<bool> {
        Isa::parse(name).map(|target| self.chip.isa.runs(&target))
    }

    fn native_handle(&self, which: NativeHandle) -> Option<u64> {
        self.chip.ordinal.try_into().ok().filter(|_| which == NativeHandle::Device)
    }

    fn is_library_format(format: &str) -> bool {
        format == OFFLOAD_BUNDLE || Isa::parse(format).is_some()
    }

    fn read_module<'a>(&self, code: &'a [u8]) -> Result<Library<'a>> {
        image::read(&self.chip, code, "--iree-rocm-target")
    }

    fn read_library<'a>(&self, image: &'a [u8]) -> Result<Library<'a>> {
        image::read_library(&self.chip, image)
    }

    fn transfer_code(&self) -> Option<TransferCode> {
        transfer::code(&self.chip)
    }

    fn plan_transfer(&self, transfer: Transfer) -> (u32, [u64; 4]) {
        transfer::plan(&self.chip, transfer)
    }

    fn node_parameters(launch: &Launch<'_, Self>) -> hipKernelNodeParams {
        let (Kernel { function, shape, .. }, axes) =
            (launch.kernel, |[x, y, z]: [u32; 3]| dim3 { x, y, z });
        hipKernelNodeParams {
            // Declared as a function of the host's, for which HIP also takes a module's.
            func: function.0.cast(),
            gridDim: axes(launch.grid),
            blockDim: axes(shape.workgroup_size),
            sharedMemBytes: shape.shared_memory,
            kernelParams: launch.arguments.as_ptr().cast_mut(),
            extra: ptr::null_mut(),
        }
    }

    fn select(&self) -> Result<impl Sized> {
        let (api, mut former) = (&self.api, 0);
        // SAFETY: the call writes one integer.
        unsafe { call!(api.hipGetDevice(&mut former)) }?;
        // A change of device is a system call, as it sets the thread's NUMA policy.
        if former == self.chip.ordinal {
            return Ok(None);
        }
        // SAFETY: the call changes only the thread's state.
        unsafe { call!(api.hipSetDevice(self.chip.ordinal)) }?;
        Ok(Some(Switched { api, former, _thread: PhantomData }))
    }

    fn allocate(self: &Arc<Self>, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(Memory::new(self, kind, len)?))
    }

    fn locate(&self, address: Address) -> Result<Option<Located>> {
        memory::locate(&self.api, address)
    }

    unsafe fn register(self: &Arc<Self>, at: Address, len: usize) -> Result<Option<Registration>> {
        // SAFETY: the caller's promise is the same.
        unsafe { Registration::new(self, at, len) }
    }

    unsafe fn load_module(&self, code: &[u8]) -> Result<hipModule_t> {
        // SAFETY: the caller's promise is the same.
        unsafe { image::load(&self.api, code) }
    }

    /// Any launch may have all that the chip has. `hipFuncSetAttribute` sets nothing that one reads.
    unsafe fn allow_shared_memory(&self, _function: hipFunction_t, _len: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn start_transfer(&self, stream: hipStream_t, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { transfer::start(&self.api, stream, transfer) }
    }
}

/// Gives a thread back the device that it had.
struct Switched<'a> {
    api: &'a Api,
    former: i32,
    _thread: PhantomData<*const ()>,
}

impl Drop for Switched<'_> {
    fn drop(&mut self) {
        // SAFETY: the call changes only the thread's state.
        unsafe { (self.api.hipSetDevice)(self.former) };
    }
}
