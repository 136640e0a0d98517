//! Finds the arguments of calls that are constant, by propagating constants through a function.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::ops::Op;
use super::{CallSite, Declarations, Function, as_import};
use crate::registers::{REF_BIT, ref_index};
use crate::{ImportCall, ObjectSource, Parameter, Value, ValueType};

/// How many ops and registers may be visited before each block is looked at alone instead.
const BUDGET: usize = 1 << 24;
/// Stands for null where a reference register would hold the ordinal of a segment.
const NULL: u32 = u32::MAX;
/// Marks what stands there for the object that a call gave.
const MADE_BIT: u32 = 1 << 31;
/// Set with `MADE_BIT` for the object in one of the function's parameters.
const PARAMETER_BIT: u32 = 1 << 30;

/// The registers whose contents are certain: bits for a number, and a segment for a reference.
#[derive(Clone, Default)]
struct Known(BTreeMap<u16, u32>);

/// The same key for a register, whether or not it is being moved.
fn key(register: u16) -> u16 {
    if register & REF_BIT == 0 { register } else { REF_BIT | ref_index(register) as u16 }
}

/// What stands for the object that a call gives. Each call has a list of results of its own.
fn made_by(site: CallSite) -> u32 {
    MADE_BIT | site.results.0
}

impl Known {
    fn at_entry(function: &Function) -> Self {
        let objects = (0..).zip(&function.parameters).filter(|(_, (_, ty))| *ty == ValueType::Ref);
        Self(
            objects
                .map(|(at, &(register, _))| (key(register), MADE_BIT | PARAMETER_BIT | at))
                .collect(),
        )
    }

    fn source(&self, register: u16) -> Option<ObjectSource> {
        let is_object =
            |&bits: &u32| register & REF_BIT != 0 && bits != NULL && bits & MADE_BIT != 0;
        let bits = self.get(register).filter(is_object)?;
        Some(match bits & PARAMETER_BIT {
            0 => ObjectSource::Call(bits),
            _ => ObjectSource::Parameter((bits & (PARAMETER_BIT - 1)) as usize),
        })
    }

    fn get(&self, register: u16) -> Option<u32> {
        self.0.get(&key(register)).copied()
    }

    fn set(&mut self, register: u16, ty: ValueType, bits: Option<u64>) {
        for word in 0..ty.words().max(1) as u16 {
            match bits {
                Some(bits) => self.0.insert(key(register) + word, (bits >> (32 * word)) as u32),
                None => self.0.remove(&(key(register) + word)),
            };
        }
    }

    fn copy(&mut self, source: u16, target: u16) {
        self.set(target, ValueType::I32, self.get(source).map(u64::from));
    }

    fn apply(&mut self, op: Op, module: &Declarations, function: &Function) {
        if let Some(site) = op.call_site() {
            let types = module.signature(site.callee).results();
            let made = (types == [ValueType::Ref]).then(|| made_by(site).into());
            for (&register, &ty) in function.list(site.results).iter().zip(types) {
                self.set(register, ty, made);
            }
        }
        let Some((register, ty)) = op.output() else { return };
        let bits = match op {
            Op::ConstI32Zero { .. } | Op::ConstI64Zero { .. } => Some(0),
            Op::ConstF32Zero { .. } | Op::ConstF64Zero { .. } => Some(0),
            Op::ConstI32 { x, .. } => Some(x as u64),
            Op::ConstI64 { x, .. } => Some(x as u64),
            Op::ConstF32 { x, .. } => Some(x.to_bits().into()),
            Op::ConstF64 { x, .. } => Some(x.to_bits()),
            Op::ConstRefZero { .. } => Some(NULL.into()),
            Op::ConstRefRodata { segment, .. } => Some(segment.into()),
            Op::AssignRef { x, .. } | Op::CastAnyRef { x, .. } => self.get(x).map(u64::from),
            _ => None,
        };
        self.set(register, ty, bits);
    }

    /// Keeps what `other` agrees with, and says whether anything was lost.
    fn meet(&mut self, other: &Self) -> bool {
        let before = self.0.len();
        self.0.retain(|register, bits| other.0.get(register) == Some(bits));
        self.0.len() != before
    }

    fn value(&self, register: u16, ty: ValueType, module: &Declarations) -> Option<Value> {
        let low = self.get(register)?;
        let wide = || Some(u64::from(self.get(register + 1)?) << 32 | u64::from(low));
        Some(match ty {
            ValueType::I32 => Value::I32(low as i32),
            ValueType::I64 => Value::I64(wide()? as i64),
            ValueType::F32 => Value::F32(f32::from_bits(low)),
            ValueType::F64 => Value::F64(f64::from_bits(wide()?)),
            ValueType::Ref if low != NULL && low & MADE_BIT != 0 => return None,
            ValueType::Ref => Value::Ref(module.rodata.get(low as usize).cloned()),
        })
    }

    fn arguments(
        &self,
        site: CallSite,
        module: &Declarations,
        function: &Function,
    ) -> Vec<Option<Value>> {
        let mut operands = function.list(site.operands).iter().copied();
        let mut arguments = Vec::new();
        for parameter in module.signature(site.callee).parameters() {
            let (types, len) = match parameter {
                Parameter::One(ty) => (std::slice::from_ref(ty), 1),
                Parameter::Variadic(group) => (&group[..], operands.nth(1).unwrap_or(0)),
            };
            let registers = operands.by_ref().take(len.into()).zip(types.iter().cycle());
            arguments.extend(registers.map(|(register, &ty)| self.value(register, ty, module)));
        }
        arguments
    }
}

/// What is known at the start of each block that can be reached, by the index of its first op.
fn propagate(module: &Declarations, function: &Function) -> Option<BTreeMap<usize, Known>> {
    let mut at_start = BTreeMap::from([(0, Known::at_entry(function))]);
    let mut pending = BTreeSet::from([0]);
    let mut budget = BUDGET;
    while let Some(start) = pending.pop_first() {
        let mut known = at_start[&start].clone();
        let edges = function.ops[start..].iter().find_map(|&op| {
            budget = budget.saturating_sub(1);
            known.apply(op, module, function);
            op.successors()
        })?;
        for edge in edges.map(|edge| function.edges[edge as usize]) {
            let (moves, target) = (function.moves(edge), edge.target as usize);
            budget = budget.checked_sub(1 + known.0.len() + moves.len())?;
            let mut arriving = known.clone();
            moves.iter().for_each(|&[source, target]| arriving.copy(source, target));
            let has_changed = match at_start.get_mut(&target) {
                Some(earlier) => earlier.meet(&arriving),
                None => at_start.insert(target, arriving).is_none(),
            };
            if has_changed {
                pending.insert(target);
            }
        }
    }
    Some(at_start)
}

fn call_of(op: &Op, import: usize) -> Option<CallSite> {
    op.call_site().filter(|site| as_import(site.callee) == Some(import))
}

pub(crate) fn count_calls(function: &Function, import: usize) -> usize {
    function.ops.iter().filter_map(|op| call_of(op, import)).count()
}

/// Each call of `import` in `function`, whose ordinal is `ordinal`.
pub(crate) fn import_calls(
    module: &Declarations,
    function: &Function,
    ordinal: usize,
    import: usize,
) -> Vec<ImportCall> {
    if count_calls(function, import) == 0 {
        return Vec::new();
    }
    let mut at_start = propagate(module, function).unwrap_or_default();
    let (mut calls, mut returned, mut start) = (Vec::new(), None::<Vec<_>>, 0);
    for block in function.ops.split_inclusive(|op| op.successors().is_some()) {
        let mut known = at_start.remove(&start).unwrap_or_default();
        for (index, op) in (start..).zip(block) {
            calls.extend(call_of(op, import).map(|site| ImportCall {
                caller: module.function_name(ordinal),
                arguments: known.arguments(site, module, function),
                returned_at: Vec::new(),
                first_object: function.list(site.operands).first().and_then(|&it| known.source(it)),
                result: ObjectSource::Call(made_by(site)),
                op: (ordinal, index),
            }));
            known.apply(*op, module, function);
            if let Op::Return { results, .. } = *op {
                let here = function.list(results).iter().map(|&register| known.source(register));
                returned = Some(match returned {
                    Some(elsewhere) => (here.zip(elsewhere))
                        .map(|(here, elsewhere)| here.filter(|_| here == elsewhere))
                        .collect(),
                    None => here.collect(),
                });
            }
        }
        start += block.len();
    }
    let mut places = HashMap::<_, Vec<_>>::new();
    for (place, object) in returned.into_iter().flatten().enumerate() {
        places.entry(object).or_default().push(place);
    }
    for call in &mut calls {
        call.returned_at = places.remove(&Some(call.result)).unwrap_or_default();
    }
    calls
}
