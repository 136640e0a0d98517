//! The programs in `scripts/workloads`, built on demand.

use std::fs;
use std::path::PathBuf;

use crate::{Target, cache, or_panic, python, stdout_of};

/// The names that [`workload`] accepts. `scripts/workloads/__init__.py` describes each workload.
pub const WORKLOADS: [&str; 8] = [
    "add",
    "chain",
    "fan",
    "decode",
    "minilm",
    "minilm_embedded",
    "minilm_dynamic",
    "minilm_dynamic_batch",
];

macro_rules! scripts {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../scripts/", $path)))),*]
    };
}

/// The path and contents of every script that a workload's files depend on.
const SCRIPTS: &[(&str, &str)] = scripts![
    "requirements.txt",
    "targets.txt",
    "toolchain.py",
    "workloads/__init__.py",
    "workloads/__main__.py",
    "workloads/decode.py",
    "workloads/minilm.py",
    "workloads/synthetic.py",
    "workloads/workload.py",
];

/// A compiled program, with inputs and the result that numpy or onnxruntime computes for them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// A file with `--module`, `--function`, `--parameters` and `--input`, with absolute paths.
    pub flagfile: PathBuf,
    /// The expected result, as `.npy`.
    pub expected: PathBuf,
    /// `--expected_output` and its tolerance.
    pub check_flags: Vec<String>,
}

/// Builds the workload `name` unless it is cached. The first use of MiniLM downloads it.
#[track_caller]
pub fn workload(name: &str, target: Target) -> Workload {
    assert!(has_workload(name, target), "there is no workload {name} for {target:?} here");
    let flagfile = flagfile(name, target);
    if !flagfile.exists() {
        let directory = or_panic(workload_dir());
        let scripts = directory.join("scripts");
        or_panic(cache::fill_once(&scripts, || {
            let write = |&(path, text): &(&str, &str)| fs::write(scripts.join(path), text);
            fs::create_dir(scripts.join("workloads"))
                .and_then(|()| SCRIPTS.iter().try_for_each(write))
                .map_err(cache::at(&scripts))
        }));
        let args = ["-m", "workloads", "--only", name, "--target", target.name(), "--cache-dir"];
        stdout_of(python().args(args).arg(directory).current_dir(scripts));
    }
    let check = flagfile.with_extension("check");
    let check = or_panic(fs::read_to_string(&check).map_err(cache::at(&check)));
    Workload {
        expected: flagfile.with_extension("expected.npy"),
        check_flags: check.lines().map(str::to_owned).collect(),
        flagfile,
    }
}

/// Whether [`workload`] can provide `name` for `target`. A pack contains only some workloads.
#[track_caller]
pub fn has_workload(name: &str, target: Target) -> bool {
    WORKLOADS.contains(&name) && (cache::prebuilt().is_none() || flagfile(name, target).exists())
}

/// The directory that caches workloads. Its name is a hash of the scripts that build them.
pub fn workload_dir() -> Result<PathBuf, String> {
    if let Some(directory) = cache::prebuilt() {
        return Ok(directory.join("workloads"));
    }
    let key = cache::key(SCRIPTS.iter().map(|&(_, text)| text));
    Ok(cache::root()?.join(format!("workloads-{key}")))
}

/// The directory in which `scripts/suites` caches compiled modules. This is an error in a pack,
/// which has no compiler.
pub fn suite_dir() -> Result<PathBuf, String> {
    match cache::prebuilt() {
        Some(_) => Err("this test needs the compiler, which a pack lacks".into()),
        None => crate::cached_dir("suites", &[], |_| Ok(())),
    }
}

#[track_caller]
fn flagfile(name: &str, target: Target) -> PathBuf {
    or_panic(workload_dir()).join(target.name()).join(format!("{name}.flags"))
}
