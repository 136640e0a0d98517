//! The driver's built-in shaders. Each `.spv` is built from the `.comp` beside it with `glslang
//! --target-env vulkan1.1`, and a test checks that they match.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use trunnion_hal::{Result, error};

use super::executable::Executable;
use super::gpu::Gpu;
use super::pipeline::Pipeline;

#[derive(Clone, Copy)]
pub(super) enum Builtin {
    Transfer,
    Resolve,
    CheckGrid,
}

const CODE: [&[u8]; 3] = [
    include_bytes!("transfer.spv"),
    include_bytes!("resolve.spv"),
    include_bytes!("check_grid.spv"),
];

/// The pipelines of the built-in shaders, each compiled on first use.
#[derive(Default)]
pub(super) struct Library([OnceLock<Arc<Pipeline>>; 3]);

impl Library {
    pub(super) fn get(&self, gpu: &Arc<Gpu>, builtin: Builtin) -> Result<Arc<Pipeline>> {
        let cached = &self.0[builtin as usize];
        if let Some(pipeline) = cached.get() {
            return Ok(pipeline.clone());
        }
        let code = Bytes::from_static(CODE[builtin as usize]);
        // SAFETY: the code is built from this crate's own shaders.
        let kernel = unsafe { Executable::load(gpu, &code, &[], None) }?.kernels.pop();
        let kernel =
            kernel.ok_or_else(|| error!(Failed, "a built-in shader has no entry point"))?;
        Ok(cached.get_or_init(|| kernel.pipeline).clone())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_binaries_are_built_from_their_sources() {
        let sources = [
            include_str!("transfer.comp"),
            include_str!("resolve.comp"),
            include_str!("check_grid.comp"),
        ];
        for (source, code) in sources.into_iter().zip(super::CODE) {
            assert!(trunnion_testkit::spirv::from_glsl(source) == code, "build again:\n{source}");
        }
    }
}
