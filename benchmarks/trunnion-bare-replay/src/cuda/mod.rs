//! The CUDA executor. It uses the first NVIDIA GPU, directly through the driver API.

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

use crate::capture::{Executor, Kernels, Memory, Step, Work, pointer};
use graph::Strategy;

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
    /// The kernel rewritten for programmatic dependent launch, if the rewrite applies to it.
    programmatic: Option<Address>,
    block: [u32; 3],
    shared_memory: u32,
}

pub struct Launch {
    kernel: Kernel,
    grid: [u32; 3],
    /// One word per parameter. For a narrower parameter, the driver reads only the low bytes.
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
        // SAFETY: each output argument points to a local variable of the type that the call writes.
        unsafe {
            call!(api.cuInit(0))?;
            call!(api.cuDeviceGet(&mut device, 0))?;
            call!(api.cuDeviceGetAttribute(&mut major, attribute, device))?;
            call!(api.cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let info = DeviceInfo::new("cuda", "command capture".into(), DeviceClass::DiscreteGpu);
        let context = context.expose_provenance() as Address;
        Ok(Self { info, api, context, has_programmatic_edges: major >= 9 })
    }

    /// Makes the context current on this thread, permanently.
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
    /// `code` must be sound to run.
    unsafe fn module(&self, code: &[u8]) -> Result<CUmodule> {
        let api = self.enter()?;
        let mut module = null_mut();
        let code = [code, &[0]].concat();
        let code = code.as_ptr().cast();
        // SAFETY: the code is NUL-terminated, and the option arrays may be null as their count is
        // 0.
        unsafe { call!(api.cuModuleLoadDataEx(&mut module, code, 0, null_mut(), null_mut())) }?;
        Ok(module)
    }

    /// # Safety
    ///
    /// `module` must be loaded.
    unsafe fn function(&self, module: CUmodule, export: &Export<'_>) -> Result<Address> {
        let api = self.enter()?;
        let mut function = null_mut();
        let name = CString::new(export.symbol).map_err(|cause| error!(InvalidData, "{cause}"))?;
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller guarantees that `module` is loaded, and `function` comes from it.
        unsafe {
            call!(api.cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
            call!(api.cuFuncSetAttribute(function, limit, export.shared_memory.cast_signed()))?;
        }
        Ok(function.expose_provenance() as Address)
    }
}

// SAFETY: the driver's copies and fills access only their operands, no memory is ever freed, and
// pinned memory is zeroed when it is allocated.
unsafe impl Executor for Cuda {
    type Kernel = Kernel;
    type Dispatch = Launch;
    type Strategy = Strategy;

    const FORMAT: &str = CUDA_FORMAT;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Memory> {
        let api = self.enter()?;
        let mut address = 0;
        let mut host = null_mut();
        // SAFETY: each call writes to a local variable, and `host` then points to `len` bytes.
        unsafe {
            if kind == MemoryKind::Device {
                call!(api.cuMemAlloc_v2(&mut address, len))?;
            } else {
                call!(api.cuMemHostAlloc(&mut host, len, 0))?;
                host.cast::<u8>().write_bytes(0, len);
                address = host.expose_provenance() as Address;
            }
        }
        Ok(Memory { address, is_host_visible: !host.is_null() })
    }

    unsafe fn load(&self, image: &[u8], _: &[u32]) -> Result<Kernels<Kernel>> {
        let executable = Executable::read(image)?;
        let mut modules = Vec::new();
        let changes = Changes { start_early: self.has_programmatic_edges, read_table: false };
        // SAFETY: the caller guarantees that the code is sound, and the rewrite keeps its
        // behaviour.
        let load = |code: &[u8]| unsafe { self.module(code) };
        for code in executable.modules {
            let rewritten =
                rewrite(code, changes).map(|it| load(&it.code).map(|m| (m, it.kernels)));
            modules.push((load(code)?, rewritten.transpose()?));
        }
        let mut loaded = Kernels(Vec::new(), Vec::new());
        for export @ &Export { block, shared_memory, .. } in &executable.exports {
            let (plain, rewritten) = &modules[export.module];
            let rewritten =
                rewritten.as_ref().filter(|(_, changed)| changed.contains_key(export.symbol));
            // SAFETY: no module is ever unloaded.
            let find = |module| unsafe { self.function(module, export) };
            let programmatic = rewritten.map(|&(module, _)| find(module)).transpose()?;
            let constants = export.constant_count;
            let bindings = export.binding_count;
            loaded.0.push(KernelInfo::new(export.name.into(), constants, bindings));
            loaded.1.push(Kernel { plain: find(*plain)?, programmatic, block, shared_memory });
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
        let programmatic = kernel.programmatic.filter(|_| may_start_early(grid));
        Launch { kernel: Kernel { programmatic, ..*kernel }, grid, arguments }
    }

    unsafe fn run(&self, work: &Work<Launch>) -> Result<()> {
        let api = self.enter()?;
        let stream = null_mut();
        // SAFETY: the caller guarantees that the work's memory is valid, and a launch has an
        // argument for each of its kernel's parameters.
        unsafe {
            match *work {
                Work::Dispatch(ref launch @ Launch { kernel, grid: [x, y, z], .. }) => {
                    let function = pointer(kernel.plain);
                    let [width, height, depth] = kernel.block;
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

    fn strategies(&self) -> Vec<Strategy> {
        Strategy::all(self.has_programmatic_edges)
    }

    unsafe fn time(
        &self,
        strategy: Strategy,
        steps: &[Step<Launch>],
        time: Duration,
    ) -> Result<Duration> {
        let api = self.enter()?;
        let mut stream = null_mut();
        let graph = strategy.instantiate(api, steps)?;
        // SAFETY: `stream` is valid for the call to write.
        unsafe { call!(api.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)) }?;
        let mean_over = |time| {
            let start = Instant::now();
            let mut count = 0;
            while count == 0 || start.elapsed() < time {
                // SAFETY: the caller guarantees that the memory which the graph uses is valid.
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
