//! Where the compiler says that its kernels came from.

use std::fmt;

use bytes::Bytes;
use trunnion_formats::debug_info;

/// The origin of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelSource {
    /// The name of its function.
    pub function: String,
    /// Where that is in the model's source.
    pub location: Option<SourceLocation>,
    /// Where it is in the text of each named stage of compilation, which is a [`SourceFile`].
    pub stages: Vec<(String, SourceLocation)>,
}

/// A line of a file. It prints as `model.mlir:12`.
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
    /// What a [`SourceLocation`] calls it.
    pub path: String,
    /// Its bytes.
    pub content: Bytes,
}

impl KernelSource {
    pub(super) fn of(origin: &debug_info::Origin<'_>) -> Option<Self> {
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

/// A file that was read from `image`, whose bytes it shares.
pub fn source_file(image: &Bytes, file: &debug_info::SourceFile<'_>) -> SourceFile {
    SourceFile { path: file.path.into(), content: image.slice_ref(file.content) }
}
