//! Maps each kernel to the line of the model's source that produced it.
//!
//! The compiler inlines a plain function into a wrapper, after which the executables record only
//! the function's line. The lines of the individual operations survive in the debug location of the
//! bytecode instruction that creates the executable, so they are read from there.

use std::collections::HashMap;

use trunnion_hal::internal::locate_kernel;
use trunnion_vm as vm;

use crate::Executable;
use crate::module::constant_buffer;

/// The imports that load an executable, each with the index of its image argument.
const LOADERS: [(&str, usize); 2] =
    [("hal.executable.create", 3), ("hal_loader.executable.load", 1)];

type Line = Option<(String, u32)>;

/// The source lines of each executable's kernels, keyed by the address of the executable's image.
pub(crate) struct KernelLines(HashMap<usize, Vec<Line>>);

impl KernelLines {
    pub(crate) fn of(program: &vm::Module) -> Self {
        let mut lines = HashMap::new();
        for (import, image_at) in LOADERS {
            for call in program.import_calls(import) {
                let image = call.arguments.get(image_at).and_then(constant_buffer);
                let Some(image) = image.and_then(vm::Buffer::as_read_only) else { continue };
                let locations = program.locate_inlined(&call).into_iter();
                let kernel_lines = locations.map(|found| found.map(|at| (at.file.into(), at.line)));
                lines.insert(image.as_ptr().addr(), kernel_lines.collect());
            }
        }
        Self(lines)
    }

    /// Attaches source lines to the kernels that were loaded from `image`.
    pub(super) fn mark(&self, image: &[u8], executable: &Executable) {
        let kernels = executable.kernels();
        // An operation that was split into several kernels has only one entry. The counts then
        // differ, and no line can be matched to its kernel reliably.
        let lines = self.0.get(&image.as_ptr().addr()).filter(|all| all.len() == kernels.len());
        for (kernel, line) in kernels.iter().zip(lines.into_iter().flatten()) {
            if let Some((file, line)) = line {
                locate_kernel(kernel, file, *line);
            }
        }
    }
}
