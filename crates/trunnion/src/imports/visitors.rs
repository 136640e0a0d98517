//! Lets one device's work use another's buffers, as a module that spans devices expects.
//!
//! Each such buffer gets a stand-in, which the host fills before the work. Afterwards it writes back
//! only the bytes that changed, since the owner may be writing others.

use std::iter;
use std::slice;
use std::sync::{OnceLock, mpsc};

use trunnion_hal::ensure;

use super::queue::Order;
use crate::{BINDING_ALIGNMENT, BindingTable, Buffer, CommandBuffer, Device, MemoryKind};
use crate::{Result, Semaphore, Span};

/// A list that only grows, so that it can lend its stand-ins meanwhile.
#[derive(Default)]
pub(super) struct Visitors(OnceLock<Box<Visitor>>);

struct Visitor {
    home: Buffer,
    stand_in: Buffer,
    others: Visitors,
}

impl Visitors {
    fn iter(&self) -> impl Iterator<Item = &Visitor> {
        iter::successors(self.0.get(), |visitor| visitor.others.0.get()).map(|visitor| &**visitor)
    }

    /// `buffer` itself if it is the device's, and else its stand-in.
    #[inline]
    pub(super) fn local<'a>(&'a self, device: &Device, buffer: &'a Buffer) -> Result<&'a Buffer> {
        if device.owns(buffer) { Ok(buffer) } else { self.admit(device, buffer) }
    }

    /// As [`local`](Self::local), for the range that a module names.
    #[inline]
    pub(super) fn span<'a>(
        &'a self,
        device: &Device,
        (buffer, offset, len): (&'a super::HalBuffer, u64, u64),
    ) -> Result<Span<'a>> {
        super::buffers::span(self.local(device, &buffer.0)?, offset, len)
    }

    #[cold]
    fn admit(&self, device: &Device, buffer: &Buffer) -> Result<&Buffer> {
        let range = |buffer: &Buffer| buffer.address()..buffer.address() + buffer.len() as u64;
        let (wanted, mut end) = (range(buffer), self);
        for visitor in self.iter() {
            end = &visitor.others;
            let known = range(&visitor.home);
            if !visitor.home.shares_memory_with(buffer) {
                continue;
            } else if known == wanted {
                return Ok(&visitor.stand_in);
            }
            ensure!(
                known.end <= wanted.start || wanted.end <= known.start,
                Unsupported,
                "work on {} uses overlapping parts of another device's buffer",
                device.info().name
            );
        }
        // Misaligned as the original is, so that the same offsets into it are aligned.
        let skew = buffer.address() as usize % BINDING_ALIGNMENT;
        let stand_in = device.allocate(MemoryKind::Device, skew + buffer.len())?;
        let stand_in = stand_in.slice(skew, buffer.len())?;
        let visitor = Visitor { home: buffer.clone(), stand_in, others: Self::default() };
        Ok(&end.0.get_or_init(|| Box::new(visitor)).stand_in)
    }
}

/// Submits work whose command buffer and table have these visitors.
#[inline]
pub(super) fn submit(
    order: Order<'_>,
    commands: &CommandBuffer,
    table: &(impl BindingTable + ?Sized),
    visitors: [&Visitors; 2],
) -> Result<()> {
    if visitors.iter().all(|visitors| visitors.0.get().is_none()) {
        return order.queue().submit(commands, table);
    }
    let pairs = visitors.into_iter().flat_map(Visitors::iter);
    let pairs: Vec<_> = pairs.map(|each| (each.home.clone(), each.stand_in.clone())).collect();
    let [arrived, ran] = [(); 2].map(|()| Semaphore::new(0).at(1));
    let (arrived, ran) = (slice::from_ref(&arrived), slice::from_ref(&ran));
    let (sender, receiver) = mpsc::channel();
    order.device.queue(order.waits, arrived).call(move || {
        for (home, stand_in) in pairs {
            let before = home.to_vec()?;
            stand_in.write(0, &before)?;
            // The receiver is gone only if the work was refused.
            let _ = sender.send((home, stand_in, before));
        }
        Ok(())
    })?;
    order.device.queue(arrived, ran).submit(commands, table)?;
    order.device.queue(ran, order.signals).call(move || {
        let mut visits = receiver.try_iter();
        visits.try_for_each(|(home, stand_in, before)| {
            write_back(&home, &before, &stand_in.to_vec()?)
        })
    })
}

/// A change to a read-only buffer is an error, so that it is not lost unseen.
fn write_back(home: &Buffer, before: &[u8], after: &[u8]) -> Result<()> {
    let changes = || iter::zip(before, after).map(|(before, after)| before != after);
    let Some((first, last)) = changes().position(|c| c).zip(changes().rposition(|c| c)) else {
        return Ok(());
    };
    let mut merged = vec![0; last + 1 - first];
    home.read(first, &mut merged)?;
    for (byte, (before, after)) in merged.iter_mut().zip(iter::zip(before, after).skip(first)) {
        if before != after {
            *byte = *after;
        }
    }
    home.write(first, &merged)
}
