//! A device that runs each command at once, and keeps it on a tape. It frees nothing, so the tape's
//! addresses stay valid.

use std::ffi::c_void;
use std::mem::{forget, take, transmute};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use trunnion::Bytes;
use trunnion_formats::cpu::{Access, LIBRARY_VERSION, Library, QUERY_SYMBOL, SharedObject};
use trunnion_hal::backend::{
    Address, Backend, Command, Grid, LoadOptions, Loaded, Operand, Prepared, Program, Progress,
    Slab, Ticket,
};
use trunnion_hal::internal::{DescribeDevice, DescribeKernel};
use trunnion_hal::{DeviceClass, DeviceInfo, KernelInfo, MemoryKind, Result, ensure, error};

use crate::step::{Environment, Function, Kernel, Step, Words, Work, leaked, pointer};

const LARGE_PAGE_LEN: usize = 2 << 20;

/// The most that an executable can ask for.
const SCRATCH_LEN: usize = (u16::MAX as usize) << 12;

type Query = unsafe extern "C" fn(version: u32, &Environment) -> *const c_void;

#[derive(Clone, Default)]
pub struct Tape(Arc<Mutex<Vec<Step>>>);

impl Tape {
    /// The steps since the last call.
    pub fn take(&self) -> Vec<Step> {
        take(&mut self.steps())
    }

    fn steps(&self) -> MutexGuard<'_, Vec<Step>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Taping {
    info: DeviceInfo,
    tape: Tape,
}

impl Taping {
    pub fn new(threads: u8) -> (Self, Tape) {
        let mut info = DeviceInfo::new("local-sync", "the tape".into(), DeviceClass::Cpu);
        info.concurrency = threads.into();
        let tape = Tape::default();
        (Self { info, tape: tape.clone() }, tape)
    }
}

/// Zeros on large pages, with a margin on each side, as some kernels read just outside a buffer.
pub fn pages(len: usize) -> Result<Address> {
    let (whole, access) = (len + 3 * LARGE_PAGE_LEN, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the system picks the place, so nothing is replaced.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), whole, access, MapFlags::PRIVATE) }
        .map_err(|cause| error!(OutOfMemory, "cannot map {len} bytes: {cause}"))?;
    // SAFETY: the advice changes no contents.
    let _ = unsafe { mm::madvise(start, whole, Advice::LinuxHugepage) };
    Ok((start.expose_provenance().next_multiple_of(LARGE_PAGE_LEN) + LARGE_PAGE_LEN) as Address)
}

struct Leaked(Address);

// SAFETY: the memory is initialised, and is never freed.
unsafe impl Slab for Leaked {
    fn address(&self) -> Address {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(pointer(self.0))
    }
}

struct Executable {
    infos: Vec<KernelInfo>,
    kernels: Vec<Kernel>,
}

impl Loaded for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.infos
    }
}

// SAFETY: work touches only its operands, and is over when `issue` returns.
unsafe impl Backend for Taping {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports_format(&self, format: &str) -> bool {
        format == "embedded-elf-x86_64"
    }

    fn allocate(&self, _: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(Leaked(pages(len)?)))
    }

    fn import(&self, bytes: &Bytes) -> Option<Box<dyn Slab>> {
        forget(bytes.clone());
        Some(Box::new(Leaked(bytes.as_ptr().expose_provenance() as Address)))
    }

    unsafe fn load(&self, image: &Bytes, options: &LoadOptions) -> Result<Box<dyn Loaded>> {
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
        environment.0[0] = leaked(options.constants.iter().copied());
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
        Ok(Box::new(Executable { infos, kernels }))
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn Prepared>> {
        let (threads, scratch) = (self.info.concurrency as u8, pages(SCRATCH_LEN)?);
        Ok(Box::new(Taped { program, tape: self.tape.clone(), threads, scratch }))
    }

    fn wait(&self, ticket: Ticket, _: Option<Duration>) -> Result<Ticket> {
        Ok(ticket)
    }
}

struct Taped {
    program: Arc<Program>,
    tape: Tape,
    threads: u8,
    scratch: Address,
}

impl Prepared for Taped {
    unsafe fn issue(&mut self, table: &[Address], _: Ticket) -> Result<Progress> {
        let (mut follows, at) = (true, |operand: &Operand| operand.address(table));
        for command in self.program.commands() {
            let work = match command {
                Command::Barrier => {
                    follows = true;
                    continue;
                }
                Command::Dispatch(dispatch) => {
                    let executable: &Executable = (dispatch.executable())
                        .ok_or_else(|| error!(InvalidArgument, "the kernel is another device's"))?;
                    let grid = match &dispatch.grid {
                        Grid::Fixed(grid) => *grid,
                        // SAFETY: the counts are valid and aligned, and earlier work is over.
                        Grid::Indirect(counts) => unsafe { *pointer(at(counts)) },
                    };
                    let kernel = executable.kernels[dispatch.ordinal];
                    let bindings = Vec::from_iter(dispatch.bindings.iter().map(|b| (at(b), b.len)));
                    Work::dispatch(kernel, grid, self.threads, &dispatch.constants, &bindings)
                }
                Command::Copy { source, target } => {
                    Work::Copy { source: at(source), target: at(target), len: target.len }
                }
                Command::Fill { target, pattern } => {
                    Work::Fill { target: at(target), len: target.len, word: pattern.word() }
                }
            };
            if work.units() > 0 {
                // SAFETY: the caller keeps the operands valid, and no other work is running.
                let succeeded = unsafe { work.run(0..work.units(), self.scratch) };
                ensure!(succeeded, DeviceLost, "a kernel failed");
                self.tape.steps().push(Step { work, follows: take(&mut follows) });
            }
        }
        Ok(Progress::Completed)
    }
}
