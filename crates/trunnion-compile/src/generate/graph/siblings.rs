//! Merges products that share their left side, such as those for queries, keys and values.
//!
//! A GPU then has one launch in place of several. The merged product has no epilogue, so its users
//! add any bias themselves.

use std::collections::BTreeMap;

use super::{Graph, NodeId, Op};
use crate::generate::index::{Index, expand_all};
use crate::generate::packing::embedded_elements;
use crate::mlir::Constant;

/// Two products mostly meet in the later one's epilogue, which merging would turn into a kernel.
const MIN_SIBLINGS: usize = 3;
const MAX_SIBLINGS: usize = 8;

impl Graph {
    pub(super) fn merge_sibling_products(&mut self) {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for id in (0..self.nodes.len()).map(NodeId) {
            let node = &self[id];
            let Op::Product { left, right } = node.op else { continue };
            if self[right].is_constant && !node.is_constant && node.shape[0].is(1) {
                let (source, index) = self.below_views(left, &self[left].coordinates());
                let key = (source, expand_all(&index), self[left].shape.clone(), node.origin.section);
                families.entry(key).or_default().push((id, left, right));
            }
        }
        let groups = families.values().flat_map(|family| family.chunks(MAX_SIBLINGS));
        groups.filter(|group| group.len() >= MIN_SIBLINGS).for_each(|group| self.merge(group));
    }

    /// Each sibling comes with its left and its right side, and the first is the earliest.
    fn merge(&mut self, siblings: &[(NodeId, NodeId, NodeId)]) {
        let (first, left, first_right) = siblings[0];
        let origin = self[first].origin;
        let mut columns = Index::from(0);
        let mut parts = Vec::new();
        for &(_, _, right) in siblings {
            parts.push((right, vec![0.into(), columns.clone(), 0.into()]));
            columns = columns + &self[right].shape[1];
        }
        let offsets: Vec<_> = parts.iter().map(|(_, offsets)| offsets[1].clone()).collect();
        let data: Option<Vec<_>> = parts.iter().map(|(part, _)| embedded_elements(self, *part)).collect();
        let op = match data {
            Some(data) => Op::Constant(Constant::Embedded(data.concat().into())),
            None => Op::Pieces { parts, background: None },
        };
        // The order of the nodes follows their origins, and a constant can be computed at any time.
        for id in self.sorted(op.sources()) {
            let own = &mut self.nodes[id.0].origin.statement;
            *own = origin.statement.min(*own);
        }
        let right_shape = vec![1.into(), columns.clone(), self[left].shape[2].clone()];
        let right = self.add(op, self[first_right].element, right_shape, origin);
        let shape = vec![1.into(), self[left].shape[1].clone(), columns];
        let merged = self.add(Op::Product { left, right }, self[first].element, shape, origin);
        for (&(id, ..), offset) in siblings.iter().zip(offsets) {
            let mut index = self[id].coordinates();
            index[2] = &index[2] + offset;
            self.nodes[id.0].op = Op::View { source: merged, index };
        }
    }
}
