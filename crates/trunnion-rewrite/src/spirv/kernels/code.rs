//! Walks the function, and keeps its flow of control.
//!
//! A kernel has no merge instructions. Without them threads still reconverge wherever Vulkan
//! promises it, since barriers and operations across a subgroup are convergent in a kernel too.

use std::collections::{HashMap, HashSet};

use spirv::Op;

use super::builder::INT;
use super::values::Value;
use super::{Refusal, Result, Rewriter, unknown};
use trunnion_formats::spirv::words::{Id, Instruction, damaged};

struct Flow {
    labels: HashMap<Id, Id>,
    /// The blocks that start with a phi.
    joins: HashSet<Id>,
    /// Where in the body each phi's operands are. They may be defined after it.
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
        let [_, code @ .., _] = &code[..] else { return Err(damaged("it has no code").into()) };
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
            self.instruction(&mut flow, instruction).map_err(|refusal| match refusal {
                Refusal::Unsupported(error)
                    if !error.to_string().ends_with(&instruction.name()) =>
                {
                    Refusal::Unsupported(error.within(instruction.name()))
                }
                other => other,
            })?;
        }
        if flow.is_in_block || code.is_empty() {
            return Err(damaged("its last block has no end").into());
        }
        for (place, id) in flow.incoming {
            self.out.body[place] = self.plain(id)?;
        }
        Ok(())
    }

    fn instruction(&mut self, flow: &mut Flow, instruction: &Instruction) -> Result<()> {
        let op = instruction.op().ok_or_else(|| unknown(instruction.name()))?;
        match (op, instruction.operands) {
            (Op::LoopMerge | Op::SelectionMerge, _) => {}
            (Op::Label, &[label]) => {
                self.out.statement(op, &[flow.label(label)?]);
                flow.is_in_block = true;
            }
            (Op::Branch | Op::BranchConditional | Op::Switch | Op::Return | Op::Unreachable, _) => {
                self.leave_block(flow, op, instruction)?;
                flow.is_in_block = false;
            }
            (Op::Phi, &[kind, result, ref pairs @ ..]) if pairs.len() % 2 == 0 => {
                let (mut operands, first) = (Vec::new(), self.out.body.len() + 3);
                for &[value, parent] in pairs.as_chunks().0 {
                    flow.incoming.push((first + operands.len(), value));
                    operands.extend([0, flow.label(parent)?]);
                }
                let new_kind = self.kind(kind)?;
                let id = self.out.value(op, new_kind, &operands);
                self.values.insert(result, Value::Plain { id, kind });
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

    fn leave_block(&mut self, flow: &Flow, op: Op, instruction: &Instruction) -> Result<()> {
        let (op, operands) = match (op, instruction.operands) {
            (Op::Return | Op::Unreachable, []) => (op, Vec::new()),
            (Op::Branch, &[to]) => (op, vec![flow.label(to)?]),
            // LLVM wants a phi to have an operand for each edge, and SPIR-V one for each block.
            (Op::BranchConditional, &[_, yes, no, ..]) if yes == no => {
                (Op::Branch, vec![flow.label(yes)?])
            }
            (Op::BranchConditional, &[condition, yes, no, ..]) => {
                (op, vec![self.plain(condition)?, flow.label(yes)?, flow.label(no)?])
            }
            (Op::Switch, &[selector, default, ref cases @ ..]) => {
                let (selector, INT) = self.shaped(selector)? else {
                    return Err(unknown("a selector that is not of 32 bits"));
                };
                let mut operands = vec![selector, flow.label(default)?];
                let mut targets = HashSet::from([default]);
                for &[case, to] in cases.as_chunks().0.iter().filter(|&&[_, to]| to != default) {
                    if !targets.insert(to) && flow.joins.contains(&to) {
                        return Err(unknown("several cases that lead to one OpPhi"));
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

    /// Each group of instructions gives `None` for one that is not its own.
    fn expression(&mut self, op: Op, instruction: &Instruction) -> Result<Value> {
        let Ok(([kind, _], operands)) = instruction.split() else {
            return Err(unknown(instruction.name()));
        };
        if let Some(value) = self.memory(op, kind, operands)? {
            return Ok(value);
        }
        for group in [Self::arithmetic, Self::math, Self::atomic, Self::across_subgroup] {
            if let Some(id) = group(self, op, kind, operands)? {
                return Ok(Value::Plain { id, kind });
            }
        }
        Err(unknown(instruction.name()))
    }
}
