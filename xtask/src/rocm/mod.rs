//! Tests the AMD drivers on the simulator with a newer ROCm than conda-forge has, from Debian's
//! packages. `docs/testing-amd.md` describes it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Args, ValueEnum};
use trunnion_testkit::{cached_dir, debian};

use crate::env::{self, SOFTWARE_DEVICES, Variables};
use crate::prerequisites::{self, DEBIAN_TOOLS, PYTHON, TEST_TOOLS};
use crate::{Result, root, run, test};

const DRIVERS: [&str; 2] = ["amdgpu", "hip"];

/// The script that runs a command with the unpacked libraries, relative to the checkout.
const ENTER: &str = "xtask/src/rocm/enter.sh";

/// The suite that supplies the libraries which ROCm's packages depend on.
const BASE_SUITE: &str = "forky";

/// The dependencies of ROCm and of its LLVM. No version is pinned here or below, because these
/// suites keep only their latest one.
const DEPENDENCIES: &str = "libc6 libgcc-s1 libstdc++6 libdrm2 libdrm-amdgpu1 libelf1t64 libnuma1 \
    libbsd0 libedit2 libffi8 libmd0 libxml2-16 libz3-4 libzstd1 zlib1g";

#[derive(Args, Debug)]
pub struct Rocm {
    release: Release,
    /// Test only this driver
    #[arg(long, value_parser = DRIVERS)]
    driver: Option<String>,
    /// Simulate only this architecture or configuration, as listed by `cargo xtask env`
    #[arg(long)]
    variant: Option<String>,
    /// Also run the large models
    #[arg(long)]
    slow: bool,
    /// Run this command with that ROCm and the simulator, instead of the tests
    #[arg(last = true, conflicts_with_all = ["driver", "slow"])]
    command: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Release {
    #[value(name = "6.4")]
    Six,
    #[value(name = "7")]
    Seven,
}

impl Rocm {
    pub fn run(self) -> Result {
        prerequisites::check(&[PYTHON, TEST_TOOLS, DEBIAN_TOOLS])?;
        let home = self.release.install()?;
        for library in ["libhsa-runtime64.so", "libamdhip64.so"] {
            eprintln!("using {}", fs::canonicalize(home.join("lib").join(library))?.display());
        }
        if self.command.is_empty() {
            return self.test(&home);
        }
        let mut command = Command::new(root().join(ENTER));
        command.args(&self.command).envs(variables(&home, DRIVERS[0], self.variant.as_deref())?);
        // What the command builds would need the newer C library, so keep it apart.
        run(command.env("CARGO_TARGET_DIR", root().join("target/rocm")))
    }

    /// Runs every selected driver and variant, even after one has failed, and prints a summary.
    fn test(&self, home: &Path) -> Result {
        let is_selected = |name: &str| self.driver.as_ref().is_none_or(|driver| driver == name);
        let mut results = Vec::new();
        for device in SOFTWARE_DEVICES {
            if !DRIVERS.contains(&device.name) || !is_selected(device.name) {
                continue;
            }
            let variants = self.variant.as_deref().map_or(device.variants.to_vec(), |it| vec![it]);
            for variant in variants {
                eprintln!("on {} ({variant}):", device.name);
                let mut tests = test::command_for(device, variant, self.slow);
                tests.envs(variables(home, device.name, Some(variant))?);
                // Cargo builds outside the namespace, so the test programs are the usual ones.
                tests.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", ENTER);
                results.push((format!("{} ({variant})", device.name), run(&mut tests).is_ok()));
            }
        }
        for (name, has_passed) in &results {
            eprintln!("{name}: {}", if *has_passed { "passed" } else { "FAILED" });
        }
        if results.iter().all(|&(_, has_passed)| has_passed) {
            Ok(())
        } else {
            Err("some tests failed".into())
        }
    }
}

impl Release {
    /// Unpacks the release, and returns a directory whose `lib` links to all of its libraries.
    fn install(self) -> Result<PathBuf> {
        let (suite, hip, llvm) = match self {
            Self::Six => (BASE_SUITE, "libamdhip64-6", "libllvm21"),
            Self::Seven => ("experimental", "libamdhip64-7", "libllvm22"),
        };
        let rocm = [hip, "libhsa-runtime64-1", "libamd-comgr3"];
        let dependencies: Vec<_> = DEPENDENCIES.split_whitespace().chain([llvm]).collect();
        let trees = [debian(suite, &rocm)?, debian(BASE_SUITE, &dependencies)?];
        Ok(cached_dir("rocm", &[&rocm[..], &dependencies].concat(), |home| {
            link_libraries(&trees, &home.join("lib"))
                .map_err(|error| format!("{}: {error}", home.display()))
        })?)
    }
}

fn link_libraries(trees: &[PathBuf], lib: &Path) -> std::io::Result<()> {
    fs::create_dir(lib)?;
    for tree in trees {
        for entry in fs::read_dir(tree.join("usr/lib/x86_64-linux-gnu"))? {
            let entry = entry?;
            symlink(entry.path(), lib.join(entry.file_name()))?;
        }
    }
    // IREE's runtime opens the names without a version, which Debian has in other packages.
    for name in ["libhsa-runtime64.so.1", "libamdhip64.so.6", "libamdhip64.so.7"] {
        if lib.join(name).exists() {
            symlink(name, lib.join(name).with_extension(""))?;
        }
    }
    Ok(())
}

/// The variables that enable the simulator, with the ROCm in `home` instead of the pinned one.
fn variables(home: &Path, driver: &str, variant: Option<&str>) -> Result<Variables> {
    let mut variables = env::set_up(driver, variant)?;
    variables.retain(|(name, _)| !["LD_LIBRARY_PATH", "ROCM_PATH"].contains(name));
    variables.push(("ROCM_PATH", home.display().to_string()));
    // With a large BAR, ROCr 6.4 and later write small code objects from the host, and flush them
    // by reading back, which the simulator cannot see. With this limit the GPU copies them all.
    variables.push(("HSA_CO_DMACOPY_SIZE", "0".into()));
    Ok(variables)
}
