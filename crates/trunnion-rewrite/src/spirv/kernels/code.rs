//! Translates the function's instructions, preserving its control flow.
//!
//! A kernel has no merge instructions. Threads still reconverge wherever Vulkan guarantees it,
//! because barriers and subgroup operations are convergent in a kernel too.

use std::collections::{HashMap, HashSet};

use spirv::Op;

use super::builder::INT;
use super::values::Value;
use super::{Result, RewriteError, Rewriter, unsupported};
use trunnion_formats::spirv::words::{Id, Instruction, damaged};

struct Flow {
    labels: HashMap<Id, Id>,
    /// The blocks that start with a phi.
    joins: HashSet<Id>,
    /// The position in the body of each phi operand, and its id in the shader. They are filled in
    /// last, because an operand may be defined after its phi.
    incoming: Vec<(usize, Id)>,
    is_in_block: bool,
}

impl Flow {
    fn label(&self, id: Id) -> Result<Id> {
        Ok(*self.labels.get(&id).ok_or_else(|| damaged(format_args!("%{id} is not a label")))?)
    }
}

impl Rewriter<'_> {
    pub(super) fn function(&mut self, instructions: &[Instruction]) -> Result<()> {
        let is_line =
            |instruction: &&Instruction| matches!(instruction.op(), Some(Op::Line | Op::NoLine));
        let code: Vec<_> =
            instructions.iter().filter(|instruction| !is_line(instruction)).collect();
        let [_, code @ .., _] = &code[..] else {
            return Err(damaged("the entry point has no code").into());
        };
        let (labels, joins, incoming) = Default::default();
        let mut flow = Flow { labels, joins, incoming, is_in_block: false };
        for pair in code.windows(2).filter(|pair| pair[0].op() == Some(Op::Label)) {
            let [label] = pair[0].first()?;
            flow.labels.insert(label, self.out.id());
            flow.joins.extend((pair[1].op() == Some(Op::Phi)).then_some(label));
        }
        for instruction in code {
            if flow.is_in_block == (instruction.op() == Some(Op::Label)) {
                return Err(
                    damaged(format_args!("an {} is out of place", instruction.name())).into()
                );
            }
            self.instruction(&mut flow, instruction).map_err(|error| match error {
                RewriteError::Unsupported(error)
                    if !error.to_string().ends_with(&instruction.name()) =>
                {
                    RewriteError::Unsupported(error.within(instruction.name()))
                }
                other => other,
            })?;
        }
        if flow.is_in_block || code.is_empty() {
            return Err(damaged("the entry point's last block has no terminator").into());
        }
        for (position, id) in flow.incoming {
            self.out.body[position] = self.plain(id)?;
        }
        Ok(())
    }

    fn instruction(&mut self, flow: &mut Flow, instruction: &Instruction) -> Result<()> {
        let op = instruction.op().ok_or_else(|| unsupported(instruction.name()))?;
        match (op, instruction.operands) {
            (Op::LoopMerge | Op::SelectionMerge, _) => {}
            (Op::Label, &[label]) => {
                self.out.statement(op, &[flow.label(label)?]);
                flow.is_in_block = true;
            }
            (Op::Branch | Op::BranchConditional | Op::Switch | Op::Return | Op::Unreachable, _) => {
                self.terminator(flow, op, instruction)?;
                flow.is_in_block = false;
            }
            (Op::Phi, &[type_id, result, ref pairs @ ..]) if pairs.len() % 2 == 0 => {
                let mut operands = Vec::new();
                let first = self.out.body.len() + 3;
                for &[value, parent] in pairs.as_chunks().0 {
                    flow.incoming.push((first + operands.len(), value));
                    operands.extend([0, flow.label(parent)?]);
                }
                let kernel_type = self.translate_type(type_id)?;
                let id = self.out.value(op, kernel_type, &operands);
                self.values.insert(result, Value::Plain { id, type_id });
            }
            (Op::Store, &[pointer, value, ref access @ ..]) => {
                self.store(pointer, value, access)?
            }
            (Op::ControlBarrier | Op::MemoryBarrier | Op::AtomicStore, _) => {
                self.synchronize(op, instruction)?
            }
            _ => {
                let value = self.expression(op, instruction)?;
                let [_, result] = instruction.first()?;
                self.values.insert(result, value);
            }
        }
        Ok(())
    }

    fn terminator(&mut self, flow: &Flow, op: Op, instruction: &Instruction) -> Result<()> {
        let (op, operands) = match (op, instruction.operands) {
            (Op::Return | Op::Unreachable, []) => (op, Vec::new()),
            (Op::Branch, &[to]) => (op, vec![flow.label(to)?]),
            // LLVM needs a phi operand for each edge and SPIR-V one for each predecessor block, so
            // two edges to the same block must become one.
            (Op::BranchConditional, &[_, yes, no, ..]) if yes == no => {
                (Op::Branch, vec![flow.label(yes)?])
            }
            (Op::BranchConditional, &[condition, yes, no, ..]) => {
                (op, vec![self.plain(condition)?, flow.label(yes)?, flow.label(no)?])
            }
            (Op::Switch, &[selector, default, ref cases @ ..]) => {
                let (selector, INT) = self.shaped(selector)? else {
                    return Err(unsupported("a switch selector that is not a 32-bit integer"));
                };
                let mut operands = vec![selector, flow.label(default)?];
                let mut targets = HashSet::from([default]);
                for &[case, to] in cases.as_chunks().0.iter().filter(|&&[_, to]| to != default) {
                    if !targets.insert(to) && flow.joins.contains(&to) {
                        return Err(unsupported("several switch cases that lead to one OpPhi"));
                    }
                    operands.extend([case, flow.label(to)?]);
                }
                (op, operands)
            }
            _ => return Err(instruction.malformed().into()),
        };
        self.out.statement(op, &operands);
        Ok(())
    }

    /// Translates an instruction that has a result. Each translator is tried in turn, and returns
    /// `None` for instructions that it does not handle.
    fn expression(&mut self, op: Op, instruction: &Instruction) -> Result<Value> {
        let Ok(([type_id, _], operands)) = instruction.split() else {
            return Err(unsupported(instruction.name()));
        };
        if let Some(value) = self.memory(op, type_id, operands)? {
            return Ok(value);
        }
        for translate in [Self::arithmetic, Self::math, Self::atomic, Self::subgroup_operation] {
            if let Some(id) = translate(self, op, type_id, operands)? {
                return Ok(Value::Plain { id, type_id });
            }
        }
        Err(unsupported(instruction.name()))
    }
}
