//! Looks up a module's declarations by id.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use spirv::{Decoration, Op, StorageClass};

use super::types::Types;
use super::words::{Header, Id, Instruction, damaged, parse};
use crate::Result;

/// A parsed module, with its declarations indexed by id.
pub struct Index<'a> {
    /// The module's header.
    pub header: Header,
    /// Every instruction before the first function.
    pub preamble: Vec<Instruction<'a>>,
    /// The decorations of ids and struct members.
    pub decorations: Decorations<'a>,
    /// The declared types.
    pub types: Types<'a>,
    /// The instruction that defines each constant, including specialization constants.
    pub constants: HashMap<Id, Instruction<'a>>,
    /// The variables declared outside functions.
    pub variables: BTreeMap<Id, Variable>,
    /// The instructions of each function, from `OpFunction` to `OpFunctionEnd` inclusive.
    functions: HashMap<Id, Vec<Instruction<'a>>>,
}

/// A variable declared outside any function.
#[derive(Clone, Copy)]
pub struct Variable {
    /// The storage class, or `None` if the `spirv` crate does not know it.
    pub class: Option<StorageClass>,
    /// The type of the variable's contents.
    pub pointee: Id,
}

/// The decorations of ids and of struct members. Each is stored as its number followed by its
/// operands.
#[derive(Default)]
pub struct Decorations<'a>(HashMap<(Id, Option<u32>), Vec<&'a [u32]>>);

impl<'a> Decorations<'a> {
    /// Returns the operands of each use of `decoration` on `id`, or on a `member` of the struct
    /// `id`.
    pub(super) fn all(
        &self,
        id: Id,
        member: Option<u32>,
        decoration: Decoration,
    ) -> impl Iterator<Item = &'a [u32]> {
        let all = self.0.get(&(id, member)).into_iter().flatten();
        all.filter_map(move |words| words.strip_prefix(&[decoration as u32]))
    }

    /// Returns every decoration of `id`, or of a `member` of the struct `id`.
    pub fn of(&self, id: Id, member: Option<u32>) -> &[&'a [u32]] {
        self.0.get(&(id, member)).map_or(&[], Vec::as_slice)
    }

    /// Returns whether `id` has `decoration`.
    pub fn has(&self, id: Id, decoration: Decoration) -> bool {
        self.all(id, None, decoration).next().is_some()
    }

    /// Returns the first operand of `decoration` on `id`.
    pub fn value(&self, id: Id, decoration: Decoration) -> Option<u32> {
        self.all(id, None, decoration).next()?.first().copied()
    }

    /// Returns the first operand of `decoration` on a `member` of the struct `id`.
    pub fn member_value(&self, id: Id, member: u32, decoration: Decoration) -> Option<u32> {
        self.all(id, Some(member), decoration).next()?.first().copied()
    }

    fn add(&mut self, id: Id, member: Option<u32>, words: &'a [u32]) {
        self.0.entry((id, member)).or_default().push(words);
    }
}

impl<'a> Index<'a> {
    /// Parses and indexes a module.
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
            // `OpLine` and other debug instructions may appear between functions.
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

    /// Returns the instructions before the first function whose opcode is `op`.
    pub fn each(&self, op: Op) -> impl Iterator<Item = &Instruction<'a>> {
        self.preamble.iter().filter(move |instruction| instruction.opcode == op as u32)
    }

    /// Returns the value of an integer constant, or the default of a specialization constant.
    pub fn integer(&self, id: Id) -> Option<u64> {
        integer(&self.constants, id)
    }

    /// Returns a function's instructions, from `OpFunction` to `OpFunctionEnd` inclusive.
    pub fn function(&self, id: Id) -> Result<&[Instruction<'a>]> {
        let function = self.functions.get(&id).map(Vec::as_slice);
        function.ok_or_else(|| damaged(format_args!("%{id} is not a function")))
    }

    /// Returns the variables that the function `entry` uses, directly or through calls.
    pub fn variables_used_by(&self, entry: Id) -> Result<BTreeMap<Id, Variable>> {
        let mut used = BTreeMap::new();
        let mut seen = BTreeSet::from([entry]);
        let mut pending = vec![entry];
        while let Some(function) = pending.pop() {
            for instruction in self.function(function)? {
                for &id in possible_pointers(instruction) {
                    if let Some(&variable) = self.variables.get(&id) {
                        used.insert(id, variable);
                    }
                }
                if instruction.op() == Some(Op::FunctionCall) {
                    let [_, _, callee] = instruction.first()?;
                    pending.extend(seen.insert(callee).then_some(callee));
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

/// Returns the operands of `instruction` that may be the ids of pointers.
///
/// For common instructions this omits the literals, which could be mistaken for ids. For any other
/// instruction it returns every operand, so that no use of a pointer is missed.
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
