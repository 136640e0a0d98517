//! Stands copies in for the inputs that a module cannot use where they lie.

use std::slice;

use trunnion_hal::ensure;

use crate::{Buffer, MemoryKind, Model, Recorder, Result, Semaphore, Timepoint};

/// Takes in the buffers of one call.
pub(crate) struct Intake<'a> {
    model: &'a Model,
    copies: Option<Recorder>,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(model: &'a Model) -> Self {
        Self { model, copies: None }
    }

    /// Checks a buffer, and gives the one to use in its place if it is `misaligned` or read-only.
    /// The compiler may have a kernel write to any input, though the source changes none.
    pub(crate) fn stand_in(&mut self, buffer: &Buffer, misaligned: bool) -> Result<Option<Buffer>> {
        let device = self.model.device();
        ensure!(
            self.model.devices().iter().any(|device| device.owns(buffer)),
            InvalidArgument,
            "it is on another device than the model's {} (it is {buffer:?}); make it with \
             `Model::device`, or move it with `Tensor::copy_to`",
            device.info().name
        );
        if !misaligned && !buffer.is_read_only() {
            return Ok(None);
        }
        let copy = device.allocate(MemoryKind::Device, buffer.len())?;
        self.copies.get_or_insert_with(|| device.record_once()).copy(buffer, &copy)?;
        Ok(Some(copy))
    }

    /// Queues the copies after `waits`, before which the inputs may not hold their values. Gives
    /// the point at which they are made, if there are any.
    pub(crate) fn finish(self, waits: &[Timepoint]) -> Result<Option<Timepoint>> {
        let Some(copies) = self.copies else { return Ok(None) };
        let made = Semaphore::new(0).at(1);
        self.model.device().queue(waits, slice::from_ref(&made)).submit(&copies.finish()?, &[])?;
        Ok(Some(made))
    }
}
