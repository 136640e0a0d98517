//! A device that runs each command at once, and keeps it on a tape. It frees nothing, so the tape's
//! addresses stay valid.

use std::fmt::Display;
use std::mem::take;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use trunnion::Bytes;
use trunnion_hal::backend::{
    Address, Backend, BackendCommandBuffer, BackendExecutable, Command, ExternalMemory, Grid,
    LoadOptions, Operand, Pattern, Program, Progress, Slab, Ticket,
};
use trunnion_hal::{DeviceInfo, KernelInfo, MemoryKind, Result, error};

/// Where a tape is made and replayed.
///
/// # Safety
///
/// Work touches only its operands. Memory is never freed, and is initialised if the host can reach it.
pub unsafe trait Machine: Send + Sync + 'static {
    type Kernel: Send + Sync;
    type Dispatch: Send;
    type Route: Copy + Display;

    /// Of the executables that it loads.
    const FORMAT: &str;

    fn info(&self) -> &DeviceInfo;

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Memory>;

    fn import(&self, _bytes: &Bytes) -> Option<Memory> {
        None
    }

    /// # Safety
    ///
    /// The image's code is sound.
    unsafe fn load(&self, image: &[u8], constants: &[u32]) -> Result<Kernels<Self::Kernel>>;

    /// Each binding is an address and a length.
    fn dispatch(
        &self,
        kernel: &Self::Kernel,
        grid: [u32; 3],
        constants: &[u32],
        bindings: &[(Address, usize)],
    ) -> Self::Dispatch;

    /// Runs work to its end.
    ///
    /// # Safety
    ///
    /// Its memory is valid, and nothing else uses it.
    unsafe fn run(&self, work: &Work<Self::Dispatch>) -> Result<()>;

    fn routes(&self) -> Vec<Self::Route>;

    /// The mean time of a replay that is waited for, over about `time`.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), for each step.
    unsafe fn time(
        &self,
        route: Self::Route,
        steps: &[Step<Self::Dispatch>],
        time: Duration,
    ) -> Result<Duration>;
}

/// A command with every address resolved.
pub enum Work<D> {
    Dispatch(D),
    Copy { source: Address, target: Address, len: usize },
    Fill { target: Address, len: usize, pattern: Pattern },
}

pub struct Step<D> {
    pub work: Work<D>,
    /// Whether it must start after all the steps before it have ended.
    pub follows: bool,
}

pub fn pointer<T>(address: Address) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

pub struct Memory {
    pub address: Address,
    pub is_the_hosts: bool,
}

// SAFETY: a machine promises as much of its memory.
unsafe impl Slab for Memory {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(pointer(self.address)).filter(|_| self.is_the_hosts)
    }
}

/// Both lists are by ordinal.
pub struct Kernels<K>(pub Vec<KernelInfo>, pub Vec<K>);

impl<K: Send + Sync + 'static> BackendExecutable for Kernels<K> {
    fn kernels(&self) -> &[KernelInfo] {
        &self.0
    }
}

pub struct Tape<M: Machine> {
    pub machine: M,
    steps: Mutex<Vec<Step<M::Dispatch>>>,
}

impl<M: Machine> Tape<M> {
    /// An empty tape, and the device that fills it.
    pub fn new(machine: M) -> (Arc<Self>, trunnion::Device) {
        let tape = Arc::new(Self { machine, steps: Mutex::default() });
        let device = trunnion_hal::Device::new(Box::new(Taping(tape.clone())));
        (tape, trunnion::Device::from_hal(device))
    }

    /// The steps since the last call.
    pub fn take(&self) -> Vec<Step<M::Dispatch>> {
        take(&mut self.steps())
    }

    fn steps(&self) -> MutexGuard<'_, Vec<Step<M::Dispatch>>> {
        self.steps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Taping<M: Machine>(Arc<Tape<M>>);

// SAFETY: the machine's work touches only its operands, and is over when `issue` returns.
unsafe impl<M: Machine> Backend for Taping<M> {
    fn info(&self) -> &DeviceInfo {
        self.0.machine.info()
    }

    fn supports_format(&self, format: &str) -> bool {
        format == M::FORMAT
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(self.0.machine.allocate(kind, len)?))
    }

    unsafe fn load(
        &self,
        image: &Bytes,
        options: &LoadOptions,
    ) -> Result<Box<dyn BackendExecutable>> {
        // SAFETY: the caller vouches for the code.
        Ok(Box::new(unsafe { self.0.machine.load(image, &options.constants) }?))
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn BackendCommandBuffer>> {
        Ok(Box::new(Taped(self.0.clone(), program)))
    }

    fn external_memory(&self) -> Option<&dyn ExternalMemory> {
        Some(self)
    }

    fn wait(&self, ticket: Ticket, _: Option<Duration>) -> Result<Ticket> {
        Ok(ticket)
    }
}

impl<M: Machine> ExternalMemory for Taping<M> {
    unsafe fn import_external(&self, _: MemoryKind, _: Address, _: usize) -> Result<Box<dyn Slab>> {
        Err(error!(Unsupported, "this device imports only read-only bytes"))
    }

    fn import_in_place(&self, bytes: &Bytes) -> Option<Box<dyn Slab>> {
        Some(Box::new(self.0.machine.import(bytes)?))
    }
}

struct Taped<M: Machine>(Arc<Tape<M>>, Arc<Program>);

impl<M: Machine> BackendCommandBuffer for Taped<M> {
    unsafe fn issue(&mut self, table: &[Address], _: Ticket) -> Result<Progress> {
        let Self(tape, program) = self;
        let (mut follows, at) = (true, |operand: &Operand| operand.address(table));
        for command in program.commands() {
            let work = match command {
                Command::Barrier => {
                    follows = true;
                    continue;
                }
                Command::Dispatch(it) => {
                    let kernels = it.executable::<Kernels<M::Kernel>>();
                    let (Some(Kernels(_, kernels)), Grid::Fixed(grid)) = (kernels, it.grid) else {
                        return Err(error!(Unsupported, "a tape cannot hold an indirect dispatch"));
                    };
                    let bindings = Vec::from_iter(it.bindings.iter().map(|b| (at(b), b.len)));
                    let kernel = &kernels[it.ordinal];
                    Work::Dispatch(tape.machine.dispatch(kernel, grid, &it.constants, &bindings))
                }
                Command::Copy { source, target } => {
                    Work::Copy { source: at(source), target: at(target), len: target.len }
                }
                &Command::Fill { ref target, pattern } => {
                    Work::Fill { target: at(target), len: target.len, pattern }
                }
            };
            // SAFETY: the caller keeps the operands valid, and no other work is running.
            unsafe { tape.machine.run(&work) }?;
            tape.steps().push(Step { work, follows: take(&mut follows) });
        }
        Ok(Progress::Completed)
    }
}
