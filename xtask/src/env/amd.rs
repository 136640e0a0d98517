//! The real ROCr and HIP over a simulated GPU. `docs/testing-amd.md` describes it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunnion_testkit::{cached_folder, conda, stdout_of};

use super::Variables;
use crate::{Result, cargo, run};

pub const CHIPS: &[&str] = &["gfx1100", "gfx942"];

/// LLVM 22 misreads some of the compiler's code for gfx1100.
const PACKAGES: &[&str] = &["rocr-runtime=6.3.3", "hip-runtime-amd=6.3.3", "libllvm23=23.1.3"];

/// Every name by which one of them may be opened.
const LIBRARIES: &[&str] = &[
    "libhsa-runtime64.so",
    "libhsa-runtime64.so.1",
    "libamdhip64.so",
    "libamdhip64.so.6",
    "libamd_comgr.so.2",
    "libLLVM.so.23.1",
];

const SIMULATOR: &str = "libtrunnion_amd_sim.so";

pub fn set_up(chip: &str) -> Result<Variables> {
    let (home, simulator) = (gather_libraries()?, build_simulator()?);
    Ok(vec![
        ("TRUNNION_AMD_CHIP", chip.into()),
        ("TRUNNION_AMD_SIM_HOME", home.display().to_string()),
        ("LD_LIBRARY_PATH", in_front("LD_LIBRARY_PATH", &home.join("lib"))),
        ("LD_PRELOAD", in_front("LD_PRELOAD", &simulator)),
        ("HSA_ENABLE_SDMA", "0".into()),
        // Each buffer then has pages of its own, so a use after free is a fault.
        ("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1".into()),
        // The conformance suite's slow kernel still takes milliseconds here.
        ("TRUNNION_SPIN_ROUNDS", "100000".into()),
    ])
}

/// The variable's list, with `first` at its front and nowhere else.
fn in_front(variable: &str, first: &Path) -> String {
    let (first, old) = (first.display().to_string(), std::env::var(variable).unwrap_or_default());
    // Cargo puts its own folders in the search path of whatever it runs.
    let own = std::env::current_exe().unwrap_or_default().with_file_name("");
    let is_cargos =
        |entry: &str| Path::new(entry).starts_with(&own) || entry.contains("/toolchains/");
    let others =
        old.split(':').filter(|&entry| !entry.is_empty() && entry != first && !is_cargos(entry));
    [first.as_str()].into_iter().chain(others).collect::<Vec<_>>().join(":")
}

/// A folder whose `lib` has only what the libraries need. The packages bring their own curl, OpenSSL
/// and ncurses too, which would break other programs in the same shell.
fn gather_libraries() -> Result<PathBuf> {
    let installed = conda(PACKAGES)?.join("lib");
    let inputs = [PACKAGES, LIBRARIES].concat();
    Ok(cached_folder("amd-sim", &inputs, |home| {
        let mut ldd = Command::new("ldd");
        let needs =
            stdout_of(ldd.args(LIBRARIES).current_dir(&installed).env_remove("LD_LIBRARY_PATH"));
        let needed = needs.lines().filter_map(|line| Some(line.split_once(" => ")?.0.trim()));
        let mut names: Vec<_> = needed.filter(|name| installed.join(name).exists()).collect();
        names.extend(LIBRARIES);
        names.sort_unstable();
        names.dedup();
        let link =
            |name| std::os::unix::fs::symlink(installed.join(name), home.join("lib").join(name));
        fs::create_dir(home.join("lib"))
            .and_then(|()| names.into_iter().try_for_each(link))
            .map_err(|error| format!("{}: {error}", home.display()))
    })?)
}

/// Returns a copy, since Cargo removes its own for a moment whenever it builds the workspace.
fn build_simulator() -> Result<PathBuf> {
    run(&mut cargo("build --quiet --locked --package trunnion-amd-sim"))?;
    // `cargo xtask` is built with the same profile, into the same folder.
    let built = std::env::current_exe()?.with_file_name(SIMULATOR);
    let copy = built.with_file_name("preload").join(SIMULATOR);
    let draft = copy.with_added_extension(std::process::id().to_string());
    fs::create_dir_all(built.with_file_name("preload"))?;
    fs::copy(&built, &draft).map_err(|error| format!("{}: {error}", built.display()))?;
    fs::rename(draft, &copy)?;
    Ok(copy)
}
