//! Turns failures, and what IREE's programs write to stderr, into messages for the user.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::{Error, ErrorKind, ir};

/// Messages are truncated because the compiler may quote a whole program, including its weights.
const MAX_MESSAGE_LINES: usize = 30;
const MAX_LINE_CHARACTERS: usize = 300;

/// The lines of a failure that the user sees for an ONNX model. The log has the rest.
const MAX_SUMMARY_LINES: usize = 6;

pub(crate) fn clipped(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    }
}

/// Gives the error of an ONNX model its final form: a few lines, advice, and the path of a log.
pub(crate) fn explained(error: Error, has_extra_flags: bool) -> Error {
    let Some(log) = error.log() else { return error };
    let mut message = error.to_string();
    if error.kind() == ErrorKind::Failed {
        let advice = if has_extra_flags {
            "Try without the extra flags for IREE's compiler."
        } else {
            "Try fixing the shapes of the model's inputs, or exporting it with another opset."
        };
        let lines: Vec<_> = message.lines().take(MAX_SUMMARY_LINES).chain([advice]).collect();
        message = lines.join("\n");
    }
    let location = match save_log(log) {
        Ok(path) => format!("The full log is in {}", path.display()),
        Err(cause) => format!("The full log could not be saved: {cause}"),
    };
    Error::new(error.kind(), format_args!("{message}\n{location}"))
}

fn save_log(log: &str) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("trunnion-").suffix(".log").tempfile()?;
    file.write_all(log.as_bytes())?;
    Ok(file.keep()?.1)
}

/// Shortens a long message to its start and its end, which hold the reason and the summary.
pub(crate) fn shortened(message: &str) -> String {
    let mut lines: Vec<_> = message.trim_end().lines().collect();
    if lines.len() > MAX_MESSAGE_LINES {
        lines.splice(MAX_MESSAGE_LINES - 6..lines.len() - 5, ["..."]);
    }
    lines.into_iter().map(clipped).collect::<Vec<_>>().join("\n")
}

/// If the compiler failed because it does not know the target's processor, returns the reason.
pub(crate) fn unknown_processor(stderr: &str) -> Option<String> {
    let after = |start| stderr.split_once(start)?.1.lines().next();
    if let Some(known) = after("List of accepted CPUs: ") {
        Some(format!("IREE's compiler does not know the target's CPU; it knows {known}"))
    } else if let Some(name) = after(": Unknown ROCM target ") {
        Some(format!("IREE's compiler does not know the AMD GPU {name}"))
    } else {
        after(": missing GPU target in ")
            .map(|_| "IREE's compiler does not know the target's GPU architecture".into())
    }
}

/// Reduces `stderr` to its errors and warnings, each prefixed with the ONNX node that its location
/// names. The user never sees the MLIR of an ONNX model, so the rest of the output would not help.
/// Output without such messages, as after a crash, is returned unchanged.
pub(crate) fn by_node(stderr: &str) -> String {
    let mut messages: Vec<String> = Vec::new();
    for message in stderr.lines().filter_map(message_with_node) {
        // The compiler adds this message after each error in a kernel, with no new information.
        let is_repeat = !messages.is_empty() && message.contains("failed to run translation");
        if messages.len() <= MAX_MESSAGE_LINES && !is_repeat && !messages.contains(&message) {
            messages.push(message);
        }
    }
    if messages.is_empty() { stderr.into() } else { messages.join("\n") }
}

/// Parses `<stdin>:3:7: error: text` or `<unknown>:0: error: loc("name"): text`.
fn message_with_node(line: &str) -> Option<String> {
    let (prefix, text) = ["error: ", "warning: "].into_iter().find_map(|severity| {
        let (prefix, text) = line.split_once(severity)?;
        (prefix.is_empty() || prefix.starts_with(['<', 'l']) && prefix.ends_with(": "))
            .then_some((prefix, text))
    })?;
    let (location, text) = split_location(text).unwrap_or((prefix, text));
    // Drop the dump of the operation or target that the compiler appends to a message.
    let dumps = [": %", ": \"", " #hal."].into_iter().filter_map(|start| text.find(start));
    let text = &text[..dumps.min().unwrap_or(text.len())];
    Some(match location.find('"') {
        Some(start) => format!("{}: {text}", ir::unquote(&location[start..])),
        None => text.into(),
    })
}

/// Splits `loc(...): text` into the location and the text.
fn split_location(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix("loc")?;
    let location = ir::enclosed(rest)?;
    Some((location, rest[location.len() + 2..].strip_prefix(": ")?))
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

    #[test]
    fn a_message_names_its_node_and_quotes_no_mlir() {
        let stderr = "<unknown>:0: error: loc(\"Erf node 'e'\"): no such op: %1 = c.d\n  c.d\n  ^\n\
                      <stdin>:3:3: note: see current operation: c.d\n\
                      <unknown>:0: error: loc(fused[\"Add node '\\22'\", \"x\"]): too wide\n\
                      <unknown>:0: error: loc(\"x\"): failed to run translation of source\n\
                      <stdin>:1:1: warning: slow\n";
        let expected = "Erf node 'e': no such op\nAdd node '\"': too wide\nslow";
        assert_eq!(by_node(stderr), expected);
    }
}
