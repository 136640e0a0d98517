//! Prints, saves or discards each result, as its `--output` flag specifies.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use trunnion::{Signature, Value};
use trunnion_formats::npy;

use crate::console::pluralize;
use crate::results::{print, to_array};
use crate::staging::Staging;
use crate::values::as_path;

/// One destination for each result. There are no destinations if `--output` was not given.
pub struct Outputs {
    destinations: Vec<Destination>,
    max_elements: usize,
}

enum Destination {
    Discarded,
    Printed,
    File { path: PathBuf, appends: bool },
}

impl Outputs {
    pub fn parse(specs: &[OsString], function: &Signature, max_elements: usize) -> Result<Self> {
        ensure!(
            specs.is_empty() || specs.len() == function.outputs().len(),
            "{function} has {}, not {}; pass one --output for each result, and an empty --output= \
             to discard a result",
            pluralize(function.outputs().len(), "result"),
            specs.len()
        );
        let destinations = specs.iter().map(|spec| Destination::parse(spec));
        Ok(Self { destinations: destinations.collect::<Result<_>>()?, max_elements })
    }

    /// Sends each result to its destination. No file changes unless all files can be written.
    pub fn send(&self, results: &[Value], printed: &mut dyn Write) -> Result<()> {
        let mut staging = Staging::default();
        for (index, (destination, result)) in self.destinations.iter().zip(results).enumerate() {
            match destination {
                Destination::Discarded => {}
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
            (b"", _) => return Ok(Self::Discarded),
            (b"-", _) => return Ok(Self::Printed),
            (_, Some(file)) => file,
            _ => bail!(
                "--output={} is not a valid destination; write @FILE to save, +FILE to append, - \
                 to print, or an empty value to discard the result",
                spec.display()
            ),
        };
        let name = path.display();
        ensure!(
            path.extension() != Some("npz".as_ref()),
            "cannot write {name}: .npz output is not supported; use .npy, or any other extension \
             for raw bytes"
        );
        check_destination(path)?;
        Ok(Self::File { path: path.into(), appends })
    }
}

/// Returns the path in `@FILE` or `+FILE`, and whether to append to the file.
pub fn file_of(spec: &OsStr) -> Option<(&Path, bool)> {
    match spec.as_bytes() {
        [mark @ (b'@' | b'+'), path @ ..] if !path.is_empty() => {
            Some((as_path(path), *mark == b'+'))
        }
        _ => None,
    }
}

/// Rejects a path that is a directory or whose directory is missing, so that the mistake is
/// reported before a long run.
pub fn check_destination(path: &Path) -> Result<()> {
    let name = path.display();
    let ends_with_slash = path.as_os_str().as_bytes().ends_with(b"/");
    ensure!(!ends_with_slash && !path.is_dir(), "{name} is a directory; name a file in it");
    if let Some(directory) = path.parent().filter(|directory| !directory.as_os_str().is_empty()) {
        ensure!(
            directory.is_dir(),
            "cannot write {name}: there is no directory {}",
            directory.display()
        );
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
