//! Detects that a mapped module or weights file was written during a run.

use std::fs::{self, Metadata};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::flags::{CallFlags, FileMode};
use crate::load::split_scope;
use crate::overwrite::identity;

/// Each file that a call maps, as it was before it was opened.
pub struct MappedFiles<'a>(Vec<(&'a Path, Metadata)>);

impl<'a> MappedFiles<'a> {
    pub fn of(flags: &'a CallFlags) -> Self {
        let is_mapped = |mode| mode == Some(FileMode::Mmap);
        let modules = flags.modules.paths().filter(|_| is_mapped(flags.modules.module_mode));
        let weights =
            flags.model.parameters.iter().filter(|_| is_mapped(flags.model.parameter_mode));
        let paths = modules.map(AsRef::as_ref).chain(weights.map(|spec| split_scope(spec).1));
        let before = |path| Some((path, fs::metadata(path).ok().filter(Metadata::is_file)?));
        Self(paths.filter_map(before).collect())
    }

    /// A file that was removed, or replaced by another, has not changed for its mapping.
    pub fn check_unchanged(&self) -> Result<()> {
        let version = |file: &Metadata| (file.len(), file.modified().ok());
        for (path, before) in &self.0 {
            let now = fs::metadata(path).ok().filter(|now| identity(now) == identity(before));
            ensure!(
                now.is_none_or(|now| version(&now) == version(before)),
                "{} was written during the run, so the results may be wrong; to allow that, use \
                 --module_mode=preload and --parameter_mode=preload",
                path.display()
            );
        }
        Ok(())
    }
}
