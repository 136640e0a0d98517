//! Turns what IREE's programs write to stderr into messages for the user.

use std::collections::HashMap;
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
        let text = String::from_utf8_lossy(mlir);
        let mut nodes = Vec::new();
        let mut aliases = HashMap::new();
        let mut unnamed_from = 1;
        for (number, line) in (1..).zip(text.lines()) {
            if let Some((start, location)) = line.rsplit_once(" loc(") {
                let location = location.trim_end_matches(')');
                if let Some(alias) = start.strip_suffix(" =") {
                    aliases.insert(alias, location);
                } else {
                    // A block's arguments have no location, and belong to its first operation.
                    let name = ir::unquote(aliases.get(location).unwrap_or(&location));
                    nodes.push((unnamed_from..=number, name));
                }
                unnamed_from = number + 1;
            } else if line.starts_with("util.func") {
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
        let named = Some(names_in(location).join(", ")).filter(|names| !names.is_empty());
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

/// The first few distinct names in a location. A kernel that fuses several nodes has them all.
fn names_in(location: &str) -> Vec<String> {
    const MAX_NAMES: usize = 4;
    let mut names = Vec::new();
    // The compiler prints a quotation mark inside a string as `\22`.
    for literal in location.split('"').skip(1).step_by(2) {
        let name = ir::unquote(&format!("\"{literal}"));
        if names.len() < MAX_NAMES && !names.contains(&name) {
            names.push(name);
        }
    }
    names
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
        let mlir = "#e = loc(\"Erf node 'e'\")\nutil.func @f() {\n%0 = a.b {\nc.d\n} loc(#e)\n}";
        let stderr = "<stdin>:4:3: error: no such op: %1 = c.d\n  c.d\n  ^\n\
                      <stdin>:4:3: note: see current operation: c.d\n\
                      <unknown>:0: error: loc(fused[\"Add node '\\22'\", \"x\"]): too wide\n\
                      <stdin>:2:1: warning: slow\n";
        let expected = "Erf node 'e': no such op\nAdd node '\"', x: too wide\nslow";
        assert_eq!(NodeNames::of(mlir.as_bytes()).condense(stderr), expected);
    }
}
