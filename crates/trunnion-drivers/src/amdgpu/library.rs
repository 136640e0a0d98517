//! The driver's own kernels, on one GPU.

use std::sync::Arc;

use bytes::Bytes;
use trunnion_hal::{Result, error};

use super::executable::{Code, Kernel};
use super::hsa::Hsa;
use super::topology::Gpu;
use crate::amd_kernels::OBJECTS;

/// In the order of the source.
#[derive(Clone, Copy)]
pub(super) enum Builtin {
    Fill,
    Copy,
    StartIndirect,
}

/// Loaded on one GPU.
pub(super) struct Library(Code);

impl Library {
    pub(super) fn load(hsa: &Arc<Hsa>, gpu: &Gpu) -> Result<Self> {
        let object = gpu.chips().find_map(|chip| OBJECTS.iter().find(|(name, _)| *name == chip));
        let &(_, object) = object.ok_or_else(|| {
            let chips: Vec<_> = OBJECTS.iter().map(|&(chip, _)| chip).collect();
            let (label, chips) = (gpu.label(), chips.join(", "));
            error!(Unsupported, "the chip of {label} is not supported; these are: {chips}")
        })?;
        // SAFETY: the code is our own.
        let code =
            unsafe { Code::load(hsa, std::slice::from_ref(gpu), &Bytes::from_static(object)) };
        code.map(Self).map_err(|error| error.context("the driver's own kernels"))
    }

    pub(super) fn kernel(&self, which: Builtin) -> &Kernel {
        &self.0.kernels[which as usize]
    }
}
