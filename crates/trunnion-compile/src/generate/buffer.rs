//! The buffers that kernels read and write.

use super::graph::{Graph, NodeId};
use super::index::Index;
use super::kernel::Type;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub contents: Contents,
    pub element: Type,
    /// The count of elements.
    pub length: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Contents {
    /// An input of the graph, or the result of a kernel.
    Node(NodeId),
    Packed(Packing),
    /// A convolution's transformed weights. The index has a point's row and column, a filter and a
    /// channel.
    Winograd(Packing),
}

/// A constant in the layout that a kernel wants. It is packed once, before the first call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub node: NodeId,
    pub shape: Vec<Index>,
    /// For each packed element, its index in the node. An element outside the node is zero.
    pub index: Vec<Index>,
}

impl Buffer {
    pub fn of(graph: &Graph, id: NodeId) -> Self {
        Self { contents: Contents::Node(id), element: graph[id].element, length: graph[id].size() }
    }
}

impl Packing {
    pub fn row_major(graph: &Graph, node: NodeId) -> Self {
        Self { node, shape: graph[node].shape.clone(), index: graph[node].coordinates() }
    }

    pub fn buffer(self, element: Type) -> Buffer {
        Buffer { length: Index::product(&self.shape), element, contents: Contents::Packed(self) }
    }
}
