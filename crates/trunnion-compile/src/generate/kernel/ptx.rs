//! NVIDIA's instructions that MLIR has no portable operation for.

use super::{Bound, Kernel, Memory, Type, Value};
use crate::generate::buffer::Buffer;
use crate::generate::index::Index;
use crate::generate::machine::Language;
use crate::mlir::joined;

/// The bytes that one asynchronous copy moves.
const COPY_BYTES: i64 = 16;
/// The bytes that one prefetch moves into the second-level cache.
const PREFETCH_BYTES: i64 = 128;
const MAX_PREFETCHES_PER_THREAD: i64 = 8;

impl Kernel {
    /// The first `tied` operands are in the registers of the first results.
    fn assembly(
        &self,
        instruction: &str,
        results: &[Type],
        operands: &[Value],
        tied: usize,
    ) -> String {
        let register = |element: Type| match element {
            Type::Bool => "b",
            Type::I64 => "l",
            Type::F32 => "f",
            Type::F16 => "h",
            _ => "r",
        };
        let outputs = results.iter().map(|&element| format!("={}", register(element)));
        let others = operands[tied..].iter().map(|&it| register(self.element(it)).to_owned());
        let inputs = (0..tied).map(|result| result.to_string()).chain(others);
        format!(
            "\"{instruction}\", \"{}\" {} : ({}) -> {}",
            outputs.chain(inputs).collect::<Vec<_>>().join(","),
            joined(operands.iter().map(|&operand| self.name(operand))),
            joined(operands.iter().map(|&operand| self.type_of(operand))),
            result_type(results)
        )
    }

    /// Emits an instruction that only computes. `$0` is the result, and the operands follow.
    pub fn pure_instruction(
        &mut self,
        instruction: &str,
        result: Type,
        operands: &[Value],
    ) -> Value {
        let operation =
            format!("llvm.inline_asm {}", self.assembly(instruction, &[result], operands, 0));
        self.pure(result, 1, operation, operands)
    }

    /// Emits an instruction that stays in its place, since it accesses memory or all threads of a
    /// warp execute it together. The results are numbered first.
    pub fn instruction(
        &mut self,
        instruction: &str,
        results: &[Type],
        operands: &[Value],
    ) -> Vec<Value> {
        self.ordered_instruction(instruction, results, operands, 0)
    }

    /// Like [`instruction`](Self::instruction), for one that changes `updated` in their registers.
    /// The numbers of `operands` start at twice the count of those.
    pub fn instruction_in_place(
        &mut self,
        instruction: &str,
        updated: &[Value],
        operands: &[Value],
    ) -> Vec<Value> {
        let results: Vec<_> = updated.iter().map(|&value| self.element(value)).collect();
        self.ordered_instruction(
            instruction,
            &results,
            &[updated, operands].concat(),
            updated.len(),
        )
    }

    fn ordered_instruction(
        &mut self,
        instruction: &str,
        results: &[Type],
        operands: &[Value],
        tied: usize,
    ) -> Vec<Value> {
        let assembly = self.assembly(instruction, results, operands, tied);
        let separator = if results.is_empty() && operands.is_empty() { "" } else { "," };
        let (head, tail) = assembly.rsplit_once('"').unwrap_or_default();
        // Without `convergent`, the compiler may copy the instruction into both arms of a branch.
        let operation = format!(
            "llvm.inline_asm has_side_effects convergent {head}{separator}~{{memory}}\"{tail}"
        );
        let Some(&first) = results.first() else {
            self.effect(&operation);
            return Vec::new();
        };
        let all = self.emit(first, 1, &operation);
        if results.len() == 1 {
            return vec![all];
        }
        let extract = |(position, &element): (usize, &Type)| {
            let operation = format!(
                "llvm.extractvalue {}[{position}] : {}",
                self.name(all),
                result_type(results)
            );
            self.pure(element, 1, operation, &[all])
        };
        results.iter().enumerate().map(extract).collect()
    }

    /// Makes the compiler compute a float here. It would otherwise move the work, with its loads,
    /// into the branch that uses it, where nothing else hides their latency.
    pub(super) fn compute_here(&mut self, value: Value) {
        if self.machine.speaks(Language::Ptx)
            && matches!(self.element(value), Type::F32 | Type::F16)
        {
            let lanes: Vec<_> = (0..self.lanes(value)).map(|lane| self.lane(value, lane)).collect();
            let assembly = self.assembly("", &[], &lanes, 0);
            self.effect(&format!("llvm.inline_asm has_side_effects {assembly}"));
        }
    }

    /// The address in bytes of an element: an `i32` in shared memory, or an `i64` in a buffer.
    pub fn byte_address(&mut self, memory: &Memory, address: &Index, width: Type) -> Value {
        let operation = format!(
            "memref.extract_aligned_pointer_as_index {} : {} -> index",
            memory.name, memory.memref_type
        );
        let start = self.pure(Type::Index, 1, operation, &[]);
        let start = self.convert(start, width);
        let address = address.expanded();
        // A constant that is added last becomes the instruction's immediate offset.
        let constant = if memory.is_small { address.constant_term() } else { 0 };
        let offset = self.index(&(&address - constant));
        let offset = self.convert(offset, width);
        let offset = self.with_integer("muli", offset, memory.element.bytes());
        let base = self.add(start, offset);
        self.with_integer("addi", base, constant * memory.element.bytes())
    }

    /// Starts to copy `value` into shared memory without passing through registers, and returns
    /// whether it can. That needs a value that was just loaded as one aligned vector.
    pub fn copy_async(
        &mut self,
        memory: &Memory,
        address: &Index,
        guard: &[Bound],
        value: Value,
    ) -> bool {
        let lanes = COPY_BYTES / memory.element.bytes();
        let aligned = |address: &Index| {
            address
                .expanded()
                .first_of_consecutive()
                .filter(|it| address.lanes() == lanes && it.is_multiple_of(lanes))
        };
        let has_copies = self.machine.gpu().is_some_and(|gpu| gpu.has_tensor_cores);
        let Some(load) = self.whole_loads.get(&value).filter(|_| has_copies).cloned() else {
            return false;
        };
        let (Some(from), Some(to)) = (aligned(&load.address), aligned(address)) else {
            return false;
        };
        let mut operands = vec![
            self.byte_address(memory, &to, Type::I32),
            self.byte_address(&load.memory, &from, Type::I64),
        ];
        // The instruction fills the bytes past its source's size with zeros.
        let [all, none] = [COPY_BYTES, 0].map(|bytes| self.integer(Type::I32, bytes));
        operands.extend(load.condition.map(|condition| self.select(condition, all, none)));
        let size = if load.condition.is_some() { ", $2" } else { "" };
        let mut predicate = String::new();
        if let Some(holds) = self.holds(guard) {
            predicate = format!("@${} ", operands.len());
            operands.push(holds);
        }

        self.instruction(
            &format!("{predicate}cp.async.cg.shared.global [$0], [$1], {COPY_BYTES}{size};"),
            &[],
            &operands,
        );
        self.has_async_copies = true;
        true
    }

    /// Ends a group of asynchronous copies, which may be empty.
    pub fn end_copy_group(&mut self) {
        if self.has_async_copies {
            self.instruction("cp.async.commit_group;", &[], &[]);
        }
    }

    /// Waits for all of this thread's groups of copies but the latest `pending`.
    pub fn wait_for_copies(&mut self, pending: i64) {
        if self.has_async_copies {
            self.instruction(&format!("cp.async.wait_group {pending};"), &[], &[]);
        }
    }

    /// Makes the finished kernel begin by prefetching whole buffers, each shared among the grid's
    /// threads. The runtime starts a kernel before its predecessor ends, so that takes no time.
    pub fn prefetch_at_start(&mut self, buffers: &[Buffer], least_workgroups: i64) {
        let body = std::mem::take(&mut self.scopes[0].text);
        self.scopes[0].results.clear();
        let end = Index::from(i64::from(i32::MAX));
        let workgroups = self.workgroup_count(0);
        let stride = self.variable(workgroups, &end) * self.threads;
        let first = self.built_in("hal.interface.workgroup.id[0] : index".into(), &end)
            * self.threads
            + self.thread();
        for buffer in buffers {
            let line = PREFETCH_BYTES / buffer.element.bytes();
            let Some(lines) = buffer.length.div_ceil(line).known() else { continue };
            let steps = (lines - 1) / least_workgroups.max(1).saturating_mul(self.threads) + 1;
            let memory = self.input(buffer);
            for step in 0..steps.min(MAX_PREFETCHES_PER_THREAD) {
                let position = &stride * step + &first;
                let address = self.byte_address(&memory, &(&position * line), Type::I64);
                let operands = [self.index(&position), self.index(&lines.into())];
                let is_inside = self.compare("ult", operands[0], operands[1]);
                self.instruction("@$1 prefetch.global.L2 [$0];", &[], &[address, is_inside]);
            }
        }
        self.scopes[0].text += &body;
    }
}

fn result_type(results: &[Type]) -> String {
    match results {
        [] => "()".into(),
        [only] => only.text(1),
        _ => format!("!llvm.struct<({})>", joined(results.iter().map(|it| it.text(1)))),
    }
}
