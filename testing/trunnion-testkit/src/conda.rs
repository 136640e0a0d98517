//! Vendors' libraries and compilers, from conda-forge.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::{cache, try_stdout_of};

/// Installs pinned packages, such as `rocr-runtime=6.3.3`, unless they are cached, and returns the
/// directory that holds their `bin`, `lib` and `include`.
pub fn conda(packages: &[&str]) -> Result<PathBuf, String> {
    let prefix = "prefix";
    let directory = cached_dir("conda", packages, |directory| {
        // Installing is slow, and the test harness would capture a message from `eprintln!`.
        let _ = writeln!(std::io::stderr(), "installing {}", packages.join(", "));
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]);
        create.arg("--prefix").arg(directory.join(prefix)).args(packages);
        try_stdout_of(&mut create).map(drop).map_err(|error| {
            format!("{error}\nThe software GPUs need `micromamba`, and access to conda-forge.")
        })
    })?;
    Ok(directory.join(prefix))
}

/// Returns a directory in the cache, which `fill` populates once for each distinct list of
/// `inputs`.
pub fn cached_dir(
    name: &str,
    inputs: &[&str],
    fill: impl FnOnce(&std::path::Path) -> Result<(), String>,
) -> Result<PathBuf, String> {
    let directory = cache::root()?.join(format!("{name}-{}", cache::key(inputs.iter().copied())));
    cache::fill_once(&directory, || fill(&directory))?;
    Ok(directory)
}
