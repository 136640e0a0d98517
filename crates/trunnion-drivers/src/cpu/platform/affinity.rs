//! Finds and changes the core on which a thread runs.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub use rustix::thread::sched_getcpu as current_core;

/// Moves this thread to a core that is in its affinity mask and not `occupied`, and returns that
/// core, or `None` if there is no such core. The OS picks the core, and may move the thread again.
pub fn move_to_free_core(occupied: impl Iterator<Item = usize>) -> Option<usize> {
    let allowed = ThisThread.get()?;
    let mut free = allowed;
    occupied.filter(|&core| core < CpuSet::MAX_CPU).for_each(|core| free.unset(core));
    if free.count() == 0 {
        return None;
    }
    ThisThread.request(&free)?;
    let core = current_core();
    restore(&mut ThisThread, &free, &allowed);
    Some(core)
}

/// A thread's affinity. Linux restricts the requested mask to the cores that are online and in the
/// thread's cpuset. It remembers the request for when those change, but `get` returns only the
/// restricted mask.
trait Affinity {
    fn get(&self) -> Option<CpuSet>;
    fn request(&mut self, cores: &CpuSet) -> Option<()>;
}

struct ThisThread;

impl Affinity for ThisThread {
    fn get(&self) -> Option<CpuSet> {
        sched_getaffinity(None).ok()
    }

    fn request(&mut self, cores: &CpuSet) -> Option<()> {
        sched_setaffinity(None, cores).ok()
    }
}

/// Undoes the request for `narrowed`, unless something else has since changed the thread's
/// affinity.
fn restore(thread: &mut impl Affinity, narrowed: &CpuSet, allowed: &CpuSet) {
    if thread.get().is_some_and(|cores| cores != *narrowed) {
        return;
    }
    // Try all cores first: a request for `allowed` would keep the thread on those cores even after
    // its container is given more.
    thread.request(&set_of(0..CpuSet::MAX_CPU));
    if thread.get() != Some(*allowed) {
        thread.request(allowed);
    }
}

fn set_of(cores: impl IntoIterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    cores.into_iter().for_each(|core| set.set(core));
    set
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    struct MockThread {
        cpuset: Range<usize>,
        requested: CpuSet,
    }

    impl Affinity for MockThread {
        fn get(&self) -> Option<CpuSet> {
            Some(set_of(self.cpuset.clone().filter(|&core| self.requested.is_set(core))))
        }

        fn request(&mut self, cores: &CpuSet) -> Option<()> {
            self.requested = *cores;
            Some(())
        }
    }

    /// Returns the mask of a thread that was narrowed to core 1 in a cpuset of 4 cores and
    /// restored, after the cpuset grows to 16.
    fn after_growth(requested: Range<usize>, allowed: Range<usize>) -> Option<CpuSet> {
        let mut thread = MockThread { cpuset: 0..4, requested: set_of(requested) };
        restore(&mut thread, &set_of(1..2), &set_of(allowed));
        thread.cpuset = 0..16;
        thread.get()
    }

    #[test]
    fn a_thread_that_has_moved_gets_the_cores_that_its_container_gains() {
        assert_eq!(after_growth(1..2, 0..4), Some(set_of(0..16)));
    }

    #[test]
    fn a_thread_that_has_moved_keeps_the_users_mask() {
        assert_eq!(after_growth(1..2, 0..2), Some(set_of(0..2)));
    }

    #[test]
    fn a_mask_that_is_set_during_the_move_is_kept() {
        assert_eq!(after_growth(2..4, 0..4), Some(set_of(2..4)));
    }
}
