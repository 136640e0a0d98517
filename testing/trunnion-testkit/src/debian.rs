//! Debian's packages, unpacked into the cache. This needs Debian's `apt`, but not root access.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{cache, cached_dir, try_stdout_of};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks packages of a `suite`, such as `bookworm`, without their dependencies, unless they are
/// cached. Returns the directory that holds their `usr`.
pub fn debian(suite: &str, packages: &[&str]) -> Result<PathBuf, String> {
    cached_dir("debian", packages, |directory| {
        // Downloading is slow, and the test harness would capture a message from `eprintln!`.
        let _ = writeln!(std::io::stderr(), "unpacking {}", packages.join(", "));
        unpack(suite, packages, directory).map_err(|error| {
            format!("{error}\nThis needs Debian's `apt-get`, and these packages in {suite}.")
        })
    })
}

fn unpack(suite: &str, packages: &[&str], directory: &Path) -> Result<(), String> {
    let scratch = tempfile::tempdir_in(directory).map_err(cache::at(directory))?;
    let state = scratch.path();
    let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
    fs::write(state.join("sources.list"), source)
        .and_then(|()| fs::create_dir_all(state.join("lists/partial")))
        .and_then(|()| fs::create_dir(state.join("debs")))
        .map_err(cache::at(state))?;
    // With its own sources, lists and cache, apt does not touch the system's state.
    let paths = [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "none"),
        ("State::Lists", "lists"),
        ("Cache", "cache"),
    ];
    let apt = |task: &str| {
        let mut apt = Command::new("apt-get");
        for (option, name) in paths {
            apt.arg(format!("-oDir::{option}={}", state.join(name).display()));
        }
        apt.args(["--quiet", task]).current_dir(state.join("debs"));
        apt
    };
    try_stdout_of(apt("update").arg("-oAcquire::IndexTargets::deb::DEP-11::DefaultEnabled=false"))?;
    try_stdout_of(apt("download").args(packages))?;
    for deb in fs::read_dir(state.join("debs")).map_err(cache::at(state))?.flatten() {
        try_stdout_of(Command::new("dpkg-deb").arg("--extract").arg(deb.path()).arg(directory))?;
    }
    Ok(())
}

/// The URL of the Debian mirror that this machine uses.
fn mirror() -> Result<String, String> {
    let mut sources = Command::new("apt-get");
    sources.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
    let first = try_stdout_of(&mut sources)?.lines().next().map(str::to_owned);
    first.ok_or_else(|| "apt knows no mirror of Debian: run `apt-get update`".into())
}
