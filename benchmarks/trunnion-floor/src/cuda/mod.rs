//! The first NVIDIA GPU, through the driver API alone.

mod graph;

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use trunnion_formats::native::{CUDA_FORMAT, Executable, Export};
use trunnion_hal::backend::{Address, Pattern};
use trunnion_hal::internal::{DescribeDevice, DescribeKernel};
use trunnion_hal::{DeviceClass, DeviceInfo, KernelInfo, MemoryKind, Result, error};
use trunnion_rewrite::ptx::{Changes, may_start_early, rewrite};
use trunnion_sys::cuda::*;

use crate::tape::{Kernels, Machine, Memory, Step, Work, pointer};
use graph::Route;

macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),* $(,)?)) => {
        match ($api.$function)($($argument),*) {
            CUDA_SUCCESS => Ok(()),
            code => Err(error!(DeviceLost, "{} failed with error {code}", stringify!($function))),
        }
    };
}
use call;

pub struct Cuda {
    info: DeviceInfo,
    api: Api,
    context: Address,
    has_programmatic_edges: bool,
}

#[derive(Clone, Copy)]
pub struct Kernel {
    plain: Address,
    /// Its twin for a programmatic edge, where it can have one.
    waiting: Option<Address>,
    block: [u32; 3],
    shared_memory: u32,
}

pub struct Launch {
    kernel: Kernel,
    grid: [u32; 3],
    /// The driver reads as many of the low bytes of each as its parameter has.
    arguments: Vec<u64>,
}

impl Launch {
    fn pointers(&self) -> Vec<*mut c_void> {
        self.arguments.iter().map(|it| std::ptr::from_ref(it).cast_mut().cast()).collect()
    }
}

impl Cuda {
    pub fn open() -> Result<Self> {
        let api = Api::load().map_err(|cause| error!(Unavailable, "{cause}"))?;
        let (mut device, mut context, mut major) = (0, null_mut(), 0);
        let attribute = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        // SAFETY: each call writes at most one value.
        unsafe {
            call!(api.cuInit(0))?;
            call!(api.cuDeviceGet(&mut device, 0))?;
            call!(api.cuDeviceGetAttribute(&mut major, attribute, device))?;
            call!(api.cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let info = DeviceInfo::new("cuda", "the tape".into(), DeviceClass::DiscreteGpu);
        let context = context.expose_provenance() as Address;
        Ok(Self { info, api, context, has_programmatic_edges: major >= 9 })
    }

    /// Makes the context this thread's, for good.
    fn enter(&self) -> Result<&Api> {
        thread_local!(static HAS_ENTERED: Cell<bool> = const { Cell::new(false) });
        let api = &self.api;
        if !HAS_ENTERED.replace(true) {
            // SAFETY: the context is never released.
            unsafe { call!(api.cuCtxPushCurrent_v2(pointer(self.context))) }?;
        }
        Ok(api)
    }

    /// # Safety
    ///
    /// The code is sound.
    unsafe fn module(&self, code: &[u8]) -> Result<CUmodule> {
        let (api, mut module, code) = (self.enter()?, null_mut(), [code, &[0]].concat());
        let code = code.as_ptr().cast();
        // SAFETY: the code has an end, and there are no options.
        unsafe { call!(api.cuModuleLoadDataEx(&mut module, code, 0, null_mut(), null_mut())) }?;
        Ok(module)
    }

    /// # Safety
    ///
    /// The module is loaded.
    unsafe fn function(&self, module: CUmodule, export: &Export<'_>) -> Result<Address> {
        let (api, mut function) = (self.enter()?, null_mut());
        let name = CString::new(export.symbol).map_err(|cause| error!(InvalidData, "{cause}"))?;
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller vouches for the module, which gives the function.
        unsafe {
            call!(api.cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
            call!(api.cuFuncSetAttribute(function, limit, export.shared_memory.cast_signed()))?;
        }
        Ok(function.expose_provenance() as Address)
    }
}

// SAFETY: the driver's copies and fills touch only their operands, and pinned memory is cleared.
unsafe impl Machine for Cuda {
    type Kernel = Kernel;
    type Dispatch = Launch;
    type Route = Route;

    const FORMAT: &str = CUDA_FORMAT;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Memory> {
        let (api, mut address, mut host) = (self.enter()?, 0, null_mut());
        // SAFETY: each call writes one address, of as many bytes as are then cleared.
        unsafe {
            if kind == MemoryKind::Device {
                call!(api.cuMemAlloc_v2(&mut address, len))?;
            } else {
                call!(api.cuMemHostAlloc(&mut host, len, 0))?;
                host.cast::<u8>().write_bytes(0, len);
                address = host.expose_provenance() as Address;
            }
        }
        Ok(Memory { address, is_the_hosts: !host.is_null() })
    }

    unsafe fn load(&self, image: &[u8], _: &[u32]) -> Result<Kernels<Kernel>> {
        let (executable, mut modules) = (Executable::read(image)?, Vec::new());
        let changes = Changes { start_early: self.has_programmatic_edges, read_table: false };
        // SAFETY: the caller vouches for the code, and what is rewritten does the same.
        let load = |code: &[u8]| unsafe { self.module(code) };
        for code in executable.modules {
            let twin = rewrite(code, changes).map(|it| load(&it.code).map(|m| (m, it.kernels)));
            modules.push((load(code)?, twin.transpose()?));
        }
        let mut loaded = Kernels(Vec::new(), Vec::new());
        for export @ &Export { block, shared_memory, .. } in &executable.exports {
            let (plain, twin) = &modules[export.module];
            let twin = twin.as_ref().filter(|(_, changed)| changed.contains_key(export.symbol));
            // SAFETY: no module is ever unloaded.
            let find = |module| unsafe { self.function(module, export) };
            let waiting = twin.map(|&(module, _)| find(module)).transpose()?;
            let (constants, bindings) = (export.constant_count, export.binding_count);
            loaded.0.push(KernelInfo::new(export.name.into(), constants, bindings));
            loaded.1.push(Kernel { plain: find(*plain)?, waiting, block, shared_memory });
        }
        Ok(loaded)
    }

    fn dispatch(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        constants: &[u32],
        bindings: &[(Address, usize)],
    ) -> Launch {
        let addresses = bindings.iter().map(|&(address, _)| address);
        let arguments = addresses.chain(constants.iter().map(|&it| it.into())).collect();
        let waiting = kernel.waiting.filter(|_| may_start_early(grid));
        Launch { kernel: Kernel { waiting, ..*kernel }, grid, arguments }
    }

    unsafe fn run(&self, work: &Work<Launch>) -> Result<()> {
        let (api, stream) = (self.enter()?, null_mut());
        // SAFETY: the caller vouches for the memory, and a launch has each of its arguments.
        unsafe {
            match *work {
                Work::Dispatch(ref launch @ Launch { kernel, grid: [x, y, z], .. }) => {
                    let (function, [width, height, depth]) = (pointer(kernel.plain), kernel.block);
                    call!(api.cuLaunchKernel(
                        function,
                        x,
                        y,
                        z,
                        width,
                        height,
                        depth,
                        kernel.shared_memory,
                        stream,
                        launch.pointers().as_mut_ptr(),
                        null_mut()
                    ))
                }
                Work::Copy { source, target, len } => {
                    call!(api.cuMemcpyAsync(target, source, len, stream))
                }
                Work::Fill { target: to, len, pattern } => match pattern {
                    Pattern::U8(it) => call!(api.cuMemsetD8Async(to, it, len, stream)),
                    Pattern::U16(it) => call!(api.cuMemsetD16Async(to, it, len / 2, stream)),
                    Pattern::U32(it) => call!(api.cuMemsetD32Async(to, it, len / 4, stream)),
                },
            }?;
            call!(api.cuStreamSynchronize(stream))
        }
    }

    fn routes(&self) -> Vec<Route> {
        Route::all(self.has_programmatic_edges)
    }

    unsafe fn time(
        &self,
        route: Route,
        steps: &[Step<Launch>],
        time: Duration,
    ) -> Result<Duration> {
        let (api, mut stream) = (self.enter()?, null_mut());
        let graph = route.instantiate(api, steps)?;
        // SAFETY: the call writes one handle.
        unsafe { call!(api.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)) }?;
        let mean_over = |time| {
            let (start, mut count) = (Instant::now(), 0);
            while count == 0 || start.elapsed() < time {
                // SAFETY: the caller vouches for the graph's memory.
                unsafe {
                    call!(api.cuGraphLaunch(graph, stream))?;
                    call!(api.cuStreamSynchronize(stream))?;
                }
                count += 1;
            }
            Ok(start.elapsed() / count)
        };
        // The first launch uploads the graph, and the GPU's clock takes a while to rise.
        mean_over(time / 4).and_then(|_| mean_over(time))
    }
}
