//! Instruments a kernel's SPIR-V so that it can run on the CPU, and applies specialization
//! constants.
//!
//! Wherever a kernel converts an integer to a pointer or loads a pointer from memory, the added
//! code clears the high bits that mark a device address, and records which allocation the address
//! is in. The driver can then check the allocations that the kernel accessed without receiving them
//! as arguments.

use std::collections::HashMap;

use spirv::{Capability, Decoration, FunctionControl, MemoryAccess, Op, StorageClass};

use crate::memory::{DEVICE_BITS, GRANULE_BITS, IS_SLOT_REACHED, SLOT_OF_GRANULE};

const HEADER_WORDS: usize = 5;
/// The index of the header word that holds the module's id bound.
const BOUND: usize = 3;
const GLOBAL: u32 = StorageClass::CrossWorkgroup as u32;

/// Iterates over the opcode and words of each instruction. `words` must have passed
/// `Module::inspect`, which ensures that no instruction runs past the end.
fn instructions(words: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = &words[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let whole = rest.split_off(..(*rest.first()? >> 16) as usize)?;
        Some((Op::from_u32(whole[0] & 0xFFFF), whole))
    })
}

fn emit(out: &mut Vec<u32>, op: Op, operands: &[u32]) {
    out.push((operands.len() as u32 + 1) << 16 | op as u32);
    out.extend(operands);
}

/// Whether the module has a function that must not be inlined, which Intel's compiler may call
/// through the stack.
pub fn has_stack_calls(words: &[u32]) -> bool {
    instructions(words).any(|(op, whole)| {
        let control = whole.get(3).filter(|_| op == Some(Op::Function));
        control.is_some_and(|control| control & FunctionControl::DONT_INLINE.bits() != 0)
    })
}

/// Sets the values of specialization constants. `value` receives a constant's `SpecId` and its size
/// in bytes, and returns `None` to keep the default.
pub fn specialize(words: &[u32], value: impl Fn(u32, usize) -> Option<Vec<u8>>) -> Vec<u32> {
    let mut spec_ids = HashMap::new();
    let mut sizes = HashMap::new();
    let mut out = words[..HEADER_WORDS].to_vec();
    for (op, whole) in instructions(words) {
        let start = out.len();
        out.extend(whole);
        match (op, &whole[1..]) {
            (Some(Op::Decorate), &[id, decoration, spec_id])
                if decoration == Decoration::SpecId as u32 =>
            {
                spec_ids.insert(id, spec_id);
            }
            (Some(Op::TypeInt | Op::TypeFloat), &[id, bits, ..]) => {
                sizes.insert(id, bits as usize / 8);
            }
            (
                Some(Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse),
                [kind, id, ..],
            ) => {
                let size = sizes.get(kind).copied().unwrap_or(1);
                let Some(mut bytes) = spec_ids.get(id).and_then(|&n| value(n, size)) else {
                    continue;
                };
                if op != Some(Op::SpecConstant) {
                    let op =
                        if bytes[0] == 0 { Op::SpecConstantFalse } else { Op::SpecConstantTrue };
                    out[start] = 3 << 16 | op as u32;
                }
                bytes.resize(size.next_multiple_of(4), 0);
                let values = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                out[start + 3..].iter_mut().zip(values).for_each(|(word, value)| *word = value);
            }
            _ => {}
        }
    }
    out
}

pub struct Instrumented {
    pub words: Vec<u32>,
    /// Whether any instruction creates a pointer, and so was instrumented.
    pub makes_pointers: bool,
    /// Whether the module has global variables, which keep their values between launches.
    pub has_globals: bool,
    /// Whether an instrumented pointer may point to a variable, which is in no allocation.
    pub may_point_at_variables: bool,
}

/// The ids of the types and constants that the added code uses.
struct Ids {
    int: u32,
    long: u32,
    int_pointer: u32,
    one: u32,
    four: u32,
    low_bits: u32,
    granule_bits: u32,
    slot_of_granule: u32,
    is_slot_reached: u32,
}

struct Writer(Vec<u32>);

impl Writer {
    fn id(&mut self) -> u32 {
        self.0[BOUND] += 1;
        self.0[BOUND] - 1
    }

    fn declare(&mut self, op: Op, operands: &[u32]) -> u32 {
        let id = self.id();
        emit(&mut self.0, op, &[&[id], operands].concat());
        id
    }

    fn value(&mut self, op: Op, kind: u32, operands: &[u32]) -> u32 {
        let id = self.id();
        emit(&mut self.0, op, &[&[kind, id], operands].concat());
        id
    }

    fn ids(&mut self, integers: &HashMap<u32, u32>) -> Ids {
        let [int, long] = [32, 64].map(|bits| {
            integers.get(&bits).copied().unwrap_or_else(|| self.declare(Op::TypeInt, &[bits, 0]))
        });
        let [four, low_bits, granule_bits, slot_of_granule, is_slot_reached] =
            [4, !DEVICE_BITS, GRANULE_BITS.into(), SLOT_OF_GRANULE, IS_SLOT_REACHED]
                .map(|value| self.value(Op::Constant, long, &[value as u32, (value >> 32) as u32]));
        let int_pointer = self.declare(Op::TypePointer, &[GLOBAL, int]);
        let one = self.value(Op::Constant, int, &[1]);
        Ids {
            int,
            long,
            int_pointer,
            one,
            four,
            low_bits,
            granule_bits,
            slot_of_granule,
            is_slot_reached,
        }
    }

    /// Emits a pointer to the `u32` at `index` in the table whose address is `table`.
    fn entry(&mut self, ids: &Ids, table: u32, index: u32) -> u32 {
        let offset = self.value(Op::IMul, ids.long, &[index, ids.four]);
        let address = self.value(Op::IAdd, ids.long, &[table, offset]);
        self.value(Op::ConvertUToPtr, ids.int_pointer, &[address])
    }

    /// Emits the pointer-producing instruction `whole` under a fresh id, followed by code that
    /// records the pointer's allocation and defines the original id as the host address.
    fn track_pointer(&mut self, ids: &Ids, whole: &[u32]) {
        let kind = whole[1];
        let result = whole[2];
        let raw = self.id();
        self.0.extend([whole[0], kind, raw].iter().chain(&whole[3..]));
        let address = self.value(Op::ConvertPtrToU, ids.long, &[raw]);
        let address = self.value(Op::BitwiseAnd, ids.long, &[address, ids.low_bits]);
        let granule = self.value(Op::ShiftRightLogical, ids.long, &[address, ids.granule_bits]);
        let aligned = [MemoryAccess::ALIGNED.bits(), 4];
        let entry = self.entry(ids, ids.slot_of_granule, granule);
        let slot = self.value(Op::Load, ids.int, &[entry, aligned[0], aligned[1]]);
        let slot = self.value(Op::UConvert, ids.long, &[slot]);
        let flag = self.entry(ids, ids.is_slot_reached, slot);
        emit(&mut self.0, Op::Store, &[flag, ids.one, aligned[0], aligned[1]]);
        emit(&mut self.0, Op::ConvertUToPtr, &[kind, result, address]);
    }
}

pub fn instrument(words: &[u32]) -> Instrumented {
    let mut out = Writer(words[..HEADER_WORDS].to_vec());
    emit(&mut out.0, Op::Capability, &[Capability::Int64 as u32]);
    let mut integers = HashMap::new();
    let mut classes = HashMap::new();
    let mut ids = None;
    let mut makes_pointers = false;
    let mut has_globals = false;
    let mut makes_other_pointers = false;
    for (op, whole) in instructions(words) {
        match (op, &whole[1..]) {
            (Some(Op::TypeInt), &[id, bits, _]) => drop(integers.insert(bits, id)),
            (Some(Op::TypePointer), &[id, class, _]) => drop(classes.insert(id, class)),
            (Some(Op::Variable), &[_, _, GLOBAL, ..]) => has_globals = true,
            (Some(Op::Function), _) if ids.is_none() => ids = Some(out.ids(&integers)),
            (Some(Op::Load | Op::ConvertUToPtr | Op::CompositeExtract), [kind, _, ..]) => {
                use StorageClass::{CrossWorkgroup, Generic, UniformConstant};
                let class = classes.get(kind).and_then(|&class| StorageClass::from_u32(class));
                if let (Some(CrossWorkgroup | Generic | UniformConstant), Some(ids)) = (class, &ids)
                {
                    makes_pointers = true;
                    makes_other_pointers |= class != Some(CrossWorkgroup);
                    out.track_pointer(ids, whole);
                    continue;
                }
            }
            _ => {}
        }
        out.0.extend(whole);
    }
    let may_point_at_variables = has_globals || makes_other_pointers;
    Instrumented { words: out.0, makes_pointers, has_globals, may_point_at_variables }
}
