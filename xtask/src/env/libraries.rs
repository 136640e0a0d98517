//! Builds and arranges the shared libraries of a software GPU, so that programs can load them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunnion_testkit::{cached_dir, conda, stdout_of};

use crate::{Result, cargo, run};

/// The colon-separated list in `variable`, with `first` moved or added to its front.
pub fn prepend(variable: &str, first: &Path) -> String {
    let first = first.display().to_string();
    let old = std::env::var(variable).unwrap_or_default();
    // Cargo adds its build and toolchain directories when it runs xtask. A shell does not need
    // them.
    let build_dir = std::env::current_exe().unwrap_or_default().with_file_name("");
    let is_from_cargo =
        |entry: &str| Path::new(entry).starts_with(&build_dir) || entry.contains("/toolchains/");
    let others = old
        .split(':')
        .filter(|&entry| !entry.is_empty() && entry != first && !is_from_cargo(entry));
    [first.as_str()].into_iter().chain(others).collect::<Vec<_>>().join(":")
}

/// Installs `packages`, and returns a directory whose `lib` links to only `libraries` and their
/// dependencies. The packages also contain curl, OpenSSL and ncurses, which would break other
/// programs in the same shell.
pub fn link_libraries(name: &str, packages: &[&str], libraries: &[&str]) -> Result<PathBuf> {
    let installed = conda(packages)?.join("lib");
    let inputs = [packages, libraries].concat();
    Ok(cached_dir(name, &inputs, |home| {
        let mut ldd = Command::new("ldd");
        let needs =
            stdout_of(ldd.args(libraries).current_dir(&installed).env_remove("LD_LIBRARY_PATH"));
        let needed = needs.lines().filter_map(|line| Some(line.split_once(" => ")?.0.trim()));
        let mut names: Vec<_> = needed.filter(|name| installed.join(name).exists()).collect();
        names.extend(libraries);
        names.sort_unstable();
        names.dedup();
        let link =
            |name| std::os::unix::fs::symlink(installed.join(name), home.join("lib").join(name));
        fs::create_dir(home.join("lib"))
            .and_then(|()| names.into_iter().try_for_each(link))
            .map_err(|error| format!("{}: {error}", home.display()))
    })?)
}

/// Builds a shared library of this workspace, and returns the path of a copy. Cargo briefly removes
/// the original whenever it builds the workspace.
pub fn build(package: &str) -> Result<PathBuf> {
    run(&mut cargo(&format!("build --quiet --locked --package {package}")))?;
    let file = format!("lib{}.so", package.replace('-', "_"));
    // xtask is built with the same profile as the library, and so into the same directory.
    let built = std::env::current_exe()?.with_file_name(&file);
    let copy = built.with_file_name("preload").join(&file);
    let draft = copy.with_added_extension(std::process::id().to_string());
    fs::create_dir_all(built.with_file_name("preload"))?;
    fs::copy(&built, &draft).map_err(|error| format!("{}: {error}", built.display()))?;
    fs::rename(draft, &copy)?;
    Ok(copy)
}
