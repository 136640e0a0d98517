//! Copies and fills as kernels, for graphs.
//!
//! CUDA refuses to update its own copy and fill nodes to memory of another kind, and a slot may hold
//! any kind. A kernel's node has only addresses, so it can always be updated.

use std::sync::Arc;

use trunnion_hal::Result;
use trunnion_hal::backend::{Address, Pattern};
use trunnion_sys::cuda::CUmodule;

use super::context::{Context, Owned};
use super::{Cuda, module};
use crate::stream::vendor::{Kernel, Launch, pointer_to};

const THREADS: u32 = 256;
/// Enough to fill the largest chip several times over.
const MAX_BLOCKS: u64 = 8192;

pub(super) struct Transfers {
    copy: Kernel<Cuda>,
    fill: Kernel<Cuda>,
    _module: Owned<CUmodule>,
}

impl Transfers {
    pub(super) fn load(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: it is PTX.
        let module = unsafe { module::load(context, include_bytes!("transfer.ptx")) }?;
        let [copy, fill] = ["trunnion_copy", "trunnion_fill"].map(|symbol| {
            let function = module::function(&context.api, &module, symbol);
            function.map(|function| Kernel::new(function, [THREADS, 1, 1], 0))
        });
        Ok(Self { copy: copy?, fill: fill?, _module: module })
    }

    pub(super) fn copy<T>(
        &self,
        source: Address,
        target: Address,
        len: u64,
        call: impl FnOnce(Launch<'_, Cuda>) -> T,
    ) -> T {
        let (width, grid) = shape(source | target, len, &[16, 4]);
        let arguments =
            &[pointer_to(&target), pointer_to(&len), pointer_to(&source), pointer_to(&width)];
        call(Launch { kernel: &self.copy, grid, arguments })
    }

    pub(super) fn fill<T>(
        &self,
        target: Address,
        len: u64,
        pattern: Pattern,
        call: impl FnOnce(Launch<'_, Cuda>) -> T,
    ) -> T {
        let word = match pattern {
            Pattern::U8(byte) => u32::from(byte) * 0x0101_0101,
            Pattern::U16(half) => u32::from(half) * 0x0001_0001,
            Pattern::U32(word) => word,
        };
        let (width, grid) = shape(target, len, &[16, 4, 2]);
        let arguments =
            &[pointer_to(&target), pointer_to(&len), pointer_to(&word), pointer_to(&width)];
        call(Launch { kernel: &self.fill, grid, arguments })
    }
}

/// The first of `widths` that divides the address and the length, or else 1, and the grid for it.
fn shape(address: Address, len: u64, widths: &[u32]) -> (u32, [u32; 3]) {
    let divides = |width: &u32| (address | len).is_multiple_of((*width).into());
    let width = widths.iter().copied().find(divides).unwrap_or(1);
    (width, [len.div_ceil((width * THREADS).into()).min(MAX_BLOCKS) as u32, 1, 1])
}
