//! A thin layer over ROCr that can write any packet, valid or not. Nothing is freed automatically.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering::Release};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use trunnion_sys::hsa::*;
use trunnion_testkit::amd;

/// The first error of any queue.
pub static QUEUE_ERROR: OnceLock<hsa_status_t> = OnceLock::new();
/// The address and the reason mask of the first memory fault.
pub static MEMORY_FAULT: OnceLock<(u64, u32)> = OnceLock::new();

pub static API: LazyLock<Api> = LazyLock::new(|| {
    unsafe extern "C" fn on_event(event: *const hsa_amd_event_t, _: *mut c_void) -> hsa_status_t {
        // SAFETY: ROCr passes a valid event, and the simulator raises only memory faults.
        let fault = unsafe { (*event).__bindgen_anon_1.memory_fault };
        MEMORY_FAULT.get_or_init(|| (fault.virtual_address, fault.fault_reason_mask));
        0
    }
    let api = Api::load().unwrap();
    // SAFETY: `hsa_init` has no preconditions, and `on_event` has the handler's type and ignores
    // its null data pointer.
    unsafe {
        assert_eq!((api.hsa_init)(), 0);
        assert_eq!((api.hsa_amd_register_system_event_handler)(Some(on_event), null_mut()), 0);
    }
    api
});

/// Asserts that `call` succeeds, and returns the value that it wrote through its argument.
#[track_caller]
pub fn query<T: Copy>(call: impl FnOnce(*mut T) -> hsa_status_t) -> T {
    let mut value = std::mem::MaybeUninit::zeroed();
    assert_eq!(call(value.as_mut_ptr()), 0);
    // SAFETY: `T` is one of ROCr's plain data types, for which any bytes are valid.
    unsafe { value.assume_init() }
}

unsafe extern "C" fn push<T>(item: T, list: *mut c_void) -> hsa_status_t {
    // SAFETY: every caller passes a pointer to a live `Vec<T>` as `list`.
    unsafe { &mut *list.cast::<Vec<T>>() }.push(item);
    0
}

/// Calls `poll` until it returns a value. Panics after two minutes.
#[track_caller]
pub fn eventually<T>(poll: impl Fn() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "timed out waiting for a condition");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[derive(Clone, Copy)]
pub struct Agent(pub hsa_agent_t);

/// The flags of the host's pools.
pub const KERNARG: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT | FINE;
pub const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
pub const COARSE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;

/// Returns the CPU agents and the GPU agents.
pub fn agents() -> (Vec<Agent>, Vec<Agent>) {
    let mut all = Vec::<hsa_agent_t>::new();
    // SAFETY: the data pointer is a `Vec<hsa_agent_t>`, as `push` requires.
    unsafe { (API.hsa_iterate_agents)(Some(push), (&raw mut all).cast()) };
    all.into_iter().map(Agent).partition(|agent| agent.info::<u32>(HSA_AGENT_INFO_DEVICE) == 0)
}

impl Agent {
    pub fn info<T: Copy>(self, attribute: u32) -> T {
        // SAFETY: every caller chooses a `T` that matches the attribute's type.
        query(|into: *mut T| unsafe { (API.hsa_agent_get_info)(self.0, attribute, into.cast()) })
    }

    /// Returns the agent's name, which for a GPU is its architecture.
    pub fn chip(self) -> String {
        String::from_utf8_lossy(&self.info::<[u8; 64]>(HSA_AGENT_INFO_NAME)).replace('\0', "")
    }

    /// Allocates from the pool that has exactly these `flags`. No other agent has access yet.
    pub fn allocate(self, flags: u32, bytes: usize) -> Result<Memory, hsa_status_t> {
        let mut pools = Vec::<hsa_amd_memory_pool_t>::new();
        let mut address = null_mut();
        // SAFETY: the data pointer is a `Vec` of pools, as `push` requires, and the flags attribute
        // is a `u32`.
        let status = unsafe {
            (API.hsa_amd_agent_iterate_memory_pools)(self.0, Some(push), (&raw mut pools).cast());
            let attribute = HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS;
            let pool = pools.into_iter().find(|&pool| {
                flags
                    == query(|into: *mut u32| {
                        (API.hsa_amd_memory_pool_get_info)(pool, attribute, into.cast())
                    })
            });
            (API.hsa_amd_memory_pool_allocate)(pool.unwrap(), bytes, 0, &mut address)
        };
        if status == 0 { Ok(Memory(address as u64)) } else { Err(status) }
    }
}

#[derive(Clone, Copy)]
pub struct Memory(pub u64);

impl Memory {
    /// Allocates host memory that every GPU may access.
    pub fn host(pool: u32, bytes: usize) -> Self {
        let memory = agents().0[0].allocate(pool, bytes).unwrap();
        assert_eq!(memory.share(), 0);
        memory
    }

    /// Allows every GPU to access the memory.
    pub fn share(self) -> hsa_status_t {
        let gpus: Vec<_> = agents().1.iter().map(|gpu| gpu.0).collect();
        // SAFETY: `gpus` is passed with its true length.
        unsafe {
            (API.hsa_amd_agents_allow_access)(gpus.len() as u32, gpus.as_ptr(), null(), self.0 as _)
        }
    }

    pub fn free(self) {
        // SAFETY: the tests free only memory that `Agent::allocate` returned.
        assert_eq!(unsafe { (API.hsa_amd_memory_pool_free)(self.0 as _) }, 0);
    }

    pub fn get<T: Copy>(self, index: usize) -> T {
        // SAFETY: the tests index only within the memory that they allocated.
        unsafe { (self.0 as *const T).add(index).read_volatile() }
    }

    pub fn set<T: Copy>(self, index: usize, value: T) {
        // SAFETY: the tests index only within the memory that they allocated.
        unsafe { (self.0 as *mut T).add(index).write_volatile(value) }
    }
}

#[derive(Clone, Copy)]
pub struct Signal(pub hsa_signal_t);

impl Signal {
    pub fn new(value: i64) -> Self {
        // SAFETY: the consumer count is 0, so the list of consumers may be null.
        Self(query(|into| unsafe { (API.hsa_amd_signal_create)(value, 0, null(), 0, into) }))
    }

    pub fn get(self) -> i64 {
        // SAFETY: the signal is never destroyed.
        unsafe { (API.hsa_signal_load_scacquire)(self.0) }
    }

    pub fn set(self, value: i64) {
        // SAFETY: the signal is never destroyed.
        unsafe { (API.hsa_signal_store_screlease)(self.0, value) }
    }

    /// Blocks in the kernel driver until the signal is 0.
    pub fn wait(self) {
        let two_minutes = 120_000_000_000;
        // SAFETY: the signal is never destroyed. Condition 0 is "equal", and wait state 0 is
        // "blocked".
        assert_eq!(unsafe { (API.hsa_signal_wait_scacquire)(self.0, 0, 0, two_minutes, 0) }, 0);
    }
}

#[derive(Clone, Copy)]
pub enum Scope {
    None,
    Agent,
    System,
}

/// An AQL packet, with the fields of a dispatch. A barrier packet stores its dependency signals
/// from the second 64-bit word on.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Packet {
    pub header: u16,
    pub setup: u16,
    pub workgroup: [u16; 4],
    pub grid: [u32; 3],
    pub private_segment: u32,
    pub group_segment: u32,
    pub kernel_object: u64,
    pub kernargs: u64,
    pub reserved: u64,
    pub completion: u64,
}

pub const BARRIER_AND: u16 = 3;
pub const BARRIER_OR: u16 = 5;

impl Packet {
    /// Creates an empty packet with the barrier bit and system-scope fences.
    fn of_type(kind: u16) -> Self {
        Self { header: kind, ..Self::default() }.barrier(true).fences(Scope::System, Scope::System)
    }

    /// Creates a packet whose body starts with `words`.
    pub fn with_words(kind: u16, words: &[u64]) -> Self {
        let mut packet = Self::of_type(kind);
        let body = Memory(&raw mut packet as u64);
        words.iter().enumerate().for_each(|(index, &word)| body.set(1 + index, word));
        packet
    }

    pub fn barrier(self, is_set: bool) -> Self {
        Self { header: self.header & !0x100 | u16::from(is_set) << 8, ..self }
    }

    pub fn fences(self, acquire: Scope, release: Scope) -> Self {
        Self {
            header: self.header & 0x1ff | (acquire as u16) << 9 | (release as u16) << 11,
            ..self
        }
    }

    pub fn signalling(self, signal: Signal) -> Self {
        Self { completion: signal.0.handle, ..self }
    }

    pub fn sized(self, grid: u32, workgroup: u16) -> Self {
        Self { grid: [grid, 1, 1], workgroup: [workgroup, 1, 1, 0], ..self }
    }
}

/// Compiles `kernels.c` for an architecture.
pub fn kernels_for(chip: &str) -> PathBuf {
    amd::clang(include_str!("kernels.c"), &["-O2", &format!("-mcpu={chip}")])
}

/// A queue on a GPU, and the kernels that are loaded on that GPU.
pub struct Gpu {
    pub agent: Agent,
    pub queue: *mut hsa_queue_t,
    executable: hsa_executable_t,
    written: Cell<u64>,
}

impl Gpu {
    pub const RING_SLOTS: u64 = 64;

    /// The first GPU, with the kernels of `kernels.c`.
    pub fn first() -> Self {
        Self::at(0)
    }

    pub fn at(index: usize) -> Self {
        let agent = agents().1[index];
        Self::with(agent, &kernels_for(&agent.chip()))
    }

    pub fn with(agent: Agent, code_object: &Path) -> Self {
        unsafe extern "C" fn on_error(status: hsa_status_t, _: *mut hsa_queue_t, _: *mut c_void) {
            QUEUE_ERROR.get_or_init(|| status);
        }
        let image = std::fs::read(code_object).unwrap().leak();
        let gpu = agent.0;
        // SAFETY: the image is leaked, so it outlives the reader. Profile 0 is "base", and queue
        // type 1 has a single producer, which is this `Gpu`.
        unsafe {
            let reader = query(|into| {
                (API.hsa_code_object_reader_create_from_memory)(
                    image.as_ptr().cast(),
                    image.len(),
                    into,
                )
            });
            let executable = query(|into| (API.hsa_executable_create_alt)(0, 0, null(), into));
            query(|into| {
                (API.hsa_executable_load_agent_code_object)(executable, gpu, reader, null(), into)
            });
            assert_eq!((API.hsa_executable_freeze)(executable, null()), 0);
            let queue = query(|into| {
                (API.hsa_queue_create)(
                    gpu,
                    Self::RING_SLOTS as u32,
                    1,
                    Some(on_error),
                    null_mut(),
                    0,
                    0,
                    into,
                )
            });
            Self { agent, queue, executable, written: Cell::new(0) }
        }
    }

    pub fn destroy(self) {
        // SAFETY: the queue is live, and `self` is its only user.
        assert_eq!(unsafe { (API.hsa_queue_destroy)(self.queue) }, 0);
    }

    /// Removes the queue from the GPU, but leaves it allocated.
    pub fn inactivate(&self) {
        // SAFETY: the queue is live.
        assert_eq!(unsafe { (API.hsa_queue_inactivate)(self.queue) }, 0);
    }

    pub fn vram(&self) -> Memory {
        self.agent.allocate(COARSE, 4096).unwrap()
    }

    /// Creates a dispatch of one work-item, with the barrier bit and system-scope fences.
    pub fn dispatch(&self, kernel: &str, arguments: &[u64]) -> Packet {
        let name = CString::new(format!("{kernel}.kd")).unwrap();
        let kernargs = Memory::host(KERNARG, 4096);
        arguments.iter().enumerate().for_each(|(index, &argument)| kernargs.set(index, argument));
        // SAFETY: the executable is never destroyed, and every attribute queried below fits in a
        // `u64`.
        let info = |attribute| unsafe {
            let find = API.hsa_executable_get_symbol_by_name;
            let symbol = query(|into| find(self.executable, name.as_ptr(), &self.agent.0, into));
            query(|into: *mut u64| {
                (API.hsa_executable_symbol_get_info)(symbol, attribute, into.cast())
            })
        };
        Packet {
            setup: 1,
            kernel_object: info(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT),
            group_segment: info(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE) as u32,
            private_segment: info(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE) as u32,
            kernargs: kernargs.0,
            ..Packet::of_type(2).sized(1, 1)
        }
    }

    /// `to[0] = value`
    pub fn store(&self, to: Memory, value: u64) -> Packet {
        self.dispatch("store", &[to.0, value])
    }

    /// `to[0] = from[0]`
    pub fn copy(&self, to: Memory, from: Memory) -> Packet {
        self.dispatch("copy", &[to.0, from.0])
    }

    pub fn slot(&self, index: u64) -> Memory {
        // SAFETY: the queue is live.
        Memory(unsafe { (*self.queue).base_address } as u64 + 64 * (index % Self::RING_SLOTS))
    }

    /// Writes packets without ringing the doorbell or waiting for free slots, and returns the index
    /// of the last packet.
    pub fn write(&self, packets: &[Packet]) -> u64 {
        for packet in packets {
            let slot = self.slot(self.written.replace(self.written.get() + 1));
            slot.set(0, Packet { header: 1, ..*packet });
            // SAFETY: the queue is live, and a slot is aligned.
            unsafe {
                (API.hsa_queue_store_write_index_screlease)(self.queue, self.written.get());
                let first = u32::from(packet.header) | u32::from(packet.setup) << 16;
                AtomicU32::from_ptr(slot.0 as _).store(first, Release);
            }
        }
        self.written.get() - 1
    }

    pub fn ring_doorbell(&self, index: u64) {
        // SAFETY: the queue is live.
        Signal(unsafe { (*self.queue).doorbell_signal }).set(index as i64);
    }

    pub fn read_index(&self) -> u64 {
        // SAFETY: the queue is live.
        unsafe { (API.hsa_queue_load_read_index_scacquire)(self.queue) }
    }

    /// Writes packets and rings the doorbell once. Returns the last packet's completion signal.
    pub fn submit(&self, packets: &[Packet]) -> Signal {
        let done = Signal::new(1);
        let (last, others) = packets.split_last().unwrap();
        self.ring_doorbell(self.write(&[others, &[last.signalling(done)]].concat()));
        done
    }

    pub fn run(&self, packets: &[Packet]) {
        self.submit(packets).wait();
    }

    /// Submits `packets` behind a barrier packet, and returns once the packet processor has fetched
    /// them all. Returns the gate signal, which unblocks the packets when set to 0, and the last
    /// packet's completion signal.
    pub fn submit_gated(&self, packets: &[Packet]) -> (Signal, Signal) {
        let seen = Signal::new(1);
        let gate = Signal::new(1);
        let first = Packet::with_words(BARRIER_AND, &[]).signalling(seen);
        let barrier = Packet::with_words(BARRIER_AND, &[gate.0.handle]);
        let done = self.submit(&[&[first, barrier], packets].concat());
        seen.wait();
        (gate, done)
    }
}
