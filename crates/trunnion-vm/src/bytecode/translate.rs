//! Decodes a function's bytecode, and verifies every invariant that the interpreter relies on.

use std::cell::Cell;

use bytemuck::Pod;
use trunnion_formats::module::RECOMPILE;

use super::moves::without_overwritten_sources;
use super::ops::Op;
use super::{CallSite, Declarations, Edge, Function, RegisterList, as_import};
use crate::error::{Result, ensure, error};
use crate::registers::{MOVE_BIT, REF_BIT, is_moved, ref_index};
use crate::{Parameter, Signature, ValueType};

/// The marker byte at the start of each basic block.
pub(super) const BLOCK: u8 = 0x79;
/// The first bytes of the two-byte opcodes for f32 and f64.
pub(super) const PREFIXES: [u8; 2] = [0xE0, 0xE1];

pub(crate) fn translate(module: &Declarations, ordinal: usize) -> Result<Function> {
    let source = &module.file.functions[ordinal];
    let signature = &module.function_signatures[ordinal];
    let function = Function {
        word_registers: source.word_registers.into(),
        ref_registers: source.ref_registers.into(),
        results: signature.results().into(),
        ..Function::default()
    };
    let bytes = &source.bytecode;
    let mut decoder = Decoder {
        module,
        function,
        bytes,
        at: 0,
        synthesized: Vec::new(),
        moves: Vec::new(),
        named_words: Cell::new(0),
    };
    match decoder
        .parameters(signature)
        .and_then(|()| decoder.blocks())
        .and_then(|()| decoder.store_moves())
    {
        Ok(()) => Ok(decoder.function),
        Err(error) => Err(error!(
            "the bytecode of `{}` is invalid near byte {}: {error}; the module is damaged or \
             too new: {RECOMPILE}",
            module.function_name(ordinal),
            decoder.at
        )),
    }
}

/// Reads one function's bytecode, and builds its verified [`Function`].
pub(super) struct Decoder<'a> {
    pub(super) module: &'a Declarations,
    pub(super) function: Function,
    bytes: &'a [u8],
    at: usize,
    /// Synthesized ops to append after the instruction being decoded, such as the release of its
    /// moved operands.
    synthesized: Vec<Op>,
    /// The register moves of each edge.
    moves: Vec<Vec<[u16; 2]>>,
    /// One past the highest numeric register that is used as an argument, an operand or a result.
    /// Registers that only branch moves use do not count.
    named_words: Cell<usize>,
}

impl<'a> Decoder<'a> {
    /// Assigns a register to each parameter. Parameters fill each bank from its start, and a 64-bit
    /// parameter starts at an even register.
    fn parameters(&mut self, signature: &Signature) -> Result<()> {
        let Function { word_registers, ref_registers, .. } = self.function;
        ensure!(
            word_registers <= REF_BIT.into() && ref_registers <= MOVE_BIT.into(),
            "the function declares more registers than an op can address"
        );
        let mut words = 0usize;
        let mut refs = 0;
        for parameter in signature.parameters() {
            let Parameter::One(ty) = *parameter else {
                return Err(error!("only native functions can be variadic"));
            };
            let register = if ty == ValueType::Ref {
                refs += 1;
                (refs - 1) | usize::from(REF_BIT)
            } else {
                words = words.next_multiple_of(ty.words()) + ty.words();
                words - ty.words()
            };
            ensure!(
                words <= word_registers && refs <= ref_registers,
                "the function has too few registers for its arguments"
            );
            self.function.parameters.push((register as u16, ty));
        }
        self.named_words.set(words);
        Ok(())
    }

    /// Decodes every block, and then converts each edge's target from a byte offset to an op index.
    fn blocks(&mut self) -> Result<()> {
        // The offset of each block's marker, and the index of its first op.
        let mut blocks: Vec<(u32, u32)> = Vec::new();
        let mut in_block = false;
        while self.at < self.bytes.len() {
            let start = self.at as u32;
            let first: u8 = self.read()?;
            if first == BLOCK {
                ensure!(!in_block, "a block starts before the previous block has ended");
                blocks.push((self.at as u32 - 1, self.function.ops.len() as u32));
                in_block = true;
                continue;
            }
            ensure!(in_block, "an op is outside any block");
            let opcode = if PREFIXES.contains(&first) {
                u16::from_be_bytes([first, self.read()?])
            } else {
                first.into()
            };
            let op = Op::decode(opcode, self)?;
            in_block = self.synthesized.last().unwrap_or(&op).successors().is_none();
            self.function.ops.push(op);
            self.function.ops.append(&mut self.synthesized);
            self.function.offsets.resize(self.function.ops.len(), start);
        }
        ensure!(
            !in_block && !blocks.is_empty(),
            "the function does not end with a return or a branch"
        );
        for Edge { target, .. } in &mut self.function.edges {
            let block = blocks.binary_search_by_key(target, |&(offset, _)| offset);
            *target = blocks[block.map_err(|_| error!("no block starts at byte {target}"))?].1;
        }
        Ok(())
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self.bytes.get(self.at..self.at + len);
        self.at += len;
        bytes.ok_or_else(|| error!("an op is truncated"))
    }

    pub(super) fn read<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// Reads a list: a `u16` count at the next even offset, followed by that many items.
    pub(super) fn read_list<T: Pod>(&mut self) -> Result<Vec<T>> {
        self.at = self.at.next_multiple_of(2);
        (0..self.read::<u16>()?).map(|_| self.read()).collect()
    }

    pub(super) fn read_string(&mut self) -> Result<&'a [u8]> {
        let len: u16 = self.read()?;
        self.take(len.into())
    }

    /// Reads an ordinal, and checks it against the `count` of such items that the module declares.
    pub(super) fn ordinal(&mut self, what: &str, count: usize) -> Result<u32> {
        let ordinal: u32 = self.read()?;
        ensure!(
            (ordinal as usize) < count,
            "an op refers to {what} {ordinal}, but the module declares only {count}"
        );
        Ok(ordinal)
    }

    /// Checks that `register` is in range and in the right bank for a value of type `ty`.
    pub(super) fn check(&self, register: u16, ty: ValueType) -> Result<u16> {
        let Function { word_registers, ref_registers, .. } = self.function;
        let fits = match ty {
            ValueType::Ref => register & REF_BIT != 0 && ref_index(register) < ref_registers,
            _ => usize::from(register) + ty.words() <= word_registers,
        };
        ensure!(
            fits,
            "register {register:#x} cannot hold {ty} in a function with {word_registers} numeric \
             and {ref_registers} reference registers"
        );
        if ty != ValueType::Ref {
            self.named_words.update(|named| named.max(usize::from(register) + ty.words()));
        }
        Ok(register)
    }

    /// Checks a register that may be in either bank, and returns its type.
    pub(super) fn check_any(&self, register: u16) -> Result<ValueType> {
        let ty = if register & REF_BIT != 0 { ValueType::Ref } else { ValueType::I32 };
        self.check(register, ty).map(|_| ty)
    }

    pub(super) fn register(&mut self, ty: ValueType) -> Result<u16> {
        let register = self.read()?;
        self.check(register, ty)
    }

    pub(super) fn output(&mut self, ty: Option<ValueType>) -> Result<u16> {
        ty.map_or(Ok(0), |ty| self.register(ty))
    }

    /// Checks that `registers` match `types`, in number and one by one.
    pub(super) fn check_all(&self, registers: &[u16], types: &[ValueType]) -> Result<()> {
        let found = registers.len();
        let wanted = types.len();
        ensure!(found == wanted, "{found} values are listed where the signature has {wanted}");
        registers.iter().zip(types).try_for_each(|(&r, &ty)| self.check(r, ty).map(drop))
    }

    /// Appends `registers` to the function's storage for lists.
    pub(super) fn store_list(&mut self, registers: &[u16]) -> Result<RegisterList> {
        let lists = &mut self.function.lists;
        let (Ok(at), Ok(len)) = (lists.len().try_into(), registers.len().try_into()) else {
            return Err(error!("an op lists too many registers"));
        };
        lists.push(len);
        lists.extend(registers);
        Ok(RegisterList(at))
    }

    /// Adds an edge to the block at byte `offset`, and returns the edge's index. [`Self::blocks`]
    /// later replaces the offset with an op index.
    fn edge(&mut self, offset: u32, moves: &[[u16; 2]]) -> Result<u32> {
        // Moves may use the compiler's scratch registers, which must not count in `named_words`.
        let named_words = self.named_words.get();
        for &[source, target] in moves {
            self.check(target, self.check_any(source)?)?;
        }
        self.named_words.set(named_words);
        self.moves.push(moves.to_vec());
        // `store_moves` replaces the placeholder list once all the function's registers are known.
        self.function.edges.push(Edge { target: offset, moves: RegisterList(0) });
        Ok(self.function.edges.len() as u32 - 1)
    }

    /// Repairs the order of each edge's moves and stores them, adding spare registers as needed.
    fn store_moves(&mut self) -> Result<()> {
        let declared = self.function.word_registers;
        for (edge, moves) in std::mem::take(&mut self.moves).iter().enumerate() {
            let (moves, spares) =
                without_overwritten_sources(moves, self.named_words.get(), declared).ok_or_else(
                    || error!("a branch needs more registers than an op can address"),
                )?;
            self.function.word_registers = self.function.word_registers.max(declared + spares);
            self.function.edges[edge].moves = self.store_list(moves.as_flattened())?;
        }
        Ok(())
    }

    pub(super) fn branch(&mut self) -> Result<u32> {
        let offset = self.read()?;
        let moves = self.read_list()?;
        self.edge(offset, &moves)
    }

    /// Adds an op after the current instruction that releases each operand marked as moved, unless
    /// a result overwrites that register. The instruction itself then only needs to borrow its
    /// operands.
    pub(super) fn release_after(&mut self, operands: &[u16], results: &[u16]) -> Result<()> {
        let mut overwritten: Vec<_> = results.iter().map(|result| result | MOVE_BIT).collect();
        overwritten.sort_unstable();
        let is_released = |operand: &u16| overwritten.binary_search(operand).is_err();
        let released: Vec<_> =
            operands.iter().copied().filter(|&r| is_moved(r)).filter(is_released).collect();
        if !released.is_empty() {
            let registers = self.store_list(&released)?;
            self.synthesized.push(Op::DiscardRefs { registers, out: 0 });
        }
        Ok(())
    }

    pub(super) fn call(&mut self, variadic: bool, yieldable: bool) -> Result<CallSite> {
        let callee: u32 = self.read()?;
        let signature = match as_import(callee) {
            Some(import) => self.module.import_signatures.get(import),
            None => self.module.function_signatures.get(callee as usize),
        };
        let signature = signature.ok_or_else(|| error!("there is no function {callee:#x}"))?;
        let repeats = if variadic { self.read_list()? } else { Vec::new() };
        let operands = self.read_list()?;
        let resume = if yieldable { Some(self.read()?) } else { None };
        let results = self.read_list()?;

        let grouped = self.group_operands(signature, &repeats, &operands)?;
        self.check_all(&results, signature.results())?;
        if as_import(callee).is_some() {
            self.release_after(&operands, &results)?;
        }
        if let Some(offset) = resume {
            let to = self.edge(offset, &[])?;
            self.synthesized.push(Op::Branch { to, out: 0 });
        }
        Ok(CallSite {
            callee,
            operands: self.store_list(&grouped)?,
            results: self.store_list(&results)?,
        })
    }

    /// Checks a call's operands, and returns them in the layout of [`CallSite::operands`].
    fn group_operands(
        &self,
        signature: &Signature,
        repeats: &[u16],
        mut operands: &[u16],
    ) -> Result<Vec<u16>> {
        let mismatch = || error!("a call's operands do not match its callee, {signature}");
        let mut grouped = Vec::with_capacity(operands.len());
        for (index, parameter) in signature.parameters().iter().enumerate() {
            let (types, count) = match parameter {
                Parameter::One(ty) => (std::slice::from_ref(ty), 1),
                Parameter::Variadic(group) => {
                    (&group[..], *repeats.get(index).ok_or_else(mismatch)?)
                }
            };
            let len = usize::from(count) * types.len();
            let registers = operands.split_off(..len).ok_or_else(mismatch)?;
            registers.chunks(types.len()).try_for_each(|group| self.check_all(group, types))?;
            if matches!(parameter, Parameter::Variadic(_)) {
                grouped.extend([count, len as u16]);
            }
            grouped.extend(registers);
        }
        if operands.is_empty() { Ok(grouped) } else { Err(mismatch()) }
    }
}
