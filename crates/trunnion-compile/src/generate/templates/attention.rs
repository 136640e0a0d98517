//! What fused attention does on every target. It never stores the scores.
//!
//! A workgroup takes a block of queries through all the keys, one block at a time. It keeps each
//! query's greatest score so far, and rescales its partial results when that grows (the "online
//! softmax").

use super::epilogue::Output;
use super::gpu_attention::Block;
use super::tile::Operand;
use crate::generate::graph::{Attention, EmptyRows};
use crate::generate::index::Index;
use crate::generate::kernel::{Bound, Kernel, Type, Value};
use crate::generate::machine::Machine;

const MAX_FEATURES: i64 = 256;
/// With fewer queries, a CPU does better with dot products than with tiles.
const CPU_MIN_QUERIES: i64 = 5;

/// Whether attention with scores of `shape` and these counts of features gets one kernel.
pub fn fuses_attention(
    machine: Machine,
    element: Type,
    shape: &[Index],
    features: &Index,
    value_features: &Index,
) -> bool {
    let (Some(features), Some(value_features)) = (features.known(), value_features.known()) else {
        return false;
    };
    features.max(value_features) <= MAX_FEATURES
        && match machine {
            Machine::Cpu(_) => shape[1].known().is_none_or(|queries| queries >= CPU_MIN_QUERIES),
            Machine::Gpu(gpu) => {
                Block::choose(gpu, element, [1; 3], [features, value_features]).is_some()
            }
        }
}

/// One head of attention.
pub struct Head<'h> {
    pub output: &'h Output<'h>,
    pub attention: &'h Attention,
    pub batch: Index,
}

impl Head<'_> {
    pub fn query_count(&self) -> &Index {
        &self.output.core().shape[1]
    }

    pub fn key_count(&self) -> &Index {
        &self.output.request.context.graph[self.attention.scores].shape[2]
    }

    /// The softmax's input for the product of a query and a key, where `guard` says they exist.
    pub fn score(
        &self,
        k: &mut Kernel,
        position: [Index; 2],
        guard: &[Bound],
        product: Value,
    ) -> Value {
        let [query, key] = position;
        let index = [self.batch.clone(), query, key];
        let Attention { scores, products, .. } = *self.attention;
        let score =
            self.output.request.context.evaluate(k, scores, &index, guard, &[(products, product)]);
        k.convert(score, Type::F32)
    }

    /// Divides a query's weighted sum of values by the `total` of its weights, and stores that.
    pub fn store(
        &self,
        k: &mut Kernel,
        position: [Index; 2],
        guard: &[Bound],
        sum: Value,
        total: Value,
    ) {
        let [zero, one] = [0.0, 1.0].map(|value| k.float(value));
        let has_no_weights = if self.attention.empty_rows == EmptyRows::Nan {
            // A product over no keys is zero.
            let operands = [k.index(self.key_count()), k.index(&0.into())];
            k.compare("eq", operands[0], operands[1])
        } else {
            k.compare("oeq", total, zero)
        };
        let divisor = k.select(has_no_weights, one, total);
        let reciprocal = k.compute("divf", &[one, divisor]);
        let mut result = k.multiply(sum, reciprocal);
        if self.attention.empty_rows == EmptyRows::AlwaysZero {
            // The model replaces these weights by zeros, whose product with an infinity is NaN.
            let is_nan = k.compare("uno", total, total);
            result = k.branch(is_nan, 0.0, &[result], |k| {
                let values = Operand::new(
                    k,
                    self.output.request.context,
                    self.attention.values,
                    &self.batch,
                    1,
                );
                let zeros = [k.zeros(Type::F32, position[1].lanes())];
                k.repeat(self.key_count(), 1, &zeros, &mut |k, key, sum| {
                    let value = values.element(k, [position[1].clone(), key], guard, Type::F32);
                    vec![k.multiply_add(zero, value, sum[0])]
                })
            })[0];
        }
        self.output.store(k, &self.batch, position, guard, result);
    }
}

/// The larger of two scores. A NaN need not win, since it reaches the result through its weight.
pub fn larger(k: &mut Kernel, a: Value, b: Value) -> Value {
    if k.machine.speaks(crate::generate::machine::Language::Ptx) {
        return k.compute("maxnumf", &[a, b]);
    }
    let is_larger = k.compare("ogt", a, b);
    k.select(is_larger, a, b)
}

/// `exp(score - greatest)`. It is zero, and not NaN, if both are negative infinity.
pub fn weight(k: &mut Kernel, score: Value, greatest: Value) -> Value {
    let lowest = k.float(f32::MIN);
    let shift = larger(k, greatest, lowest);
    let difference = k.compute("subf", &[score, shift]);
    k.exp_of_negative(difference)
}

/// Returns `score` where the key exists, and negative infinity elsewhere.
pub fn hide_padding(k: &mut Kernel, is_key: &[Bound], score: Value) -> Value {
    k.or_constant(is_key, score, f32::NEG_INFINITY.to_bits().into())
}
