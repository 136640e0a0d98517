//! Constant propagation, which finds the constant arguments of import calls and tracks where
//! objects come from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::ops::Op;
use super::{CallSite, Declarations, Function, as_import};
use crate::registers::{REF_BIT, ref_index};
use crate::{ImportCall, ObjectSource, Parameter, Value, ValueType};

/// The maximum number of ops and registers that propagation may visit in one function. Past this
/// limit, each block is analyzed on its own, with nothing known at its start.
const BUDGET: usize = 1 << 24;
/// The [`KnownRegisters`] value of a null reference.
const NULL: u32 = u32::MAX;
/// Set in the [`KnownRegisters`] value of a reference to a run-time object: a call's result, or a
/// parameter.
const OBJECT_BIT: u32 = 1 << 31;
/// Set together with [`OBJECT_BIT`] when the object is one of the function's parameters.
const PARAMETER_BIT: u32 = 1 << 30;

/// The registers whose contents are known at one point in a function.
///
/// A numeric register maps to its bits. A reference register maps to the ordinal of a rodata
/// segment, to [`NULL`], or to an object identifier that has [`OBJECT_BIT`] set.
///
/// The entries are sorted by [`key`]. Each edge clones them, which is much slower for a tree.
#[derive(Clone, Default)]
struct KnownRegisters(Vec<(u16, u32)>);

/// Returns the map key of a register: its encoding without the move flag.
fn key(register: u16) -> u16 {
    if register & REF_BIT == 0 { register } else { REF_BIT | ref_index(register) as u16 }
}

/// Returns an identifier for the object that a call returns. Every call site has its own result
/// list, so the offset of that list is unique within the function.
fn result_id(site: CallSite) -> u32 {
    OBJECT_BIT | site.results.0
}

impl KnownRegisters {
    fn at_entry(function: &Function) -> Self {
        let objects = (0..).zip(&function.parameters).filter(|(_, (_, ty))| *ty == ValueType::Ref);
        let mut known = Self::default();
        for (at, &(register, ty)) in objects {
            known.set(register, ty, Some((OBJECT_BIT | PARAMETER_BIT | at).into()));
        }
        known
    }

    fn find(&self, key: u16) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |&(key, _)| key)
    }

    fn source(&self, register: u16) -> Option<ObjectSource> {
        let is_object =
            |&bits: &u32| register & REF_BIT != 0 && bits != NULL && bits & OBJECT_BIT != 0;
        let bits = self.get(register).filter(is_object)?;
        Some(match bits & PARAMETER_BIT {
            0 => ObjectSource::Call(bits),
            _ => ObjectSource::Parameter((bits & (PARAMETER_BIT - 1)) as usize),
        })
    }

    fn get(&self, register: u16) -> Option<u32> {
        self.find(key(register)).ok().map(|at| self.0[at].1)
    }

    fn set(&mut self, register: u16, ty: ValueType, bits: Option<u64>) {
        for word in 0..ty.words().max(1) as u16 {
            let key = key(register) + word;
            match (self.find(key), bits.map(|bits| (bits >> (32 * word)) as u32)) {
                (Ok(at), Some(bits)) => self.0[at].1 = bits,
                (Err(at), Some(bits)) => self.0.insert(at, (key, bits)),
                (Ok(at), None) => drop(self.0.remove(at)),
                (Err(_), None) => {}
            }
        }
    }

    fn copy(&mut self, source: u16, target: u16) {
        self.set(target, ValueType::I32, self.get(source).map(u64::from));
    }

    /// Updates the known registers with the effect of `op`.
    fn apply(&mut self, op: Op, module: &Declarations, function: &Function) {
        if let Some(site) = op.call_site() {
            let types = module.signature(site.callee).results();
            let object_id = (types == [ValueType::Ref]).then(|| result_id(site).into());
            for (&register, &ty) in function.list(site.results).iter().zip(types) {
                self.set(register, ty, object_id);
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

    /// Keeps only the registers that have the same value in `other`. Returns whether any register
    /// was removed.
    fn meet(&mut self, other: &Self) -> bool {
        let before = self.0.len();
        let mut others = other.0.iter().peekable();
        self.0.retain(|entry| {
            while others.next_if(|other| other.0 < entry.0).is_some() {}
            others.peek() == Some(&entry)
        });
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
            ValueType::Ref if low != NULL && low & OBJECT_BIT != 0 => return None,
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

/// Returns the known registers at the start of each reachable block, keyed by the index of the
/// block's first op, or `None` if the [`BUDGET`] runs out.
fn propagate(
    module: &Declarations,
    function: &Function,
) -> Option<BTreeMap<usize, KnownRegisters>> {
    let mut at_start = BTreeMap::from([(0, KnownRegisters::at_entry(function))]);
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
            let moves = function.moves(edge);
            let target = edge.target as usize;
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

/// Returns each call of `import` in `function`. `ordinal` is the function's ordinal in `module`.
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
    let mut calls = Vec::new();
    // For each result of the function, the origin that all return ops seen so far agree on.
    let mut returned: Option<Vec<_>> = None;
    let mut start = 0;
    for block in function.ops.split_inclusive(|op| op.successors().is_some()) {
        let mut known = at_start.remove(&start).unwrap_or_default();
        for (index, op) in (start..).zip(block) {
            calls.extend(call_of(op, import).map(|site| ImportCall {
                caller: module.function_name(ordinal),
                arguments: known.arguments(site, module, function),
                result_indices: Vec::new(),
                first_object: function.list(site.operands).first().and_then(|&it| known.source(it)),
                result: ObjectSource::Call(result_id(site)),
                op: (ordinal, index),
            }));
            known.apply(*op, module, function);
            if let Op::Return { results, .. } = *op {
                let sources = function.list(results).iter().map(|&register| known.source(register));
                returned = Some(match returned {
                    Some(earlier) => (sources.zip(earlier))
                        .map(|(source, earlier)| source.filter(|_| source == earlier))
                        .collect(),
                    None => sources.collect(),
                });
            }
        }
        start += block.len();
    }
    let mut result_indices = HashMap::<_, Vec<_>>::new();
    for (index, object) in returned.into_iter().flatten().enumerate() {
        result_indices.entry(object).or_default().push(index);
    }
    for call in &mut calls {
        call.result_indices = result_indices.remove(&Some(call.result)).unwrap_or_default();
    }
    calls
}
