//! Sends each result where its `--output` says.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use trunnion::{Signature, Value};
use trunnion_formats::npy;

use crate::console::counted;
use crate::results::{print, to_array};
use crate::staging::Staging;
use crate::values::as_path;

/// One destination for each result, or none at all.
pub struct Outputs {
    destinations: Vec<Destination>,
    max_elements: usize,
}

enum Destination {
    Nowhere,
    Printed,
    File { path: PathBuf, appends: bool },
}

impl Outputs {
    pub fn parse(specs: &[OsString], function: &Signature, max_elements: usize) -> Result<Self> {
        ensure!(
            specs.is_empty() || specs.len() == function.outputs().len(),
            "{function} has {}, not {}; give one --output for each, and an empty one (--output=) \
             for a result that you do not want",
            counted(function.outputs().len(), "result"),
            specs.len()
        );
        let destinations = specs.iter().map(|spec| Destination::parse(spec));
        Ok(Self { destinations: destinations.collect::<Result<_>>()?, max_elements })
    }

    /// No file changes unless all could be written.
    pub fn send(&self, results: &[Value], printed: &mut dyn Write) -> Result<()> {
        let mut staging = Staging::default();
        for (index, (destination, result)) in self.destinations.iter().zip(results).enumerate() {
            match destination {
                Destination::Nowhere => {}
                Destination::Printed => {
                    print(result, self.max_elements, printed)?;
                    printed.flush()?;
                }
                Destination::File { path, appends } => save(result, path, *appends, &mut staging)
                    .with_context(|| {
                    format!("cannot write result {index} to {}", path.display())
                })?,
            }
        }
        staging.commit()
    }
}

impl Destination {
    fn parse(spec: &OsStr) -> Result<Self> {
        let (path, appends) = match (spec.as_bytes(), file_of(spec)) {
            (b"", _) => return Ok(Self::Nowhere),
            (b"-", _) => return Ok(Self::Printed),
            (_, Some(file)) => file,
            _ => bail!(
                "--output={} names no destination; write @FILE to save, +FILE to append, - to \
                 print, or nothing to drop the result",
                spec.display()
            ),
        };
        let name = path.display();
        ensure!(
            path.extension() != Some("npz".as_ref()),
            "cannot write {name}: results are saved as .npy, or raw under any other name but .npz"
        );
        check_destination(path)?;
        Ok(Self::File { path: path.into(), appends })
    }
}

/// The file of `@FILE` or `+FILE`, and whether it is appended to.
pub fn file_of(spec: &OsStr) -> Option<(&Path, bool)> {
    match spec.as_bytes() {
        [mark @ (b'@' | b'+'), path @ ..] if !path.is_empty() => {
            Some((as_path(path), *mark == b'+'))
        }
        _ => None,
    }
}

/// Tells now, and not after a long run, that a file cannot be written there.
pub fn check_destination(path: &Path) -> Result<()> {
    let (name, is_folder) = (path.display(), path.as_os_str().as_bytes().ends_with(b"/"));
    ensure!(!is_folder && !path.is_dir(), "{name} is a folder; name a file in it");
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        ensure!(folder.is_dir(), "cannot write {name}: there is no folder {}", folder.display());
    }
    Ok(())
}

fn save(result: &Value, path: &Path, appends: bool, staging: &mut Staging) -> Result<()> {
    let array = to_array(result)?;
    let parts = if path.as_os_str().as_bytes().ends_with(b".npy") {
        npy::encode(&array)?.into()
    } else {
        vec![array.data().clone()]
    };
    Ok(staging.open(path, appends)?.push(&parts)?)
}
