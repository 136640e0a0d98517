//! Vendors' libraries and compilers, from conda-forge.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::{cache, try_stdout_of};

/// Installs pinned packages, such as `rocr-runtime=6.3.3`, unless they are cached, and returns the
/// folder that holds their `bin`, `lib` and `include`.
pub fn conda(packages: &[&str]) -> Result<PathBuf, String> {
    let prefix = "prefix";
    let folder = cached_folder("conda", packages, |folder| {
        // The test harness would hold back what `eprintln!` says, and this takes a while.
        let _ = writeln!(std::io::stderr(), "installing {}", packages.join(", "));
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]);
        create.arg("--prefix").arg(folder.join(prefix)).args(packages);
        try_stdout_of(&mut create).map(drop).map_err(|error| {
            format!("{error}\nThe software GPUs need `micromamba`, and a way to reach conda-forge.")
        })
    })?;
    Ok(folder.join(prefix))
}

/// A folder in the cache that `fill` builds once for each set of `inputs`.
pub fn cached_folder(
    name: &str,
    inputs: &[&str],
    fill: impl FnOnce(&std::path::Path) -> Result<(), String>,
) -> Result<PathBuf, String> {
    let folder = cache::root()?.join(format!("{name}-{}", cache::key(inputs.iter().copied())));
    cache::fill_once(&folder, || fill(&folder))?;
    Ok(folder)
}
