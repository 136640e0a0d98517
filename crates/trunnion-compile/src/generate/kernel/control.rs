//! Loops and branches.

use std::collections::HashMap;

use super::{Bound, Form, Kernel, Scope, Value};
use crate::generate::index::Index;
use crate::generate::machine::Language;
use crate::mlir::joined;

/// The body of a loop. It gets the counter and the carried values, and returns their next values.
pub type LoopBody<'f, Counter = Index> =
    &'f mut dyn FnMut(&mut Kernel, Counter, &[Value]) -> Vec<Value>;

impl Kernel {
    /// The MLIR values that hold `values`, each of which is repeated to the length of its `like`.
    fn flatten(&mut self, values: &[Value], like: &[Value]) -> Vec<Value> {
        let mut parts = Vec::new();
        for (&value, &like) in values.iter().zip(like) {
            let value = self.splat(value, self.lanes(like));
            match &self.values[value.0].form {
                Form::Scalars(lanes) => parts.extend(lanes),
                Form::Named { .. } => parts.push(value),
            }
        }
        parts
    }

    /// Declares a value with the type of each of `like`, in the current scope.
    fn declare_like(&mut self, like: &[Value]) -> Vec<Value> {
        let depth = self.depth();
        let declare = |&value: &Value| {
            let element = self.element(value);
            let lanes = self.lanes(value);
            match self.values[value.0].form {
                Form::Scalars(_) => self.for_each_lane(lanes, |k, _| k.fresh(element, 1, depth)),
                Form::Named { .. } => self.fresh(element, lanes, depth),
            }
        };
        like.iter().map(declare).collect()
    }

    fn names(&self, values: &[Value]) -> String {
        joined(values.iter().map(|&value| self.name(value)))
    }

    fn types(&self, values: &[Value]) -> String {
        joined(values.iter().map(|&value| self.type_of(value)))
    }

    fn open_scope(&mut self, frequency: f64, is_conditional: bool) {
        let outer = &self.scopes[self.depth()];
        let scope = Scope {
            text: String::new(),
            ending: String::new(),
            results: HashMap::new(),
            frequency: outer.frequency * frequency,
            floor: if is_conditional { self.scopes.len() } else { outer.floor },
            first_value: self.values.len(),
        };
        self.scopes.push(scope);
    }

    /// Ends the scope with a yield of `values`, and returns its text.
    fn close_scope(&mut self, values: &[Value], like: &[Value]) -> String {
        let parts = self.flatten(values, like);
        let depth = self.depth();
        let scope = &mut self.scopes[depth];
        scope.text += &std::mem::take(&mut scope.ending);
        if !parts.is_empty() {
            self.effect(&format!("scf.yield {} : {}", self.names(&parts), self.types(&parts)));
        }
        self.scopes.pop().map(|scope| scope.text).unwrap_or_default()
    }

    /// Emits an operation that has regions, and returns its results.
    fn with_results(&mut self, operation: &str, like: &[Value]) -> Vec<Value> {
        let results = self.declare_like(like);
        let parts = self.flatten(&results, like);
        let assignment = if parts.is_empty() { String::new() } else { self.names(&parts) + " = " };
        self.effect(&(assignment + operation));
        results
    }

    /// A loop whose counter has the type of `count`. `body` gets the counter as a value.
    pub fn repeat_value(
        &mut self,
        count: Value,
        expected_count: i64,
        initial: &[Value],
        body: LoopBody<'_, Value>,
    ) -> Vec<Value> {
        let element = self.element(count);
        let [zero, one] = [0, 1].map(|value| self.integer(element, value));
        let starts = self.flatten(initial, initial);
        self.open_scope(expected_count as f64, false);
        let counter = self.fresh(element, 1, self.depth());
        let carried = self.declare_like(initial);
        let arguments = self.flatten(&carried, initial);
        let next = body(self, counter, &carried);

        let text = self.close_scope(&next, initial);

        let [counter, zero, count, one] = [counter, zero, count, one].map(|value| self.name(value));
        let mut header = format!("scf.for {counter} = {zero} to {count} step {one}");
        if !starts.is_empty() {
            let pairs = arguments.iter().zip(&starts);
            let pairs =
                pairs.map(|(&name, &start)| format!("{} = {}", self.name(name), self.name(start)));
            header += &format!(" iter_args({}) -> ({})", joined(pairs), self.types(&starts));
        }
        // The templates unroll their own loops, and more of that would only lengthen the code.
        let attributes = if self.machine.speaks(Language::Ptx) {
            " {loop_annotation = #llvm.loop_annotation<unroll = <disable = true>>}"
        } else {
            ""
        };
        self.with_results(
            &format!("{header} : {} {{\n{text}}}{attributes}", element.text(1)),
            initial,
        )
    }

    /// A loop with `count` iterations, which is unrolled if there are at most `max_unrolled`.
    pub fn repeat(
        &mut self,
        count: &Index,
        max_unrolled: i64,
        initial: &[Value],
        body: LoopBody<'_>,
    ) -> Vec<Value> {
        if let Some(count) = count.known().filter(|&count| count <= max_unrolled.max(1)) {
            let mut values = initial.to_vec();
            for counter in 0..count {
                values = body(self, counter.into(), &values);
            }
            return values;
        }
        let end = if count.is_uniform() { count.clone() } else { count.upper_bound() };
        let trip_count = self.index(count);
        self.repeat_value(trip_count, count.estimate(), initial, &mut |k, counter, carried| {
            let counter = k.variable(counter, &end);
            body(k, counter, carried)
        })
    }

    /// A loop that carries no values.
    pub fn for_each(&mut self, count: &Index, mut body: impl FnMut(&mut Self, Index)) {
        self.repeat(count, 1, &[], &mut |k, counter, _| {
            body(k, counter);
            Vec::new()
        });
    }

    /// Runs `body` only if the guard holds, which must be the same for all lanes.
    pub fn only_if(&mut self, guard: &[Bound], body: impl FnOnce(&mut Self)) {
        let Some(condition) = self.holds(guard) else { return body(self) };
        self.branch(condition, 1.0, &[], |k| {
            body(k);
            Vec::new()
        });
    }

    /// Returns what `body` computes if the scalar `condition` holds, and else `otherwise`.
    /// `likelihood` is for the cost estimate.
    pub fn branch(
        &mut self,
        condition: Value,
        likelihood: f64,
        otherwise: &[Value],
        body: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let others = self.flatten(otherwise, otherwise);
        self.open_scope(likelihood, true);
        let values = body(self);
        let text = self.close_scope(&values, otherwise);
        let condition = self.name(condition);
        let operation = if others.is_empty() {
            format!("scf.if {condition} {{\n{text}}}")
        } else {
            let types = self.types(&others);
            let names = self.names(&others);
            format!(
                "scf.if {condition} -> ({types}) {{\n{text}}} else {{\n\
                 scf.yield {names} : {types}\n}}"
            )
        };
        self.with_results(&operation, otherwise)
    }
}
