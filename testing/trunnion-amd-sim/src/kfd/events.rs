//! Events, on which the host's threads sleep until a signal changes or a GPU faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use libc::EINVAL;
use trunnion_amd_isa::Refusal;

use super::Answer;
use super::abi::{CreateEvent, EVENT_MEMORY, EVENT_SIGNAL, EventData};
use crate::topology;

/// Signal events each have a slot in a page, and their ids are those slots.
const SLOTS: u32 = 4096;

struct Event {
    kind: u32,
    resets_itself: bool,
    is_set: bool,
    /// How often it was set, plus one.
    age: u64,
    fault: [u64; 4],
    sleepers: Vec<Arc<Condvar>>,
}

type Events = BTreeMap<u32, Event>;

static EVENTS: Mutex<Events> = Mutex::new(BTreeMap::new());

fn lock() -> MutexGuard<'static, Events> {
    EVENTS.lock().expect("a panic aborts")
}

impl Event {
    fn set(&mut self) {
        self.is_set = !self.resets_itself || self.sleepers.is_empty();
        self.age += 1;
        self.sleepers.iter().for_each(|sleeper| sleeper.notify_one());
    }
}

pub fn create(request: &mut CreateEvent) -> Answer {
    let (mut events, kind) = (lock(), request.kind);
    let mut ids = if kind == EVENT_SIGNAL { 1..SLOTS } else { SLOTS..u32::MAX };
    let id = ids.find(|id| !events.contains_key(id)).ok_or(libc::ENOSPC)?;
    let (resets_itself, sleepers) = (request.auto_reset != 0, Vec::new());
    events
        .insert(id, Event { kind, resets_itself, is_set: false, age: 1, fault: [0; 4], sleepers });
    (request.id, request.slot, request.trigger_data) = (id, id, id);
    // ROCr brings its own page, and only asks whether this is 0.
    request.page_offset = (kind == EVENT_SIGNAL).into();
    Ok(())
}

pub fn destroy(id: u32) -> Answer {
    lock().remove(&id).map(|mut event| event.set()).ok_or(EINVAL)
}

pub fn set(id: u32) -> Answer {
    lock().get_mut(&id).map(Event::set).ok_or(EINVAL)
}

pub fn reset(id: u32) -> Answer {
    lock().get_mut(&id).map(|event| event.is_set = false).ok_or(EINVAL)
}

pub fn report_memory_fault(gpu: usize, address: u64, refusal: Refusal) {
    let [first, second] = match refusal {
        Refusal::NotPresent => [1, 0],
        Refusal::ReadOnly => [1 << 32, 0],
        Refusal::NoExecute => [0, 1],
    };
    for event in lock().values_mut().filter(|event| event.kind == EVENT_MEMORY) {
        event.fault = [first, second, address, topology::gpu_id(gpu).into()];
        event.set();
    }
}

/// Says whether the wait ended before its timeout.
pub fn wait(list: &mut [EventData], for_all: bool, timeout_ms: u32) -> Answer<bool> {
    let mut events = lock();
    // An event has happened once its age is not the one noted here. No age is 0.
    let note = |entry: &EventData| {
        let event = events.get_mut(&entry.id).ok_or(EINVAL)?;
        let was_set = event.is_set;
        event.is_set &= !event.resets_itself;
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
    let noted = list.iter().map(note).collect::<Answer<Vec<_>>>()?;
    let happened = |events: &Events, &(id, age): &(u32, u64)| {
        events.get(&id).is_none_or(|event| event.age != age)
    };
    let is_over = |events: &Events| {
        let count = noted.iter().filter(|note| happened(events, note)).count();
        count == noted.len() || count > 0 && !for_all
    };

    let sleeper = Arc::new(Condvar::new());
    for (id, _) in &noted {
        events.entry(*id).and_modify(|event| event.sleepers.push(sleeper.clone()));
    }
    let timeout = Duration::from_millis(timeout_ms.into());
    let woken = sleeper.wait_timeout_while(events, timeout, |events| !is_over(events));
    let (mut events, _) = woken.expect("a panic aborts");
    for (id, _) in &noted {
        events.entry(*id).and_modify(|event| event.sleepers.retain(|s| !Arc::ptr_eq(s, &sleeper)));
    }
    if !is_over(&events) {
        return Ok(false);
    }
    for (entry, _) in list.iter_mut().zip(&noted).filter(|(_, note)| happened(&events, note)) {
        let event = events.get(&entry.id).ok_or(libc::EIO)?;
        match event.kind {
            EVENT_MEMORY => entry.payload = event.fault,
            EVENT_SIGNAL if entry.payload[0] != 0 => entry.payload[0] = event.age,
            _ => {}
        }
    }
    Ok(true)
}
