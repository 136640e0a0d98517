//! The host's processor, with a loader of its own.

mod replay;
mod work;

use std::ffi::c_void;
use std::mem::{forget, transmute};
use std::time::Duration;
use std::{ptr, slice};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use trunnion::Bytes;
use trunnion_formats::cpu::{Access, LIBRARY_VERSION, Library, QUERY_SYMBOL, SharedObject};
use trunnion_hal::backend::Address;
use trunnion_hal::internal::{DescribeDevice, DescribeKernel};
use trunnion_hal::{DeviceClass, DeviceInfo, KernelInfo, MemoryKind, Result, ensure, error};

use crate::tape::{Kernels, Machine, Memory, Step, Work, pointer};
use replay::Route;
use work::{Call, Environment, Function, Kernel, Words, leaked};

const LARGE_PAGE_LEN: usize = 2 << 20;

/// The most that an executable can ask for.
const SCRATCH_LEN: usize = (u16::MAX as usize) << 12;

type Query = unsafe extern "C" fn(version: u32, &Environment) -> *const c_void;

pub struct Cpu {
    info: DeviceInfo,
    threads: u8,
    scratch: Address,
}

impl Cpu {
    pub fn open(threads: u8) -> Result<Self> {
        let mut info = DeviceInfo::new("local-sync", "the tape".into(), DeviceClass::Cpu);
        info.concurrency = threads.into();
        Ok(Self { info, threads, scratch: pages(SCRATCH_LEN)? })
    }
}

/// Zeros on large pages, with a margin on each side, as some kernels read just outside a buffer.
fn pages(len: usize) -> Result<Address> {
    let (whole, access) = (len + 3 * LARGE_PAGE_LEN, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the system picks the place, so nothing is replaced.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), whole, access, MapFlags::PRIVATE) }
        .map_err(|cause| error!(OutOfMemory, "cannot map {len} bytes: {cause}"))?;
    // SAFETY: the advice changes no contents.
    let _ = unsafe { mm::madvise(start, whole, Advice::LinuxHugepage) };
    Ok((start.expose_provenance().next_multiple_of(LARGE_PAGE_LEN) + LARGE_PAGE_LEN) as Address)
}

// SAFETY: work touches only its operands, and new pages are zeros.
unsafe impl Machine for Cpu {
    type Kernel = Kernel;
    type Dispatch = Call;
    type Route = Route;

    const FORMAT: &str = "embedded-elf-x86_64";

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, len: usize) -> Result<Memory> {
        Ok(Memory { address: pages(len)?, is_the_hosts: true })
    }

    fn import(&self, bytes: &Bytes) -> Option<Memory> {
        forget(bytes.clone());
        Some(Memory { address: bytes.as_ptr().expose_provenance() as Address, is_the_hosts: true })
    }

    unsafe fn load(&self, image: &[u8], constants: &[u32]) -> Result<Kernels<Kernel>> {
        let object = SharedObject::parse(image)?;
        let (address, len) = (pages(object.memory_len())?, object.memory_len());
        let at = |offset: usize| pointer::<u8>(address + offset as Address);
        // SAFETY: the pages are new.
        object.write(unsafe { slice::from_raw_parts_mut(at(0), len) }, address, |_| None)?;
        for (code, _) in object.open_pages().filter(|(_, access)| *access == Access::Execute) {
            let access = MprotectFlags::READ | MprotectFlags::EXEC;
            // SAFETY: the range is within the pages.
            unsafe { mm::mprotect(at(code.start).cast(), code.len(), access) }
                .map_err(|cause| error!(Failed, "cannot load machine code: {cause}"))?;
        }
        // It names no features of the processor: the benchmark's kernels are each for one chip.
        let environment = Box::leak(Box::new(Words([0; 12])));
        environment.0[0] = leaked(constants.iter().copied());
        let (environment, query) = (&*environment, at(object.function(QUERY_SYMBOL)?));
        // SAFETY: the caller vouches for the code.
        let root = unsafe { transmute::<*mut u8, Query>(query)(LIBRARY_VERSION, environment) };
        // SAFETY: the pages can be read, and none of the code is running.
        let memory = unsafe { slice::from_raw_parts(at(0), len) };
        let library = Library::read(&object, memory, address, root.addr() as Address)?;
        ensure!(library.imports.is_empty(), Unsupported, "the executable has imports");
        let (infos, kernels) = (library.exports.iter())
            .map(|it| {
                let (constants, bindings) = (it.constant_count.into(), it.binding_count.into());
                // SAFETY: the tables say that it is a kernel.
                let function = unsafe { transmute::<*mut u8, Function>(at(it.function)) };
                let (workgroup_size, local_memory) = (it.workgroup_size, it.local_memory);
                let kernel = Kernel { function, environment, workgroup_size, local_memory };
                (KernelInfo::new(it.name.into(), constants, bindings), kernel)
            })
            .unzip();
        Ok(Kernels(infos, kernels))
    }

    fn dispatch(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        constants: &[u32],
        bindings: &[(Address, usize)],
    ) -> Call {
        Call::new(*kernel, grid, self.threads, constants, bindings)
    }

    unsafe fn run(&self, work: &Work<Call>) -> Result<()> {
        // SAFETY: the caller vouches for the work, and only one is run at a time.
        ensure!(unsafe { work.run(0..work.units(), self.scratch) }, DeviceLost, "a kernel failed");
        Ok(())
    }

    fn routes(&self) -> Vec<Route> {
        Route::all(self.threads).collect()
    }

    unsafe fn time(&self, route: Route, steps: &[Step<Call>], time: Duration) -> Result<Duration> {
        // SAFETY: the caller's promise is the same.
        unsafe { route.time(steps, self.threads, time) }
    }
}
