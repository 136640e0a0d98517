//! Recognises attention: a product whose left side is the softmax of another product.
//!
//! Exporters put scales, masks, casts and reshapes between the three in many ways. So the match
//! follows indices, and accepts any elementwise computation between the first product and the
//! softmax.

use std::collections::HashMap;

use super::{Graph, Meaning, NodeId, Op, Origin};
use crate::generate::index::{Index, axes_of, expand_all, substitute_all};
use crate::generate::kernel::Type;
use crate::generate::templates;
use crate::mlir::{Instruction, Operator};

/// The most elementwise operations and views between the first product and the softmax.
const MAX_PATH: usize = 48;
/// The axes of the scores, after the batch.
const QUERY: usize = 1;
const KEY: usize = 2;

/// The result is `[batch, queries, value features]`.
#[derive(Clone, Copy)]
pub struct Attention {
    /// `[batch, queries, features]`.
    pub queries: NodeId,
    /// `[batch, keys, features]`.
    pub keys: NodeId,
    /// `[batch, value features, keys]`.
    pub values: NodeId,
    /// The softmax's input, `[batch, queries, keys]`, which is computed from `products`.
    pub scores: NodeId,
    /// An [`Op::Scores`].
    pub products: NodeId,
    pub empty_rows: EmptyRows,
}

/// What the weights of a query are if its softmax is undefined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EmptyRows {
    Nan,
    /// Zero if all its scores are negative infinity.
    Zero,
    /// Zero also if a score is NaN or positive infinity.
    AlwaysZero,
}

/// The state of the search for the first product.
#[derive(Default)]
struct Search {
    /// The product, and the index at which the scores read it.
    product: Option<(NodeId, Vec<Index>)>,
    /// The index at which each node was visited, and whether the node depends on the product.
    visited: HashMap<NodeId, (Vec<Index>, bool)>,
    /// The nodes that depend on the product, each after its sources.
    path: Vec<NodeId>,
}

fn depends_on(index: &[Index], axis: usize) -> bool {
    axes_of(index).is_none_or(|axes| axes.contains(&axis))
}

impl Graph {
    /// Returns the fused form of the product of `weights` and `values`, if it is attention.
    pub(super) fn attention(
        &mut self,
        weights: NodeId,
        values: NodeId,
        origin: Origin,
    ) -> Option<Op> {
        let shape = self[weights].shape.clone();
        let (input, index, empty_rows) = self.softmax_input(weights)?;
        let mut search = Search::default();
        self.find_product(input, &index, 0, &mut search)?;
        let (product, product_index) = search.product?;
        let Op::Product { left, right } = self[product].op else { return None };
        let mut sides = [(left, &product_index[1]), (right, &product_index[2])];
        if depends_on(&product_index[1..2], KEY) {
            sides.reverse();
        }
        let [(queries, query), (keys, key)] = sides;
        let batch = &product_index[0];
        let features = self[queries].shape[2].clone();
        let is_separable = !depends_on(&[batch.clone(), query.clone()], KEY)
            && !depends_on(&[batch.clone(), key.clone()], QUERY);
        let element = self[values].element;
        let is_supported = self[product].element == Type::F32
            && self[product].origin.section == origin.section
            && self[queries].element == element
            && templates::fuses_attention(
                self.machine,
                element,
                &shape,
                &features,
                &self[values].shape[1],
            );
        if !is_separable || !is_supported {
            return None;
        }

        let [queries, keys] =
            [(queries, query, QUERY), (keys, key, KEY)].map(|(side, position, axis)| {
                let side_shape = [shape[0].clone(), shape[axis].clone(), features.clone()];
                let [own_batch, own_position, feature] = &Index::coordinates(&side_shape)[..]
                else {
                    unreachable!()
                };
                let renamed = [own_batch, own_position, own_position].map(Index::clone);
                let mut index = substitute_all(&[batch.clone(), position.clone()], &renamed);
                index.push(feature.clone());
                self.view(side, index, &side_shape, origin)
            });
        // The path is copied, since other nodes may still need the unfused scores.
        let products = self.add(Op::Scores, Type::F32, self[product].shape.clone(), origin);
        let mut copies = HashMap::from([(product, products)]);
        for id in search.path {
            let mut op = self[id].op.clone();
            op.replace_sources(&mut |source| copies.get(&source).copied().unwrap_or(source));
            let copy = self.add(op, self[id].element, self[id].shape.clone(), origin);
            self.nodes[copy.0].is_transient = true;
            copies.insert(id, copy);
        }
        let scores = self.view(copies[&input], index, &shape, origin);
        self.nodes[scores.0].is_transient = true;
        Some(Op::Attention(Attention { queries, keys, values, scores, products, empty_rows }))
    }

    /// If each row of `weights` is a whole softmax, returns the softmax's input and the index
    /// there.
    fn softmax_input(&self, weights: NodeId) -> Option<(NodeId, Vec<Index>, EmptyRows)> {
        let coordinates = self[weights].coordinates();
        let mut id = weights;
        let mut index = coordinates.clone();
        let mut hides_nan = false;
        loop {
            match (self.meanings.get(&id), &self[id].op) {
                (Some(&Meaning::Softmax { scores, axis, empty_rows }), _) => {
                    let mut others = index.clone();
                    let is_whole_row = others.remove(axis).expanded() == coordinates[KEY]
                        && self[id].shape[axis] == self[weights].shape[KEY]
                        && !depends_on(&others, KEY);
                    let empty_rows = if hides_nan { EmptyRows::AlwaysZero } else { empty_rows };
                    return is_whole_row.then_some((scores, index, empty_rows));
                }
                (Some(&Meaning::NanToZero(source)), _) if self[source].shape == self[id].shape => {
                    hides_nan = true;
                    id = source;
                }
                (_, Op::Map(map)) => {
                    let is_cast =
                        map.body.instructions.iter().all(|instruction| match instruction {
                            Instruction::Compute { operator, .. } => {
                                matches!(operator, Operator::Convert("extf" | "truncf"))
                            }
                            _ => matches!(instruction, Instruction::Counter { .. }),
                        });
                    let [(source, pattern)] = &map.reads[..] else { return None };
                    index = Some(substitute_all(pattern, &index))
                        .filter(|_| is_cast && map.hosts.is_empty())?;
                    id = *source;
                }
                _ => (id, index) = self.through_view(id, &index)?,
            }
        }
    }

    /// Returns whether the element of a node depends on the product, or `None` if the node reads
    /// the product in a way that cannot be fused.
    fn find_product(
        &self,
        id: NodeId,
        index: &[Index],
        depth: usize,
        search: &mut Search,
    ) -> Option<bool> {
        let expanded = expand_all(index);
        if let Some((earlier, depends)) = search.visited.get(&id) {
            return (!depends || *earlier == expanded).then_some(*depends);
        }
        let reads = match &self[id].op {
            Op::Product { .. } if search.product.is_none() && depends_on(index, KEY) => {
                search.product = Some((id, index.to_vec()));
                search.visited.insert(id, (expanded, true));
                return Some(true);
            }
            _ if depth == MAX_PATH => Vec::new(),
            Op::Map(map) => map
                .reads
                .iter()
                .map(|(source, pattern)| (*source, substitute_all(pattern, index)))
                .collect(),
            _ => self.through_view(id, index).into_iter().collect(),
        };
        let mut depends = false;
        for (source, index) in reads {
            depends |= self.find_product(source, &index, depth + 1, search)?;
        }
        search.visited.insert(id, (expanded, depends));
        search.path.extend(depends.then_some(id));
        // A gather would read the copied path at other positions.
        let gathers = match &self[id].op {
            Op::Map(map) if depends => &map.gathers[..],
            _ => &[],
        };
        let is_on_path = |source| search.visited.get(source).is_some_and(|visit| visit.1);
        (!gathers.iter().any(|(_, source)| is_on_path(source))).then_some(depends)
    }
}
