//! A ring allocator for the kernel arguments of in-flight submissions.

use std::collections::VecDeque;

use trunnion_hal::backend::Ticket;

/// The least alignment of a submission's range, so that the host never writes a cache line that a
/// GPU is reading.
pub(super) const CACHE_LINE: usize = 128;

/// The most submissions that the HAL allows in flight.
const MAX_IN_FLIGHT: usize = 1024;

/// Allocates ranges of a buffer whose length is a power of two, and frees them in submission order.
/// Positions keep increasing past the buffer's end, and are taken modulo its length.
pub(super) struct KernargRing {
    len: usize,
    /// The position at which each submission's range starts, oldest first.
    starts: VecDeque<(Ticket, usize)>,
    end: usize,
}

impl KernargRing {
    pub(super) fn new(len: usize) -> Self {
        Self { len, starts: VecDeque::with_capacity(MAX_IN_FLIGHT), end: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Allocates `len` bytes for `ticket` and returns their offset. If the ring is full, returns
    /// the ticket to wait for. `len` must not exceed the ring's length.
    pub(super) fn allocate(
        &mut self,
        ticket: Ticket,
        completed: Ticket,
        len: usize,
        alignment: usize,
    ) -> Result<usize, Ticket> {
        while self.starts.pop_front_if(|(owner, _)| *owner <= completed).is_some() {}
        if self.starts.is_empty() {
            // Restart, so that a caller that waits for each submission reuses the same cache lines.
            self.end = 0;
        }
        let mut start = self.end.next_multiple_of(alignment);
        if start % self.len + len > self.len {
            start = start.next_multiple_of(self.len);
        }
        if let Some(&(oldest, held_from)) = self.starts.front()
            && (start + len - held_from > self.len || self.starts.len() == MAX_IN_FLIGHT)
        {
            return Err(oldest);
        }
        self.starts.push_back((ticket, start));
        self.end = start + len;
        Ok(start % self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_in_flight_never_overlap_and_each_wait_makes_progress() {
        const LEN: usize = 1 << 12;
        let mut ring = KernargRing::new(LEN);
        let mut owners = [0; LEN];
        let mut completed = 0;
        for ticket in 1..20_000 {
            let noise = (ticket as usize).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let len = 1 + noise % (LEN >> (ticket / 1500)).max(1);
            let alignment = 1 << (noise % 7);
            let offset = loop {
                match ring.allocate(ticket, completed, len, alignment) {
                    Ok(offset) => break offset,
                    Err(oldest) if oldest > completed && oldest < ticket => completed = oldest,
                    Err(useless) => panic!("{ticket} waits for {useless}"),
                }
            };
            let part = &mut owners[offset..offset + len];
            assert!(offset % alignment == 0 && part.iter().all(|&owner| owner <= completed));
            part.fill(ticket);
        }
    }
}
