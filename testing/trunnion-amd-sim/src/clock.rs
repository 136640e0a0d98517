//! The host's clock and each GPU's clock.

pub const TICKS_PER_SECOND: u64 = 100_000_000;

/// Reads the clock that the kernel driver reports as the system clock, in nanoseconds.
pub fn system() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a live `timespec` that the call may write.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Converts a system time to a GPU's ticks. Each GPU has its own origin, so a test notices a
/// timestamp that is left untranslated, or is translated for the wrong GPU.
pub fn ticks_at(system: u64, gpu: usize) -> u64 {
    system / (1_000_000_000 / TICKS_PER_SECOND) + ((gpu as u64 + 1) << 40)
}

pub fn ticks(gpu: usize) -> u64 {
    ticks_at(system(), gpu)
}
