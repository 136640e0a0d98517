//! The line of a model's source that each kernel came from.
//!
//! The compiler inlines a plain function into a wrapper, and its executables then record only the
//! function's line. The instruction that creates an executable has the lines of the operations.

use std::collections::HashMap;

use trunnion_hal::internal::locate_kernel;
use trunnion_vm as vm;

use crate::Executable;
use crate::module::constant_buffer;

/// The imports that load an executable, and which of their arguments is its image.
const LOADERS: [(&str, usize); 2] =
    [("hal.executable.create", 3), ("hal_loader.executable.load", 1)];

type Line = Option<(String, u32)>;

/// The lines of an executable's kernels, by the address of its image.
pub(crate) struct KernelLines(HashMap<usize, Vec<Line>>);

impl KernelLines {
    pub(crate) fn of(program: &vm::Module) -> Self {
        let mut lines = HashMap::new();
        for (import, image_at) in LOADERS {
            for call in program.import_calls(import) {
                let image = call.arguments.get(image_at).and_then(constant_buffer);
                let Some(image) = image.and_then(vm::Buffer::as_read_only) else { continue };
                let places = program.locate_inlined(&call).into_iter();
                let places = places.map(|place| place.map(|at| (at.file.into(), at.line)));
                lines.insert(image.as_ptr().addr(), places.collect());
            }
        }
        Self(lines)
    }

    /// Gives their lines to the kernels that were loaded from `image`.
    pub(super) fn mark(&self, image: &[u8], executable: &Executable) {
        let kernels = executable.kernels();
        // An operation that became several kernels is listed once, and then none can be matched.
        let lines = self.0.get(&image.as_ptr().addr()).filter(|all| all.len() == kernels.len());
        for (kernel, line) in kernels.iter().zip(lines.into_iter().flatten()) {
            if let Some((file, line)) = line {
                locate_kernel(kernel, file, *line);
            }
        }
    }
}
