//! Finds the bindings that each kernel of a compiled executable is known not to write.

use crate::executable::container_root;
use crate::flatbuffer::Table;
use crate::vulkan::{self, Bindings};
use crate::{Result, amd, native, spirv};

/// The read-only bit of a binding's flags, which is the same in the CUDA, HIP and AMD containers.
const READ_ONLY_FLAG: u64 = 1;

/// The set of a kernel's bindings that are known to be read-only. The default is the empty set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadOnlyBindings(u64);

impl ReadOnlyBindings {
    /// Whether the kernel is known not to write the binding at `index`.
    #[inline]
    pub fn contains(self, index: usize) -> bool {
        index < u64::BITS as usize && self.0 >> index & 1 != 0
    }

    fn of(is_read_only: impl Iterator<Item = bool>) -> Self {
        Self(is_read_only.zip(0..u64::BITS).map(|(flag, index)| u64::from(flag) << index).sum())
    }
}

/// Returns the read-only bindings of each kernel of an executable from `iree-compile`, by ordinal.
/// The list is empty for a format that lacks this information, such as the CPU's.
pub fn read_only(executable: &[u8]) -> Result<Vec<ReadOnlyBindings>> {
    let (exports, flags) = match executable.get(..4) {
        Some(b"CDA1" | b"HIP1") => (native::EXPORTS, native::EXPORT_BINDINGS),
        Some(b"AMD1") => (amd::EXPORTS, amd::EXPORT_BINDINGS),
        Some(b"VKE1") => return of_shaders(executable),
        _ => return Ok(Vec::new()),
    };
    container_root(executable)?.read_each(exports, "export", |export: Table<'_>| {
        let flags = export.scalars::<u64>(flags)?;
        Ok(ReadOnlyBindings::of(flags.map(|flags| flags & READ_ONLY_FLAG != 0)))
    })
}

/// Vulkan's container has no read-only flags, so this analyzes the shaders' code.
fn of_shaders(executable: &[u8]) -> Result<Vec<ReadOnlyBindings>> {
    let executable = vulkan::Executable::read(executable)?;
    let modules =
        executable.modules.iter().map(|code| spirv::written_descriptors(&spirv::words(code)?));
    let modules = modules.collect::<Result<Vec<_>>>()?;
    let of_pipeline = |pipeline: &vulkan::Pipeline<'_>| match (
        &pipeline.bindings,
        modules[pipeline.module].get(pipeline.name),
    ) {
        (Bindings::Descriptors(all), Some(written)) => {
            ReadOnlyBindings::of(all.iter().map(|descriptor| !written.contains(descriptor)))
        }
        _ => ReadOnlyBindings::default(),
    };
    Ok(executable.pipelines.iter().map(of_pipeline).collect())
}
