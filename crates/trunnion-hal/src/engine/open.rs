//! What keeps a device open.

use std::ops::Deref;
use std::sync::Arc;

use super::Engine;
use crate::backend::Backend;
use crate::{cancel, fork};

/// The engine, as a device's handles and all that is made from it share it. The thread that drops
/// this closes the device, unless it is itself [a visitor](super::Ledger::shut_out_visitors).
pub(crate) struct OpenEngine(Arc<Engine>);

impl OpenEngine {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        fork::install_handlers();
        crate::exit::note_device_opened();
        Self(Arc::new_cyclic(|engine| Engine::new(backend, engine.clone())))
    }

    /// As dropping it, but the idle engine is the caller's to close, unless a visitor will.
    pub(crate) fn into_idle(self) -> Option<Engine> {
        let engine = self.0.clone();
        drop(self);
        Arc::into_inner(engine)
    }
}

impl Deref for OpenEngine {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.0
    }
}

impl Drop for OpenEngine {
    fn drop(&mut self) {
        if self.ledger.is_inherited() {
            // The engine is leaked, so that no driver object of the parent's is destroyed.
            return std::mem::forget(self.0.clone());
        }
        // A loss stays in the ledger, for the semaphores that the work was to signal.
        let _ = cancel::detached(|| self.wait_idle());
        self.ledger.shut_out_visitors();
    }
}
