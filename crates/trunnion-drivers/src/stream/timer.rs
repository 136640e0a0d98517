//! Times dispatches by recording an event before and after each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use trunnion_hal::Result;
use trunnion_hal::backend::Timer;

use super::gpu::{Event, Point};
use super::queue::Queue;
use super::vendor::Vendor;

pub(super) struct Events<V: Vendor> {
    /// The start and the end of each dispatch.
    pub(super) pairs: Vec<[Event<V>; 2]>,
    queue: Arc<Queue<V>>,
}

impl<V: Vendor> Events<V> {
    pub(super) fn new(queue: &Arc<Queue<V>>, dispatches: usize) -> Result<Self> {
        let gpu = &queue.gpu;
        let _current = gpu.enter()?;
        let pair = |_| Ok([gpu.create_timing_event()?, gpu.create_timing_event()?]);
        Ok(Self { pairs: (0..dispatches).map(pair).collect::<Result<_>>()?, queue: queue.clone() })
    }
}

impl<V: Vendor> Timer for Events<V> {
    fn read(&self) -> Result<Vec<Range<Instant>>> {
        let Some([first, _]) = self.pairs.first() else { return Ok(Vec::new()) };
        let gpu = &self.queue.gpu;
        let _current = gpu.enter()?;
        // An event on an idle stream completes at once, which relates the device's clock to the
        // host's.
        let idle = gpu.create_stream()?;
        let anchor = gpu.create_timing_event()?;
        gpu.record(&anchor, &idle)?;
        gpu.wait_until(Point::Event(&anchor))?;
        let now = Instant::now();
        let origin = now.checked_sub(gpu.elapsed(first, &anchor)?).unwrap_or(now);
        let at = |event| gpu.elapsed(first, event).map(|elapsed| origin + elapsed);
        self.pairs.iter().map(|[start, end]| Ok(at(start)?..at(end)?)).collect()
    }
}
