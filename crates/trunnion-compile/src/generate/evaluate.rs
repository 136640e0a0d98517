//! Emits the code that computes one element, or one vector of elements, of a node.

use std::collections::HashMap;

use super::buffer::{Buffer, Packing};
use super::graph::{Graph, NodeId, Op};
use super::index::{Index, ravel, select};
use super::kernel::{Bound, IMPOSSIBLE, Kernel, Type, Value};
use super::replay::replay;
use crate::mlir::Operator;

/// For each stored node, its axes from the outermost in memory to the innermost.
pub type Layouts = HashMap<NodeId, Vec<usize>>;

/// The graph, and the nodes that earlier kernels have stored.
#[derive(Clone, Copy)]
pub struct Context<'g> {
    pub graph: &'g Graph,
    pub layouts: &'g Layouts,
    /// Whether a kernel may ask for a constant in another layout. The kernels that pack may not.
    pub may_pack: bool,
}

pub struct Evaluator<'g, 'o> {
    pub context: Context<'g>,
    /// The values that the template has computed itself, such as a product's sum.
    overrides: &'o [(NodeId, Value)],
    values: HashMap<(NodeId, Vec<Index>, Vec<Bound>), Value>,
}

/// The axes of a shape of this rank, with one moved to the end.
pub fn with_axis_last(rank: usize, axis: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

impl<'g> Context<'g> {
    /// The element of a node at `index`, which must be within the node wherever `guard` holds.
    /// Elsewhere, the value is unspecified and no memory is accessed.
    pub fn evaluate(
        self,
        k: &mut Kernel,
        id: NodeId,
        index: &[Index],
        guard: &[Bound],
        overrides: &[(NodeId, Value)],
    ) -> Value {
        Evaluator { context: self, overrides, values: HashMap::new() }.element(k, id, index, guard)
    }

    /// The position of an element in a buffer with this layout.
    pub fn address(self, id: NodeId, layout: &[usize], index: &[Index]) -> Index {
        ravel(&select(index, layout), &select(&self.graph[id].shape, layout))
    }

    fn load(self, k: &mut Kernel, id: NodeId, index: &[Index], guard: &[Bound]) -> Value {
        let node = &self.graph[id];
        let rank = node.shape.len();
        let mut layout = self.layouts.get(&id).cloned().unwrap_or_else(|| (0..rank).collect());
        let mut buffer = Buffer::of(self.graph, id);
        let is_consecutive = |layout: &[usize]| {
            self.address(id, layout, index).expanded().first_of_consecutive().is_some()
        };
        let vector_axis = index.iter().position(|entry| entry.lanes() > 1);
        if let Some(axis) = vector_axis.filter(|_| node.is_constant && self.may_pack)
            && !is_consecutive(&layout)
            && is_consecutive(&with_axis_last(rank, axis))
        {
            layout = with_axis_last(rank, axis);
            let shape = select(&node.shape, &layout);
            let mut index = Index::coordinates(&shape);
            let last = index.remove(rank - 1);
            index.insert(axis, last);
            buffer = Packing { node: id, shape, index }.buffer(node.element);
        }
        let memory = k.input(&buffer);
        k.load(&memory, &self.address(id, &layout, index), guard)
    }
}

impl Evaluator<'_, '_> {
    pub fn element(
        &mut self,
        k: &mut Kernel,
        id: NodeId,
        index: &[Index],
        guard: &[Bound],
    ) -> Value {
        if let Some(&(_, value)) = self.overrides.iter().find(|known| known.0 == id) {
            return value;
        }
        let key = (id, index.to_vec(), guard.to_vec());
        if let Some(&value) = self.values.get(&key).filter(|&&value| k.is_in_scope(value)) {
            return value;
        }
        let value = self.compute(k, id, index, guard);
        self.values.insert(key, value);
        value
    }

    fn compute(&mut self, k: &mut Kernel, id: NodeId, index: &[Index], guard: &[Bound]) -> Value {
        let context = self.context;
        let node = &context.graph[id];
        node.shape.iter().for_each(|size| k.require_indexable(size));
        if context.layouts.contains_key(&id) {
            return context.load(k, id, index, guard);
        }
        if let Op::Reshape { groups, .. } = &node.op {
            for group in groups {
                k.require_indexable(&Index::product(&node.shape[group.result.clone()]));
            }
        }
        if let Some((source, index)) = context.graph.through_view(id, index) {
            return self.element(k, source, &index, guard);
        }
        match &node.op {
            Op::Input(_) | Op::Constant(_) => context.load(k, id, index, guard),
            Op::Fill(bits) => k.constant(node.element, *bits),
            Op::Pieces { parts, background } => {
                self.piece(k, parts, *background, index, guard, node.element)
            }
            Op::Map(map) => replay(self, k, map, index, guard, node.element),
            Op::Extend { source, is_signed } => {
                let value = self.element(k, *source, index, guard);
                let name = if *is_signed { "extsi" } else { "extui" };
                k.apply(Operator::Convert(name), &[value], node.element)
            }
            Op::Multiply(factors) => {
                let [left, right] = factors.map(|factor| {
                    let value = self.element(k, factor, index, guard);
                    k.convert(value, node.element)
                });
                k.multiply(left, right)
            }
            // The schedule stores these nodes, or has the template compute them.
            _ => {
                k.cost = IMPOSSIBLE;
                k.constant(node.element, 0)
            }
        }
    }

    fn piece(
        &mut self,
        k: &mut Kernel,
        parts: &[(NodeId, Vec<Index>)],
        background: Option<NodeId>,
        index: &[Index],
        guard: &[Bound],
        element: Type,
    ) -> Value {
        let graph = self.context.graph;
        let fill = background.and_then(|id| match graph[id].op {
            Op::Fill(bits) => Some(bits),
            _ => None,
        });
        let mut result = background.map(|background| self.element(k, background, &[], guard));
        for (part, offsets) in parts {
            let mut inner_index = Vec::new();
            let mut inner_guard = guard.to_vec();
            for ((i, offset), size) in index.iter().zip(offsets).zip(&graph[*part].shape) {
                inner_index.push(i - offset);
                inner_guard = Bound::add(&inner_guard, &(i - offset), size);
            }
            let own_bounds = &inner_guard[guard.len()..];
            if own_bounds.iter().any(Bound::never_holds) {
                continue;
            }
            let value = self.element(k, *part, &inner_index, &inner_guard);
            result = Some(match (result, fill) {
                (_, Some(bits)) if parts.len() == 1 => k.or_constant(own_bounds, value, bits),
                (Some(other), _) => {
                    k.holds(own_bounds).map_or(value, |it| k.select(it, value, other))
                }
                (None, _) => value,
            });
        }
        result.unwrap_or_else(|| k.constant(element, 0))
    }
}
