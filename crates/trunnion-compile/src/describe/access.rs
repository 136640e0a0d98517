//! Finds what each function does with the memory of its inputs.
//!
//! The analysis follows every value that may refer to an input's memory. An unknown operation
//! counts as a write, so a new compiler release can cost an extra copy but cannot cause a wrong
//! result.

use std::collections::{HashMap, HashSet};

use trunnion_formats::metadata::Access;

use crate::ir::{Operation, unquote};

/// Identifies an SSA value by its function's index, the name that its operation's results share,
/// and its index among those results.
type Value<'a> = (usize, &'a str, usize);

/// What happens to a value at one of its uses.
#[derive(Clone, Copy)]
enum Effect<'a> {
    Access(Access),
    /// Another value refers to the same memory.
    Alias(Value<'a>),
    /// The enclosing function returns the value as the result at this position.
    Return(usize),
}

/// The uses of the values in all the functions of a module.
pub(crate) struct Uses<'a> {
    functions: &'a [&'a Operation<'a>],
    effects: HashMap<Value<'a>, Vec<Effect<'a>>>,
    /// The call sites of each function: the caller's index, and the name of the call's results.
    calls: Vec<Vec<(usize, &'a str)>>,
}

fn value(function: usize, operand: &str) -> Value<'_> {
    let (name, index) = operand.split_once('#').unwrap_or((operand, "0"));
    (function, name, index.parse().unwrap_or(0))
}

impl<'a> Uses<'a> {
    pub fn new(functions: &'a [&'a Operation<'a>]) -> Self {
        let by_name: HashMap<_, _> = functions.iter().map(|it| it.symbol()).zip(0..).collect();
        let calls = vec![Vec::new(); functions.len()];
        let mut uses = Self { functions, effects: HashMap::new(), calls };
        for (index, function) in functions.iter().enumerate() {
            for operation in function.descendants() {
                let callee = (operation.name == "util.call")
                    .then(|| operation.attribute("callee")?.strip_prefix('@').map(unquote))
                    .and_then(|name| by_name.get(&name).copied());
                if let Some(callee) = callee {
                    uses.calls[callee].push((index, operation.result));
                }
                for (position, operand) in operation.operands.iter().enumerate() {
                    let effect = match callee {
                        Some(callee) => uses.parameter(callee, position),
                        None => uses.effect_of(index, operation, position),
                    };
                    let effect = effect.unwrap_or(Effect::Access(Access::Write));
                    uses.effects.entry(value(index, operand)).or_default().push(effect);
                }
            }
        }
        uses
    }

    /// Returns the effect of passing a value to a function. Returns `None` for a function without a
    /// body, which may do anything with its parameters.
    fn parameter(&self, function: usize, position: usize) -> Option<Effect<'a>> {
        let name = self.functions[function].arguments().get(position)?;
        Some(Effect::Alias(value(function, name)))
    }

    /// Returns what an operation does with the operand at `position`, or `None` if that is unknown.
    fn effect_of(
        &self,
        function: usize,
        operation: &Operation<'a>,
        position: usize,
    ) -> Option<Effect<'a>> {
        let result = |index| Effect::Alias((function, operation.result, index));
        let argument = |names: &[&'a str], index: usize| {
            names.get(index).map(|name| Effect::Alias(value(function, name)))
        };
        let branch = |successor: usize, index| {
            let label = operation.successors.get(successor)?;
            let blocks = &self.functions[function].blocks;
            argument(&blocks.iter().find(|block| block.label == *label)?.arguments, index)
        };
        let read = Effect::Access(Access::Read);
        Some(match operation.name {
            "stream.tensor.import" if operation.attribute("consume").is_some() => {
                Effect::Access(Access::DeclaredWrite)
            }
            "stream.tensor.import"
            | "stream.tensor.export"
            | "stream.resource.subview"
            | "hal.buffer_view.buffer"
            | "hal.buffer_view.create"
            | "hal.buffer.subspan"
            | "arith.select" => result(0),
            "stream.timepoint.await" | "stream.timepoint.barrier" | "util.optimization_barrier" => {
                result(position)
            }
            "stream.cmd.execute" => argument(operation.arguments(), position)?,
            "stream.cmd.copy" if position == 0 => read,
            "stream.cmd.dispatch" | "stream.cmd.collective" => {
                const READ_ONLY: usize = 1;
                // A dispatch's resources follow its workload and its uniform operands. Those of a
                // collective follow its channel, its element count and its parameter.
                let leading = if operation.name == "stream.cmd.dispatch" { 2 } else { 3 };
                let sizes = operation.numbers("operandSegmentSizes")?;
                let resource = position.checked_sub(sizes.get(..leading)?.iter().sum())?;
                let access = *operation.numbers("resource_accesses")?.get(resource)?;
                (access == READ_ONLY).then_some(read)?
            }
            "cf.br" => branch(0, position)?,
            "cf.cond_br" => {
                let taken_count = *operation.numbers("operandSegmentSizes")?.get(1)?;
                let index = position.checked_sub(1)?;
                index
                    .checked_sub(taken_count)
                    .map_or_else(|| branch(0, index), |it| branch(1, it))?
            }
            "util.return" => Effect::Return(position),
            "util.global.store" => Effect::Access(Access::Retain),
            "hal.buffer_view.assert"
            | "hal.buffer_view.dim"
            | "hal.buffer_view.rank"
            | "hal.buffer_view.element_type"
            | "hal.buffer_view.encoding_type"
            | "hal.buffer_view.trace"
            | "hal.buffer.assert"
            | "hal.buffer.length"
            | "hal.buffer.load"
            | "stream.cmd.flush"
            | "stream.cmd.invalidate"
            | "stream.resource.load"
            | "stream.resource.size"
            | "stream.tensor.trace" => read,
            // The runtime frees memory only when its last handle is dropped, so these operations
            // cannot free a caller's buffer.
            "stream.resource.dealloca"
            | "stream.resource.retain"
            | "stream.resource.release"
            | "stream.resource.is_terminal" => read,
            _ => return None,
        })
    }

    /// Returns the strongest access that a call of `function` makes to the memory of `parameter`.
    pub fn access(&self, function: usize, parameter: &'a str) -> Access {
        let mut pending = vec![value(function, parameter)];
        let mut seen = HashSet::new();
        let mut strongest = Access::Read;
        while let Some(current) = pending.pop() {
            if !seen.insert(current) {
                continue;
            }
            for &effect in self.effects.get(&current).into_iter().flatten() {
                match effect {
                    Effect::Access(access) => strongest = strongest.max(access),
                    Effect::Alias(other) => pending.push(other),
                    Effect::Return(position) => {
                        if current.0 == function {
                            strongest = strongest.max(Access::Retain);
                        }
                        let calls = self.calls[current.0].iter();
                        pending.extend(calls.map(|&(caller, name)| (caller, name, position)));
                    }
                }
            }
        }
        strongest
    }
}
