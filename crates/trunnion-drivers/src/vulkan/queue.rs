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
use super::scratch::{Scratch, ScratchRange};
use super::status::VkResultExt;
use crate::host::lock;

/// A wake-up by the driver takes longer than a small submission runs. A wait therefore spins until
/// `SPIN_FOR`, yields until `YIELD_FOR`, and only then sleeps.
const SPIN_FOR: Duration = Duration::from_millis(1);
const YIELD_FOR: Duration = Duration::from_millis(10);

/// The size of a fault report: a flag, and the three counts of the rejected grid.
const FAULT_LEN: usize = size_of::<[u32; 4]>();

pub(super) struct Queue {
    pub(super) gpu: Arc<Gpu>,
    /// The queue, or the error that made it stop accepting work.
    raw: Mutex<Result<vk::Queue>>,
    tickets: Owned<vk::Semaphore>,
    /// An upper bound on the tickets that have been submitted.
    latest: AtomicU64,
    /// Locked while any of the pool's command buffers is being recorded.
    pub(super) pool: Mutex<Owned<vk::CommandPool>>,
    spare: Mutex<Vec<vk::CommandBuffer>>,
    pub(super) device_scratch: Arc<Scratch>,
    pub(super) host_scratch: Arc<Scratch>,
    /// 256 bytes, each of which holds its own offset. Unaligned fills copy from them.
    pub(super) byte_values: ScratchRange,
    /// Where `library/check_grid.comp` reports an indirect grid that is too large.
    fault: ScratchRange,
    pub(super) library: Library,
    pub(super) programs_recorded: AtomicU64,
    pub(super) steps_recorded_again: AtomicU64,
}

/// A command buffer, which returns to the queue for reuse when dropped.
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
        let device = &gpu.device;
        let family = gpu.adapter.queue_family;
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(family);
        // SAFETY: the device was opened with timeline semaphores, and with one queue of this
        // family.
        let (raw, tickets, pool) = unsafe {
            let created = device.create_semaphore(&semaphore, None);
            let tickets = gpu.own("vkCreateSemaphore", created, ash::Device::destroy_semaphore)?;
            let created = device.create_command_pool(&pool, None);
            let pool =
                gpu.own("vkCreateCommandPool", created, ash::Device::destroy_command_pool)?;
            (device.get_device_queue(family, 0), tickets, pool)
        };
        let host_scratch = Scratch::new(&gpu, Purpose::Coherent);
        let device_scratch = Scratch::new(&gpu, Purpose::Buffers(MemoryKind::Device));
        // Allocate the first scratch slab now, before the pools can exhaust the device's memory.
        device_scratch.allocate(0)?;
        let byte_values = host_scratch.allocate(256)?;
        let fault = host_scratch.allocate(FAULT_LEN)?;
        // SAFETY: both ranges are mapped, and no work has been submitted yet.
        unsafe {
            byte_values.host(0, 256).cast::<[u8; 256]>().write(std::array::from_fn(|at| at as u8));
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
            byte_values,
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
                .map(|created| created[0])
                .checked("vkAllocateCommandBuffers")
        };
        Ok(Commands { raw: spare.map_or_else(allocate, Ok)?, queue: self.clone() })
    }

    /// Submits command buffers, in order. On failure, none of them is running.
    ///
    /// # Safety
    ///
    /// The command buffers must be recorded and sound, and `ticket` must be the next ticket. The
    /// command buffers and everything that they use must stay alive until the ticket has completed.
    pub(super) unsafe fn submit(&self, all: &[vk::CommandBuffer], ticket: Ticket) -> Result<()> {
        let mut value = vk::TimelineSemaphoreSubmitInfo::default()
            .signal_semaphore_values(slice::from_ref(&ticket));
        let info = vk::SubmitInfo::default()
            .command_buffers(all)
            .signal_semaphores(slice::from_ref(&self.tickets.raw))
            .push_next(&mut value);
        let raw = lock(&self.raw);
        self.latest.store(ticket, Release);
        // SAFETY: the queue is locked, and the caller guarantees that the work is sound.
        unsafe { self.gpu.device.queue_submit(raw.clone()?, &[info], vk::Fence::null()) }
            .checked("vkQueueSubmit")
    }

    /// As [`Backend::wait`](trunnion_hal::backend::Backend::wait).
    pub(super) fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        self.wait_for_ticket(ticket, timeout.unwrap_or(Duration::MAX))
            .map_err(|error| self.mark_lost(error))
    }

    fn wait_for_ticket(&self, ticket: Ticket, timeout: Duration) -> Result<Ticket> {
        // Do not spin on a software device, which needs the CPU to make progress.
        let may_spin = self.gpu.adapter.info.class != DeviceClass::Software;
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
            outcome => outcome.checked("vkWaitSemaphores"),
        }
    }

    fn completed(&self) -> Result<Ticket> {
        // SAFETY: any thread may read a timeline semaphore.
        let value = unsafe { self.gpu.device.get_semaphore_counter_value(self.tickets.raw) };
        let value = value.checked("vkGetSemaphoreCounterValue")?;
        // After a reset, some drivers wake waiters by setting the semaphore to a huge value.
        ensure!(
            value <= self.latest.load(Acquire),
            DeviceLost,
            "the driver abandoned the submitted work"
        );
        // SAFETY: the words are aligned, and the host has only read them since the queue was
        // created.
        let [flag, grid @ ..] =
            unsafe { self.fault.host(0, FAULT_LEN).cast::<[AtomicU32; 4]>().as_ref() };
        if flag.load(Acquire) != 0 {
            return Err(too_many_workgroups(grid.each_ref().map(|count| count.load(Relaxed))));
        }
        Ok(value)
    }

    /// Marks the device as lost, and waits for the submitted work, because the HAL frees memory
    /// after a loss.
    pub(super) fn mark_lost(&self, cause: Error) -> Error {
        let mut raw = lock(&self.raw);
        if let Ok(queue) = *raw {
            // SAFETY: the queue is locked. Even on a lost device, the call returns only when no
            // work is running.
            let wait =
                || unsafe { self.gpu.device.queue_wait_idle(queue) }.checked("vkQueueWaitIdle");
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
        // Wait for the queue, because a ticket is signalled slightly before the driver has finished
        // with the semaphore.
        self.mark_lost(error!(DeviceLost, "the device is closed"));
    }
}
