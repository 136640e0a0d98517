//! What a module declares, by id.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use spirv::{Decoration, Op, StorageClass};

use super::types::Types;
use super::words::{Header, Id, Instruction, damaged, parse};
use crate::Result;

pub struct Index<'a> {
    pub header: Header,
    /// All that comes before the first function.
    pub preamble: Vec<Instruction<'a>>,
    pub decorations: Decorations<'a>,
    pub types: Types<'a>,
    /// Specialization constants are among them.
    pub constants: HashMap<Id, Instruction<'a>>,
    /// The variables outside functions.
    pub variables: BTreeMap<Id, Variable>,
    /// Each from its `OpFunction` to its `OpFunctionEnd`.
    pub functions: HashMap<Id, Vec<Instruction<'a>>>,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub class: Option<StorageClass>,
    /// The type of what it holds.
    pub pointee: Id,
}

/// The decorations of ids and of structs' members, each followed by its operands.
#[derive(Default)]
pub struct Decorations<'a>(HashMap<(Id, Option<u32>), Vec<&'a [u32]>>);

impl<'a> Decorations<'a> {
    /// The operands of each use of `decoration` on `id`, or on its `member`.
    pub fn all(
        &self,
        id: Id,
        member: Option<u32>,
        decoration: Decoration,
    ) -> impl Iterator<Item = &'a [u32]> {
        let all = self.0.get(&(id, member)).into_iter().flatten();
        all.filter_map(move |words| words.strip_prefix(&[decoration as u32]))
    }

    /// Every decoration of `id`, or of its `member`.
    pub fn of(&self, id: Id, member: Option<u32>) -> &[&'a [u32]] {
        self.0.get(&(id, member)).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, id: Id, decoration: Decoration) -> bool {
        self.all(id, None, decoration).next().is_some()
    }

    pub fn value(&self, id: Id, decoration: Decoration) -> Option<u32> {
        self.all(id, None, decoration).next()?.first().copied()
    }

    pub fn member_value(&self, id: Id, member: u32, decoration: Decoration) -> Option<u32> {
        self.all(id, Some(member), decoration).next()?.first().copied()
    }

    fn add(&mut self, id: Id, member: Option<u32>, words: &'a [u32]) {
        self.0.entry((id, member)).or_default().push(words);
    }
}

impl<'a> Index<'a> {
    pub fn new(words: &'a [u32]) -> Result<Self> {
        let (header, mut preamble) = parse(words)?;
        let starts_function = |instruction: &Instruction| instruction.op() == Some(Op::Function);
        let code =
            preamble.split_off(preamble.iter().position(starts_function).unwrap_or(preamble.len()));
        let mut index = Self {
            header,
            preamble: Vec::new(),
            decorations: Decorations::default(),
            types: Types::default(),
            constants: HashMap::new(),
            variables: BTreeMap::new(),
            functions: HashMap::new(),
        };
        preamble.iter().try_for_each(|&instruction| index.declare(instruction))?;
        index.preamble = preamble;
        for function in code.split_inclusive(|last| last.op() == Some(Op::FunctionEnd)) {
            // Lines, and other debug information, may lie between functions.
            let Some(start) = function.iter().position(starts_function) else { continue };
            let [_, id] = function[start].first()?;
            if function.last().and_then(Instruction::op) != Some(Op::FunctionEnd) {
                return Err(damaged(format_args!("function %{id} has no end")));
            }
            index.functions.insert(id, function[start..].to_vec());
        }
        Ok(index)
    }

    fn declare(&mut self, instruction: Instruction<'a>) -> Result<()> {
        match instruction.op() {
            Some(Op::Decorate) => {
                let ([id], words) = instruction.split()?;
                self.decorations.add(id, None, words);
            }
            Some(Op::MemberDecorate) => {
                let ([id, member], words) = instruction.split()?;
                self.decorations.add(id, Some(member), words);
            }
            Some(Op::GroupDecorate) => {
                let ([group], targets) = instruction.split()?;
                for words in self.decorations.0.get(&(group, None)).cloned().unwrap_or_default() {
                    targets.iter().for_each(|&id| self.decorations.add(id, None, words));
                }
            }
            Some(Op::Variable) => {
                let [pointer, id, class] = instruction.first()?;
                let pointee = self.types.pointee(pointer)?;
                self.variables
                    .insert(id, Variable { class: StorageClass::from_u32(class), pointee });
            }
            Some(op) if op.is_constant() => {
                let [_, id] = instruction.first()?;
                self.constants.insert(id, instruction);
            }
            Some(op) if op.is_type() && op != Op::TypeForwardPointer => {
                let integer = |id| integer(&self.constants, id);
                self.types.declare(instruction, &self.decorations, integer)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The instructions of one kind that come before the first function.
    pub fn each(&self, op: Op) -> impl Iterator<Item = &Instruction<'a>> {
        self.preamble.iter().filter(move |instruction| instruction.opcode == op as u32)
    }

    /// The value of an integer constant, or the default of a specialization constant.
    pub fn integer(&self, id: Id) -> Option<u64> {
        integer(&self.constants, id)
    }

    pub fn function(&self, id: Id) -> Result<&[Instruction<'a>]> {
        let function = self.functions.get(&id).map(Vec::as_slice);
        function.ok_or_else(|| damaged(format_args!("%{id} is not a function")))
    }

    /// The variables that `entry` uses, itself or through what it calls.
    pub fn variables_used_by(&self, entry: Id) -> Result<BTreeMap<Id, Variable>> {
        let (mut used, mut seen, mut left) =
            (BTreeMap::new(), BTreeSet::from([entry]), vec![entry]);
        while let Some(function) = left.pop() {
            for instruction in self.function(function)? {
                for &id in possible_pointers(instruction) {
                    if let Some(&variable) = self.variables.get(&id) {
                        used.insert(id, variable);
                    }
                }
                if instruction.op() == Some(Op::FunctionCall) {
                    let [_, _, callee] = instruction.first()?;
                    left.extend(seen.insert(callee).then_some(callee));
                }
            }
        }
        Ok(used)
    }
}

fn integer(constants: &HashMap<Id, Instruction>, id: Id) -> Option<u64> {
    let constant = constants.get(&id)?;
    match (constant.op()?, constant.operands) {
        (Op::Constant | Op::SpecConstant, &[_, _, low]) => Some(low.into()),
        (Op::Constant | Op::SpecConstant, &[_, _, low, high]) => {
            Some(u64::from(high) << 32 | u64::from(low))
        }
        (Op::ConstantNull, _) => Some(0),
        _ => None,
    }
}

/// Leaves out the literals of the common instructions, which could be taken for ids. Of any other
/// instruction every operand counts, so that no use is missed.
pub fn possible_pointers<'a>(instruction: &Instruction<'a>) -> &'a [Id] {
    let all = instruction.operands;
    let range = match instruction.op() {
        Some(Op::Load | Op::ArrayLength) => 2..3,
        Some(Op::Store | Op::CopyMemory | Op::CopyMemorySized) => 0..2,
        Some(Op::ExtInst) => 4..all.len(),
        Some(Op::Variable) => 3..all.len(),
        Some(Op::CompositeInsert) => 2..4,
        Some(
            Op::Function
            | Op::CompositeExtract
            | Op::VectorShuffle
            | Op::LoopMerge
            | Op::SelectionMerge
            | Op::BranchConditional
            | Op::Switch
            | Op::Line
            | Op::LifetimeStart
            | Op::LifetimeStop,
        ) => 0..0,
        _ => 0..all.len(),
    };
    all.get(range).unwrap_or_default()
}
