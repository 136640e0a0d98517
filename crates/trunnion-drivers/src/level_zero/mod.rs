//! Intel's GPUs, through Level Zero.
//!
//! Devices are opened in a [`Context`]. Each has one queue of regular command lists, which is
//! all that a driver of API 1.3 can be relied on for. Newer drivers add the default context, and
//! lists whose arguments can be updated.

mod allocator;
mod calls;
mod compiled;
mod context;
mod executable;
mod gpu;
mod kernel;
mod module;
mod own;
mod queue;
mod queue_cache;
mod recording;
mod replay;
mod timer;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use trunnion_formats::executable::{SPIRV, identify};
use trunnion_formats::intel::NATIVE_BINARY;
use trunnion_formats::vulkan::{ADDRESS_FORMAT, DESCRIPTOR_FORMAT};
use trunnion_hal::backend::{
    Address, Backend, LoadOptions, Loaded, Prepared, Program, Shape, Slab, Ticket,
};
use trunnion_hal::{DeviceInfo, MemoryKind, NativeHandle, Result, Statistics, error};
use trunnion_sys::level_zero::ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT;

use crate::host::lock;
use crate::{Driver, Open};
pub use context::Context;
use context::Member;
use executable::Executable;
use queue::Queue;
pub use queue_cache::QueueLease;
use replay::Replay;

const NAME: &str = "level-zero";

pub(crate) const DRIVER: Driver = Driver {
    name: NAME,
    devices: || Ok(gpu::find(&gpu::load()?)?.into_iter().map(|gpu| gpu.info).collect()),
    runs_format,
    open: Open::InContext(|indices| Ok(Context::open_at(gpu::load()?, indices)?.1)),
};

fn runs_format(format: &str) -> bool {
    matches!(format, DESCRIPTOR_FORMAT | ADDRESS_FORMAT)
}

struct LevelZero {
    /// Emptied only when the device closes.
    queue: Option<Arc<Queue>>,
    member: Member,
}

impl LevelZero {
    fn new(member: Member) -> Result<Self> {
        Ok(Self { queue: Some(Arc::new(Queue::new(member.clone())?)), member })
    }

    fn queue(&self) -> Result<&Arc<Queue>> {
        self.queue.as_ref().ok_or_else(|| error!(DeviceLost, "the device is closed"))
    }
}

// SAFETY: every list starts with a barrier, which waits for all that is before it on the one queue,
// and a fence releases the work's writes to the host. Any failure but the device's loss is reported
// only once the queue has drained.
unsafe impl Backend for LevelZero {
    fn info(&self) -> &DeviceInfo {
        &self.member.gpu.info
    }

    fn supports_format(&self, format: &str) -> bool {
        runs_format(format) || matches!(format, SPIRV | NATIVE_BINARY)
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(self.member.allocator(kind).allocate(&self.member.gpu, kind, len)?))
    }

    fn note_use(&self, kind: MemoryKind) {
        self.member.allocator(kind).note_use(kind);
    }

    // Without that capability, Intel's driver moves a whole allocation to the host when that
    // touches any of it, and what running kernels then write to it is lost.
    fn can_divide(&self, kind: MemoryKind) -> bool {
        kind != MemoryKind::Shared
            || self.member.gpu.shared_access & ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT != 0
    }

    unsafe fn adopt(&self, kind: MemoryKind, at: Address, len: usize) -> Result<Box<dyn Slab>> {
        Ok(Box::new(self.member.allocator(kind).adopt(&self.member.gpu, kind, at, len)?))
    }

    fn can_copy_from(&self, other: &dyn Backend) -> bool {
        let other = (other as &dyn Any).downcast_ref::<Self>();
        other.is_some_and(|other| self.member.can_reach(&other.member))
    }

    unsafe fn load(&self, image: &Bytes, options: &LoadOptions) -> Result<Box<dyn Loaded>> {
        let LoadOptions { constants, subgroup_size } = options;
        // SAFETY: the caller's promise is the same.
        let executable = unsafe {
            match &*identify(image)?.format {
                SPIRV => own::load_spirv(&self.member, image, constants),
                NATIVE_BINARY => own::load_native(&self.member, image, constants),
                _ => compiled::load(&self.member, image, constants, *subgroup_size),
            }
        };
        Ok(Box::new(executable?))
    }

    fn occupancy(&self, executable: &dyn Loaded, ordinal: usize, shape: &Shape) -> Result<u32> {
        Executable::kernel((executable as &dyn Any).downcast_ref(), ordinal)?.occupancy(shape)
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Replay::new(self.queue()?.clone(), program)))
    }

    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        self.queue()?.wait(ticket, timeout)
    }

    fn close_queue(&mut self) {
        self.queue = None;
        self.member.queues.clear();
    }

    fn count(&self, statistics: &mut Statistics) {
        if let Some(queue) = &self.queue {
            statistics.graphs_built = queue.programs_recorded.load(Relaxed);
            statistics.graph_nodes_updated = queue.commands_updated.load(Relaxed);
        }
    }

    fn native_handle(&self, which: NativeHandle) -> Option<u64> {
        let (context, device) = self.member.handles();
        let address = match which {
            NativeHandle::Device => device.expose_provenance(),
            NativeHandle::Context => context.expose_provenance(),
            NativeHandle::Queue => self.queue.as_ref()?.lease.raw().expose_provenance(),
            _ => return None,
        };
        Some(address as u64)
    }
}
