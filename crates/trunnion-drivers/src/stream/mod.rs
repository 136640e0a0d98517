//! The backend for GPUs that are driven through streams and graphs.
//!
//! A device has one stream. A reusable command buffer is replayed as a graph, and one for a single
//! submission is launched command by command. All that differs by vendor is behind [`Vendor`].

pub(crate) mod cuda;
mod executable;
mod graph;
mod queue;
mod replay;
mod vendor;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use trunnion_hal::backend::{Backend, Loaded, Prepared, Program, Slab, Ticket};
use trunnion_hal::{DeviceInfo, MemoryKind, Result, Statistics};

use executable::Executable;
use queue::Queue;
use replay::Replay;
use vendor::Vendor;

struct StreamBackend<V: Vendor>(Arc<Queue<V>>);

impl<V: Vendor> StreamBackend<V> {
    fn new(vendor: V) -> Result<Self> {
        Ok(Self(Arc::new(Queue::new(vendor)?)))
    }
}

// SAFETY: all work goes to one stream, which runs it in order, and a ticket is reported only once
// the vendor says that the stream is past it. A fault ends all of a context's work, and `Replay`
// drains the stream before it reports any other failure.
unsafe impl<V: Vendor> Backend for StreamBackend<V> {
    fn info(&self) -> &DeviceInfo {
        self.0.vendor.info()
    }

    fn supports_format(&self, format: &str) -> bool {
        format == V::FORMAT
    }

    fn has_feature(&self, name: &str) -> Option<bool> {
        self.0.vendor.has_feature(name)
    }

    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Box<dyn Slab>> {
        let _current = self.0.vendor.enter()?;
        self.0.vendor.allocate(kind, len)
    }

    // The compiler gives these targets no way to read an executable's constants.
    unsafe fn load(&self, image: &Bytes, _constants: &[u32]) -> Result<Box<dyn Loaded>> {
        // SAFETY: the caller vouches for the code.
        Ok(Box::new(unsafe { Executable::load(&self.0.vendor, image) }?))
    }

    fn prepare(&self, program: Arc<Program>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Replay::new(self.0.clone(), program)))
    }

    fn wait(&self, ticket: Ticket, timeout: Option<Duration>) -> Result<Ticket> {
        self.0.wait(ticket, timeout)
    }

    fn count(&self, statistics: &mut Statistics) {
        statistics.graphs_built = self.0.graphs_built.load(Relaxed);
        statistics.graph_nodes_updated = self.0.nodes_updated.load(Relaxed);
    }
}
