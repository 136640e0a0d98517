//! The host's clock and the GPUs'.

pub const TICKS_PER_SECOND: u64 = 100_000_000;

/// The clock that the kernel driver calls the system's, in nanoseconds.
pub fn system() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each GPU has its own origin, so ticks that are not translated, or by the wrong GPU, show.
pub fn ticks_at(system: u64, gpu: usize) -> u64 {
    system / (1_000_000_000 / TICKS_PER_SECOND) + ((gpu as u64 + 1) << 40)
}

pub fn ticks(gpu: usize) -> u64 {
    ticks_at(system(), gpu)
}
