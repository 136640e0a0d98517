//! Copies that must wait for semaphores, or that a semaphore must report.
//!
//! A copy is made by the buffer's own device. Work on another device then reaches it as it would
//! any of that device's buffers, through `imports::visitors`.

use std::slice;

use trunnion_hal::error;

use crate::{Buffer, Device, MemoryKind, Model, Recorder, Result, Semaphore, Timepoint};

/// A batch of copies on the devices of one model.
pub(crate) struct Copies<'a> {
    model: &'a Model,
    recorders: Vec<(&'a Device, Recorder)>,
}

impl<'a> Copies<'a> {
    pub(crate) fn new(model: &'a Model) -> Self {
        Self { model, recorders: Vec::new() }
    }

    /// The model's device that has `buffer`.
    #[inline]
    pub(super) fn owner(&self, buffer: &Buffer) -> Result<&'a Device> {
        self.model.devices().iter().find(|device| device.owns(buffer)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "it is on another device than the model's {} (it is {buffer:?}); make it with \
                 `Model::device`, or move it with `Tensor::copy_to`",
                self.model.device().info().name
            )
        })
    }

    /// A new buffer, which the batch will fill from `source`.
    pub(super) fn add(&mut self, source: &Buffer) -> Result<Buffer> {
        let owner = self.owner(source)?;
        let copy = owner.allocate(MemoryKind::Device, source.len())?;
        let known = self.recorders.iter().position(|&(device, _)| device == owner);
        let index = known.unwrap_or_else(|| {
            self.recorders.push((owner, owner.record_once()));
            self.recorders.len() - 1
        });
        self.recorders[index].1.copy(source, &copy)?;
        Ok(copy)
    }

    /// Lets later copies read the results of earlier ones.
    pub(super) fn barrier(&mut self) {
        self.recorders.iter_mut().for_each(|(_, recorder)| recorder.barrier());
    }

    /// Queues the copies after `waits`. Returns the point at which they are made, if there are any.
    #[inline]
    pub(crate) fn submit(self, waits: &[Timepoint]) -> Result<Option<Timepoint>> {
        let mut all_made = None::<Timepoint>;
        for (device, copies) in self.recorders {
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
