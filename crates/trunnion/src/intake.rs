//! Copies the inputs that a module cannot use where they lie.
//!
//! A copy is made by the input's own device, and is never written back. Work on another device then
//! reaches it as it would any of that device's buffers, through `imports::visitors`.

use std::slice;

use trunnion_hal::error;

use crate::{Buffer, Device, MemoryKind, Model, Recorder, Result, Semaphore, Timepoint};

/// Takes in the buffers of one call.
pub(crate) struct Intake<'a> {
    model: &'a Model,
    copies: Vec<(&'a Device, Recorder)>,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(model: &'a Model) -> Self {
        Self { model, copies: Vec::new() }
    }

    /// Checks a buffer, and gives the one to use in its place if it is `misaligned` or read-only.
    /// The compiler may have a kernel write to any input, though the source changes none.
    pub(crate) fn stand_in(&mut self, buffer: &Buffer, misaligned: bool) -> Result<Option<Buffer>> {
        let owner = self.model.devices().iter().find(|device| device.owns(buffer));
        let owner = owner.ok_or_else(|| {
            error!(
                InvalidArgument,
                "it is on another device than the model's {} (it is {buffer:?}); make it with \
                 `Model::device`, or move it with `Tensor::copy_to`",
                self.model.device().info().name
            )
        })?;
        if !misaligned && !buffer.is_read_only() {
            return Ok(None);
        }
        let copy = owner.allocate(MemoryKind::Device, buffer.len())?;
        let known = self.copies.iter().position(|&(device, _)| device == owner);
        let index = known.unwrap_or_else(|| {
            self.copies.push((owner, owner.record_once()));
            self.copies.len() - 1
        });
        self.copies[index].1.copy(buffer, &copy)?;
        Ok(Some(copy))
    }

    /// Queues the copies after `waits`, before which the inputs may not hold their values. Gives
    /// the point at which they are made, if there are any.
    #[inline]
    pub(crate) fn finish(self, waits: &[Timepoint]) -> Result<Option<Timepoint>> {
        let mut all_made = None::<Timepoint>;
        for (device, copies) in self.copies {
            let mut made = Semaphore::new(0).at(1);
            // No device's copies wait for another's, so with no `waits` all are issued at once.
            device.queue(waits, slice::from_ref(&made)).submit(&copies.finish()?, &[])?;
            if let Some(others) = all_made {
                let both = [others, std::mem::replace(&mut made, Semaphore::new(0).at(1))];
                device.queue(&both, slice::from_ref(&made)).barrier()?;
            }
            all_made = Some(made);
        }
        Ok(all_made)
    }
}
