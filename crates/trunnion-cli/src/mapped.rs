//! Detects that a mapped module or weights file was written during a run.

use std::fs::{self, Metadata};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use trunnion_formats::source::is_onnx;

use crate::flags::{CallFlags, FileMode};
use crate::load::weights_files;
use crate::overwrite::file_id;

/// The path of each file that a run maps, and the file's metadata from before it was opened.
pub struct MappedFiles(Vec<(PathBuf, Metadata)>);

impl MappedFiles {
    pub fn of(flags: &CallFlags) -> Self {
        let is_mapped = |mode| mode == Some(FileMode::Mmap);
        let modules = flags.modules.paths().filter(|_| is_mapped(flags.modules.module_mode));
        let weights = weights_files(&flags.model).into_iter();
        let weights = weights.filter(|_| is_mapped(flags.model.parameter_mode));
        let paths = modules.filter(|path| !is_onnx(path)).cloned().chain(weights);
        let before = |path| {
            let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
            Some((path, metadata))
        };
        Self(paths.filter_map(before).collect())
    }

    /// Fails if a file was modified in place. Removing a file or renaming another over it is
    /// harmless, because the mapping keeps the original contents.
    pub fn check_unchanged(&self) -> Result<()> {
        let version = |file: &Metadata| (file.len(), file.modified().ok());
        for (path, before) in &self.0 {
            let now = fs::metadata(path).ok().filter(|now| file_id(now) == file_id(before));
            ensure!(
                now.is_none_or(|now| version(&now) == version(before)),
                "{} was written during the run, so the results may be wrong; to allow changes to \
                 the file, use --module_mode=preload and --parameter_mode=preload",
                path.display()
            );
        }
        Ok(())
    }
}
