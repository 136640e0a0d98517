//! Turns indices into instructions, and values into indices.

use super::{Kernel, LAYOUT, Type, Value};
use crate::generate::index::{Atom, Index};
use crate::mlir::{AtomId, Operator, joined};

/// The position of `item` in a list, to which it is added if it is new.
pub(super) fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Kernel {
    /// Records that a size, and each position within it, must fit in the kernel's indices.
    pub fn require_indexable(&mut self, size: &Index) {
        self.interface.sizes.insert(size.clone());
    }

    /// The index that has a value from 0 to below `end`.
    pub fn variable(&mut self, value: Value, end: &Index) -> Index {
        self.variable_from(value, 0, end)
    }

    pub fn variable_from(&mut self, value: Value, start: i64, end: &Index) -> Index {
        let value = self.convert(value, self.index_type);
        let id = position_in(&mut self.variables, value);
        Atom::Variable { id, start, end: end.clone(), lanes: self.lanes(value) }.into()
    }

    /// The smaller of a value that is not negative and a uniform `limit`.
    pub fn min(&mut self, value: &Index, limit: &Index) -> Index {
        if value.is_within(&(limit + 1)) {
            return value.clone();
        }
        if (value - limit).range().0 >= 0 {
            return limit.clone();
        }
        let operands = [self.index(value), self.index(limit)];
        let least = self.compute("minsi", &operands);
        self.variable(least, &(limit + 1))
    }

    /// How many of the `size` positions from `start` on are below `end`.
    pub fn valid_part(&mut self, start: &Index, size: i64, end: &Index) -> Index {
        if (start + (size - 1)).is_within(end) {
            return size.into();
        }
        self.min(&(end - start), &size.into())
    }

    /// Computes an index in the kernel's index type, which may wrap.
    pub fn index(&mut self, index: &Index) -> Value {
        self.index_as(index, self.index_type)
    }

    pub fn index_as(&mut self, index: &Index, element: Type) -> Value {
        let index = index.expanded();
        let mut terms = Vec::new();
        for (atoms, coefficient) in index.terms() {
            let mut factors: Vec<_> = atoms.iter().map(|atom| self.atom(atom, element)).collect();
            if coefficient != 1 || atoms.is_empty() {
                factors.insert(0, self.integer(element, coefficient));
            }
            terms.extend(self.combine("muli", factors));
        }
        self.combine("addi", terms).unwrap_or_else(|| self.integer(element, 0))
    }

    /// Combines the values of outer loops first, so that those partial results leave inner loops.
    fn combine(&mut self, operator: &'static str, mut values: Vec<Value>) -> Option<Value> {
        values.sort_by_key(|&value| (self.values[value.0].depth, self.lanes(value)));
        values.into_iter().reduce(|a, b| self.compute(operator, &[a, b]))
    }

    fn atom(&mut self, atom: &Atom, element: Type) -> Value {
        let value = match atom {
            Atom::Host(id, range) => self.host_value(*id, *range, element),
            Atom::Variable { id, .. } => self.variables[*id],
            Atom::Lane(lanes) if self.machine.is_gpu() => {
                self.for_each_lane(*lanes, |k, lane| k.integer(element, lane))
            }
            Atom::Lane(lanes) => {
                let kind = element.text(*lanes);
                let operation = format!("arith.constant dense<[{}]> : {kind}", joined(0..*lanes));
                self.pure(element, *lanes, operation, &[])
            }
            Atom::Quotient(dividend, divisor) => {
                let dividend = self.index(dividend);
                let mut divisor_value = self.index(divisor);
                if divisor.known().is_none() {
                    // The division may be moved out of a loop that has no iterations.
                    divisor_value = self.with_integer("maxui", divisor_value, 1);
                }
                let before = self.cost;
                let quotient = self.compute("divui", &[dividend, divisor_value]);
                let instructions = match (divisor.known(), self.machine.is_gpu()) {
                    (Some(constant), _) if constant.count_ones() == 1 => 1.0,
                    (Some(_), _) => 4.0,
                    (None, true) => 20.0,
                    (None, false) => 10.0 * self.lanes(dividend) as f64,
                };
                if before.is_finite() {
                    self.cost += (self.cost - before) * (instructions - 1.0);
                }
                quotient
            }
            Atom::Bounded(value, _) => self.index_as(value, element),
            // Templates substitute all coordinates, so a kernel that has one is never chosen.
            Atom::Coordinate { .. } => {
                self.cost = super::IMPOSSIBLE;
                self.integer(element, 0)
            }
        };
        self.convert(value, element)
    }

    fn host_value(&mut self, id: AtomId, range: (i64, i64), element: Type) -> Value {
        if self.is_host_code {
            let position = position_in(&mut self.interface.workload, id);
            let operation = format!("arith.index_cast %workload{position} : index to i64");
            return self.pure(Type::I64, 1, operation, &[]);
        }
        let mut half = |is_high| {
            let ordinal = position_in(&mut self.interface.constants, (id, is_high));
            let load =
                format!("hal.interface.constant.load layout({LAYOUT}) ordinal({ordinal}) : i32");
            self.pure(Type::I32, 1, load, &[])
        };
        let low = half(false);
        if element == Type::I32
            || (i32::try_from(range.0).is_ok() && i32::try_from(range.1).is_ok())
        {
            return low;
        }
        let [low, high] =
            [low, half(true)].map(|it| self.apply(Operator::Convert("extui"), &[it], Type::I64));
        let high = self.with_integer("shli", high, 32);
        self.compute("ori", &[low, high])
    }

    pub(super) fn built_in(&mut self, operation: String, end: &Index) -> Index {
        if end.is(1) {
            return 0.into();
        }
        let value = self.pure(Type::Index, 1, operation, &[]);
        self.variable(value, end)
    }

    /// This workgroup's position along one axis of the grid, which has at most `count` of them.
    pub fn workgroup(&mut self, axis: usize, count: &Index) -> Index {
        self.require_indexable(count);

        self.built_in(format!("hal.interface.workgroup.id[{axis}] : index"), count)
    }

    /// Gives each of several tasks its own `counts` of the workgroups in a linear grid, and returns
    /// the size of the grid. `emit` gets a task's number, and the workgroup's number in that task.
    pub fn side_by_side(
        &mut self,
        counts: &[Index],
        mut emit: impl FnMut(&mut Self, usize, Index),
    ) -> Index {
        let total = counts.iter().fold(Index::from(0), |total, count| total + count);
        let mut number = self.workgroup(0, &total);
        if counts.len() == 1 {
            emit(self, 0, number);
            return total;
        }
        for (task, count) in counts.iter().enumerate() {
            let [own, end] = [&number, count].map(|it| self.index(it));
            let is_own = self.compare("ult", own, end);
            self.branch(is_own, 1.0, &[], |k| {
                let own = k.variable(own, count).bounded(count);
                emit(k, task, own);
                Vec::new()
            });
            number = number - count;
        }
        total
    }

    /// The count of workgroups along one axis of the grid.
    pub fn workgroup_count(&mut self, axis: usize) -> Value {
        self.pure(Type::Index, 1, format!("hal.interface.workgroup.count[{axis}] : index"), &[])
    }

    /// The threads of the CPU device, in the code that computes a grid.
    pub fn device_concurrency(&mut self) -> Value {
        let [is_known, count] = [Type::Bool, Type::I64].map(|element| self.fresh(element, 1, 0));
        self.effect(&format!(
            "{}, {} = hal.device.query<%device : !hal.device> \
             key(\"hal.dispatch\" :: \"concurrency\") : i1, i64 = 1 : i64",
            self.name(is_known),
            self.name(count)
        ));
        count
    }

    /// This thread's position in its workgroup.
    pub fn thread(&mut self) -> Index {
        self.built_in(format!("gpu.thread_id x upper_bound {}", self.threads), &self.threads.into())
    }
}
