//! Checks for the programs that a task needs, so that a missing one is reported before any build.

use std::process::{Command, Stdio};

use crate::{Result, cargo};

/// A program that the tasks cannot install by themselves.
pub struct Prerequisite {
    name: &'static str,
    /// A command that succeeds only if the program is usable.
    probe: fn() -> Command,
    how_to_install: &'static str,
}

pub const LINTERS: &[Prerequisite] = &[
    Prerequisite {
        name: "rustfmt",
        probe: || cargo("fmt --version"),
        how_to_install: "rustup component add rustfmt",
    },
    Prerequisite {
        name: "clippy",
        probe: || cargo("clippy --version"),
        how_to_install: "rustup component add clippy",
    },
];

/// Debian packages `ensurepip`, which `venv` needs, separately from Python.
pub const PYTHON: &[Prerequisite] = &[Prerequisite {
    name: "python3, version 3.11 or later, with its venv module",
    probe: || {
        command("python3", &["-c", "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"])
    },
    how_to_install: "on Debian 12 or Ubuntu 24.04, apt install python3 python3-venv",
}];

pub const TEST_TOOLS: &[Prerequisite] = &[
    Prerequisite {
        name: "micromamba, which installs the software GPUs from conda-forge",
        probe: || command("micromamba", &["--version"]),
        how_to_install: "get it from github.com/mamba-org/micromamba-releases, and put it on PATH",
    },
    Prerequisite {
        name: "a C and C++ compiler, for the tests of the C API",
        probe: || command("cc", &["-x", "c++", "-fsyntax-only", "/dev/null"]),
        how_to_install: "on Debian or Ubuntu, apt install g++",
    },
    Prerequisite {
        name: "bash, for the wrapper that caches the compiler's output",
        probe: || command("bash", &["-c", "true"]),
        how_to_install: "on Debian or Ubuntu, apt install bash",
    },
];

pub const DEBIAN_TOOLS: &[Prerequisite] = &[
    Prerequisite {
        name: "apt-get, which downloads Debian's packages",
        probe: || command("apt-get", &["--version"]),
        how_to_install: "use Debian 12 or later, or a container of it",
    },
    Prerequisite {
        name: "unshare, and permission to create a user namespace",
        probe: || command("unshare", &["--map-root-user", "--mount", "true"]),
        how_to_install: "apt install util-linux; a container must also allow user namespaces",
    },
];

/// Returns an error that lists every missing prerequisite, and how to install it.
pub fn check(groups: &[&[Prerequisite]]) -> Result {
    let missing: String = (groups.iter().copied().flatten())
        .filter(|prerequisite| !prerequisite.is_installed())
        .map(|missing| format!("\n  {}\n    {}", missing.name, missing.how_to_install))
        .collect();
    if missing.is_empty() { Ok(()) } else { Err(format!("install these first:{missing}").into()) }
}

impl Prerequisite {
    fn is_installed(&self) -> bool {
        let status = (self.probe)().stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    }
}

fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}
