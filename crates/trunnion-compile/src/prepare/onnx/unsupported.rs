//! Collects all the unsupported nodes of a model into one error.

use std::collections::{HashMap, HashSet};

use super::proto::NodeProto;
use super::{Model, Node, Scope};
use crate::diagnostics::clipped;
use crate::error::error;
use crate::mlir::{Builder, Unfused};
use crate::prepare::ops::{self, UNKNOWN_OPERATOR};
use crate::{Error, ErrorKind, Result};

/// The message has a line for each of this many groups, and the log has the rest.
const MAX_GROUPS: usize = 10;
/// The message names this many nodes of each group.
const MAX_NAMES: usize = 3;

/// The nodes of one operator that are unsupported for one reason.
struct Group<'a> {
    reason: String,
    nodes: Vec<&'a NodeProto>,
}

impl Group<'_> {
    fn describe(&self, max_names: usize) -> String {
        let first = self.nodes[0];
        let domain = if is_standard(first) { "" } else { &format!("{}.", first.domain) };
        let operator = format!("{domain}{}", first.op_type);
        let noun = if self.nodes.len() == 1 { "node" } else { "nodes" };
        let names: Vec<_> = self.nodes.iter().take(max_names).map(|it| it.quoted_name()).collect();
        let rest = match self.nodes.len() - names.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("{} {noun} {}{rest}: {}", operator.escape_debug(), names.join(", "), self.reason)
    }
}

pub(super) struct UnsupportedNodes<'a> {
    model: &'a Model,
    /// In the order of their first nodes.
    groups: Vec<Group<'a>>,
    /// The position in `groups` for a domain, an operator and a reason.
    positions: HashMap<(&'a str, &'a str, String), usize>,
    /// The functions whose bodies have been searched, by domain, name and overload.
    searched: HashSet<[&'a str; 3]>,
}

impl<'a> UnsupportedNodes<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, groups: Vec::new(), positions: HashMap::new(), searched: HashSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Records what is unsupported in a node that failed with `error`. The node may have failed
    /// only for lack of an input, so its operator and the nodes inside it are looked up as well.
    pub fn add(&mut self, node: &'a NodeProto, error: &Error) {
        let reason = error.to_string();
        if error.kind() == ErrorKind::Unsupported && !reason.ends_with(UNKNOWN_OPERATOR) {
            self.push(node, reason);
        }
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            let graphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_ref());
            pending.extend(graphs.flat_map(|graph| &graph.node).rev());
            if let Some(function) = self.model.function(node) {
                if self.searched.insert([&node.domain, &node.op_type, &node.overload]) {
                    pending.extend(function.node.iter().rev());
                }
            } else if !self.is_known(node) {
                self.push(node, UNKNOWN_OPERATOR.into());
            }
        }
    }

    /// Lowers the bare operator in a function of its own, so that no second list of the operators
    /// has to be kept in step with [`ops::lower`].
    fn is_known(&self, node: &NodeProto) -> bool {
        let bare = NodeProto {
            domain: node.domain.clone(),
            op_type: node.op_type.clone(),
            ..NodeProto::default()
        };
        let b = Builder::new(true, Unfused::All);
        let scope = Scope::top_level(&b, self.model);
        let outcome = ops::lower(&Node::new(&scope, &bare, 1, Vec::new()));
        outcome.err().is_none_or(|error| error.to_string() != UNKNOWN_OPERATOR)
    }

    fn push(&mut self, node: &'a NodeProto, reason: String) {
        let key = (&*node.domain, &*node.op_type, reason.clone());
        let position = *self.positions.entry(key).or_insert(self.groups.len());
        if position == self.groups.len() {
            self.groups.push(Group { reason, nodes: Vec::new() });
        }
        self.groups[position].nodes.push(node);
    }

    pub fn into_result(self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let count: usize = self.groups.iter().map(|group| group.nodes.len()).sum();
        let subject = if count == 1 { "1 node is".into() } else { format!("{count} nodes are") };
        let shown = self.groups.iter().take(MAX_GROUPS);
        let mut list: String =
            shown.map(|group| format!("  {}\n", clipped(&group.describe(MAX_NAMES)))).collect();
        if self.groups.len() > MAX_GROUPS {
            let rest: usize = self.groups[MAX_GROUPS..].iter().map(|it| it.nodes.len()).sum();
            list += &format!("  and {rest} more\n");
        }
        let log = self.groups.iter().map(|group| group.describe(usize::MAX) + "\n").collect();
        Err(error!(Unsupported, "{subject} not supported:\n{list}{}", self.advice()).with_log(log))
    }

    fn advice(&self) -> &'static str {
        let has_domain =
            |start: &str| self.groups.iter().any(|group| group.nodes[0].domain.starts_with(start));
        if has_domain("com.microsoft") {
            "Try the model as it was before ONNX Runtime's tools optimized it."
        } else if self.groups.iter().all(|group| is_standard(group.nodes[0])) {
            "Try exporting the model with another opset, or without the parts that have these nodes."
        } else {
            "Try exporting the model with only the operators of ONNX's default domain."
        }
    }
}

fn is_standard(node: &NodeProto) -> bool {
    matches!(&*node.domain, "" | "ai.onnx")
}
