//! Runs IREE's programs as child processes, so that their crashes become errors.

mod locate;
mod process;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use crate::Result;
use crate::diagnostics::{by_node, shortened, unknown_processor};
use crate::error::{ensure, error};

/// The pip requirement for the compiler release whose modules trunnion runs.
const REQUIREMENT: &str = "iree-base-compiler==3.14.0";

/// A callback that receives a description of each stage of a compilation as the stage starts.
#[derive(Clone)]
pub struct StageReporter(pub Arc<dyn Fn(&'static str) + Send + Sync>);

impl fmt::Debug for StageReporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StageReporter")
    }
}

/// An installation of IREE's compiler, and the warnings of its programs. Clones share the warnings.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// The directory that holds IREE's programs. If `None`, they are found on `PATH`.
    pub directory: Option<PathBuf>,
    /// Setting this flag kills the running program, and makes the compilation fail.
    pub cancel_flag: Option<Arc<AtomicBool>>,
    /// Receives the stages of a compilation.
    pub stage_reporter: Option<StageReporter>,
    warnings: Arc<Mutex<Vec<String>>>,
    /// Whether the MLIR was generated from an ONNX model, so that messages should name its nodes.
    pub(crate) names_nodes: bool,
}

impl Tools {
    /// Returns a clone with a separate, empty list of warnings.
    pub(crate) fn without_warnings(&self) -> Self {
        Self { warnings: Arc::default(), ..self.clone() }
    }

    /// Whether the compiler itself failed and was not cancelled, so that different input may
    /// succeed.
    pub(crate) fn may_retry(&self, failure: &crate::Error) -> bool {
        failure.kind() == crate::ErrorKind::Failed && !self.is_cancelled()
    }

    /// Whether the [`cancel_flag`](Self::cancel_flag) is set.
    pub fn is_cancelled(&self) -> bool {
        self.cancel_flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Reports the start of a stage to the [`stage_reporter`](Self::stage_reporter).
    pub fn report(&self, stage: &'static str) {
        if let Some(StageReporter(report)) = &self.stage_reporter {
            report(stage);
        }
    }

    /// Returns the file that runs as `iree-compile`, or its bare name if no such file exists.
    pub fn compiler_path(&self) -> PathBuf {
        locate::program(self.directory.as_deref(), "iree-compile")
    }

    /// Returns what `iree-compile --version` prints.
    pub fn compiler_version(&self) -> Result<Vec<u8>> {
        self.without_warnings().run("iree-compile", &["--version".as_ref()], &[])
    }

    /// Adds a warning for the user.
    pub(crate) fn warn(&self, message: String) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(message);
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `iree-compile` and returns its output. Empty output is an error.
    pub(crate) fn run_compiler(&self, arguments: Vec<&OsStr>, input: &[u8]) -> Result<Vec<u8>> {
        let arguments = [vec!["--mlir-print-op-on-diagnostic=false".as_ref()], arguments].concat();
        let output = self.run("iree-compile", &arguments, input)?;
        ensure!(
            !output.is_empty(),
            InvalidArgument,
            "the compiler produces no module with these flags"
        );
        Ok(output)
    }

    /// Runs one of IREE's programs, and returns its stdout. If the program succeeds, anything on
    /// its stderr becomes a warning.
    pub(crate) fn run(&self, program: &str, arguments: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new(locate::program(self.directory.as_deref(), program));
        command.args(arguments);
        // A killed linker cannot remove its temporary files, so a cancellable run gets a temporary
        // directory that this function removes.
        let scratch = self.cancel_flag.as_ref().and_then(|_| tempfile::tempdir().ok());
        command.envs(scratch.as_ref().map(|directory| ("TMPDIR", directory.path())));

        let output = process::run(command, input, self.cancel_flag.as_deref());
        let output = output.map_err(|cause| match (cause.kind(), &self.directory) {
            (io::ErrorKind::NotFound, Some(directory)) => {
                not_installed(&format!("{program} is not in {}", directory.display()))
            }
            (io::ErrorKind::NotFound, None) => not_installed(&format!("{program} is not on PATH")),
            _ => error!(Io, "cannot run {program}: {cause}"),
        })?;
        let output = output.ok_or_else(|| error!(Failed, "the compilation was cancelled"))?;

        let stderr = String::from_utf8_lossy(&output.stderr);
        let condensed = self.names_nodes.then(|| by_node(&stderr));
        let message = shortened(condensed.as_deref().unwrap_or(&stderr).trim_start());
        if output.status.success() {
            if !message.is_empty() {
                self.warn(message);
            }
            return Ok(output.stdout);
        }
        if let Some(reason) = unknown_processor(&stderr) {
            return Err(error!(InvalidArgument, "{reason}"));
        }
        Err(error!(Failed, "{program} failed ({}):\n{message}", output.status)
            .with_log(format!("{program} {arguments:?}\n{stderr}")))
    }
}

fn not_installed(reason: &str) -> crate::Error {
    error!(Unavailable, "{reason}; install IREE's compiler with: pip install '{REQUIREMENT}'")
}
