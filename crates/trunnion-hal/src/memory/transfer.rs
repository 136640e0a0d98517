//! Copies between buffers of any devices.

use std::sync::Arc;

use crate::{Buffer, MemoryKind, Result, cancel, ensure};

/// Bounds the memory that a copy between devices borrows.
const PIECE_LEN: usize = 16 << 20;

impl Buffer {
    /// Copies this buffer to one of the same length, which may be on another device of any driver.
    /// On both, the copy comes after all issued work and before any that is issued later.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        let len = self.len();
        ensure!(
            len == target.len(),
            InvalidArgument,
            "a copy's source has {len} bytes and its target {}; they must be equal",
            target.len()
        );
        let (from, to) = (self.engine(), target.engine());
        if Arc::ptr_eq(from, to) {
            return self.start_copy(self.into(), target.into()).map(drop);
        }
        target.allocation.check_writable()?;
        from.check_alive().and(to.check_alive())?;
        let copy_piece =
            if to.backend.external_memory().is_some_and(|it| it.can_copy_from(&*from.backend)) {
                Self::copy_directly
            } else {
                tracing::trace!(
                    "copying {len} bytes through the host, because {} cannot read the memory of {}",
                    to.name(),
                    from.name()
                );
                Self::copy_by_host
            };
        for start in (0..len).step_by(PIECE_LEN) {
            let len = PIECE_LEN.min(len - start);
            copy_piece(&self.slice(start, len)?, &target.slice(start, len)?)?;
        }
        Ok(())
    }

    /// A copy that nothing else can name, so that another device's tickets need not guard this one.
    fn snapshot(&self, kind: MemoryKind) -> Result<Self> {
        let copy = Self::allocate(self.engine(), kind, self.len())?;
        let ticket = self.start_copy(self.into(), (&copy).into())?;
        self.engine().wait(ticket, None)?;
        Ok(copy)
    }

    fn copy_by_host(&self, target: &Self) -> Result<()> {
        target.write(0, &self.snapshot(MemoryKind::Host)?.map()?)
    }

    fn copy_directly(&self, target: &Self) -> Result<()> {
        let (snapshot, to) = (self.snapshot(MemoryKind::Device)?, target.engine());
        let source = Self::remote(to, snapshot.address(), snapshot.len(), ());
        let ticket = target.start_copy((&source).into(), target.into())?;
        // The snapshot outlives the copy: after a failed wait too, nothing is running.
        cancel::detached(|| to.wait(ticket, None)).map(drop)
    }
}
