//! Prepares a kernel's SPIR-V for the CPU.
//!
//! Wherever a kernel makes a pointer from an integer or reads one from memory, it now clears the
//! high bits of a device address, and notes which allocation that lies in. The driver can then tell
//! what the kernel reached without having it as an argument.

use std::collections::HashMap;

use spirv::{Capability, Decoration, MemoryAccess, Op, StorageClass};

use crate::memory::{DEVICE_BITS, GRANULE_BITS, IS_SLOT_REACHED, SLOT_OF_GRANULE};

const HEADER_WORDS: usize = 5;
const BOUND: usize = 3;
const GLOBAL: u32 = StorageClass::CrossWorkgroup as u32;

/// `words` has been inspected, so no instruction runs past its end.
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

/// Gives specialization constants their values. `value` gets an id and a size in bytes.
pub fn specialize(words: &[u32], value: impl Fn(u32, usize) -> Option<Vec<u8>>) -> Vec<u32> {
    let (mut numbers, mut sizes) = (HashMap::new(), HashMap::new());
    let mut out = words[..HEADER_WORDS].to_vec();
    for (op, whole) in instructions(words) {
        let start = out.len();
        out.extend(whole);
        match (op, &whole[1..]) {
            (Some(Op::Decorate), &[id, mark, number]) if mark == Decoration::SpecId as u32 => {
                numbers.insert(id, number);
            }
            (Some(Op::TypeInt | Op::TypeFloat), &[id, bits, ..]) => {
                sizes.insert(id, bits as usize / 8);
            }
            (
                Some(Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse),
                [kind, id, ..],
            ) => {
                let size = sizes.get(kind).copied().unwrap_or(1);
                let Some(mut bytes) = numbers.get(id).and_then(|&n| value(n, size)) else {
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
    /// Whether there was any place to change.
    pub makes_pointers: bool,
    /// Whether it has variables that outlive a launch.
    pub has_globals: bool,
    /// Whether a pointer that it makes may be to a variable, and so in no allocation.
    pub may_point_at_variables: bool,
}

/// The types and constants that the added code uses.
struct Names {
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

    fn names(&mut self, integers: &HashMap<u32, u32>) -> Names {
        let [int, long] = [32, 64].map(|bits| {
            integers.get(&bits).copied().unwrap_or_else(|| self.declare(Op::TypeInt, &[bits, 0]))
        });
        let [four, low_bits, granule_bits, slot_of_granule, is_slot_reached] =
            [4, !DEVICE_BITS, GRANULE_BITS.into(), SLOT_OF_GRANULE, IS_SLOT_REACHED]
                .map(|value| self.value(Op::Constant, long, &[value as u32, (value >> 32) as u32]));
        let int_pointer = self.declare(Op::TypePointer, &[GLOBAL, int]);
        let one = self.value(Op::Constant, int, &[1]);
        Names {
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

    fn entry(&mut self, names: &Names, table: u32, place: u32) -> u32 {
        let offset = self.value(Op::IMul, names.long, &[place, names.four]);
        let address = self.value(Op::IAdd, names.long, &[table, offset]);
        self.value(Op::ConvertUToPtr, names.int_pointer, &[address])
    }

    /// Writes the instruction `whole` under a new id, and then defines its own id from that.
    fn follow(&mut self, names: &Names, whole: &[u32]) {
        let (kind, result, raw) = (whole[1], whole[2], self.id());
        self.0.extend([whole[0], kind, raw].iter().chain(&whole[3..]));
        let address = self.value(Op::ConvertPtrToU, names.long, &[raw]);
        let address = self.value(Op::BitwiseAnd, names.long, &[address, names.low_bits]);
        let granule = self.value(Op::ShiftRightLogical, names.long, &[address, names.granule_bits]);
        let aligned = [MemoryAccess::ALIGNED.bits(), 4];
        let entry = self.entry(names, names.slot_of_granule, granule);
        let slot = self.value(Op::Load, names.int, &[entry, aligned[0], aligned[1]]);
        let slot = self.value(Op::UConvert, names.long, &[slot]);
        let flag = self.entry(names, names.is_slot_reached, slot);
        emit(&mut self.0, Op::Store, &[flag, names.one, aligned[0], aligned[1]]);
        emit(&mut self.0, Op::ConvertUToPtr, &[kind, result, address]);
    }
}

pub fn instrument(words: &[u32]) -> Instrumented {
    let mut out = Writer(words[..HEADER_WORDS].to_vec());
    emit(&mut out.0, Op::Capability, &[Capability::Int64 as u32]);
    let (mut integers, mut classes, mut names) = (HashMap::new(), HashMap::new(), None);
    let (mut makes_pointers, mut has_globals, mut makes_other_pointers) = (false, false, false);
    for (op, whole) in instructions(words) {
        match (op, &whole[1..]) {
            (Some(Op::TypeInt), &[id, bits, _]) => drop(integers.insert(bits, id)),
            (Some(Op::TypePointer), &[id, class, _]) => drop(classes.insert(id, class)),
            (Some(Op::Variable), &[_, _, GLOBAL, ..]) => has_globals = true,
            (Some(Op::Function), _) if names.is_none() => names = Some(out.names(&integers)),
            (Some(Op::Load | Op::ConvertUToPtr | Op::CompositeExtract), [kind, _, ..]) => {
                use StorageClass::{CrossWorkgroup, Generic, UniformConstant};
                let class = classes.get(kind).and_then(|&class| StorageClass::from_u32(class));
                if let (Some(CrossWorkgroup | Generic | UniformConstant), Some(names)) =
                    (class, &names)
                {
                    makes_pointers = true;
                    makes_other_pointers |= class != Some(CrossWorkgroup);
                    out.follow(names, whole);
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
