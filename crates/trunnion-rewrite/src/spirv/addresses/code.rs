//! Rewrites the buffer accesses of one function.

use std::collections::{BTreeMap, HashMap};

use spirv::{Decoration, MemoryAccess, Op, StorageClass};

use super::declarations::Root;
use super::{ADDRESS_ALIGNMENT, Replaced, unsupported_use};
use crate::spirv::declarations::Declarations;
use trunnion_formats::Result;
use trunnion_formats::spirv::index::{Index, possible_pointers};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, Instruction, emit};

const ALIGNED: u32 = MemoryAccess::ALIGNED.bits();

/// What a pointer into a replaced variable points to.
#[derive(Clone, Copy)]
struct Target {
    pointee: Id,
    /// The known alignment. Every access through a physical pointer must declare one, and it limits
    /// how wide the access can be.
    alignment: u32,
}

struct Function<'a> {
    index: &'a Index<'a>,
    replaced: &'a BTreeMap<Id, Replaced>,
    root: &'a Root,
    new: &'a mut Declarations,
    /// The pointer that replaces each variable, created on first use.
    bases: HashMap<Id, Id>,
    targets: HashMap<Id, Target>,
    locals: Vec<u32>,
    /// Instructions that are inserted before the function's own code, so that they run only once.
    prologue: Vec<u32>,
    body: Vec<u32>,
}

pub(super) fn rewrite(
    index: &Index,
    replaced: &BTreeMap<Id, Replaced>,
    root: &Root,
    new: &mut Declarations,
    instructions: &[Instruction],
    out: &mut Vec<u32>,
) -> Result<()> {
    // A function's `OpVariable`s must be the first instructions of its first block.
    let last_variable = instructions.iter().rposition(|it| it.op() == Some(Op::Variable));
    let first_label = || instructions.iter().position(|it| it.op() == Some(Op::Label));
    let start = last_variable.or_else(first_label).map_or(instructions.len(), |last| last + 1);
    let (head, code) = instructions.split_at(start);

    let (bases, targets, locals, prologue, body) = Default::default();
    let mut function =
        Function { index, replaced, root, new, bases, targets, locals, prologue, body };
    code.iter().try_for_each(|instruction| function.translate(instruction))?;
    head.iter().for_each(|instruction| instruction.copy_to(out));
    out.extend([function.locals, function.prologue, function.body].concat());
    Ok(())
}

impl Function<'_> {
    fn translate(&mut self, instruction: &Instruction) -> Result<()> {
        let is_replaced = |id: &Id| self.targets.contains_key(id) || self.replaced.contains_key(id);
        if !possible_pointers(instruction).iter().any(is_replaced) {
            instruction.copy_to(&mut self.body);
            return Ok(());
        }
        let unsupported = || unsupported_use(instruction);
        let op = instruction.op().ok_or_else(unsupported)?;
        let mut operands = instruction.operands.to_vec();
        match (op, instruction.operands) {
            (Op::AccessChain | Op::InBoundsAccessChain, [_, id, base, indices @ ..])
                if !indices.is_empty() =>
            {
                let start = match self.replaced.get(base) {
                    Some(&variable) => {
                        operands[2] = self.base(*base, variable);
                        Some(Target {
                            pointee: variable.block,
                            alignment: ADDRESS_ALIGNMENT as u32,
                        })
                    }
                    None => self.targets.get(base).copied(),
                };
                let end = start.and_then(|start| {
                    indices.iter().try_fold(start, |target, &at| self.step(target, at))
                });
                self.targets.insert(*id, end.ok_or_else(unsupported)?);
            }
            (Op::CopyObject, [_, id, pointer]) => {
                self.targets.insert(*id, *self.targets.get(pointer).ok_or_else(unsupported)?);
            }
            (Op::ArrayLength, &[_, id, variable, member]) => {
                return self.array_length(id, variable, member).ok_or_else(unsupported);
            }
            (Op::Load, _) => self.align(&mut operands, 2, 3).ok_or_else(unsupported)?,
            (Op::Store, _) => self.align(&mut operands, 0, 2).ok_or_else(unsupported)?,
            (Op::CooperativeMatrixLoadKHR, _) => {
                self.align(&mut operands, 2, 5).ok_or_else(unsupported)?
            }
            (Op::CooperativeMatrixStoreKHR, _) => {
                self.align(&mut operands, 0, 4).ok_or_else(unsupported)?
            }
            // Atomics take no alignment operand; they are aligned to their type.
            _ if instruction.name().starts_with("OpAtomic") => {}
            _ => return Err(unsupported()),
        }
        emit(&mut self.body, op, &operands);
        Ok(())
    }

    /// Applies one index of an access chain.
    fn step(&self, Target { pointee, alignment }: Target, at: Id) -> Option<Target> {
        let Index { types, decorations, .. } = self.index;
        let size_of = |id| u32::try_from(types.layout(id).size).ok();
        let (pointee, distance) = match types.get(pointee).ok()? {
            Type::Struct { members } => {
                let member = u32::try_from(self.index.integer(at)?).ok()?;
                let offset = decorations.member_value(pointee, member, Decoration::Offset)?;
                (*members.get(member as usize)?, offset)
            }
            Type::Array { element, .. } => {
                (element, decorations.value(pointee, Decoration::ArrayStride)?)
            }
            Type::Vector { element, .. } => (element, size_of(element)?),
            Type::Other(Some(Op::TypeMatrix)) => {
                let mut matrices = self.index.each(Op::TypeMatrix).flat_map(Instruction::first);
                let [_, column] = matrices.find(|&[id, _]| id == pointee)?;
                // The matrix may be row-major, so a column is only as aligned as one element.
                let Type::Vector { element, .. } = types.get(column).ok()? else { return None };
                (column, size_of(element)?)
            }
            _ => return None,
        };
        Some(Target { pointee, alignment: 1 << (alignment | distance).trailing_zeros() })
    }

    /// Adds the alignment of operand number `pointer` to the memory operands, which start at index
    /// `mask`.
    fn align(&self, operands: &mut Vec<u32>, pointer: usize, mask: usize) -> Option<()> {
        let Target { alignment, .. } = *self.targets.get(operands.get(pointer)?)?;
        // The upper bound also keeps the instruction within SPIR-V's maximum length.
        if !(mask..=mask + 4).contains(&operands.len()) {
            return None;
        }
        let flags = operands.get(mask).copied().unwrap_or(0);
        if flags & ALIGNED == 0 {
            operands.splice(mask..operands.len().min(mask + 1), [flags | ALIGNED, alignment]);
        }
        Some(())
    }

    /// Replaces `OpArrayLength`: computes a run-time array's length from the buffer length in the
    /// table.
    fn array_length(&mut self, id: Id, variable: Id, member: u32) -> Option<()> {
        let Index { types, decorations, .. } = self.index;
        let Replaced { entry, block, .. } = *self.replaced.get(&variable)?;
        let Type::Struct { members } = types.get(block).ok()? else { return None };
        let offset = decorations.member_value(block, member, Decoration::Offset)?;
        let stride = decorations.value(*members.get(member as usize)?, Decoration::ArrayStride)?;
        let uint = self.new.uint;
        let len = self.read_entry(entry?, 1, self.root.entry_len, uint);
        let [offset, stride] = [offset, stride].map(|value| self.new.number(value));
        let rest = self.emit_in_prologue(Op::ISub, uint, &[len, offset]);
        emit(&mut self.body, Op::UDiv, &[uint, id, rest, stride]);
        Some(())
    }

    /// Returns the pointer that replaces a variable in this function.
    fn base(&mut self, id: Id, Replaced { entry, pointer, is_aliased, .. }: Replaced) -> Id {
        if let Some(&base) = self.bases.get(&id) {
            return base;
        }
        let address = match entry {
            Some(entry) => self.read_entry(entry, 0, self.root.entry_address, self.root.address),
            None => self.read_root(1),
        };
        let cast = self.emit_in_prologue(Op::Bitcast, pointer, &[address]);

        // The aliasing decorations of pointers apply only to variables, so the pointer is passed
        // through a local variable to give the device's compiler what the descriptor used to tell
        // it.
        const LOCAL: u32 = StorageClass::Function as u32;
        let local_type = self.new.add_type(Op::TypePointer, &[LOCAL, pointer]);
        let local = self.new.id();
        let decoration =
            if is_aliased { Decoration::AliasedPointer } else { Decoration::RestrictPointer };
        self.new.decorate(local, decoration, &[]);
        emit(&mut self.locals, Op::Variable, &[local_type, local, LOCAL]);
        emit(&mut self.prologue, Op::Store, &[local, cast]);
        let base = self.emit_in_prologue(Op::Load, pointer, &[local]);
        self.bases.insert(id, base);
        base
    }

    fn read_root(&mut self, member: u32) -> Id {
        let Root { variable, address, pushed_address, .. } = *self.root;
        let member = self.new.number(member);
        let pointer_id =
            self.emit_in_prologue(Op::AccessChain, pushed_address, &[variable, member]);
        self.emit_in_prologue(Op::Load, address, &[pointer_id])
    }

    fn read_entry(&mut self, entry: u32, member: u32, pointer: Id, type_id: Id) -> Id {
        let address = self.read_root(0);
        let table = self.emit_in_prologue(Op::Bitcast, self.root.table, &[address]);
        let [entries, entry, member] = [0, entry, member].map(|value| self.new.number(value));
        let pointer_id =
            self.emit_in_prologue(Op::AccessChain, pointer, &[table, entries, entry, member]);
        self.emit_in_prologue(Op::Load, type_id, &[pointer_id, ALIGNED, 8])
    }

    /// Appends an instruction to the prologue, and returns its result id.
    fn emit_in_prologue(&mut self, op: Op, type_id: Id, operands: &[u32]) -> Id {
        let id = self.new.id();
        emit(&mut self.prologue, op, &[&[type_id, id], operands].concat());
        id
    }
}
