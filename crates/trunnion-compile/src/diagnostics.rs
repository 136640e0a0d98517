//! Turns what IREE's programs write to stderr into messages for the user.

use crate::ir;

/// A message may quote a whole program, weights and all.
const MAX_MESSAGE_LINES: usize = 30;
const MAX_LINE_CHARACTERS: usize = 300;

/// The start and the end of a long message, where the reason and the summary are.
pub(crate) fn shortened(message: &str) -> String {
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

/// Keeps the errors and warnings of `stderr`, each with the ONNX node that its location names. The
/// user never sees the MLIR of an ONNX model, so nothing else helps. After a crash, which has no
/// such messages, the text stays as it is.
pub(crate) fn by_node(stderr: &str) -> String {
    let mut messages: Vec<String> = Vec::new();
    for message in stderr.lines().filter_map(message_with_node) {
        // This one follows each error in a kernel, and adds nothing to it.
        let is_repeat = !messages.is_empty() && message.contains("failed to run translation");
        if messages.len() <= MAX_MESSAGE_LINES && !is_repeat && !messages.contains(&message) {
            messages.push(message);
        }
    }
    if messages.is_empty() { stderr.into() } else { messages.join("\n") }
}

/// Reads `<stdin>:3:7: error: text` or `<unknown>:0: error: loc("name"): text`.
fn message_with_node(line: &str) -> Option<String> {
    let (place, text) = ["error: ", "warning: "].into_iter().find_map(|severity| {
        let (place, text) = line.split_once(severity)?;
        (place.is_empty() || place.starts_with(['<', 'l']) && place.ends_with(": "))
            .then_some((place, text))
    })?;
    let (location, text) = split_location(text).unwrap_or((place, text));
    // The compiler appends the operation or the target that a message is about.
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
