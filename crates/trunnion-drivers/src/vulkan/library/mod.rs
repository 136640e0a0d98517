//! The driver's own shaders. Each `.spv` is built from the `.comp` beside it, by
//! `glslang --target-env vulkan1.1`, and a test sees that the two agree.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use trunnion_hal::{Result, error};

use super::executable::Executable;
use super::gpu::Gpu;
use super::pipeline::Pipeline;

#[derive(Clone, Copy)]
pub(super) enum Helper {
    Transfer,
    Resolve,
    CheckGrid,
}

const CODE: [&[u8]; 3] = [
    include_bytes!("transfer.spv"),
    include_bytes!("resolve.spv"),
    include_bytes!("check_grid.spv"),
];

/// Each is compiled when it is first needed.
#[derive(Default)]
pub(super) struct Library([OnceLock<Arc<Pipeline>>; 3]);

impl Library {
    pub(super) fn get(&self, gpu: &Arc<Gpu>, helper: Helper) -> Result<Arc<Pipeline>> {
        let place = &self.0[helper as usize];
        if let Some(pipeline) = place.get() {
            return Ok(pipeline.clone());
        }
        let code = Bytes::from_static(CODE[helper as usize]);
        // SAFETY: the code is our own.
        let kernel = unsafe { Executable::load(gpu, &code, &[], None) }?.kernels.pop();
        let kernel = kernel.ok_or_else(|| error!(Failed, "a shader of ours has no kernel"))?;
        Ok(place.get_or_init(|| kernel.pipeline).clone())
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
