//! How the kernels that are formed so far access a node.

use crate::generate::graph::{Graph, NodeId, Op};
use crate::generate::index::{Atom, Index, axes_of, expand_all, substitute_all};

/// How often a kernel reads each element of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reuse {
    Once,
    Broadcast,
    /// In overlapping windows, for many tiles of a product, or at computed indices.
    Heavy,
}

#[derive(Clone)]
pub struct Use {
    pub group: usize,
    /// In the coordinates of the group's root. `None` if the kernel computes the index from data.
    pub index: Option<Vec<Index>>,
    /// Whether the kernel reads the node only under a condition.
    pub is_guarded: bool,
    reuse: Reuse,
}

impl Use {
    pub fn of_root(group: usize, index: Vec<Index>) -> Self {
        Self { group, index: Some(index), is_guarded: false, reuse: Reuse::Once }
    }

    pub fn reuse(&self) -> Reuse {
        // Inside a reduction's loop, a broadcast value is computed again for each row.
        let is_in_loop = self.index.as_deref().and_then(axes_of).is_none();
        if self.reuse == Reuse::Broadcast && is_in_loop { Reuse::Heavy } else { self.reuse }
    }

    /// Adds this use to those of a node, unless the kernel already has that element.
    pub fn add_to(self, uses: &mut Vec<Self>) {
        let key = |it: &Self| (it.group, it.is_guarded, it.index.as_deref().map(expand_all));
        let own = key(&self);
        match uses.iter_mut().find(|other| other.group == self.group && key(other) == own) {
            Some(other) => other.reuse = other.reuse.max(self.reuse),
            None => uses.push(self),
        }
    }

    fn through(&self, reuse: Reuse, map: impl FnOnce(&[Index]) -> Vec<Index>) -> Self {
        Self { index: self.index.as_deref().map(map), reuse: self.reuse.max(reuse), ..*self }
    }

    fn irregular(&self, reuse: Reuse) -> Self {
        Self { index: None, reuse, ..*self }
    }
}

/// How often each element is read by a node of `shape` that reads at `pattern`.
fn reuse_of(pattern: &[Index], shape: &[Index]) -> Reuse {
    let axes: Vec<_> = pattern.iter().map(|entry| entry.axes().unwrap_or_default()).collect();
    let is_read = |axis: usize| axes.iter().any(|axes| axes.contains(&axis));
    if axes.iter().any(|axes| axes.len() > 1) {
        Reuse::Heavy
    } else if (0..shape.len()).all(|axis| is_read(axis) || shape[axis].is(1)) {
        Reuse::Once
    } else {
        Reuse::Broadcast
    }
}

/// The uses of a node's sources that follow from one use of the node.
pub fn source_uses(graph: &Graph, id: NodeId, own: &Use) -> Vec<(NodeId, Use)> {
    let node = &graph[id];
    let read = |source: NodeId, pattern: &[Index]| {
        // The view that attention has of its scores merges axes, but reads each element once.
        // Attention computes each score anew, and so cannot hoist a broadcast value.
        let reuse = match reuse_of(pattern, &node.shape) {
            _ if node.is_transient && node.op.is_view() => Reuse::Once,
            Reuse::Broadcast if node.is_transient && !graph[source].size().is(1) => Reuse::Heavy,
            reuse => reuse,
        };
        (source, own.through(reuse, |index| substitute_all(pattern, index)))
    };
    match &node.op {
        Op::Input(_) | Op::Constant(_) | Op::Fill(_) | Op::Scores => Vec::new(),
        Op::View { source, index } => vec![read(*source, index)],
        Op::Reshape { source, .. } => {
            let inner =
                |index: &[Index]| graph.through_view(id, index).map(|it| it.1).unwrap_or_default();
            vec![(*source, own.through(Reuse::Once, inner))]
        }
        Op::Pieces { parts, background } => {
            let parts = parts.iter().map(|(part, offsets)| {
                let shift =
                    |index: &[Index]| index.iter().zip(offsets).map(|(i, it)| i - it).collect();
                (*part, Use { is_guarded: true, ..own.through(Reuse::Once, shift) })
            });
            parts.chain(background.map(|background| read(background, &[]))).collect()
        }
        Op::Map(map) => {
            let gathers = map.gathers.iter().map(|&(_, source)| {
                if graph[source].size().is(1) {
                    read(source, &graph[source].coordinates())
                } else {
                    (source, own.irregular(Reuse::Heavy))
                }
            });
            map.reads
                .iter()
                .map(|(source, pattern)| read(*source, pattern))
                .chain(gathers)
                .collect()
        }
        Op::Extend { source, .. } => vec![(*source, own.clone())],
        Op::Multiply(factors) => factors.map(|factor| (factor, own.clone())).into(),
        Op::Reduce { terms, .. } => {
            let end = graph[*terms].shape[node.shape.len()].clone();
            let counter = Atom::Variable { id: id.0, start: 0, end, lanes: 1 };
            // A fused reduction runs once for each row, however often its result is used.
            let once = Use { reuse: Reuse::Once, ..own.clone() };
            vec![(*terms, once.through(Reuse::Once, |index| [index, &[counter.into()]].concat()))]
        }
        Op::Product { left, right } => {
            [*left, *right].map(|it| (it, own.irregular(Reuse::Heavy))).into()
        }
        Op::Attention(attention) => {
            let once =
                |source: NodeId| (source, Use::of_root(own.group, graph[source].coordinates()));
            let repeated = |source| (source, own.irregular(Reuse::Heavy));
            let queries = (attention.queries, own.irregular(Reuse::Once));
            vec![
                queries,
                once(attention.scores),
                repeated(attention.keys),
                repeated(attention.values),
            ]
        }
    }
}
