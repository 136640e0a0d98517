//! Finds the ONNX nodes that each kernel computes, from the locations of the kernel's dispatches.

use std::collections::{HashMap, HashSet};

use trunnion_formats::metadata::Kernel;

use crate::ir::{self, Operation};

/// A longer description of a node is truncated, to keep the metadata small.
const MAX_NODE_CHARACTERS: usize = 200;

/// The nodes that one executable is dispatched for.
#[derive(Default)]
struct Nodes {
    first: Option<String>,
    all: HashSet<String>,
}

/// Describes the kernels that a call of the lowered module dispatches. The kernels that only
/// prepare constants at load are left out.
pub(super) fn kernels(module: &Operation) -> Vec<Kernel> {
    let named = |name| module.children().filter(move |operation| operation.name == name);
    let mut by_executable: HashMap<String, Nodes> = HashMap::new();
    for operation in named("util.func").flat_map(Operation::descendants) {
        let Some(executable) = dispatched_executable(operation) else { continue };
        let nodes = by_executable.entry(executable).or_default();
        for node in operation.location().map(nodes_in).unwrap_or_default() {
            nodes.first.get_or_insert_with(|| truncated(&node));
            nodes.all.insert(node);
        }
    }

    let mut kernels = Vec::new();
    for executable in named("hal.executable") {
        let Some(nodes) = executable.symbol().and_then(|name| by_executable.get(&name)) else {
            continue;
        };
        // A generated executable has an export for each range of sizes.
        let inside = executable.descendants();
        let exports = inside.iter().filter(|it| it.name == "hal.executable.export");
        kernels.extend(exports.filter_map(|export| export.symbol()).map(|name| Kernel {
            // IREE's kernels are named after their function, `GRAPH$async`, and a graph may have
            // any name.
            is_generated: name.starts_with(trunnion_formats::GENERATED_KERNEL_PREFIX)
                && !name.contains('$'),
            name,
            first_node: nodes.first.clone(),
            node_count: nodes.all.len(),
        }));
    }
    // Each target of a module has its own copy of an export.
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    kernels.dedup();
    kernels
}

/// Reads the first symbol of a dispatch's `entry_points = [@executable::@variant::@export]`.
fn dispatched_executable(operation: &Operation) -> Option<String> {
    if operation.name != "stream.cmd.dispatch" {
        return None;
    }
    let reference = operation.attribute("entry_points")?.strip_prefix("[@")?;
    if reference.starts_with('"') {
        Some(ir::unquote(reference))
    } else {
        Some(reference.split_once("::")?.0.into())
    }
}

/// Returns the nodes that a location such as `"a"` or `fused["a", "b"]` names. A location can also
/// name an input or the whole model.
fn nodes_in(location: &str) -> Vec<String> {
    if let Some(list) = location.strip_prefix("fused").and_then(ir::enclosed) {
        return ir::split_list(list).into_iter().flat_map(nodes_in).collect();
    }
    let subject = ir::unquote(location);
    let is_node = subject
        .split_once('"')
        .is_some_and(|(kind, _)| kind.ends_with(" node ") || kind.ends_with(" node for "));
    is_node.then_some(subject).into_iter().collect()
}

fn truncated(node: &str) -> String {
    match node.char_indices().nth(MAX_NODE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &node[..end]),
        None => node.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_has_the_nodes_of_all_its_dispatches() {
        let text = r#""builtin.module"() ({
          "hal.executable"() <{sym_name = "generated_a b$async"}> ({
            "hal.executable.export"() <{sym_name = "generated_a b$async_0"}> : () -> ()
          }) : () -> ()
          "util.func"() ({
            "stream.cmd.dispatch"() <{entry_points = [@"generated_a b$async"::@v::@e]}> : () -> () loc(fused["input \22a node \22", "Add node \22) loc(\22"])
            "stream.cmd.dispatch"() <{entry_points = [@"generated_a b$async"::@v::@e]}> : () -> () loc("Add node for \22y\22")
            "stream.cmd.dispatch"() <{entry_points = [@"generated_a b$async"::@v::@e]}> : () -> () loc("Add node for \22y\22")
            "stream.cmd.dispatch"() <{entry_points = [@"generated_a b$async"::@v::@e]}> : () -> () loc(unknown)
          }) : () -> ()
        }) : () -> ()"#;
        let expected = Kernel {
            name: "generated_a b$async_0".into(),
            is_generated: false,
            first_node: Some("Add node \") loc(\"".into()),
            node_count: 2,
        };
        assert_eq!(kernels(&Operation::parse_module(text).unwrap()), [expected]);
    }
}
