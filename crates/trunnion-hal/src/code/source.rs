//! The source locations that the compiler recorded for its kernels.

use std::fmt;

use bytes::Bytes;
use trunnion_formats::debug_info;

/// The debug information that `iree-compile` recorded for a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelSource {
    /// The name of the kernel's function.
    pub function: String,
    /// The function's location in the model's source.
    pub location: Option<SourceLocation>,
    /// The kernel's location in each named stage of compilation. The text of a stage is an embedded
    /// [`SourceFile`].
    pub stages: Vec<(String, SourceLocation)>,
}

/// A file and a line, displayed as `model.mlir:12`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation {
    /// The file's path.
    pub file: String,
    /// The line, from 1, or 0 if it is not known.
    pub line: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

/// A file that is embedded in an executable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile {
    /// The path by which a [`SourceLocation`] refers to the file.
    pub path: String,
    /// The file's contents.
    pub content: Bytes,
}

impl KernelSource {
    pub(super) fn from_origin(origin: &debug_info::Origin<'_>) -> Option<Self> {
        let known = |&debug_info::Location { file, line, .. }| {
            (!file.is_empty()).then(|| SourceLocation { file: file.into(), line })
        };
        let stages =
            origin.stages.iter().filter_map(|&(name, ref at)| Some((name.into(), known(at)?)));
        (*origin != debug_info::Origin::default()).then(|| Self {
            function: origin.function.into(),
            location: known(&origin.location),
            stages: stages.collect(),
        })
    }
}

/// Converts a file that was parsed from `image`. The result shares the image's bytes.
pub fn source_file(image: &Bytes, file: &debug_info::SourceFile<'_>) -> SourceFile {
    SourceFile { path: file.path.into(), content: image.slice_ref(file.content) }
}
