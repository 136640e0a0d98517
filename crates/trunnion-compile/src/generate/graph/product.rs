//! Brings matrix products and convolutions into one form, a batched matrix product.
//!
//! A convolution's input becomes a view with a row for each output position, so no kernel has to
//! know of windows, strides or groups.

use super::import::{accessed, counters_in};
use super::{Graph, Importer, NodeId, Op};
use crate::generate::index::{Index, select};
use crate::generate::kernel::Type;
use crate::generate::machine::Machine;
use crate::mlir::{Access, LoopBounds, Operator, Reducer, TensorRef};

/// A product with a side of at most this length reuses too little to gain by tiles.
const NARROW: i64 = 4;

fn is_at_most(size: &Index, limit: i64) -> bool {
    size.known().is_some_and(|size| size <= limit)
}

impl Importer<'_> {
    /// Returns a node with an axis for each parallel loop.
    pub(super) fn product(
        &mut self,
        loops: &[LoopBounds],
        reads: &[(TensorRef, Vec<Access>); 2],
        element: Type,
    ) -> Option<NodeId> {
        let origin = self.origin;
        let extents = self.extents(loops);
        let mut sides =
            [(self.operand(&reads[0].0)?, &reads[0]), (self.operand(&reads[1].0)?, &reads[1])];
        let graph = &mut self.graph;
        // The right side is the one that is packed, and its columns are adjacent in the result.
        if graph[sides[0].0].is_constant && !graph[sides[1].0].is_constant {
            sides.reverse();
        }
        let mentions = |access: &Access, position| access.0.iter().any(|term| term.0 == position);
        let is_in = |side: usize, position| sides[side].1.1.iter().any(|it| mentions(it, position));
        let positions = |keeps: &dyn Fn(usize) -> bool| {
            (0..loops.len()).filter(|&it| keeps(it)).collect::<Vec<_>>()
        };
        let parallel = positions(&|it| !loops[it].is_reduction);
        let batch = positions(&|it| !loops[it].is_reduction && is_in(0, it) && is_in(1, it));
        let rows = positions(&|it| !loops[it].is_reduction && !is_in(1, it));
        let columns = positions(&|it| !loops[it].is_reduction && !is_in(0, it) && is_in(1, it));
        let mut depth = positions(&|it| loops[it].is_reduction);
        // A convolution's channels come after its taps, since results store their channels last.
        // But few channels are mostly those of an input image, whose rows are adjacent instead.
        depth.sort_by_key(|&it| {
            !is_at_most(&extents[it], NARROW)
                && sides[0].1.1.iter().any(|access| access.0.len() == 1 && mentions(access, it))
        });
        let merged =
            |groups: [&[usize]; 3]| groups.map(|group| Index::product(&select(&extents, group)));

        let shape = merged([&batch, &rows, &columns]);
        let stays_with_compiler = graph.machine.gpu().is_some_and(|gpu| {
            let is_wide = !is_at_most(&shape[1], NARROW) && !is_at_most(&shape[2], NARROW);
            is_wide && gpu.compiler_product_types.contains(&graph[sides[0].0].element)
        });
        if stays_with_compiler {
            return None;
        }
        let [left, right] =
            [(sides[0], &rows), (sides[1], &columns)].map(|((source, (_, accesses)), own)| {
                let order = [&batch[..], own, &depth].concat();
                let index = accessed(accesses, &counters_in(&order, &extents));
                let view = graph.view(source, index, &select(&extents, &order), origin);
                graph.reshape(view, &merged([&batch, own, &depth]), origin)
            });
        let op = graph.attention(left, right, origin).unwrap_or(Op::Product { left, right });
        let product = graph.add(op, element, shape.to_vec(), origin);

        let slides = |position: usize, tap: usize| {
            extents[tap].is(3)
                && sides[0].1.1.iter().any(|access| access.0 == [(position, 1), (tap, 1)])
        };
        if let (&[image, y, x], &[tap_y, tap_x, _]) = (&rows[..], &depth[..])
            && shape[0].is(1)
            && slides(y, tap_y)
            && slides(x, tap_x)
        {
            graph.small_windows.insert(product, [image, y, x].map(|it| extents[it].clone()));
        }

        let order = [batch, rows, columns].concat();
        let split = graph.reshape(product, &select(&extents, &order), origin);
        let index = select(&counters_in(&parallel, &extents), &order);
        Some(graph.view(split, index, &select(&extents, &parallel), origin))
    }
}

impl Graph {
    fn gains_by_tiles(&self, product: NodeId, left: NodeId, right: NodeId) -> bool {
        let node = &self[product];
        let is_wide = match self.machine {
            Machine::Gpu(_) => {
                !is_at_most(&node.shape[1], NARROW) && !is_at_most(&node.shape[2], NARROW)
            }
            // Packed weights are read in order even for one row.
            Machine::Cpu(_) => {
                (self[right].is_constant || !is_at_most(&node.shape[1], NARROW))
                    && !is_at_most(&node.shape[2], NARROW - 1)
            }
        };
        is_wide && node.element.bytes() >= 4 && !is_at_most(&self[left].shape[2], 1)
    }

    /// Turns matrix-vector products and depthwise convolutions into plain reductions.
    pub(super) fn demote_narrow_products(&mut self) {
        for id in (0..self.nodes.len()).map(NodeId) {
            let Op::Product { left, right } = self[id].op else { continue };
            if self.gains_by_tiles(id, left, right) {
                continue;
            }
            let origin = self[id].origin;
            let element = self[id].element;
            let shape = [&self[id].shape[..], &self[left].shape[2..]].concat();
            let coordinates = Index::coordinates(&shape);
            let factors = [(left, [0, 1, 3]), (right, [0, 2, 3])]
                .map(|(side, axes)| self.view(side, select(&coordinates, &axes), &shape, origin));
            let terms = self.add(Op::Multiply(factors), element, shape, origin);
            let operator = Operator::Plain(if element.is_float() { "addf" } else { "addi" });
            let sum = self.reduce(terms, 3, Reducer { operator, identity: 0 }, origin);
            self.nodes[id.0] = self[sum].clone();
        }
    }
}
