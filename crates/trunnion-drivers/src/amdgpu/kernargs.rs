//! The memory that holds the arguments of the submissions in flight, and is reused in their order.

use std::collections::VecDeque;

use trunnion_hal::backend::Ticket;

/// As many submissions as the HAL lets be in flight.
const MAX_CLAIMS: usize = 1024;

/// Shares out a length of memory, which is a power of two. Positions count on past its end.
pub(super) struct Claims {
    len: usize,
    /// Where each submission's part starts, oldest first.
    starts: VecDeque<(Ticket, usize)>,
    end: usize,
}

impl Claims {
    pub(super) fn new(len: usize) -> Self {
        Self { len, starts: VecDeque::with_capacity(MAX_CLAIMS), end: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The offset of `len` bytes, at most all, for `ticket`; or the ticket to wait for first.
    pub(super) fn claim(
        &mut self,
        ticket: Ticket,
        completed: Ticket,
        len: usize,
        alignment: usize,
    ) -> Result<usize, Ticket> {
        while self.starts.pop_front_if(|(owner, _)| *owner <= completed).is_some() {}
        if self.starts.is_empty() {
            // A caller who waits for each submission then keeps to the same cache lines.
            self.end = 0;
        }
        let mut start = self.end.next_multiple_of(alignment);
        if start % self.len + len > self.len {
            start = start.next_multiple_of(self.len);
        }
        if let Some(&(oldest, held_from)) = self.starts.front()
            && (start + len - held_from > self.len || self.starts.len() == MAX_CLAIMS)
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
    fn parts_in_flight_never_overlap_and_a_wait_always_helps() {
        const LEN: usize = 1 << 12;
        let (mut claims, mut owners, mut completed) = (Claims::new(LEN), [0; LEN], 0);
        for ticket in 1..20_000 {
            let noise = (ticket as usize).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let (len, alignment) = (1 + noise % (LEN >> (ticket / 1500)).max(1), 1 << (noise % 7));
            let offset = loop {
                match claims.claim(ticket, completed, len, alignment) {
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
