//! The driver's own kernels, which `kernels.c` defines.

mod objects;

use std::sync::Arc;

use bytes::Bytes;
use trunnion_hal::{Result, error};

use super::executable::{Code, Kernel};
use super::hsa::Hsa;
use super::topology::Gpu;
use objects::OBJECTS;

/// The threads in a workgroup of `fill` and `copy`, and the bytes that each moves in one step.
pub(super) const TRANSFER_LANES: u32 = 64;
pub(super) const TRANSFER_CHUNK: usize = 16;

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

#[cfg(test)]
mod tests {
    use trunnion_formats::amd::{ArgumentKind, CodeObject};

    use super::*;

    /// Only two of the chips are ever run.
    #[test]
    fn each_object_is_for_its_chip_in_any_mode_and_is_called_alike() {
        for &(chip, bytes) in OBJECTS {
            let object = CodeObject::read(bytes).unwrap();
            assert_eq!(object.isa.to_string(), chip);
            let kernels = object.kernels.iter();
            let found: Vec<_> = kernels
                .map(|k| (&*k.name, k.binding_count(), k.constant_count(), k.max_threads))
                .collect();
            let [fill, copy] = [("fill", 1, 4, TRANSFER_LANES), ("copy", 2, 3, TRANSFER_LANES)];
            assert_eq!(found, [fill, copy, ("start_indirect", 4, 8, 1)], "{chip}");
            for kernel in &object.kernels {
                assert_eq!((kernel.private_memory, kernel.shared_memory), (0, 0), "{chip}");
                let kinds = [ArgumentKind::Buffer, ArgumentKind::Value];
                assert!(kernel.arguments.iter().all(|a| kinds.contains(&a.kind)), "{chip}");
            }
        }
    }
}
