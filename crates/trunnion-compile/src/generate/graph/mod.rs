//! The function's tensor operations, as a graph whose nodes say how each element is computed.

mod attention;
mod import;
mod product;
mod reduction;

use std::collections::HashMap;
use std::ops::{self, Range};
use std::rc::Rc;

pub use attention::{Attention, EmptyRows};
pub use import::Importer;
pub use reduction::MAX_UNSPLIT_LENGTH;

use super::index::{Index, ravel, substitute_all, unravel};
use super::kernel::Type;
use super::machine::Machine;
use crate::mlir::{Body, Constant, Expression, Reducer, Ssa, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

#[derive(Clone)]
pub struct Node {
    pub op: Op,
    pub element: Type,
    pub shape: Vec<Index>,
    pub origin: Origin,
    /// Whether the node depends only on constants.
    pub is_constant: bool,
    /// Set if the node depends on an [`Op::Scores`], and so exists only inside that kernel.
    pub is_transient: bool,
}

/// The statement that a node was made for. The node's kernel runs in its place.
#[derive(Clone, Copy)]
pub struct Origin {
    pub statement: Ssa,
    pub section: usize,
    pub subject: usize,
}

#[derive(Clone)]
pub enum Op {
    /// A tensor that the caller or IREE's compiler provides.
    Input(TensorRef),
    Constant(Constant),
    /// Every element has this bit pattern.
    Fill(u64),
    /// The source's element at an index, which is written in this node's coordinates.
    View {
        source: NodeId,
        index: Vec<Index>,
    },
    Reshape {
        source: NodeId,
        groups: Vec<AxisGroup>,
    },
    /// Nodes at offsets, and a node of rank 0 for the elements that none of them covers.
    Pieces {
        parts: Vec<(NodeId, Vec<Index>)>,
        background: Option<NodeId>,
    },
    Map(Rc<Map>),
    /// The source's integers, extended to this node's type.
    Extend {
        source: NodeId,
        is_signed: bool,
    },
    /// The product of two nodes of this shape, computed in this node's type.
    Multiply([NodeId; 2]),
    /// Combines the elements along the last axis of `terms`.
    Reduce {
        terms: NodeId,
        reducer: Reducer,
    },
    /// `[batch, rows, depth]` times `[batch, columns, depth]`, summed over the depth.
    Product {
        left: NodeId,
        right: NodeId,
    },
    Attention(Attention),
    /// The products of queries and keys inside an [`Op::Attention`].
    Scores,
}

/// Axes of a reshape's source and axes of its result that have the same count of elements.
#[derive(Clone)]
pub struct AxisGroup {
    pub source: Range<usize>,
    pub result: Range<usize>,
}

/// A scalar function of elements of other nodes.
#[derive(Clone)]
pub struct Map {
    pub body: Body,
    /// For each of the body's arguments, a node and an index in this node's coordinates.
    pub reads: Vec<(NodeId, Vec<Index>)>,
    /// The nodes that the body reads at indices which it computes.
    pub gathers: Vec<(Ssa, NodeId)>,
    /// The body's loop counters, in this node's coordinates.
    pub counters: Vec<Index>,
    /// The host values that the body uses.
    pub hosts: HashMap<Expression, Index>,
    /// The bit pattern of the body's accumulator, if this node holds the terms of a reduction.
    pub accumulator: Option<u64>,
}

/// What a tensor is known to be, beyond how it is computed.
#[derive(Clone, Copy)]
enum Meaning {
    Softmax { scores: NodeId, axis: usize, empty_rows: EmptyRows },
    NanToZero(NodeId),
}

/// The batch, the height and the width that make up the rows of a convolution's product.
pub type Image = [Index; 3];

pub struct Graph {
    pub machine: Machine,
    /// The products that are dense convolutions with 3 x 3 windows, one for each pixel.
    pub small_windows: HashMap<NodeId, Image>,
    nodes: Vec<Node>,
    meanings: HashMap<NodeId, Meaning>,
}

impl ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Op {
    pub fn sources(&self) -> Vec<NodeId> {
        let mut sources = Vec::new();
        self.clone().replace_sources(&mut |source| {
            sources.push(source);
            source
        });
        sources
    }

    fn replace_sources(&mut self, replace: &mut dyn FnMut(NodeId) -> NodeId) {
        let sources: Vec<&mut NodeId> = match self {
            Self::Input(_) | Self::Constant(_) | Self::Fill(_) | Self::Scores => Vec::new(),
            Self::View { source, .. }
            | Self::Reshape { source, .. }
            | Self::Extend { source, .. }
            | Self::Reduce { terms: source, .. } => vec![source],
            Self::Pieces { parts, background } => {
                parts.iter_mut().map(|(part, _)| part).chain(background).collect()
            }
            Self::Map(map) => {
                let Map { reads, gathers, .. } = Rc::make_mut(map);
                let gathered = gathers.iter_mut().map(|(_, node)| node);
                reads.iter_mut().map(|(node, _)| node).chain(gathered).collect()
            }
            Self::Multiply([left, right]) | Self::Product { left, right } => vec![left, right],
            Self::Attention(Attention { queries, keys, values, scores, .. }) => {
                vec![queries, keys, values, scores]
            }
        };
        for source in sources {
            *source = replace(*source);
        }
    }

    /// Whether the node only selects elements of one source.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::View { .. } | Self::Reshape { .. })
    }

    /// Whether a kernel computes the node in tiles.
    pub fn is_tiled(&self) -> bool {
        matches!(self, Self::Product { .. } | Self::Attention(_))
    }
}

impl Node {
    pub fn size(&self) -> Index {
        Index::product(&self.shape)
    }

    pub fn coordinates(&self) -> Vec<Index> {
        Index::coordinates(&self.shape)
    }
}

/// Maps an index between the two sides of a reshape. `groups` pairs their axes.
pub fn regroup(
    index: &[Index],
    from: &[Index],
    to: &[Index],
    groups: impl Iterator<Item = (Range<usize>, Range<usize>)>,
) -> Vec<Index> {
    let regrouped = groups.flat_map(|(from_axes, to_axes)| {
        unravel(&ravel(&index[from_axes.clone()], &from[from_axes]), &to[to_axes])
    });
    regrouped.collect()
}

impl Graph {
    fn add(&mut self, op: Op, element: Type, shape: Vec<Index>, origin: Origin) -> NodeId {
        let sources = op.sources();
        let is_static = |index: &[Index]| index.iter().all(|entry| !entry.mentions_host());
        let is_fixed = match &op {
            Op::Input(_) | Op::Scores => false,
            Op::View { index, .. } => is_static(index),
            Op::Pieces { parts, .. } => parts.iter().all(|(_, offsets)| is_static(offsets)),
            Op::Map(map) => map.hosts.is_empty(),
            _ => true,
        };
        let is_constant =
            is_fixed && is_static(&shape) && sources.iter().all(|&it| self[it].is_constant);
        let is_transient = matches!(op, Op::Scores);
        self.nodes.push(Node { op, element, shape, origin, is_constant, is_transient });
        NodeId(self.nodes.len() - 1)
    }

    fn view(
        &mut self,
        source: NodeId,
        index: Vec<Index>,
        shape: &[Index],
        origin: Origin,
    ) -> NodeId {
        self.add(Op::View { source, index }, self[source].element, shape.to_vec(), origin)
    }

    /// The source with another shape, which has as many elements.
    fn reshape(&mut self, source: NodeId, shape: &[Index], origin: Origin) -> NodeId {
        let from = &self[source].shape;
        let mut groups = Vec::new();
        let mut source_start = 0;
        let mut result_start = 0;
        for source_end in 1..from.len() {
            let size = Index::product(&from[source_start..source_end]);
            let ends_group = |&end: &usize| Index::product(&shape[result_start..end]) == size;
            if let Some(end) = (result_start..=shape.len()).find(ends_group) {
                groups.push(AxisGroup {
                    source: source_start..source_end,
                    result: result_start..end,
                });
                source_start = source_end;
                result_start = end;
            }
        }
        groups.push(AxisGroup {
            source: source_start..from.len(),
            result: result_start..shape.len(),
        });
        self.add(Op::Reshape { source, groups }, self[source].element, shape.to_vec(), origin)
    }

    /// For a view, its source and the index there of the element at `index`.
    pub fn through_view(&self, id: NodeId, index: &[Index]) -> Option<(NodeId, Vec<Index>)> {
        let node = &self[id];
        match &node.op {
            Op::View { source, index: pattern } => Some((*source, substitute_all(pattern, index))),
            Op::Reshape { source, groups } => {
                let groups = groups.iter().map(|it| (it.result.clone(), it.source.clone()));
                Some((*source, regroup(index, &node.shape, &self[*source].shape, groups)))
            }
            _ => None,
        }
    }

    /// The first node below a chain of views, and the index there.
    pub fn below_views(&self, mut id: NodeId, index: &[Index]) -> (NodeId, Vec<Index>) {
        let mut index = index.to_vec();
        while let Some(inner) = self.through_view(id, &index) {
            (id, index) = inner;
        }
        (id, index)
    }

    /// The nodes that `roots` depend on, each after its sources.
    pub fn sorted(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut order = Vec::new();
        let mut is_visited = vec![false; self.nodes.len()];
        let mut pending: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
        pending.reverse();
        while let Some((id, has_sources)) = pending.pop() {
            if has_sources {
                order.push(id);
            } else if !std::mem::replace(&mut is_visited[id.0], true) {
                pending.push((id, true));
                pending.extend(self[id].op.sources().into_iter().rev().map(|it| (it, false)));
            }
        }
        // A node is never older than its sources, so this order is topological too.
        order.sort_by_key(|&id| self[id].origin.statement);
        order
    }
}
