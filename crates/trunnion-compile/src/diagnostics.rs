//! Turns what IREE's programs write to stderr into messages for the user.

use std::ops::RangeInclusive;

use crate::ir;

/// A message may quote a whole program, weights and all.
const MAX_MESSAGE_LINES: usize = 30;
const MAX_LINE_CHARACTERS: usize = 300;

/// The start and the end of a long message: a compiler gives its reason first, and Python last.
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

/// The ONNX node that each line of generated MLIR belongs to. The user never sees that MLIR, so
/// messages name the node instead.
#[derive(Debug)]
pub(crate) struct NodeNames {
    /// Ranges of line numbers, sorted and disjoint, each with its node.
    nodes: Vec<(RangeInclusive<usize>, String)>,
}

impl NodeNames {
    pub fn of(mlir: &[u8]) -> Self {
        let mut nodes: Vec<(RangeInclusive<usize>, String)> = Vec::new();
        let mut unnamed_from = 1;
        for (number, line) in (1..).zip(String::from_utf8_lossy(mlir).lines().map(str::trim)) {
            if line.starts_with("util.func") {
                unnamed_from = number + 1;
            } else if let Some(start) = line.rfind("loc(\"").filter(|_| line.ends_with("\")")) {
                // The location of an operation with a region is written on its last line.
                let first = if line.starts_with('}') { unnamed_from } else { number };
                nodes.push((first..=number, ir::unquote(&line[start + "loc(".len()..])));
                unnamed_from = number + 1;
            }
        }
        Self { nodes }
    }

    /// Keeps the errors and warnings of `stderr`, each with its node. If there are none, as after a
    /// crash, the text stays as it is.
    pub fn condense(&self, stderr: &str) -> String {
        let mut messages: Vec<String> = Vec::new();
        for message in stderr.lines().filter_map(|line| self.message(line)) {
            if messages.len() <= MAX_MESSAGE_LINES && !messages.contains(&message) {
                messages.push(message);
            }
        }
        if messages.is_empty() { stderr.into() } else { messages.join("\n") }
    }

    /// Reads `<stdin>:3:7: error: text` or `<unknown>:0: error: loc("name"): text`.
    fn message(&self, line: &str) -> Option<String> {
        let (place, text) = ["error: ", "warning: "].into_iter().find_map(|severity| {
            let (place, text) = line.split_once(severity)?;
            (place.is_empty() || place.starts_with(['<', 'l']) && place.ends_with(": "))
                .then_some((place, text))
        })?;
        let (location, text) = split_location(text).unwrap_or((place, text));
        let named = location.find('"').map(|start| ir::unquote(&location[start..]));
        let numbered = || {
            let number: usize = place.strip_prefix("<stdin>:")?.split(':').next()?.parse().ok()?;
            let index = self.nodes.partition_point(|(lines, _)| *lines.end() < number);
            let (lines, node) = self.nodes.get(index)?;
            lines.contains(&number).then(|| node.clone())
        };
        // The compiler appends the operation or the target that a message is about.
        let dumps = [": %", ": \"", " #hal."].into_iter().filter_map(|start| text.find(start));
        let text = &text[..dumps.min().unwrap_or(text.len())];
        Some(match named.or_else(numbered) {
            Some(node) => format!("{node}: {text}"),
            None => text.into(),
        })
    }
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
        let mlir = "util.func @f() {\n %0 = a.b {\n  c.d\n } loc(\"Erf node 'e'\")\n}";
        let stderr = "<stdin>:3:3: error: no such op: %1 = c.d\n  c.d\n  ^\n\
                      <stdin>:3:3: note: see current operation: c.d\n\
                      <unknown>:0: error: loc(fused[\"Add node '\\22'\", \"x\"]): too wide\n\
                      <stdin>:1:1: warning: slow\n";
        let expected = "Erf node 'e': no such op\nAdd node '\"': too wide\nslow";
        assert_eq!(NodeNames::of(mlir.as_bytes()).condense(stderr), expected);
    }
}
