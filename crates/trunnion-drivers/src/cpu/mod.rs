//! The host's processor as a device: `local-sync` runs work on the thread that submits it, and
//! `local-task` shares it with a pool of threads.

mod abi;
mod executable;
mod fault;
mod functions;
mod memory;
mod plan;
mod platform;
mod pool;
mod preempt;
mod running;
mod stopwatch;

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use trunnion_hal::backend::{
    Address, Backend, LoadOptions, Loaded, Prepared, Program, Progress, Shape, Slab, Ticket, Timer,
};
use trunnion_hal::internal::{DescribeDevice, Mutex};
use trunnion_hal::{
    CpuKernel, Device, DeviceClass, DeviceInfo, MemoryKind, Result, cancel, ensure, error,
};

use crate::adopted::Adopted;
use crate::host::lock;
use crate::{Driver, Open};
use executable::Executable;
pub use fault::{exit_on_kernel_fault, recover_from_kernel_faults};
use functions::Functions;
use memory::{Imported, LocalMemory};
use plan::{Plan, Submission};
use platform::{BufferPages, FlushDenormals};
use pool::Pool;
use stopwatch::Stopwatch;

/// The variable that sets how many threads `local-task` works with.
const THREADS_VARIABLE: &str = "TRUNNION_CPU_THREADS";
const MAX_THREADS: u32 = 1024;

pub(crate) const LOCAL_TASK: Driver = Driver {
    name: "local-task",
    devices: || Ok(vec![describe(LOCAL_TASK.name, thread_count()?)]),
    runs_format,
    open: Open::Each(|_| Ok(Box::new(Cpu::open(LOCAL_TASK.name, thread_count()?)?))),
};

pub(crate) const LOCAL_SYNC: Driver = Driver {
    name: "local-sync",
    devices: || Ok(vec![describe(LOCAL_SYNC.name, 1)]),
    runs_format,
    open: Open::Each(|_| Ok(Box::new(Cpu::open(LOCAL_SYNC.name, 1)?))),
};

/// Opens `local-task` with a number of threads of one's own choice, a waiting caller included.
pub fn open_cpu(threads: u32) -> Result<Device> {
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        InvalidArgument,
        "the CPU cannot work with {threads} threads; choose from 1 to {MAX_THREADS}"
    );
    Ok(Device::new(Box::new(Cpu::open(LOCAL_TASK.name, threads)?)))
}

fn runs_format(format: &str) -> bool {
    platform::FORMATS.contains(&format)
}

/// As many as the affinity mask and the cgroup's quota allow, unless the user says otherwise.
fn thread_count() -> Result<u32> {
    let Some(text) = std::env::var_os(THREADS_VARIABLE).filter(|text| !text.is_empty()) else {
        let available = std::thread::available_parallelism().map_or(1, NonZero::get);
        return Ok(available.min(MAX_THREADS as usize) as u32);
    };
    let count = text.to_str().and_then(|text| text.trim().parse().ok());
    count.filter(|count| (1..=MAX_THREADS).contains(count)).ok_or_else(|| {
        error!(
            InvalidArgument,
            "{THREADS_VARIABLE} is {text:?}; set it to a number from 1 to {MAX_THREADS}, or unset it"
        )
    })
}

fn describe(driver: &'static str, threads: u32) -> DeviceInfo {
    let mut info = DeviceInfo::new(driver, driver.into(), DeviceClass::Cpu);
    info.description = platform::processor_name().into();
    info.architecture = std::env::consts::ARCH.into();
    info.memory = platform::memory_len();
    info.concurrency = threads;
    info.max_grid = abi::MAX_GRID;
    info
}

struct Cpu {
    info: DeviceInfo,
    runner: Runner,
}

enum Runner {
    /// The submitting thread does everything, with this for its workgroups.
    Caller(Arc<Mutex<LocalMemory>>),
    Pool(Pool),
}

impl Cpu {
    fn open(driver: &'static str, threads: u32) -> Result<Self> {
        let runner = match threads {
            1 => Runner::Caller(Arc::default()),
            _ => Runner::Pool(Pool::start(threads)?),
        };
        Ok(Self { info: describe(driver, threads), runner })
    }
}

// SAFETY: a plan touches only its operands. Without a pool, work is over when `issue` returns; the
// pool runs one plan at a time, in order, and reports it only when no thread is in it.
unsafe impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports_format(&self, format: &str) -> bool {
        runs_format(format)
    }

    fn has_feature(&self, name: &str) -> Option<bool> {
        platform::has_feature(name)
    }

    fn binding_alignment(&self) -> usize {
        1
    }

    fn allocate(&self, _: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(BufferPages::new(len)?))
    }

    fn import(&self, bytes: &Bytes) -> Option<Box<dyn Slab>> {
        Some(Box::new(Imported(bytes.clone())))
    }

    unsafe fn adopt(&self, _: MemoryKind, at: Address, _: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(Adopted::<()> { address: at, host: Some(at), _registration: None }))
    }

    unsafe fn load(&self, image: &Bytes, options: &LoadOptions) -> Result<Box<dyn Loaded>> {
        // SAFETY: the caller vouches for the code.
        Ok(Box::new(unsafe { Executable::load(image, &options.constants) }?))
    }

    fn load_functions(&self, kernels: &[CpuKernel]) -> Result<Box<dyn Loaded>> {
        Ok(Box::new(Functions::new(kernels)))
    }

    fn occupancy(&self, _: &dyn Loaded, _: usize, _: &Shape) -> Result<u32> {
        Ok(self.info.concurrency)
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn Prepared>> {
        let plan = Plan::new(program, self.info.concurrency)?;
        Ok(match &self.runner {
            Runner::Caller(memory) => Box::new(Unshared { plan, memory: memory.clone() }),
            Runner::Pool(pool) => pool.prepare(plan),
        })
    }

    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        match &self.runner {
            Runner::Caller(_) => Ok(ticket),
            Runner::Pool(pool) => pool.wait(ticket, timeout),
        }
    }
}

/// A plan that the submitting thread runs from end to end.
struct Unshared {
    plan: Plan,
    memory: Arc<Mutex<LocalMemory>>,
}

impl Unshared {
    /// # Safety
    ///
    /// As for [`Prepared::issue`].
    unsafe fn run(&self, table: &[Address], stopwatch: Option<&Stopwatch>) -> Result<()> {
        let (_mode, steps) = (FlushDenormals::enter(), 0..self.plan.steps().len());
        cancel::with_token(|token| {
            let submission = Submission { table, stopwatch, token: token.map(Arc::as_ref) };
            // SAFETY: the caller keeps the operands valid, and no other work is running.
            unsafe { self.plan.run(steps, submission, &mut self.memory.lock()) }
        })
    }
}

impl Prepared for Unshared {
    unsafe fn issue(&mut self, table: &[Address], _: Ticket) -> Result<Progress> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.run(table, None) }.map(|()| Progress::Completed)
    }

    unsafe fn issue_timed(&mut self, table: &[Address], _: Ticket) -> Result<Box<dyn Timer>> {
        let stopwatch = Stopwatch::new(self.plan.steps());
        // SAFETY: the caller's promise is the same.
        unsafe { self.run(table, Some(&stopwatch)) }?;
        Ok(Box::new(stopwatch))
    }
}
