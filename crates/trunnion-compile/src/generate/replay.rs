//! Emits the scalar function of an [`Op::Map`](super::graph::Op::Map) into a kernel.

use std::collections::HashMap;

use super::evaluate::Evaluator;
use super::graph::Map;
use super::index::{Index, substitute_all};
use super::kernel::{Bound, IMPOSSIBLE, Kernel, Type, Value};
use crate::mlir::{Element, InnerLoop, Instruction, Operator, Source, Ssa, Term};

/// A value of the function. Arithmetic on coordinates stays symbolic where it can, so that a
/// gather such as a pool's window still loads whole vectors.
#[derive(Clone)]
enum Operand {
    Index(Index),
    Value(Value),
}

struct Replay<'r, 'g, 'o> {
    evaluator: &'r mut Evaluator<'g, 'o>,
    map: &'r Map,
    counters: Vec<Index>,
    guard: &'r [Bound],
    operands: HashMap<Ssa, Operand>,
}

fn type_of(element: Element) -> Type {
    // The graph has no node that uses another type.
    Type::of(element).unwrap_or(Type::I8)
}

fn fits_32_bits(index: &Index) -> bool {
    let (least, greatest) = index.range();
    least > (i32::MIN / 2).into() && greatest < (i32::MAX / 2).into()
}

/// Returns the element at `index` of the node that `map` computes.
pub fn replay(
    evaluator: &mut Evaluator<'_, '_>,
    k: &mut Kernel,
    map: &Map,
    index: &[Index],
    guard: &[Bound],
    element: Type,
) -> Value {
    let mut operands = HashMap::new();
    for (&argument, (source, pattern)) in map.body.arguments.iter().zip(&map.reads) {
        let value = evaluator.element(k, *source, &substitute_all(pattern, index), guard);
        operands.insert(argument, Operand::Value(value));
    }
    if let Some(bits) = map.accumulator {
        operands.insert(map.body.accumulator, Operand::Value(k.constant(element, bits)));
    }
    let counters = substitute_all(&map.counters, index);
    let mut replay = Replay { evaluator, map, counters, guard, operands };
    replay.run(k, &map.body.instructions);
    replay.value(k, map.body.result)
}

impl Replay<'_, '_, '_> {
    fn operand(&self, k: &mut Kernel, term: Term) -> Operand {
        match (term.source, term.bits) {
            (Source::Kernel(name), _) => self.operands[&name].clone(),
            (Source::Symbolic(expression), _) => {
                Operand::Index(self.map.hosts[&expression].clone())
            }
            (_, Some(bits)) if term.element == Element::Index => {
                Operand::Index(bits.cast_signed().into())
            }
            (_, bits) => Operand::Value(k.constant(type_of(term.element), bits.unwrap_or(0))),
        }
    }

    fn value(&self, k: &mut Kernel, term: Term) -> Value {
        let element = type_of(term.element);
        match self.operand(k, term) {
            Operand::Value(value) => value,
            Operand::Index(index) => {
                let width = if fits_32_bits(&index) { Type::I32 } else { Type::I64 };
                let value = k.index_as(&index, width);
                if element == Type::Bool {
                    let zero = k.integer(width, 0);
                    k.compare("ne", value, zero)
                } else {
                    k.convert(value, element)
                }
            }
        }
    }

    fn run(&mut self, k: &mut Kernel, instructions: &[Instruction]) {
        for instruction in instructions {
            let (result, operand) = match instruction {
                Instruction::Counter { result, position } => {
                    (result, Operand::Index(self.counters[*position].clone()))
                }
                Instruction::Compute { result, element, operator, operands } => {
                    let symbolic = self.compute_on_indices(k, *operator, operands, *element);
                    let operand = symbolic.unwrap_or_else(|| {
                        Operand::Value(self.compute(k, *operator, operands, *element))
                    });
                    (result, operand)
                }
                Instruction::Extract { result, tensor, index } => {
                    (result, Operand::Value(self.extract(k, tensor.value, index)))
                }
                Instruction::Loop(inner) => {
                    self.run_loop(k, inner);
                    continue;
                }
            };
            self.operands.insert(*result, operand);
        }
    }

    /// Computes with coordinates symbolically, or in 32 bits where that gives the same result.
    fn compute_on_indices(
        &self,
        k: &mut Kernel,
        operator: Operator,
        terms: &[Term],
        element: Element,
    ) -> Option<Operand> {
        let [a, b] = *terms else { return None };
        let (Operand::Index(a), Operand::Index(b), Element::Index) =
            (self.operand(k, a), self.operand(k, b), a.element)
        else {
            return None;
        };
        let is_small = fits_32_bits(&a) && fits_32_bits(&b);
        let is_divisible = is_small && a.range().0 >= 0 && b.known().is_some_and(|it| it > 0);
        Some(Operand::Index(match operator {
            Operator::Plain("addi") => a + b,
            Operator::Plain("subi") => a - b,
            Operator::Plain("muli") if a.is_uniform() || b.is_uniform() => a * b,
            Operator::Plain("divsi") if is_divisible => a.div_rem(&b).0,
            Operator::Plain("remsi") if is_divisible => a.div_rem(&b).1,
            Operator::Plain(name @ ("minsi" | "maxsi")) if is_small => {
                let (least, greatest) = (&a - &b).range();
                if least >= 0 || greatest <= 0 {
                    if (greatest <= 0) == (name == "minsi") { a } else { b }
                } else {
                    let pick = if name == "minsi" { i128::min } else { i128::max };
                    let start = pick(a.range().0, b.range().0) as i64;
                    let end = pick(a.range().1, b.range().1) as i64 + 1;
                    let operands = [k.index(&a), k.index(&b)];
                    let value = k.compute(name, &operands);
                    k.variable_from(value, start, &end.into())
                }
            }
            Operator::Compare(..) if is_small => {
                let operands = [k.index(&a), k.index(&b)];
                return Some(Operand::Value(k.apply(operator, &operands, type_of(element))));
            }
            _ => return None,
        }))
    }

    fn compute(
        &self,
        k: &mut Kernel,
        operator: Operator,
        terms: &[Term],
        element: Element,
    ) -> Value {
        let result = type_of(element);
        let mut values: Vec<_> = terms.iter().map(|&term| self.value(k, term)).collect();
        match operator {
            Operator::Convert("index_castui") if k.element(values[0]) != result => {
                return k.apply(Operator::Convert("extui"), &values, result);
            }
            Operator::Convert("index_cast" | "index_castui") => {
                return k.convert(values[0], result);
            }
            Operator::Plain("math.erf") if result == Type::F32 => return k.erf(values[0]),
            // A GPU has an instruction for most of this function.
            Operator::Plain("math.exp") if result == Type::F32 && !k.machine.is_gpu() => {
                return k.exp(values[0]);
            }
            Operator::Plain("divf") if result == Type::F32 => {
                let divisor = terms[1].bits.map(|bits| f32::from_bits(bits as u32));
                if let Some(quotient) = divisor.and_then(|it| k.divide_by_constant(values[0], it)) {
                    return quotient;
                }
            }
            // A lane that its guard excludes holds any divisor, and must not trap.
            Operator::Plain(name @ ("divsi" | "remsi" | "divui" | "remui"))
                if terms[1].bits.is_none() =>
            {
                let [zero, one] = [0, 1].map(|value| k.integer(result, value));
                let mut traps = k.compare("eq", values[1], zero);
                if name.ends_with("si") {
                    let least = k.constant(result, 1 << (8 * result.bytes() - 1));
                    let minus_one = k.integer(result, -1);
                    let tests =
                        [k.compare("eq", values[0], least), k.compare("eq", values[1], minus_one)];
                    let overflows = k.compute("andi", &tests);
                    traps = k.compute("ori", &[traps, overflows]);
                }
                values[1] = k.select(traps, one, values[1]);
            }
            _ => {}
        }
        k.apply(operator, &values, result)
    }

    fn extract(&mut self, k: &mut Kernel, tensor: Ssa, terms: &[Term]) -> Value {
        let graph = self.evaluator.context.graph;
        let Some(&(_, source)) = self.map.gathers.iter().find(|gather| gather.0 == tensor) else {
            unreachable!("the graph has a node for each tensor that a body reads");
        };
        let index = terms.iter().zip(&graph[source].shape).map(|(&term, size)| {
            match self.operand(k, term) {
                Operand::Index(index) => index.bounded(size),
                Operand::Value(_) if size.is(1) => 0.into(),
                Operand::Value(value) => k.variable(value, size),
            }
        });
        let index: Vec<_> = index.collect();
        self.evaluator.element(k, source, &index, self.guard)
    }

    fn run_loop(&mut self, k: &mut Kernel, inner: &InnerLoop) {
        // Any carried value may come to depend on the lane.
        let lanes = self.counters.iter().map(Index::lanes).max().unwrap_or(1);
        let initial: Vec<_> = inner.carried.iter().map(|it| self.value(k, it.initial)).collect();
        let initial: Vec<_> = initial.into_iter().map(|value| k.splat(value, lanes)).collect();
        let mut count = self.value(k, inner.count);
        if k.lanes(count) > 1 {
            k.cost = IMPOSSIBLE;
            count = k.lane(count, 0);
        }
        let (expected, small_end) = match self.operand(k, inner.count) {
            Operand::Index(end) => {
                (end.estimate(), fits_32_bits(&end).then(|| end.range().1 as i64))
            }
            Operand::Value(_) => (1, None),
        };
        if small_end.is_some() {
            count = k.convert(count, Type::I32);
        }
        // A count that was computed from excluded elements could be huge.
        if let Some(holds) = k.holds(self.guard) {
            let holds = k.any_lane(holds);
            let zero = k.integer(k.element(count), 0);
            count = k.select(holds, count, zero);
        }
        let results = k.repeat_value(count, expected, &initial, &mut |k, counter, current| {
            let counter = match small_end {
                Some(end) => Operand::Index(k.variable(counter, &end.into())),
                None => Operand::Value(counter),
            };
            self.operands.insert(inner.counter, counter);
            for (carried, &value) in inner.carried.iter().zip(current) {
                self.operands.insert(carried.current, Operand::Value(value));
            }
            self.run(k, &inner.body);
            inner.carried.iter().map(|carried| self.value(k, carried.next)).collect()
        });
        for (carried, value) in inner.carried.iter().zip(results) {
            self.operands.insert(carried.result, Operand::Value(value));
        }
    }
}
