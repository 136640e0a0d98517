//! Rewrites one function.

use std::collections::{BTreeMap, HashMap};

use spirv::{Decoration, MemoryAccess, Op, StorageClass};

use super::declarations::Root;
use super::{ADDRESS_ALIGNMENT, Moved, unknown_use};
use crate::spirv::declarations::Declarations;
use trunnion_formats::Result;
use trunnion_formats::spirv::index::{Index, possible_pointers};
use trunnion_formats::spirv::types::Type;
use trunnion_formats::spirv::words::{Id, Instruction, emit};

const ALIGNED: u32 = MemoryAccess::ALIGNED.bits();

/// Where a pointer into a moved variable leads.
#[derive(Clone, Copy)]
struct Place {
    pointee: Id,
    /// Every access by address must state this, and is only as wide as it allows.
    alignment: u32,
}

struct Function<'a> {
    index: &'a Index<'a>,
    moved: &'a BTreeMap<Id, Moved>,
    root: &'a Root,
    new: &'a mut Declarations,
    /// The pointer that stands for each variable that has been met.
    bases: HashMap<Id, Id>,
    places: HashMap<Id, Place>,
    locals: Vec<u32>,
    /// What comes before the function's own code, and so is done once.
    prologue: Vec<u32>,
    body: Vec<u32>,
}

pub(super) fn rewrite(
    index: &Index,
    moved: &BTreeMap<Id, Moved>,
    root: &Root,
    new: &mut Declarations,
    instructions: &[Instruction],
    out: &mut Vec<u32>,
) -> Result<()> {
    // A function's variables open its first block.
    let last_variable = instructions.iter().rposition(|one| one.op() == Some(Op::Variable));
    let first_label = || instructions.iter().position(|one| one.op() == Some(Op::Label));
    let start = last_variable.or_else(first_label).map_or(instructions.len(), |last| last + 1);
    let (head, code) = instructions.split_at(start);

    let (bases, places, locals, prologue, body) = Default::default();
    let mut function = Function { index, moved, root, new, bases, places, locals, prologue, body };
    code.iter().try_for_each(|instruction| function.translate(instruction))?;
    head.iter().for_each(|instruction| instruction.copy_to(out));
    out.extend([function.locals, function.prologue, function.body].concat());
    Ok(())
}

impl Function<'_> {
    fn translate(&mut self, instruction: &Instruction) -> Result<()> {
        let is_ours = |id: &Id| self.places.contains_key(id) || self.moved.contains_key(id);
        if !possible_pointers(instruction).iter().any(is_ours) {
            instruction.copy_to(&mut self.body);
            return Ok(());
        }
        let unknown = || unknown_use(instruction);
        let (op, mut operands) =
            (instruction.op().ok_or_else(unknown)?, instruction.operands.to_vec());
        match (op, instruction.operands) {
            (Op::AccessChain | Op::InBoundsAccessChain, [_, id, base, indices @ ..])
                if !indices.is_empty() =>
            {
                let start = match self.moved.get(base) {
                    Some(&variable) => {
                        operands[2] = self.base(*base, variable);
                        Some(Place { pointee: variable.block, alignment: ADDRESS_ALIGNMENT as u32 })
                    }
                    None => self.places.get(base).copied(),
                };
                let end = start.and_then(|start| {
                    indices.iter().try_fold(start, |place, &at| self.step(place, at))
                });
                self.places.insert(*id, end.ok_or_else(unknown)?);
            }
            (Op::CopyObject, [_, id, pointer]) => {
                self.places.insert(*id, *self.places.get(pointer).ok_or_else(unknown)?);
            }
            (Op::ArrayLength, &[_, id, variable, member]) => {
                return self.measure(id, variable, member).ok_or_else(unknown);
            }
            (Op::Load, _) => self.align(&mut operands, 2, 3).ok_or_else(unknown)?,
            (Op::Store, _) => self.align(&mut operands, 0, 2).ok_or_else(unknown)?,
            (Op::CooperativeMatrixLoadKHR, _) => {
                self.align(&mut operands, 2, 5).ok_or_else(unknown)?
            }
            (Op::CooperativeMatrixStoreKHR, _) => {
                self.align(&mut operands, 0, 4).ok_or_else(unknown)?
            }
            // An atomic operation is aligned by its type.
            _ if instruction.name().starts_with("OpAtomic") => {}
            _ => return Err(unknown()),
        }
        emit(&mut self.body, op, &operands);
        Ok(())
    }

    /// Follows one index of an access chain.
    fn step(&self, Place { pointee, alignment }: Place, at: Id) -> Option<Place> {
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
                // It may be stored by rows, so a column is only as aligned as an element.
                let Type::Vector { element, .. } = types.get(column).ok()? else { return None };
                (column, size_of(element)?)
            }
            _ => return None,
        };
        Some(Place { pointee, alignment: 1 << (alignment | distance).trailing_zeros() })
    }

    /// States the alignment of the `pointer` operand in the memory operands, which start at `mask`.
    fn align(&self, operands: &mut Vec<u32>, pointer: usize, mask: usize) -> Option<()> {
        let Place { alignment, .. } = *self.places.get(operands.get(pointer)?)?;
        // Also keeps the instruction within the longest that there can be.
        if !(mask..=mask + 4).contains(&operands.len()) {
            return None;
        }
        let flags = operands.get(mask).copied().unwrap_or(0);
        if flags & ALIGNED == 0 {
            operands.splice(mask..operands.len().min(mask + 1), [flags | ALIGNED, alignment]);
        }
        Some(())
    }

    /// Works out the length of a run-time array from the table.
    fn measure(&mut self, id: Id, variable: Id, member: u32) -> Option<()> {
        let Index { types, decorations, .. } = self.index;
        let Moved { entry, block, .. } = *self.moved.get(&variable)?;
        let Type::Struct { members } = types.get(block).ok()? else { return None };
        let offset = decorations.member_value(block, member, Decoration::Offset)?;
        let stride = decorations.value(*members.get(member as usize)?, Decoration::ArrayStride)?;
        let uint = self.new.uint;
        let len = self.read_entry(entry?, 1, self.root.entry_len, uint);
        let [offset, stride] = [offset, stride].map(|value| self.new.number(value));
        let rest = self.at_start(Op::ISub, uint, &[len, offset]);
        emit(&mut self.body, Op::UDiv, &[uint, id, rest, stride]);
        Some(())
    }

    /// The pointer that stands for a variable in this function.
    fn base(&mut self, id: Id, Moved { entry, pointer, is_aliased, .. }: Moved) -> Id {
        if let Some(&base) = self.bases.get(&id) {
            return base;
        }
        let address = match entry {
            Some(entry) => self.read_entry(entry, 0, self.root.entry_address, self.root.address),
            None => self.read_root(1),
        };
        let cast = self.at_start(Op::Bitcast, pointer, &[address]);

        // Only a variable can tell the device's compiler what a descriptor told it about aliasing.
        const LOCAL: u32 = StorageClass::Function as u32;
        let (holder, local) =
            (self.new.add_type(Op::TypePointer, &[LOCAL, pointer]), self.new.id());
        let mark =
            if is_aliased { Decoration::AliasedPointer } else { Decoration::RestrictPointer };
        self.new.decorate(local, mark, &[]);
        emit(&mut self.locals, Op::Variable, &[holder, local, LOCAL]);
        emit(&mut self.prologue, Op::Store, &[local, cast]);
        let base = self.at_start(Op::Load, pointer, &[local]);
        self.bases.insert(id, base);
        base
    }

    fn read_root(&mut self, member: u32) -> Id {
        let Root { variable, address, pushed_address, .. } = *self.root;
        let member = self.new.number(member);
        let place = self.at_start(Op::AccessChain, pushed_address, &[variable, member]);
        self.at_start(Op::Load, address, &[place])
    }

    fn read_entry(&mut self, entry: u32, member: u32, pointer: Id, kind: Id) -> Id {
        let address = self.read_root(0);
        let table = self.at_start(Op::Bitcast, self.root.table, &[address]);
        let [entries, entry, member] = [0, entry, member].map(|value| self.new.number(value));
        let place = self.at_start(Op::AccessChain, pointer, &[table, entries, entry, member]);
        self.at_start(Op::Load, kind, &[place, ALIGNED, 8])
    }

    /// Adds to the prologue an instruction whose result has the type `kind`.
    fn at_start(&mut self, op: Op, kind: Id, operands: &[u32]) -> Id {
        let id = self.new.id();
        emit(&mut self.prologue, op, &[&[kind, id], operands].concat());
        id
    }
}
