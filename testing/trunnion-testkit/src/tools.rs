//! The pinned Python environment and the programs in it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{TempDir, cache, or_panic, stdout_of, temp_dir, try_stdout_of};

const REQUIREMENTS: &str = include_str!("../scripts/requirements.txt");

/// Where IREE's wheels keep the binaries that their Python entry points wrap.
const NATIVE_DIRS: [&str; 2] = ["iree/_runtime_libs", "iree/compiler/_mlir_libs"];

/// The pip requirement that pins the compiler's release.
pub fn compiler_pin() -> String {
    const START: &str = "iree-base-compiler==";
    let usual = REQUIREMENTS.lines().find_map(|line| line.strip_prefix(START));
    let usual = usual.expect("requirements.txt pins the compiler");
    format!("{START}{}", other_release().as_deref().unwrap_or(usual))
}

/// The compiler release that `TRUNNION_COMPILER_RELEASE` selects in place of the pinned release.
fn other_release() -> Option<String> {
    std::env::var("TRUNNION_COMPILER_RELEASE").ok().filter(|release| !release.is_empty())
}

/// Installs the compiler of [`other_release`], and returns the path of its `iree-compile`.
fn other_compiler(venv: &Path) -> Result<PathBuf, String> {
    let pin = compiler_pin();
    let directory = crate::cached_dir("compiler", &[&pin], |directory| {
        let _ = writeln!(std::io::stderr(), "installing {pin} in {}", directory.display());
        try_stdout_of(pip_install(venv).args([&pin, "--no-deps", "--target"]).arg(directory))
            .map(drop)
    })?;
    Ok(directory.join(NATIVE_DIRS[1]).join("iree-compile"))
}

fn pip_install(venv: &Path) -> Command {
    let mut pip = Command::new(venv.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
    pip
}

/// Installs the pinned tools if they are not there yet, and returns their virtual environment.
///
/// Every function that needs the tools calls this, and panics on failure. Call it directly only to
/// get the failure as a value.
pub fn install() -> Result<&'static Path, String> {
    static VENV: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let venv = VENV.get_or_init(|| {
        let venv = cache::root()?.join(format!("venv-{}", cache::key([REQUIREMENTS])));
        cache::fill_once(&venv, || create(&venv))?;
        if !venv.join("bin/python").exists() {
            return Err(format!(
                "the Python that created {} is gone: delete that directory",
                venv.display()
            ));
        }
        Ok(venv)
    });
    venv.as_deref().map_err(String::clone)
}

fn create(venv: &Path) -> Result<(), String> {
    // Installing is slow, and the test harness would capture a message from `eprintln!`.
    let _ = writeln!(std::io::stderr(), "installing the pinned tools in {}", venv.display());
    let help = |error| {
        format!(
            "{error}\nThe tests need `python3`, 3.11 or later, with its `venv` module, and access \
             to PyPI. On Debian and Ubuntu: apt install python3 python3-venv"
        )
    };
    try_stdout_of(Command::new("python3").args(["-m", "venv"]).arg(venv)).map_err(help)?;
    let requirements = venv.join("requirements.txt");
    fs::write(&requirements, REQUIREMENTS).map_err(cache::at(&requirements))?;
    try_stdout_of(pip_install(venv).arg("-r").arg(requirements)).map(drop).map_err(help)
}

/// A command that runs a pinned program, such as `iree-compile`, `iree-run-module` or `ruff`.
///
/// If the program's wheel has a native binary, the command runs that binary directly, which avoids
/// Python's start-up time.
#[track_caller]
pub fn tool(name: &str) -> Command {
    if let Some(directory) = cache::prebuilt() {
        return Command::new(directory.join(name));
    }
    let venv = or_panic(install());
    if name == "iree-compile" && other_release().is_some() {
        return Command::new(or_panic(other_compiler(venv)));
    }
    let pythons = fs::read_dir(venv.join("lib")).into_iter().flatten().flatten();
    let found = pythons
        .flat_map(|python| NATIVE_DIRS.map(|sub| python.path().join("site-packages").join(sub)))
        .chain([venv.join("bin")])
        .map(|directory| directory.join(name))
        .find(|program| program.is_file());
    Command::new(or_panic(found.ok_or_else(|| format!("no tool {name} in {}", venv.display()))))
}

/// A command that runs a binary of this workspace, or the binary's copy in a pack. Pass a `path`
/// such as `env!("CARGO_BIN_EXE_trunnion")`.
pub fn workspace_binary(path: &str) -> Command {
    match (cache::prebuilt(), Path::new(path).file_name()) {
        (Some(directory), Some(name)) => Command::new(directory.join(name)),
        _ => Command::new(path),
    }
}

/// The pinned Python, which has numpy, onnx, onnxruntime, safetensors, gguf and ml_dtypes.
#[track_caller]
pub fn python() -> Command {
    match cache::prebuilt() {
        Some(_) => Command::new("python3"),
        None => tool("python"),
    }
}

/// Runs `script` in a new temporary directory, and returns the directory with the script's files.
///
/// The script may be indented as a whole. Panics with the traceback if the script fails.
///
/// ```
/// let directory = trunnion_testkit::run_python(
///     "
///     import numpy as np
///     np.arange(3, dtype='u1').tofile('x.bin')
///     ",
/// );
/// assert_eq!(std::fs::read(directory.path().join("x.bin")).unwrap(), [0, 1, 2]);
/// ```
#[track_caller]
pub fn run_python(script: &str) -> TempDir {
    const DEDENT_AND_RUN: &str = "import sys, textwrap; \
        exec(textwrap.dedent(open(sys.argv[1], encoding='utf-8').read()), {'__name__': '__main__'})";
    let source = temp_dir();
    let directory = temp_dir();
    let file = source.path().join("script.py");
    or_panic(fs::write(&file, script).map_err(cache::at(&file)));
    stdout_of(python().args(["-c", DEDENT_AND_RUN]).arg(file).current_dir(&directory));
    directory
}
