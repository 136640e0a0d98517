//! Which core a thread runs on.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub use rustix::thread::sched_getcpu as current_core;

/// Moves this thread to a core that it is allowed and that is not `taken`, if there is one, and
/// gives that core. The system picks it, and is free to move the thread again.
pub fn move_off(taken: impl Iterator<Item = usize>) -> Option<usize> {
    let allowed = ThisThread.get()?;
    let mut free = allowed;
    taken.filter(|&core| core < CpuSet::MAX_CPU).for_each(|core| free.unset(core));
    if free.count() == 0 {
        return None;
    }
    ThisThread.request(&free)?;
    let core = current_core();
    restore(&mut ThisThread, &free, &allowed);
    Some(core)
}

/// Linux gives a thread the cores that it requests, as far as they are online and in its cpuset. It
/// keeps the request for when those change, and does not tell what that was.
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

/// Undoes the request for `narrowed`, unless someone has since given the thread other cores.
fn restore(thread: &mut impl Affinity, narrowed: &CpuSet, allowed: &CpuSet) {
    if thread.get().is_some_and(|cores| cores != *narrowed) {
        return;
    }
    // A request for `allowed` would keep the thread there after its container is given more.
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

    struct Contained {
        cpuset: Range<usize>,
        requested: CpuSet,
    }

    impl Affinity for Contained {
        fn get(&self) -> Option<CpuSet> {
            Some(set_of(self.cpuset.clone().filter(|&core| self.requested.is_set(core))))
        }

        fn request(&mut self, cores: &CpuSet) -> Option<()> {
            self.requested = *cores;
            Some(())
        }
    }

    /// What a thread has after it was narrowed to core 1 in a cpuset of 4, which then grows to 16.
    fn after_growth(requested: Range<usize>, allowed: Range<usize>) -> Option<CpuSet> {
        let mut thread = Contained { cpuset: 0..4, requested: set_of(requested) };
        restore(&mut thread, &set_of(1..2), &set_of(allowed));
        thread.cpuset = 0..16;
        thread.get()
    }

    #[test]
    fn a_thread_that_has_moved_gets_the_cores_that_its_container_gains() {
        assert_eq!(after_growth(1..2, 0..4), Some(set_of(0..16)));
    }

    #[test]
    fn a_thread_that_has_moved_keeps_to_the_users_choice() {
        assert_eq!(after_growth(1..2, 0..2), Some(set_of(0..2)));
    }

    #[test]
    fn a_choice_that_is_made_during_the_move_stands() {
        assert_eq!(after_growth(2..4, 0..4), Some(set_of(2..4)));
    }
}
