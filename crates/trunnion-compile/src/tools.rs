//! Runs IREE's programs as child processes, so that their crashes become errors.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::Result;
use crate::error::error;

/// What to ask pip for: the release whose modules we run.
const REQUIREMENT: &str = "iree-base-compiler[onnx]==3.14.0";

/// A message may quote a whole program, weights and all.
const MAX_MESSAGE_LINES: usize = 30;
const MAX_LINE_CHARACTERS: usize = 300;

/// An installation of IREE's compiler.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// The directory of its programs. Without one, they are found on `PATH`.
    pub folder: Option<PathBuf>,
}

impl Tools {
    /// Runs one of the compiler's programs, and returns what it wrote to stdout.
    pub(crate) fn run(&self, program: &str, arguments: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new(self.folder.clone().unwrap_or_default().join(program));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                let place = self.folder.as_ref().map(|folder| format!("in {}", folder.display()));
                not_installed(&format!(
                    "{program} is not {}",
                    place.as_deref().unwrap_or("on PATH")
                ))
            }
            _ => error!(Io, "cannot start {program}: {cause}"),
        })?;
        let stdin = child.stdin.take();
        let output = std::thread::scope(|scope| {
            // If it stops reading, its own message says why.
            std::thread::Builder::new()
                .spawn_scoped(scope, || stdin.map(|mut pipe| pipe.write_all(input)))?;
            child.wait_with_output()
        });
        let output = output.map_err(|cause| error!(Io, "cannot run {program}: {cause}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        if said.contains("No module named 'onnx'") {
            return Err(not_installed(&format!("{program} lacks the onnx package")));
        }
        Err(error!(Failed, "{program} failed ({}):\n{}", output.status, shortened(&said)))
    }
}

fn not_installed(finding: &str) -> crate::Error {
    error!(Unavailable, "{finding}; install IREE's compiler with: pip install '{REQUIREMENT}'")
}

/// The start and the end of a long message: a compiler gives its reason first, and Python last.
fn shortened(message: &str) -> String {
    let clip = |line: &str| match line.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    };
    let mut lines: Vec<_> = message.trim_end().lines().collect();
    if lines.len() > MAX_MESSAGE_LINES {
        lines.splice(MAX_MESSAGE_LINES - 6..lines.len() - 5, ["..."]);
    }
    lines.into_iter().map(clip).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_two_ends() {
        let message = format!("first\n{}\n{}last\n", "é".repeat(9999), "middle\n".repeat(999));
        let short = shortened(&message);
        assert!(short.starts_with("first\né") && short.ends_with("\nlast") && short.len() < 1000);
    }
}
