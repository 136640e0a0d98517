//! Decodes code into blocks, and runs a wave through them.

use std::collections::hash_map::Entry;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::disassembler::{Disassembler, LONGEST};
use crate::scalar::control;
use crate::syntax::{Site, Statement};
use crate::vector::indexed::Indexing;
use crate::wave::{File, Shared, State, Wave};
use crate::{Chip, Failure, Fault, Memory, Outcome, memory, scalar, unsupported, vector};

pub type Instruction = Box<dyn Fn(&mut Wave, &mut Shared<'_>) -> Outcome>;

/// An instruction that touches only registers.
pub fn on_registers(run: impl Fn(&mut Wave) + 'static) -> Instruction {
    Box::new(move |wave, _| {
        run(wave);
        Ok(())
    })
}

/// An instruction whose loops over lanes may use AVX2 and FMA, as far as they are inlined into it.
pub fn vectorised(run: impl Fn(&mut Wave, &mut Shared<'_>) -> Outcome + 'static) -> Instruction {
    #[target_feature(enable = "avx2,fma")]
    fn wrap(run: impl Fn(&mut Wave, &mut Shared<'_>) -> Outcome + 'static) -> Instruction {
        Box::new(move |wave, shared| run(wave, shared))
    }
    assert!(vector::processor_is_fit());
    // SAFETY: the processor has the features.
    unsafe { wrap(run) }
}

pub enum Decoded {
    /// It has no effect where instructions run one at a time.
    Nothing,
    Plain(Instruction),
    /// It may set the wave's `pc` or `state`, and so ends its block.
    Control(Instruction),
}

/// Instructions that run from first to last.
#[derive(Default)]
struct Block {
    instructions: Vec<Instruction>,
    texts: Vec<String>,
    end: u64,
}

/// Runs code for one chip, and keeps what it has decoded.
pub struct Interpreter {
    pub(crate) chip: Chip,
    disassembler: Disassembler,
    /// By address and lanes.
    blocks: FxHashMap<(u64, usize), Block>,
    /// As on a chip, a new wave finds in its registers what an old one left.
    pub(crate) spare_files: Vec<Box<File>>,
}

impl Interpreter {
    /// # Safety
    ///
    /// `llvm` is the shared library of LLVM 23.
    pub unsafe fn new(llvm: &Path, chip: Chip) -> Result<Self, String> {
        if !vector::processor_is_fit() {
            return Err("the interpreter needs a processor with AVX2 and FMA".into());
        }
        // SAFETY: the caller's promise.
        let disassembler = unsafe { Disassembler::new(llvm, chip) }
            .map_err(|error| format!("cannot use {}: {error:?}", llvm.display()))?;
        Ok(Self { chip, disassembler, blocks: FxHashMap::default(), spare_files: Vec::new() })
    }

    /// Empties the instruction cache.
    pub fn forget_code(&mut self) {
        self.blocks.clear();
    }

    /// Runs `wave` until it stops or has spent the `budget` of instructions.
    pub(crate) fn run(
        &mut self,
        wave: &mut Wave,
        shared: &mut Shared<'_>,
        budget: &mut usize,
    ) -> Result<(), Failure> {
        while wave.state == State::Running && *budget > 0 {
            let block = match self.blocks.entry((wave.pc, wave.lanes())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let start = Site { chip: self.chip, lanes: wave.lanes(), next: wave.pc };
                    new.insert(decode_block(&mut self.disassembler, shared.memory, start))
                }
            };
            wave.pc = block.end;
            for (index, instruction) in block.instructions.iter().enumerate() {
                instruction(wave, shared).map_err(|fault| Failure {
                    fault: *fault,
                    instruction: block.texts[index].clone(),
                })?;
            }
            *budget = budget.saturating_sub(block.instructions.len());
        }
        Ok(())
    }
}

/// What cannot be decoded becomes an instruction that faults, since the wave may fault earlier.
fn decode_block(disassembler: &mut Disassembler, memory: &mut dyn Memory, mut site: Site) -> Block {
    let (mut block, mut indexing) = (Block::default(), None);
    loop {
        let (text, decoded) = match disassemble(disassembler, memory, site) {
            Ok((text, length)) => {
                site.next += length;
                let decoded = decode(&text, site, &mut indexing);
                (text, decoded)
            }
            Err(fault) => (format!("the code at {:#x}", site.next), Err(fault)),
        };
        let (instruction, is_last): (Instruction, _) = match decoded {
            Ok(Decoded::Nothing) => continue,
            Ok(Decoded::Plain(instruction)) => (instruction, false),
            Ok(Decoded::Control(instruction)) => (instruction, true),
            Err(fault) => (Box::new(move |_, _| Err(fault.clone())), true),
        };
        block.instructions.push(instruction);
        block.texts.push(text);
        if is_last {
            return Block { end: site.next, ..block };
        }
    }
}

fn disassemble(
    disassembler: &mut Disassembler,
    memory: &mut dyn Memory,
    site: Site,
) -> Outcome<(String, u64)> {
    let first = memory.fetch(site.next)?;
    let more =
        (4..LONGEST as u64).step_by(4).map_while(|ahead| memory.fetch(site.next + ahead).ok());
    let bytes: Vec<u8> = [first].into_iter().chain(more).flat_map(u32::to_le_bytes).collect();
    disassembler.first(&bytes, site.lanes).ok_or(Fault::Illegal.into())
}

fn decode(text: &str, site: Site, indexing: &mut Option<Indexing>) -> Outcome<Decoded> {
    if let Some((left, right)) = text.split_once("::") {
        let [mut left, mut right] = [left, right].map(|half| Statement::parse(half, site));
        let both = vector::dual(&mut left, &mut right)?;
        return left.finish().and(right.finish()).map(|()| Decoded::Plain(both));
    }
    let mut statement = Statement::parse(text, site);
    let s = &mut statement;
    if control::has_no_effect(s) {
        return Ok(Decoded::Nothing);
    }
    let decoded = if s.name.starts_with("s_set_gpr_idx") || indexing.is_some() {
        vector::indexed::in_index_mode(s, indexing)?
    } else if let Some(decoded) = control::decode(s)? {
        decoded
    } else {
        Decoded::Plain(match s.name.split('_').collect::<Vec<_>>()[..] {
            ["s", "load", ..] => memory::scalar_load(s)?,
            ["s", ..] => scalar::decode(s)?,
            ["v", ..] => vector::decode(s)?,
            ["ds", ..] => memory::lds::decode(s)?,
            ["global" | "flat" | "scratch" | "buffer", ..] => memory::global::decode(s)?,
            _ => return unsupported(format!("the opcode {}", s.name)),
        })
    };
    statement.finish().map(|()| decoded)
}
