//! Installs trunnion outside the checkout in each way that users do, and runs the README's model.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trunnion_testkit::{rust_blocks, temp_dir};

use crate::{Result, cargo, cargo_package, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The packages that the CLI and a user's crate depend on.
const CRATES: [&str; 9] = [
    "trunnion",
    "trunnion-cli",
    "trunnion-compile",
    "trunnion-drivers",
    "trunnion-formats",
    "trunnion-hal",
    "trunnion-rewrite",
    "trunnion-sys",
    "trunnion-vm",
];

const CLI: &str = "run models/digits/digits.vmfb --input=@models/digits/seven.npy \
    --expected_output=@models/digits/seven.expected.npy";

/// Appended to the README's Rust example, to check its result.
const RUST_CHECK: &str = "assert!((scores[7] - 0.93).abs() < 0.01, \"{scores:?}\");";

const PYTHON: &str = "
import numpy, trunnion
model = trunnion.load('models/digits/digits.vmfb')
scores = numpy.from_dlpack(model.main(numpy.load('models/digits/seven.npy')), device='cpu')
numpy.testing.assert_allclose(scores, numpy.load('models/digits/seven.expected.npy'), atol=1e-4)
print(trunnion.__file__, 'reads a', scores.argmax())";

/// A directory outside the checkout, which starts with only the sample model.
struct Sandbox<'a> {
    directory: &'a Path,
    /// Cargo's target directory, which all the builds share.
    target: PathBuf,
    is_optimised: bool,
}

pub fn check(is_optimised: bool) -> Result {
    let scratch = temp_dir();
    let directory = scratch.path();
    let target =
        std::env::var_os("CARGO_TARGET_DIR").map_or(directory.join("target"), PathBuf::from);
    let sandbox = Sandbox { directory, target: std::path::absolute(target)?, is_optimised };
    fs::create_dir(directory.join("models"))?;
    run(sandbox.command("cp").arg("-R").arg(root().join("models/digits")).arg("models"))?;
    sandbox.check_packages()?;
    sandbox.check_git()?;
    eprintln!("The binary, a new crate and the wheel ran the model, from packages and from git.");
    Ok(())
}

impl Sandbox<'_> {
    /// Installs from packages of the working tree, as they would be published.
    fn check_packages(&self) -> Result {
        run(cargo_package().arg("--target-dir").arg(&self.target))?;
        // Cargo uses the unpacked packages instead of the registry's.
        let mut patches = String::from("[patch.crates-io]\n");
        for name in CRATES {
            let package = self.target.join(format!("package/{name}-{VERSION}.crate"));
            run(self.command("tar").arg("-xzf").arg(package))?;
            patches += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
        }
        let config = self.directory.join(".cargo/config.toml");
        fs::create_dir(self.directory.join(".cargo"))?;
        fs::write(&config, patches)?;
        self.check_binary("package", &["--path", &format!("trunnion-cli-{VERSION}")])?;
        self.check_new_crate("package", &format!("\"={VERSION}\""))?;
        fs::remove_file(config)?;

        let builder = self.environment("builder")?;
        run(self.pip(&builder, "install").arg("build"))?;
        let mut build = self.command(builder);
        run(build.args(["-m", "build", "--sdist", "--outdir=sdist"]).arg(root()))?;
        let python = self.environment("package")?;
        let mut wheel = self.pip(&python, "wheel");
        run(wheel.args(["--no-deps", "--wheel-dir=wheel"]).arg(self.only_file_in("sdist")?))?;
        run(self.pip(&python, "install").arg(self.only_file_in("wheel")?))?;
        run(self.command(python).args(["-c", PYTHON]))
    }

    /// Installs from the git URL of the commit that is checked out.
    fn check_git(&self) -> Result {
        let mut head = Command::new("git");
        head.args(["rev-parse", "HEAD"]).current_dir(root()).stderr(Stdio::inherit());
        let head = String::from_utf8(head.output()?.stdout)?;
        let head = head.trim();
        let url = format!("file://{}", root().display());
        self.check_binary("git", &["--git", &url, "--rev", head, "trunnion-cli"])?;
        self.check_new_crate("git", &format!("{{ git = {url:?}, rev = {head:?} }}"))?;

        let python = self.environment("git")?;
        run(self.pip(&python, "install").arg(format!("git+{url}@{head}")))?;
        run(self.command(python).args(["-c", PYTHON]))
    }

    fn check_binary(&self, name: &str, source: &[&str]) -> Result {
        let installed = self.directory.join(format!("binary-{name}"));
        run(self.cargo("install").args(source).arg("--root").arg(&installed))?;
        run(self.command(installed.join("bin/trunnion")).args(CLI.split_whitespace()))
    }

    fn check_new_crate(&self, name: &str, dependency: &str) -> Result {
        let readme = fs::read_to_string(root().join("README.md"))?;
        let (_, code) = rust_blocks(&readme).next().ok_or("the README has no Rust example")?;
        let main = format!(
            "fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{code}{RUST_CHECK}\nOk(())\n}}\n"
        );
        let manifest = format!(
            "[package]\nname = \"user\"\nedition = \"2024\"\n[dependencies]\ntrunnion = {dependency}\n"
        );
        let user = self.directory.join(format!("crate-{name}"));
        fs::create_dir_all(user.join("src"))?;
        fs::write(user.join("src/main.rs"), main)?;
        fs::write(user.join("Cargo.toml"), manifest)?;
        run(self.cargo("run").arg("--manifest-path").arg(user.join("Cargo.toml")))
    }

    /// Creates a virtual environment, and returns the path of its Python.
    fn environment(&self, name: &str) -> Result<PathBuf> {
        let environment = self.directory.join(format!("python-{name}"));
        run(self.command("python3").args(["-m", "venv"]).arg(&environment))?;
        Ok(environment.join("bin/python"))
    }

    fn only_file_in(&self, directory: &str) -> Result<PathBuf> {
        let file = fs::read_dir(self.directory.join(directory))?.next();
        Ok(file.ok_or_else(|| format!("no {directory} was built"))??.path())
    }

    fn pip(&self, python: &Path, action: &str) -> Command {
        let mut pip = self.command(python);
        pip.args(["-m", "pip", action, "--quiet", "--disable-pip-version-check"]);
        pip.env("MATURIN_PEP517_ARGS", self.profile());
        pip
    }

    fn cargo(&self, action: &str) -> Command {
        let mut cargo = self.command(cargo(action).get_program());
        cargo.args([action, self.profile()]);
        cargo
    }

    fn profile(&self) -> &'static str {
        if self.is_optimised { "--profile=release" } else { "--profile=dev" }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.directory).env("CARGO_TARGET_DIR", &self.target);
        command
    }
}
