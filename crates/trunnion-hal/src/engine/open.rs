//! The owning reference that keeps a device open.

use std::ops::Deref;
use std::sync::Arc;

use super::Engine;
use crate::backend::Backend;
use crate::{cancel, fork};

/// Owns the engine on behalf of a device's handles, buffers, executables and command buffers.
///
/// The thread that drops this waits for the device to become idle, and closes the device. The one
/// exception is described in [`revoke_access`](super::QueueProgress::revoke_access).
pub(crate) struct OpenEngine(Arc<Engine>);

impl OpenEngine {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        fork::install_handlers();
        crate::exit::require_new_handler();
        Self(Arc::new_cyclic(|engine| Engine::new(backend, engine.clone())))
    }

    /// Like dropping `self`, but returns the idle engine for the caller to close. Returns `None` if
    /// a thread with temporary access still holds the engine, and so will close it.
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
        if self.progress.is_inherited() {
            // The engine is leaked, so that no driver object of the parent's is destroyed.
            return std::mem::forget(self.0.clone());
        }
        // A device loss stays recorded in `progress`, where the work's semaphores will find it.
        let _ = cancel::detached(|| self.wait_idle());
        self.progress.revoke_access();
    }
}
