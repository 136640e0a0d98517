//! The stream backend's calls, as the driver API spells them.

use std::ptr;

use trunnion_formats::cuda::{Executable, Export, FORMAT};
use trunnion_formats::ptx::{Architecture, Header};
use trunnion_hal::backend::{Pattern, Slab};
use trunnion_hal::{DeviceInfo, Error, MemoryKind, Result, ensure};
use trunnion_sys::cuda::*;

use super::context::{Handle, Owned};
use super::memory::Memory;
use super::status::{call, check};
use super::transfer::Transfers;
use super::{Cuda, module};
use crate::stream::vendor::{Launch, Limits, Operation, Point, Vendor};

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

    /// Lends `call` an operation as the parameters of a kernel's node.
    fn as_node(
        &self,
        operation: Operation<'_, Self>,
        call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<()>,
    ) -> Result<()> {
        let call = |launch: Launch<'_, Self>| {
            let (grid, block) = (launch.grid, launch.kernel.block);
            launch.with_arguments(|arguments| {
                call(&CUDA_KERNEL_NODE_PARAMS {
                    func: launch.kernel.function.0,
                    gridDimX: grid[0],
                    gridDimY: grid[1],
                    gridDimZ: grid[2],
                    blockDimX: block[0],
                    blockDimY: block[1],
                    blockDimZ: block[2],
                    sharedMemBytes: launch.kernel.shared_memory,
                    kernelParams: arguments,
                    extra: ptr::null_mut(),
                    kern: ptr::null_mut(),
                    ctx: ptr::null_mut(),
                })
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
        let executable = Executable::read(image)?;
        let (name, chip) = (&self.chip.info.name, self.chip.architecture);
        for (index, code) in executable.modules.iter().enumerate() {
            ensure!(
                !code.starts_with(b"\x7fELF"),
                Unsupported,
                "the executable holds a cubin, not PTX; compile without --iree-cuda-use-ptxas"
            );
            let Header { target, .. } = Header::read(code)
                .map_err(|error| Error::from(error).context(format_args!("module {index}")))?;
            ensure!(
                chip.runs(target),
                Unsupported,
                "the executable is for {target}, which {name} ({chip}) cannot run; compile it with \
                 an --iree-cuda-target of {chip} or earlier"
            );
        }
        Ok(executable)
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

    unsafe fn load_module(&self, code: &[u8]) -> Result<Self::Module> {
        // SAFETY: `read_executable` found the header of PTX.
        unsafe { module::load(&self.context, code) }
    }

    fn find_function(&self, module: &Self::Module, export: &Export<'_>) -> Result<Self::Function> {
        module::function(self.api(), module, export.symbol, export.shared_memory)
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
        let (api, mut event) = (self.api(), ptr::null_mut());
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe {
            call!(api.cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING))?;
            Ok(self.context.own(event, api.cuEventDestroy_v2))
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
        // SAFETY: the caller vouches for the operation, and a launch copies its arguments.
        unsafe {
            match operation {
                Operation::Launch(launch) => launch.with_arguments(|arguments| {
                    let (kernel, [x, y, z]) = (launch.kernel, launch.grid);
                    call!(api.cuLaunchKernel(
                        kernel.function.0,
                        x,
                        y,
                        z,
                        kernel.block[0],
                        kernel.block[1],
                        kernel.block[2],
                        kernel.shared_memory,
                        stream,
                        arguments,
                        ptr::null_mut(),
                    ))
                }),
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
