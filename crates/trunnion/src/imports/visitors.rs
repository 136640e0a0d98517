//! Lets one device's work use another's buffers, as a module that spans devices expects.
//!
//! Each such buffer gets a stand-in, which the host fills before the work. Afterwards it writes back
//! only the bytes that changed, since the owner may be writing others.

use std::iter;
use std::sync::OnceLock;

use trunnion_hal::ensure;

use super::buffers::span;
use super::queue::Order;
use crate::{BINDING_ALIGNMENT, Buffer, CommandBuffer, Device, MemoryKind, Result, Span};

/// The visitors of a command buffer, or of one submission of it. No byte has two stand-ins, as a
/// command would then miss what another has written.
#[derive(Default)]
pub(super) struct Visitors<'a> {
    /// Those of the command buffer that is submitted.
    recorded: Option<&'a List>,
    own: List,
}

/// A list that only grows, so that it can lend its stand-ins meanwhile.
#[derive(Default)]
struct List(OnceLock<Box<(Visitor, List)>>);

#[derive(Clone)]
struct Visitor {
    home: Buffer,
    stand_in: Buffer,
}

impl List {
    fn iter(&self) -> impl Iterator<Item = &Visitor> {
        iter::successors(self.0.get(), |link| link.1.0.get()).map(|link| &link.0)
    }

    fn push(&self, visitor: Visitor) -> &Visitor {
        let mut end = self;
        while let Some(link) = end.0.get() {
            end = &link.1;
        }
        &end.0.get_or_init(|| Box::new((visitor, Self::default()))).0
    }
}

impl Visitors<'_> {
    /// Starts those of one submission, given those of its command buffer.
    #[inline]
    pub(super) fn for_submission(&self) -> Visitors<'_> {
        Visitors { recorded: Some(&self.own), own: List::default() }
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &Visitor> {
        self.recorded.into_iter().flat_map(List::iter).chain(self.own.iter())
    }

    /// The range that a module names: in the buffer if that is the device's, or else in its stand-in.
    #[inline]
    pub(super) fn span<'a>(
        &'a self,
        device: &Device,
        (buffer, offset, len): (&'a Buffer, u64, u64),
    ) -> Result<Span<'a>> {
        let range = span(buffer, offset, len)?;
        if device.owns(buffer) {
            return Ok(range);
        }
        let (stand_in, start) = self.admit(device, buffer)?;
        stand_in.span(start + offset as usize, range.len())
    }

    /// The stand-in that holds `buffer`, and where it starts there.
    #[cold]
    fn admit(&self, device: &Device, buffer: &Buffer) -> Result<(&Buffer, usize)> {
        let range = |buffer: &Buffer| buffer.address()..buffer.address() + buffer.len() as u64;
        let wanted = range(buffer);
        for visitor in self.iter().filter(|visitor| visitor.home.shares_memory_with(buffer)) {
            let known = range(&visitor.home);
            if known.start <= wanted.start && wanted.end <= known.end {
                return Ok((&visitor.stand_in, (wanted.start - known.start) as usize));
            }
            ensure!(
                known.end <= wanted.start || wanted.end <= known.start,
                Unsupported,
                "work on {} uses overlapping parts of another device's buffer",
                device.info().name
            );
        }
        tracing::trace!(
            "staging {buffer:?} through the host, because work on {} uses it",
            device.info().name
        );
        // Misaligned as the original is, so that the same offsets into it are aligned.
        let skew = buffer.address() as usize % BINDING_ALIGNMENT;
        let stand_in = device.allocate(MemoryKind::Device, skew + buffer.len())?;
        let stand_in = stand_in.slice(skew, buffer.len())?;
        Ok((&self.own.push(Visitor { home: buffer.clone(), stand_in }).stand_in, 0))
    }

    /// Submits work whose command buffer and table have these visitors.
    #[inline]
    pub(super) fn submit(
        &self,
        order: Order<'_>,
        commands: &CommandBuffer,
        table: &[Option<Span<'_>>],
    ) -> Result<()> {
        match self.iter().next() {
            None => order.queue().submit(commands, table),
            Some(_) => self.submit_from_the_host(order, commands.clone(), table),
        }
    }

    /// A device's host functions run one at a time. So all of a visit is one of them, and two
    /// submissions of a command buffer never use its stand-ins at once.
    #[cold]
    fn submit_from_the_host(
        &self,
        order: Order<'_>,
        commands: CommandBuffer,
        table: &[Option<Span<'_>>],
    ) -> Result<()> {
        let (device, visitors) = (order.device.clone(), Vec::from_iter(self.iter().cloned()));
        let table: Vec<_> = table.iter().map(|span| span.map(Buffer::from)).collect();
        order.queue().call(move || {
            let arrive = |Visitor { home, stand_in }: &Visitor| {
                home.to_vec().and_then(|before| stand_in.write(0, &before).map(|()| before))
            };
            let before = visitors.iter().map(arrive).collect::<Result<Vec<_>>>()?;
            let table: Vec<_> = table.iter().map(|slot| slot.as_ref().map(Span::from)).collect();
            device.submit(&commands, &table[..])?.wait()?;
            iter::zip(&visitors, before).try_for_each(|(Visitor { home, stand_in }, before)| {
                write_back(home, &before, &stand_in.to_vec()?)
            })
        })
    }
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
