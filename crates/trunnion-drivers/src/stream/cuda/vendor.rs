//! The stream backend's calls, as the driver API spells them.

use std::ptr;
use std::time::Duration;

use trunnion_formats::cuda::{Executable, FORMAT};
use trunnion_formats::executable::{CUBIN, FATBIN, PTX};
use trunnion_formats::kernel::Library;
use trunnion_formats::nvidia::ptx::Architecture;
use trunnion_hal::backend::{Address, Pattern, Shape, Slab};
use trunnion_hal::{DeviceInfo, MemoryKind, NativeHandle, Result};
use trunnion_sys::cuda::*;

use super::adopt::adopt;
use super::context::{Handle, Owned};
use super::memory::Memory;
use super::status::{call, check};
use super::transfer::Transfers;
use super::{Cuda, image, module};
use crate::stream::vendor::{Footprint, Kernel, Launch, Limits, Operation, Point, Vendor};

impl Cuda {
    fn api(&self) -> &Api {
        &self.context.api
    }

    fn transfers(&self) -> Result<&Transfers> {
        if let Some(transfers) = self.transfers.get() {
            return Ok(transfers);
        }
        let loaded = Transfers::load(&self.context)?;
        Ok(self.transfers.get_or_init(|| loaded))
    }

    fn event(&self, flags: CUevent_flags) -> Result<Owned<CUevent>> {
        let (api, mut event) = (self.api(), ptr::null_mut());
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe {
            call!(api.cuEventCreate(&mut event, flags))?;
            Ok(self.context.own(event, api.cuEventDestroy_v2))
        }
    }

    /// # Safety
    ///
    /// As for [`Vendor::start`].
    unsafe fn launch_kernel(&self, stream: CUstream, launch: Launch<'_, Self>) -> Result<()> {
        let (api, Kernel { function: Handle(function), shape }) = (self.api(), launch.kernel);
        let ([x, y, z], [width, height, depth]) = (launch.grid, shape.workgroup_size);
        let (shared, arguments) = (shape.shared_memory, launch.arguments.as_ptr().cast_mut());
        // SAFETY: the caller vouches for the launch, which only copies its arguments.
        unsafe {
            match shape.is_cooperative {
                true => call!(api.cuLaunchCooperativeKernel(
                    *function, x, y, z, width, height, depth, shared, stream, arguments
                )),
                false => call!(api.cuLaunchKernel(
                    *function,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared,
                    stream,
                    arguments,
                    ptr::null_mut()
                )),
            }
        }
    }

    /// Lends `call` an operation as the parameters of a kernel's node.
    fn as_node(
        &self,
        operation: Operation<'_, Self>,
        call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<()>,
    ) -> Result<()> {
        let call = |launch: Launch<'_, Self>| {
            let (grid, Shape { workgroup_size: block, shared_memory, .. }) =
                (launch.grid, launch.kernel.shape);
            call(&CUDA_KERNEL_NODE_PARAMS {
                func: launch.kernel.function.0,
                gridDimX: grid[0],
                gridDimY: grid[1],
                gridDimZ: grid[2],
                blockDimX: block[0],
                blockDimY: block[1],
                blockDimZ: block[2],
                sharedMemBytes: shared_memory,
                kernelParams: launch.arguments.as_ptr().cast_mut(),
                extra: ptr::null_mut(),
                kern: ptr::null_mut(),
                ctx: ptr::null_mut(),
            })
        };
        match operation {
            Operation::Launch(launch) => call(launch),
            Operation::Copy { source, target, len } => {
                self.transfers()?.copy(source, target, len as u64, call)
            }
            Operation::Fill { target, len, pattern } => {
                self.transfers()?.fill(target, len as u64, pattern, call)
            }
        }
    }
}

// SAFETY: the driver API promises this of its streams, events and graphs.
unsafe impl Vendor for Cuda {
    const FORMAT: &str = FORMAT;

    fn is_library_format(format: &str) -> bool {
        [PTX, CUBIN, FATBIN].contains(&format)
    }

    type Stream = Owned<CUstream>;
    type Event = Owned<CUevent>;
    type Module = Owned<CUmodule>;
    type Function = Handle<CUfunction>;
    type Graph = Owned<CUgraph>;
    type Node = Handle<CUgraphNode>;
    type Instance = Owned<CUgraphExec>;

    fn info(&self) -> &DeviceInfo {
        &self.chip.info
    }

    fn limits(&self) -> &Limits {
        &self.chip.limits
    }

    /// The features are the architectures whose PTX the chip runs, such as `sm_80`.
    fn has_feature(&self, name: &str) -> Option<bool> {
        Architecture::parse(name).map(|target| self.chip.architecture.runs(target))
    }

    fn read_executable<'a>(&self, image: &'a [u8]) -> Result<Executable<'a>> {
        image::read_executable(&self.chip, image)
    }

    fn read_library<'a>(&self, image: &'a [u8]) -> Result<Library<'a>> {
        image::read_library(&self.chip, image)
    }

    fn native_handle(&self, which: NativeHandle, stream: &Self::Stream) -> Option<u64> {
        match which {
            NativeHandle::Device => self.chip.device.try_into().ok(),
            NativeHandle::Context => Some(self.context.raw().expose_provenance() as u64),
            NativeHandle::Queue => Some(stream.raw().expose_provenance() as u64),
            _ => None,
        }
    }

    fn enter(&self) -> Result<impl Sized> {
        self.context.enter()
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        let allocate = match kind {
            MemoryKind::Device => Memory::device,
            // Where any kernel at all bars the host from managed memory, pinned memory stands in.
            MemoryKind::Shared if self.chip.shares_managed_memory => Memory::managed,
            _ => Memory::pinned,
        };
        Ok(Box::new(allocate(&self.context, len)?))
    }

    unsafe fn adopt(&self, kind: MemoryKind, at: Address, len: usize) -> Result<Box<dyn Slab>> {
        // SAFETY: the caller's promise is the same.
        Ok(Box::new(unsafe { adopt(self, kind, at, len) }?))
    }

    unsafe fn load_module(&self, code: &[u8]) -> Result<Self::Module> {
        // SAFETY: the readers found the header of PTX, or checked the cubin.
        unsafe { module::load(&self.context, code) }
    }

    fn find_function(&self, module: &Self::Module, symbol: &str) -> Result<Self::Function> {
        module::function(self.api(), module, symbol)
    }

    fn find_global(&self, module: &Self::Module, symbol: &str) -> Result<Option<(Address, usize)>> {
        module::global(self.api(), module, symbol)
    }

    unsafe fn footprint(&self, function: Self::Function) -> Result<Footprint> {
        let api = self.api();
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the caller vouches for the function, and the call writes one integer.
            unsafe { call!(api.cuFuncGetAttribute(&mut value, attribute, function.0)) }
                .map(|()| value.cast_unsigned())
        };
        Ok(Footprint {
            threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared_memory: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        })
    }

    unsafe fn allow_shared_memory(&self, function: Self::Function, len: u32) -> Result<()> {
        let (api, limit) = (self.api(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the caller vouches for the function.
        unsafe { call!(api.cuFuncSetAttribute(function.0, limit, len.cast_signed())) }
    }

    unsafe fn occupancy(&self, Kernel { function, shape }: &Kernel<Self>) -> Result<u32> {
        let (api, mut count) = (self.api(), 0);
        let threads = shape.workgroup_size.into_iter().fold(1, u32::saturating_mul).cast_signed();
        // SAFETY: the caller vouches for the function, and the call writes one integer.
        unsafe {
            call!(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut count,
                function.0,
                threads,
                shape.shared_memory as usize,
            ))
        }?;
        Ok(count.cast_unsigned())
    }

    fn create_stream(&self) -> Result<Self::Stream> {
        let (api, mut stream) = (self.api(), ptr::null_mut());
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe {
            call!(api.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING))?;
            Ok(self.context.own(stream, api.cuStreamDestroy_v2))
        }
    }

    fn create_event(&self) -> Result<Self::Event> {
        self.event(CU_EVENT_DISABLE_TIMING)
    }

    fn create_timing_event(&self) -> Result<Self::Event> {
        self.event(CU_EVENT_DEFAULT)
    }

    fn elapsed(&self, from: &Self::Event, to: &Self::Event) -> Result<Duration> {
        let (api, mut milliseconds) = (self.api(), 0.0);
        // SAFETY: both are alive, and the call writes one number.
        unsafe { call!(api.cuEventElapsedTime(&mut milliseconds, from.raw(), to.raw())) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn order_streams(&self, first: u64, then: u64, event: &Self::Event) -> Result<()> {
        let api = self.api();
        let [first, then] = [first, then].map(|it| ptr::with_exposed_provenance_mut(it as usize));
        // SAFETY: the caller vouches for the streams.
        unsafe {
            call!(api.cuEventRecord(event.raw(), first))?;
            call!(api.cuStreamWaitEvent(then, event.raw(), 0))
        }
    }

    fn record(&self, event: &Self::Event, stream: &Self::Stream) -> Result<()> {
        let api = self.api();
        // SAFETY: both are alive.
        unsafe { call!(api.cuEventRecord(event.raw(), stream.raw())) }
    }

    fn is_reached(&self, point: Point<'_, Self>) -> Result<bool> {
        let api = self.api();
        // SAFETY: the event or the stream is alive.
        let (function, result) = unsafe {
            match point {
                Point::Event(event) => ("cuEventQuery", (api.cuEventQuery)(event.raw())),
                Point::End(stream) => ("cuStreamQuery", (api.cuStreamQuery)(stream.raw())),
            }
        };
        match result {
            CUDA_ERROR_NOT_READY => Ok(false),
            _ => check(api, function, result).map(|()| true),
        }
    }

    fn reach(&self, point: Point<'_, Self>) -> Result<()> {
        let api = self.api();
        // SAFETY: the event or the stream is alive.
        unsafe {
            match point {
                Point::Event(event) => call!(api.cuEventSynchronize(event.raw())),
                Point::End(stream) => call!(api.cuStreamSynchronize(stream.raw())),
            }
        }
    }

    unsafe fn start(&self, stream: &Self::Stream, operation: Operation<'_, Self>) -> Result<()> {
        let (api, stream) = (self.api(), stream.raw());
        // SAFETY: the caller vouches for the operation.
        unsafe {
            match operation {
                Operation::Launch(launch) => self.launch_kernel(stream, launch),
                Operation::Copy { source, target, len } => {
                    call!(api.cuMemcpyAsync(target, source, len, stream))
                }
                Operation::Fill { target: to, len, pattern } => match pattern {
                    Pattern::U8(byte) => call!(api.cuMemsetD8Async(to, byte, len, stream)),
                    Pattern::U16(half) => call!(api.cuMemsetD16Async(to, half, len / 2, stream)),
                    Pattern::U32(word) => call!(api.cuMemsetD32Async(to, word, len / 4, stream)),
                },
            }
        }
    }

    fn create_graph(&self) -> Result<Self::Graph> {
        let (api, mut graph) = (self.api(), ptr::null_mut());
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe {
            call!(api.cuGraphCreate(&mut graph, 0))?;
            Ok(self.context.own(graph, api.cuGraphDestroy))
        }
    }

    unsafe fn add_node(
        &self,
        graph: &mut Self::Graph,
        after: &[Self::Node],
        operation: Option<Operation<'_, Self>>,
    ) -> Result<Self::Node> {
        let (api, graph, mut node) = (self.api(), graph.raw(), ptr::null_mut());
        let count = after.len();
        let after = if count == 0 { ptr::null() } else { after.as_ptr().cast() };
        // SAFETY: the caller vouches for the nodes, whose `Handle` is transparent, and the call
        // copies the arguments.
        unsafe {
            match operation {
                Some(operation) => self.as_node(operation, |parameters| {
                    call!(api.cuGraphAddKernelNode_v2(&mut node, graph, after, count, parameters))
                }),
                None => call!(api.cuGraphAddEmptyNode(&mut node, graph, after, count)),
            }
        }?;
        Ok(Handle(node))
    }

    fn instantiate(&self, graph: &Self::Graph) -> Result<Self::Instance> {
        let (api, mut instance) = (self.api(), ptr::null_mut());
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe {
            call!(api.cuGraphInstantiateWithFlags(&mut instance, graph.raw(), 0))?;
            Ok(self.context.own(instance, api.cuGraphExecDestroy))
        }
    }

    unsafe fn update_node(
        &self,
        instance: &mut Self::Instance,
        node: Self::Node,
        operation: Operation<'_, Self>,
    ) -> Result<()> {
        let api = self.api();
        // SAFETY: the caller vouches for the node, and the call copies the arguments.
        self.as_node(operation, |parameters| unsafe {
            call!(api.cuGraphExecKernelNodeSetParams_v2(instance.raw(), node.0, parameters))
        })
    }

    unsafe fn launch(&self, stream: &Self::Stream, instance: &mut Self::Instance) -> Result<()> {
        let api = self.api();
        // SAFETY: the caller vouches for the graph's operations.
        unsafe { call!(api.cuGraphLaunch(instance.raw(), stream.raw())) }
    }
}
