//! Pools that carve buffers out of the vendor's slabs.
//!
//! The queue runs in order, so a freed range can go to a new buffer at once. It carries the ticket
//! of its last use, which only the host must wait for.

mod retention;

use std::collections::BTreeMap;
use std::ptr::NonNull;

use offset_allocator::{Allocation as Part, Allocator};
use retention::Retention;

use crate::backend::{Address, SLAB_ALIGNMENT, Slab, Ticket};
use crate::engine::Engine;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;
use crate::trace::Change;
use crate::{DeviceClass, ErrorKind, Location, MemoryKind, Result, Statistics, error, fork};

const MIB: usize = 1 << 20;
/// Requests up to this size share slabs, and larger ones get a slab each.
const MAX_SHARED_LEN: usize = 8 * MIB;
const MIN_SLAB_LEN: usize = 2 * MIB;
/// The unit of a small buffer that must have a slab to itself.
const PAGE_LEN: usize = 64 << 10;
const MAX_SHARED_SLAB_LEN: usize = 4 * MAX_SHARED_LEN;
const MAX_PARTS_OF_A_SLAB: u32 = 4096;
const MAX_SPARE_RANGES: usize = 128;

/// A place in memory, as the device and the host see it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) address: Address,
    pub(super) host: Option<NonNull<u8>>,
}

// SAFETY: a place is only an address; `Allocation` decides who may go there.
unsafe impl Send for Place {}
// SAFETY: as above.
unsafe impl Sync for Place {}

impl Place {
    pub(super) fn of(slab: &dyn Slab) -> Self {
        Self { address: slab.address(), host: slab.host() }
    }

    pub(super) fn offset(self, by: usize) -> Self {
        let host = self.host.map(|host| host.map_addr(|start| start.saturating_add(by)));
        Self { address: self.address + by as Address, host }
    }
}

/// Bytes of a slab that one buffer can have.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub(super) place: Place,
    pub(super) last_use: Ticket,
    len: usize,
    slab: Address,
    /// `None` for a range that is a whole slab.
    part: Option<Part>,
    /// When the range became a spare, by the clock of [`Retention`].
    freed_at: u64,
}

/// A range that a buffer has.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub(super) range: Range,
    /// Its key in [`Pool::lent`].
    key: usize,
    /// The [`Pool::generation`] that the key is valid in.
    generation: u32,
}

struct PooledSlab {
    memory: Box<dyn Slab>,
    len: usize,
    parts: Option<Allocator>,
    ranges_out: usize,
    /// The last use of any range that has come back.
    last_use: Ticket,
    /// When any range of the slab was last freed, as far as that has been looked at.
    freed_at: u64,
    /// How many of `ranges_out` were spares at the last search for idle slabs.
    spares: usize,
}

/// How large to make a new slab that small buffers share.
#[derive(Clone, Copy)]
enum Growth {
    /// With room for more, so that the vendor is seldom asked.
    Ample,
    /// As small as can be, because memory has run out.
    Least,
}

struct Pool {
    slabs: BTreeMap<Address, PooledSlab>,
    /// Freed ranges kept whole, oldest first. A repeated call finds the addresses that it had
    /// before, so that its graph needs no update.
    spare: Vec<Range>,
    /// The live buffers. They have no order, so that allocation pays nothing for look-up.
    lent: slab::Slab<Location>,
    bytes_in_use: usize,
    bytes_reserved: usize,
    slabs_made: u64,
    retention: Retention,
    /// The fork generation that made the pool. If a pool was locked at a fork, the child leaks it
    /// and starts another, so the child's inherited buffers stay valid.
    generation: u32,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            slabs: BTreeMap::new(),
            spare: Vec::new(),
            lent: slab::Slab::new(),
            bytes_in_use: 0,
            bytes_reserved: 0,
            slabs_made: 0,
            retention: Retention::default(),
            generation: fork::generation(),
        }
    }
}

/// A device's pools, one for each kind of memory.
#[derive(Default)]
pub(crate) struct Pools {
    by_kind: [Mutex<Pool>; 3],
    bytes_imported: AtomicU64,
}

impl Pools {
    pub(super) fn take(
        &self,
        engine: &Engine,
        kind: MemoryKind,
        len: usize,
        alignment: usize,
    ) -> Result<(Place, Loan)> {
        let padded_len = len.max(1).saturating_add(alignment.saturating_sub(SLAB_ALIGNMENT));
        let attempt = |growth| -> Result<_> {
            let mut pool = self.by_kind[kind as usize].lock();
            let range = pool.take(engine, Request { kind, len: padded_len, growth })?;
            let padding = (range.place.address as usize).wrapping_neg() & (alignment - 1);
            let place = range.place.offset(padding);
            let buffer = Location { address: place.address, len, kind };
            if engine.tap.is_on() {
                engine.tap.note_memory(Change::Allocate, buffer, pool.bytes_in_use);
            }
            Ok((place, Loan { range, key: pool.lent.insert(buffer), generation: pool.generation }))
        };
        match attempt(Growth::Ample) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                tracing::debug!(
                    "trimming the pools of {} to make room for {len} bytes: {error}",
                    engine.name()
                );
                self.trim(engine)?;
                attempt(Growth::Least).map_err(|error| {
                    let name = engine.name();
                    error.context(format_args!(
                        "{name} cannot allocate {len} bytes of {kind:?} memory"
                    ))
                })
            }
            outcome => outcome,
        }
    }

    pub(super) fn give_back(&self, engine: &Engine, kind: MemoryKind, loan: Loan) {
        let Loan { range, key, generation } = loan;
        let mut pool = self.by_kind[kind as usize].lock();
        if generation != pool.generation {
            return;
        }
        let buffer = pool.lent.remove(key);
        pool.bytes_in_use -= range.len;
        if engine.tap.is_on() {
            engine.tap.note_memory(Change::Free, buffer, pool.bytes_in_use);
        }
        if pool.spare.len() == MAX_SPARE_RANGES {
            let oldest = pool.spare.remove(0);
            pool.merge(engine, oldest);
        }
        let freed_at = pool.retention.now;
        pool.spare.push(Range { freed_at, ..range });
        pool.after_free(engine);
    }

    /// An empty buffer is found at its own address, which no other has.
    pub(crate) fn locate(&self, address: Address) -> Option<Location> {
        let holds = |it: &Location| address.wrapping_sub(it.address) < it.len.max(1) as Address;
        (self.by_kind.iter())
            .find_map(|pool| pool.lock().lent.iter().map(|(_, it)| *it).find(holds))
    }

    /// Frees all of one kind, for a device that is idle and has no buffers.
    pub(crate) fn clear(&mut self, kind: MemoryKind) {
        *self.by_kind[kind as usize].get_mut() = Pool::default();
    }

    pub(super) fn note_import(&self, len: usize) {
        self.bytes_imported.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn trim(&self, engine: &Engine) -> Result<()> {
        engine.ledger.check_not_inherited()?;
        // Work that completes may drop what holds ranges, and the second wait frees the slabs of
        // work that another thread issued meanwhile.
        engine.wait_idle()?;
        engine.backend.trim(engine.completed());
        self.by_kind.iter().for_each(|pool| pool.lock().release_idle(engine, 0));
        engine.wait_idle()
    }

    /// As [`trim`](Self::trim), without waiting. Slabs that work still uses are freed after it.
    pub(crate) fn drain(&self, engine: &Engine) {
        if engine.ledger.is_inherited() {
            return;
        }
        if engine.is_idle() {
            engine.backend.trim(engine.completed());
        }
        // A GPU vendor's call to free memory may block until all work on the device is over.
        let is_cpu = engine.backend.info().class == DeviceClass::Cpu;
        let after = if is_cpu { 0 } else { engine.issued() };
        self.by_kind.iter().for_each(|pool| pool.lock().drain(engine, after));
    }

    /// Applies a cgroup's limit as if a slab of `len` bytes were about to be made.
    #[cfg(test)]
    pub(crate) fn fit_within(&self, engine: &Engine, limit: usize, len: usize) -> Result<()> {
        self.by_kind[MemoryKind::Device as usize].lock().fit_within(engine, Some(limit), len)
    }

    pub(crate) fn count(&self, statistics: &mut Statistics) {
        statistics.bytes_imported_in_place = self.bytes_imported.load(Relaxed);
        for pool in &self.by_kind {
            let pool = pool.lock();
            statistics.native_allocations += pool.slabs_made;
            statistics.bytes_reserved += pool.bytes_reserved as u64;
            statistics.bytes_in_use += pool.bytes_in_use as u64;
        }
    }
}

#[derive(Clone, Copy)]
struct Request {
    kind: MemoryKind,
    len: usize,
    growth: Growth,
}

impl Pool {
    fn take(&mut self, engine: &Engine, request: Request) -> Result<Range> {
        let Request { kind, len, .. } = request;
        let can_suballocate =
            || engine.backend.pool_hooks().is_none_or(|hooks| hooks.can_suballocate(kind));
        let (is_shared, unit) = match len <= MAX_SHARED_LEN {
            true if can_suballocate() => (true, SLAB_ALIGNMENT),
            true => (false, PAGE_LEN),
            false => (false, MIN_SLAB_LEN),
        };
        let len = len
            .checked_next_multiple_of(unit)
            .filter(|&len| isize::try_from(len).is_ok())
            .ok_or_else(|| error!(OutOfMemory, "no address space is that large"))?;
        let longest = if is_shared { len } else { 2 * len };
        // Host memory is about to be written by the host, which would have to wait for a busy range.
        let latest_use = match kind {
            MemoryKind::Host if is_shared => engine.completed(),
            _ => Ticket::MAX,
        };
        // The lowest address, so that the choice does not depend on the order of earlier frees.
        let best = (self.spare.iter().enumerate())
            .filter(|(_, range)| (len..=longest).contains(&range.len))
            .filter(|(_, range)| range.last_use <= latest_use)
            .min_by_key(|(_, range)| (range.len, range.place.address));
        let range = match best {
            Some((index, _)) => self.spare.remove(index),
            None if is_shared => self.take_part(engine, Request { len, ..request })?,
            None => self.take_slab(engine, kind, len)?,
        };
        self.bytes_in_use += range.len;
        self.after_request(engine);
        Ok(range)
    }

    fn take_part(&mut self, engine: &Engine, request: Request) -> Result<Range> {
        let Request { kind, len, growth } = request;
        let carve = |pool: &mut Self| pool.slabs.values_mut().find_map(|slab| slab.carve(len));
        if let Some(range) = carve(self) {
            return Ok(range);
        }
        self.merge_spare(engine, |range| range.part.is_some());
        if let Some(range) = carve(self) {
            return Ok(range);
        }
        let wanted = match growth {
            Growth::Ample => {
                // A larger slab would run out of parts before buffers like this one had filled it.
                let longest = MAX_SHARED_SLAB_LEN.min(len * MAX_PARTS_OF_A_SLAB as usize);
                self.bytes_reserved.clamp(4 * len, longest).next_power_of_two()
            }
            // The allocator looks for a size class, which can be an eighth above the request.
            Growth::Least => len + len / 8,
        };
        let slab = self.grow(engine, kind, wanted.next_multiple_of(MIN_SLAB_LEN))?;
        let units = (slab.len / SLAB_ALIGNMENT) as u32;
        slab.parts = Some(Allocator::with_max_allocs(units, MAX_PARTS_OF_A_SLAB));
        slab.carve(len).ok_or_else(|| error!(OutOfMemory, "a new slab has no room"))
    }

    fn take_slab(&mut self, engine: &Engine, kind: MemoryKind, len: usize) -> Result<Range> {
        self.release_superseded(engine, len);
        Ok(self.grow(engine, kind, len)?.lend(0, len, None))
    }

    fn grow(&mut self, engine: &Engine, kind: MemoryKind, len: usize) -> Result<&mut PooledSlab> {
        let _activity = engine.activity("grow pool", Some(len));
        self.before_growth(engine, kind, len)?;
        let memory = engine.backend.allocate(kind, len)?;
        self.slabs_made += 1;
        self.bytes_reserved += len;
        let address = memory.address();
        let slab = PooledSlab {
            memory,
            len,
            parts: None,
            ranges_out: 0,
            last_use: 0,
            freed_at: 0,
            spares: 0,
        };
        Ok(self.slabs.entry(address).insert_entry(slab).into_mut())
    }

    fn merge_spare(&mut self, engine: &Engine, mut chosen: impl FnMut(&Range) -> bool) {
        let mut spare = std::mem::take(&mut self.spare);
        for range in spare.extract_if(.., |range| chosen(range)) {
            self.merge(engine, range);
        }
        self.spare = spare;
    }

    /// Returns a range to its slab, or to the vendor if it is the whole slab.
    fn merge(&mut self, engine: &Engine, range: Range) {
        let Some(slab) = self.slabs.get_mut(&range.slab) else { return };
        slab.ranges_out -= 1;
        slab.last_use = slab.last_use.max(range.last_use);
        slab.freed_at = slab.freed_at.max(range.freed_at);
        match slab.parts.as_mut().zip(range.part) {
            Some((parts, part)) => parts.free(part),
            None => self.release_slab(engine, range.slab),
        }
    }

    /// Returns a slab that has no ranges out to the vendor, once its work is over.
    fn release_slab(&mut self, engine: &Engine, address: Address) {
        if let Some(slab) = self.slabs.remove(&address) {
            self.bytes_reserved -= slab.len;
            engine.retire(slab.last_use, slab.memory);
        }
    }
}

impl PooledSlab {
    fn carve(&mut self, len: usize) -> Option<Range> {
        let part = self.parts.as_mut()?.allocate((len / SLAB_ALIGNMENT) as u32)?;
        Some(self.lend(part.offset as usize * SLAB_ALIGNMENT, len, Some(part)))
    }

    fn lend(&mut self, offset: usize, len: usize, part: Option<Part>) -> Range {
        self.ranges_out += 1;
        let start = Place::of(&*self.memory);
        Range {
            place: start.offset(offset),
            last_use: self.last_use,
            len,
            slab: start.address,
            part,
            freed_at: 0,
        }
    }
}
