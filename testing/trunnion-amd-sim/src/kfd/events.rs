//! KFD events, on which host threads sleep until a signal changes or a GPU faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use libc::EINVAL;
use trunnion_amd_isa::PageFaultReason;

use super::KfdResult;
use super::abi::{CreateEvent, EVENT_MEMORY, EVENT_SIGNAL, EventData};
use crate::memory::backing::DEVICE_FILE;
use crate::topology;

/// The number of slots in the event page. A signal event's ID is the index of its slot.
const SLOTS: u32 = 4096;

/// The offset of the event page in the device file.
static PAGE_OFFSET: LazyLock<u64> = LazyLock::new(|| DEVICE_FILE.reserve(8 * u64::from(SLOTS)));

struct Event {
    kind: u32,
    auto_reset: bool,
    is_set: bool,
    /// The number of times that the event has been set, plus one.
    age: u64,
    fault: [u64; 4],
    waiters: Vec<Arc<Condvar>>,
}

type Events = BTreeMap<u32, Event>;

static EVENTS: Mutex<Events> = Mutex::new(BTreeMap::new());

fn lock() -> MutexGuard<'static, Events> {
    EVENTS.lock().expect("a panic aborts the process, so no lock is poisoned")
}

impl Event {
    fn set(&mut self) {
        self.is_set = !self.auto_reset || self.waiters.is_empty();
        self.age += 1;
        self.waiters.iter().for_each(|waiter| waiter.notify_one());
    }
}

pub fn create(request: &mut CreateEvent) -> KfdResult {
    let mut events = lock();
    let kind = request.kind;
    let mut ids = if kind == EVENT_SIGNAL { 1..SLOTS } else { SLOTS..u32::MAX };
    let id = ids.find(|id| !events.contains_key(id)).ok_or(libc::ENOSPC)?;
    let auto_reset = request.auto_reset != 0;
    let waiters = Vec::new();
    events.insert(id, Event { kind, auto_reset, is_set: false, age: 1, fault: [0; 4], waiters });
    (request.id, request.slot, request.trigger_data) = (id, id, id);
    // ROCr supplies its own event page if there is a GPU, and otherwise maps this one.
    request.page_offset = if kind == EVENT_SIGNAL { *PAGE_OFFSET } else { 0 };
    Ok(())
}

pub fn destroy(id: u32) -> KfdResult {
    lock().remove(&id).map(|mut event| event.set()).ok_or(EINVAL)
}

pub fn set(id: u32) -> KfdResult {
    lock().get_mut(&id).map(Event::set).ok_or(EINVAL)
}

pub fn reset(id: u32) -> KfdResult {
    lock().get_mut(&id).map(|event| event.is_set = false).ok_or(EINVAL)
}

pub fn report_memory_fault(gpu: usize, address: u64, reason: PageFaultReason) {
    let [first, second] = match reason {
        PageFaultReason::NotPresent => [1, 0],
        PageFaultReason::ReadOnly => [1 << 32, 0],
        PageFaultReason::NoExecute => [0, 1],
    };
    for event in lock().values_mut().filter(|event| event.kind == EVENT_MEMORY) {
        event.fault = [first, second, address, topology::gpu_id(gpu).into()];
        event.set();
    }
}

/// Waits for all or any of the events in `list`. Returns `false` if the wait timed out.
pub fn wait(list: &mut [EventData], for_all: bool, timeout_ms: u32) -> KfdResult<bool> {
    let mut events = lock();
    // An event has fired once its age differs from the baseline recorded here. Ages start at 1, so
    // a baseline of 0 marks an event that was already set.
    let baseline = |entry: &EventData| {
        let event = events.get_mut(&entry.id).ok_or(EINVAL)?;
        let was_set = event.is_set;
        event.is_set &= !event.auto_reset;
        let has_age = event.kind == EVENT_SIGNAL && entry.payload[0] != 0;
        Ok((
            entry.id,
            if was_set {
                0
            } else if has_age {
                entry.payload[0]
            } else {
                event.age
            },
        ))
    };
    let baselines = list.iter().map(baseline).collect::<KfdResult<Vec<_>>>()?;
    let happened = |events: &Events, &(id, age): &(u32, u64)| {
        events.get(&id).is_none_or(|event| event.age != age)
    };
    let is_over = |events: &Events| {
        let count = baselines.iter().filter(|baseline| happened(events, baseline)).count();
        count == baselines.len() || count > 0 && !for_all
    };

    let waiter = Arc::new(Condvar::new());
    for (id, _) in &baselines {
        events.entry(*id).and_modify(|event| event.waiters.push(waiter.clone()));
    }
    let timeout = Duration::from_millis(timeout_ms.into());
    let woken = waiter.wait_timeout_while(events, timeout, |events| !is_over(events));
    let (mut events, _) = woken.expect("a panic aborts the process, so no lock is poisoned");
    for (id, _) in &baselines {
        events.entry(*id).and_modify(|event| event.waiters.retain(|s| !Arc::ptr_eq(s, &waiter)));
    }
    if !is_over(&events) {
        return Ok(false);
    }
    for (entry, _) in
        list.iter_mut().zip(&baselines).filter(|(_, baseline)| happened(&events, baseline))
    {
        let event = events.get(&entry.id).ok_or(libc::EIO)?;
        match event.kind {
            EVENT_MEMORY => entry.payload = event.fault,
            EVENT_SIGNAL if entry.payload[0] != 0 => entry.payload[0] = event.age,
            _ => {}
        }
    }
    Ok(true)
}
