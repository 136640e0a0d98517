//! A device's queue, whose timeline semaphore counts the tickets.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{hint, slice, thread};

use ash::vk;
use trunnion_hal::backend::{Operand, Ticket};
use trunnion_hal::{DeviceClass, Error, ErrorKind, MemoryKind, Result, ensure, error};

use super::gpu::{Gpu, Owned};
use super::library::Library;
use super::memory::Purpose;
use super::plan::too_many_workgroups;
use super::scratch::{Lease, Scratch};
use super::status::Named;
use crate::host::lock;

/// To be woken by the driver takes longer than a small submission runs. So a wait spins at first,
/// then lets other threads run, and only then sleeps.
const SPIN_FOR: Duration = Duration::from_millis(1);
const YIELD_FOR: Duration = Duration::from_millis(10);

/// A flag, and the grid that raised it.
const FAULT_LEN: usize = size_of::<[u32; 4]>();

pub(super) struct Queue {
    pub(super) gpu: Arc<Gpu>,
    /// The queue, or why it takes no more work.
    raw: Mutex<Result<vk::Queue>>,
    tickets: Owned<vk::Semaphore>,
    /// No ticket past this one has been submitted.
    latest: AtomicU64,
    /// Locked for as long as one of its command buffers is being recorded.
    pub(super) pool: Mutex<Owned<vk::CommandPool>>,
    spare: Mutex<Vec<vk::CommandBuffer>>,
    pub(super) device_scratch: Arc<Scratch>,
    pub(super) host_scratch: Arc<Scratch>,
    /// Each byte holds its own offset.
    pub(super) every_byte: Lease,
    /// Where `library/check_grid.comp` reports.
    fault: Lease,
    pub(super) library: Library,
    pub(super) programs_recorded: AtomicU64,
    pub(super) steps_recorded_again: AtomicU64,
}

/// A command buffer, which goes back to be recorded anew when dropped.
pub(super) struct Commands {
    pub(super) raw: vk::CommandBuffer,
    pub(super) queue: Arc<Queue>,
}

impl Drop for Commands {
    fn drop(&mut self) {
        lock(&self.queue.spare).push(self.raw);
    }
}

impl Queue {
    pub(super) fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (device, family) = (&gpu.device, gpu.chip.queue_family);
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(family);
        // SAFETY: the device was opened with timeline semaphores, and one queue of that family.
        let (raw, tickets, pool) = unsafe {
            let made = device.create_semaphore(&semaphore, None);
            let tickets = gpu.own("vkCreateSemaphore", made, ash::Device::destroy_semaphore)?;
            let made = device.create_command_pool(&pool, None);
            let pool = gpu.own("vkCreateCommandPool", made, ash::Device::destroy_command_pool)?;
            (device.get_device_queue(family, 0), tickets, pool)
        };
        let host_scratch = Scratch::new(&gpu, Purpose::Coherent);
        let device_scratch = Scratch::new(&gpu, Purpose::Buffers(MemoryKind::Device));
        // Its first slab is taken now, before the pools can have taken all that there is.
        device_scratch.lend(0)?;
        let (every_byte, fault) = (host_scratch.lend(256)?, host_scratch.lend(FAULT_LEN)?);
        // SAFETY: no work has been submitted yet.
        unsafe {
            every_byte.host(0, 256).cast::<[u8; 256]>().write(std::array::from_fn(|at| at as u8));
            fault.host(0, FAULT_LEN).write_bytes(0, FAULT_LEN);
        }
        let (latest, spare, library, programs_recorded, steps_recorded_again) = Default::default();
        Ok(Self {
            raw: Mutex::new(Ok(raw)),
            tickets,
            latest,
            pool: Mutex::new(pool),
            spare,
            device_scratch,
            host_scratch,
            every_byte,
            fault,
            library,
            programs_recorded,
            steps_recorded_again,
            gpu,
        })
    }

    pub(super) fn fault(&self) -> Operand {
        self.fault.part(0, FAULT_LEN)
    }

    pub(super) fn commands(self: &Arc<Self>) -> Result<Commands> {
        let spare = lock(&self.spare).pop();
        let allocate = || {
            let pool = lock(&self.pool);
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool.raw);
            // SAFETY: the pool is locked.
            unsafe { self.gpu.device.allocate_command_buffers(&info.command_buffer_count(1)) }
                .map(|made| made[0])
                .of("vkAllocateCommandBuffers")
        };
        Ok(Commands { raw: spare.map_or_else(allocate, Ok)?, queue: self.clone() })
    }

    /// Starts command buffers, in order. If it fails, they are not running.
    ///
    /// # Safety
    ///
    /// They are recorded and sound, and they and all that they use stay until the ticket, which is
    /// the next, has completed.
    pub(super) unsafe fn submit(&self, all: &[vk::CommandBuffer], ticket: Ticket) -> Result<()> {
        let mut value = vk::TimelineSemaphoreSubmitInfo::default()
            .signal_semaphore_values(slice::from_ref(&ticket));
        let info = vk::SubmitInfo::default()
            .command_buffers(all)
            .signal_semaphores(slice::from_ref(&self.tickets.raw))
            .push_next(&mut value);
        let raw = lock(&self.raw);
        self.latest.store(ticket, Release);
        // SAFETY: the queue is locked, and the caller vouches for the work.
        unsafe { self.gpu.device.queue_submit(raw.clone()?, &[info], vk::Fence::null()) }
            .of("vkQueueSubmit")
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        self.reach(ticket, timeout.unwrap_or(Duration::MAX)).map_err(|error| self.lose(error))
    }

    fn reach(&self, ticket: Ticket, timeout: Duration) -> Result<Ticket> {
        // A device in software needs the processor itself.
        let may_spin = self.gpu.chip.info.class != DeviceClass::Software;
        let start = Instant::now();
        loop {
            let completed = self.completed()?;
            match start.elapsed() {
                waited if completed >= ticket || waited >= timeout => return Ok(completed),
                waited if may_spin && waited < SPIN_FOR => hint::spin_loop(),
                waited if may_spin && waited < YIELD_FOR => thread::yield_now(),
                waited => self.sleep(ticket, timeout - waited)?,
            }
        }
    }

    fn sleep(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        let info = vk::SemaphoreWaitInfo::default()
            .semaphores(slice::from_ref(&self.tickets.raw))
            .values(slice::from_ref(&ticket));
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        // SAFETY: any thread may wait for a timeline semaphore.
        match unsafe { self.gpu.device.wait_semaphores(&info, nanoseconds) } {
            Err(vk::Result::TIMEOUT) => Ok(()),
            outcome => outcome.of("vkWaitSemaphores"),
        }
    }

    fn completed(&self) -> Result<Ticket> {
        // SAFETY: any thread may read a timeline semaphore.
        let value = unsafe { self.gpu.device.get_semaphore_counter_value(self.tickets.raw) };
        let value = value.of("vkGetSemaphoreCounterValue")?;
        // This is how some drivers wake the waiters of a device that they have reset.
        ensure!(value <= self.latest.load(Acquire), DeviceLost, "its driver gave up its work");
        // SAFETY: the words are aligned, and the host has only read them since the queue was made.
        let [flag, grid @ ..] =
            unsafe { self.fault.host(0, FAULT_LEN).cast::<[AtomicU32; 4]>().as_ref() };
        if flag.load(Acquire) != 0 {
            return Err(too_many_workgroups(grid.each_ref().map(|count| count.load(Relaxed))));
        }
        Ok(value)
    }

    /// Takes no more work, and waits for what there is, since the HAL frees memory after a loss.
    pub(super) fn lose(&self, cause: Error) -> Error {
        let mut raw = lock(&self.raw);
        if let Ok(queue) = *raw {
            // SAFETY: the queue is locked. On a lost device too, the call returns once nothing runs.
            let wait = || unsafe { self.gpu.device.queue_wait_idle(queue) }.of("vkQueueWaitIdle");
            while wait().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
                thread::sleep(SPIN_FOR);
            }
            *raw = Err(cause.clone().with_kind(ErrorKind::DeviceLost));
        }
        raw.clone().err().unwrap_or(cause)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A ticket is signalled a little before the driver is done with its semaphore.
        self.lose(error!(DeviceLost, "it is closed"));
    }
}
