//! The CPU executor. It loads executables by itself, without the CPU driver.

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

use crate::capture::{Executor, Kernels, Memory, Step, Work, pointer};
use replay::Strategy;
use work::{Call, Environment, Function, Kernel, Words, leaked};

const HUGE_PAGE_LEN: usize = 2 << 20;

/// The most workgroup-local memory that an executable can request.
const SCRATCH_LEN: usize = (u16::MAX as usize) << 12;

type Query = unsafe extern "C" fn(version: u32, &Environment) -> *const c_void;

pub struct Cpu {
    info: DeviceInfo,
    threads: u8,
    scratch: Address,
}

impl Cpu {
    pub fn open(threads: u8) -> Result<Self> {
        let mut info = DeviceInfo::new("local-sync", "command capture".into(), DeviceClass::Cpu);
        info.concurrency = threads.into();
        Ok(Self { info, threads, scratch: map_pages(SCRATCH_LEN)? })
    }
}

/// Maps `len` zeroed bytes on huge pages. There is a margin on each side, because some kernels read
/// just outside a buffer.
fn map_pages(len: usize) -> Result<Address> {
    let whole = len + 3 * HUGE_PAGE_LEN;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), whole, access, MapFlags::PRIVATE) }
        .map_err(|cause| error!(OutOfMemory, "cannot map {len} bytes: {cause}"))?;
    // SAFETY: the range is the new mapping, and this advice does not change its contents.
    let _ = unsafe { mm::madvise(start, whole, Advice::LinuxHugepage) };
    Ok((start.expose_provenance().next_multiple_of(HUGE_PAGE_LEN) + HUGE_PAGE_LEN) as Address)
}

// SAFETY: work accesses only its operands, no page is ever unmapped, and new pages are zeroed.
unsafe impl Executor for Cpu {
    type Kernel = Kernel;
    type Dispatch = Call;
    type Strategy = Strategy;

    const FORMAT: &str = "embedded-elf-x86_64";

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, len: usize) -> Result<Memory> {
        Ok(Memory { address: map_pages(len)?, is_host_visible: true })
    }

    fn import(&self, bytes: &Bytes) -> Option<Memory> {
        forget(bytes.clone());
        Some(Memory {
            address: bytes.as_ptr().expose_provenance() as Address,
            is_host_visible: true,
        })
    }

    unsafe fn load(&self, image: &[u8], constants: &[u32]) -> Result<Kernels<Kernel>> {
        let object = SharedObject::parse(image)?;
        let len = object.memory_len();
        let address = map_pages(len)?;
        let at = |offset: usize| pointer::<u8>(address + offset as Address);
        // SAFETY: `len` bytes were just mapped at `address`, and nothing else refers to them.
        object.write(unsafe { slice::from_raw_parts_mut(at(0), len) }, address, |_| None)?;
        for (code, _) in object.page_protections().filter(|(_, access)| *access == Access::Execute)
        {
            let access = MprotectFlags::READ | MprotectFlags::EXEC;
            // SAFETY: `code` is a range within the pages that were mapped above.
            unsafe { mm::mprotect(at(code.start).cast(), code.len(), access) }
                .map_err(|cause| error!(Failed, "cannot load machine code: {cause}"))?;
        }
        // The environment lists no CPU features, since each kernel here is built for a single
        // target.
        let environment = Box::leak(Box::new(Words([0; 12])));
        environment.0[0] = leaked(constants.iter().copied());
        let environment = &*environment;
        let query = at(object.function(QUERY_SYMBOL)?);
        // SAFETY: the caller guarantees that the code is sound, and IREE's ABI gives the query
        // function the signature of `Query`.
        let root = unsafe { transmute::<*mut u8, Query>(query)(LIBRARY_VERSION, environment) };
        // SAFETY: the pages can be read, and none of the code is running.
        let memory = unsafe { slice::from_raw_parts(at(0), len) };
        let library = Library::read(&object, memory, address, root.addr() as Address)?;
        ensure!(library.imports.is_empty(), Unsupported, "the executable has imports");
        let (infos, kernels) = (library.exports.iter())
            .map(|it| {
                let constants = it.constant_count.into();
                let bindings = it.binding_count.into();
                // SAFETY: the library's export table lists this address as a kernel function.
                let function = unsafe { transmute::<*mut u8, Function>(at(it.function)) };
                let workgroup_size = it.workgroup_size;
                let local_memory = it.local_memory;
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
        // SAFETY: the caller guarantees that the work's memory is valid. Commands run one at a
        // time, so nothing else uses the scratch memory.
        ensure!(unsafe { work.run(0..work.units(), self.scratch) }, DeviceLost, "a kernel failed");
        Ok(())
    }

    fn strategies(&self) -> Vec<Strategy> {
        Strategy::all(self.threads).collect()
    }

    unsafe fn time(
        &self,
        strategy: Strategy,
        steps: &[Step<Call>],
        time: Duration,
    ) -> Result<Duration> {
        // SAFETY: the caller guarantees that the steps' memory is valid and not otherwise in use.
        unsafe { strategy.time(steps, self.threads, time) }
    }
}
