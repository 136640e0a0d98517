//! The `generate` stage: replaces a prepared function's tensor operations by kernels of our own.
//!
//! `docs/generated-kernels.md` explains the steps. IREE's compiler still plans the memory, records
//! the commands, lowers each kernel to the target's code, and generates the kernels that are left.

mod buffer;
mod dispatch;
mod evaluate;
mod executable;
mod graph;
mod index;
mod kernel;
mod machine;
mod packing;
mod replay;
mod schedule;
mod templates;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub(crate) use kernel::Type;
pub(crate) use machine::{Cpu, DotProduct, Gpu, Language, Machine};

use crate::Result;
use crate::mlir::{Builder, Definition, Function, Placeholder, Ssa, Statement};
use dispatch::{TypedValue, Writer};
use graph::{Importer, NodeId, Op};

/// Which statements the function needs.
#[derive(Default)]
struct Needs {
    /// The statements that IREE's compiler gets as they are.
    kept: HashSet<Ssa>,
    /// The statements that generated kernels compute for other operations.
    results: BTreeMap<Ssa, NodeId>,
    /// The graph's inputs that those kernels read.
    inputs: Vec<NodeId>,
}

impl Needs {
    fn find(
        text: &str,
        statements: &BTreeMap<Ssa, Statement>,
        importer: Option<&Importer<'_>>,
    ) -> Self {
        let mut needs = Self::default();
        let mut pending: Vec<_> = Ssa::mentioned_in(text).collect();
        let mut visited = HashSet::new();
        while let Some(value) = pending.pop() {
            let Some(statement) = statements.get(&value).filter(|_| !needs.kept.contains(&value))
            else {
                continue;
            };
            // A reshape or a constant costs IREE's compiler no kernel.
            let is_free = matches!(
                statement.definition,
                Some((_, Definition::Reshape(_) | Definition::Constant(_)))
            );
            let node =
                importer.and_then(|importer| Some((&importer.graph, *importer.nodes.get(&value)?)));
            let Some((graph, node)) =
                node.filter(|(graph, node)| !is_free && !matches!(graph[*node].op, Op::Fill(_)))
            else {
                needs.kept.insert(value);
                pending.extend(Ssa::mentioned_in(&statement.text));
                continue;
            };
            needs.results.insert(value, node);
            let mut below = vec![node];
            while let Some(id) = below.pop() {
                if visited.insert(id) {
                    below.extend(graph[id].op.sources());
                    if let Op::Input(tensor) = &graph[id].op {
                        needs.inputs.push(id);
                        pending.push(tensor.value);
                    }
                }
            }
        }
        needs
    }
}

/// Replaces the placeholders in a function's text. Without a `machine`, all kernels are left to
/// IREE's compiler.
pub(crate) fn generate(b: &Builder, text: &str, machine: Option<Machine>) -> Result<Function> {
    let statements = b.statements.take();
    // A branch or a loop is built several times, and only the last attempt is in the text.
    let placed = text.lines().filter_map(|line| match Placeholder::parse(line)? {
        Placeholder::Statement(value) => Some(value),
        Placeholder::HostCode { .. } => None,
    });
    let placed: BTreeSet<_> = placed.collect();
    let importer = machine.and_then(|machine| {
        Importer::import(b, machine, placed.iter().map(|value| (*value, &statements[value])))
    });
    let needs = Needs::find(text, &statements, importer.as_ref());

    let mut replacements: HashMap<Placeholder, String> = HashMap::new();
    let definitions = match &importer {
        Some(importer) => write_kernels(b, importer, &statements, &needs, &mut replacements)?,
        None => String::new(),
    };
    for value in &needs.kept {
        *replacements.entry(Placeholder::Statement(*value)).or_default() += &statements[value].text;
    }
    let lines = text.split_inclusive('\n').map(|line| match Placeholder::parse(line) {
        Some(placeholder) => replacements.get(&placeholder).map_or("", String::as_str),
        None => line,
    });
    Ok(Function { body: lines.collect(), definitions })
}

/// Adds the dispatches to `replacements`, and returns the definitions that they use.
fn write_kernels(
    b: &Builder,
    importer: &Importer<'_>,
    statements: &BTreeMap<Ssa, Statement>,
    needs: &Needs,
    replacements: &mut HashMap<Placeholder, String>,
) -> Result<String> {
    let graph = &importer.graph;
    let typed = |node: NodeId, tensor: &crate::mlir::TensorRef| TypedValue {
        name: tensor.value.to_string(),
        element: graph[node].element,
        shape: importer.declared_shape(tensor),
    };
    let declared = needs.results.iter().filter_map(|(value, &node)| {
        Some((node, typed(node, &statements[value].definition.as_ref()?.0)))
    });
    let declared: HashMap<_, _> = declared.collect();
    let results = declared.keys().copied().collect();
    let mut writer = Writer::new(b, graph, &results);
    for &node in &needs.inputs {
        if let Op::Input(tensor) = &graph[node].op {
            writer.add_input(node, typed(node, tensor));
        }
    }
    for groups in schedule::schedule(graph, &results) {
        let subject = b.subject_at(graph[groups[0].root].origin.subject);
        writer.add_launch(&groups, &declared).map_err(|error| error.context(subject))?;
    }

    let inserts =
        needs.kept.iter().any(|value| statements[value].text.contains("tensor.insert_slice"));
    let sections: BTreeSet<_> =
        writer.dispatches.iter().map(|dispatch| dispatch.origin.section).collect();
    for section in sections {
        let own = || writer.dispatches.iter().filter(|dispatch| dispatch.origin.section == section);
        let (host_code, checked) = b.host_code(|| {
            for dispatch in own() {
                let statement = dispatch.origin.statement;
                let is_tied = inserts && dispatch.has_declared_result;
                *replacements.entry(Placeholder::Statement(statement)).or_default() +=
                    &dispatch.text(b, is_tied);
            }
            dispatch::check_sizes(b, own())
        });
        checked?;
        replacements.insert(Placeholder::HostCode { section }, host_code);
    }
    for (&value, &node) in &needs.results {
        replacements
            .entry(Placeholder::Statement(value))
            .or_default()
            .extend(writer.load_of(node, value));
    }
    Ok(writer.definitions)
}
