//! Decodes machine code into basic blocks, and runs a wave through the blocks.

use std::collections::hash_map::Entry;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::disassembler::{Disassembler, MAX_INSTRUCTION_BYTES};
use crate::scalar::control;
use crate::syntax::{DecodeContext, Statement};
use crate::vector::indexed::Indexing;
use crate::wave::{SharedState, State, VgprFile, Wave};
use crate::{
    Arch, Fault, FaultResult, InstructionFault, Memory, memory, scalar, unsupported, vector,
};

/// A decoded instruction, as a closure that executes it on one wave.
pub type Instruction = Box<dyn Fn(&mut Wave, &mut SharedState<'_>) -> FaultResult>;

/// Wraps an instruction that accesses only registers, and so cannot fault.
pub fn on_registers(run: impl Fn(&mut Wave) + 'static) -> Instruction {
    Box::new(move |wave, _| {
        run(wave);
        Ok(())
    })
}

/// Wraps an instruction so that its loops over lanes may use AVX2 and FMA. Only code that is
/// inlined into the wrapper gets those features.
pub fn vectorised(
    run: impl Fn(&mut Wave, &mut SharedState<'_>) -> FaultResult + 'static,
) -> Instruction {
    #[target_feature(enable = "avx2,fma")]
    fn wrap(run: impl Fn(&mut Wave, &mut SharedState<'_>) -> FaultResult + 'static) -> Instruction {
        Box::new(move |wave, shared| run(wave, shared))
    }
    assert!(vector::host_has_avx2_and_fma());
    // SAFETY: the assertion above checked that the host CPU has AVX2 and FMA.
    unsafe { wrap(run) }
}

pub enum Decoded {
    /// The instruction has no effect in an interpreter that completes one instruction at a time.
    Nothing,
    Plain(Instruction),
    /// The instruction may set the wave's `pc` or `state`, and so ends its block.
    Control(Instruction),
}

/// A basic block: instructions that always run from first to last.
#[derive(Default)]
struct Block {
    instructions: Vec<Instruction>,
    /// The disassembly of each instruction, for fault messages.
    texts: Vec<String>,
    /// The address after the last instruction.
    end: u64,
}

/// Runs code for one GPU architecture, and caches the blocks that it has decoded.
pub struct Interpreter {
    pub(crate) arch: Arch,
    disassembler: Disassembler,
    /// Decoded blocks, keyed by start address and wave size.
    blocks: FxHashMap<(u64, usize), Block>,
    /// The register files of ended waves. They are reused without being cleared, so a new wave sees
    /// the values that an old wave left, as it would on hardware.
    pub(crate) spare_vgpr_files: Vec<Box<VgprFile>>,
}

impl Interpreter {
    /// Creates an interpreter that disassembles with the library at `llvm`.
    ///
    /// # Safety
    ///
    /// `llvm` must be the path of LLVM 23's shared library.
    pub unsafe fn new(llvm: &Path, arch: Arch) -> Result<Self, String> {
        if !vector::host_has_avx2_and_fma() {
            return Err("the interpreter needs a processor with AVX2 and FMA".into());
        }
        // SAFETY: the caller guarantees that `llvm` is LLVM's shared library.
        let disassembler = unsafe { Disassembler::new(llvm, arch) }
            .map_err(|error| format!("cannot use {}: {error:?}", llvm.display()))?;
        Ok(Self { arch, disassembler, blocks: FxHashMap::default(), spare_vgpr_files: Vec::new() })
    }

    /// Empties the instruction cache.
    pub fn invalidate_code_cache(&mut self) {
        self.blocks.clear();
    }

    /// Runs `wave` until it ends, yields, reaches a barrier or has spent `budget` instructions.
    pub(crate) fn run(
        &mut self,
        wave: &mut Wave,
        shared: &mut SharedState<'_>,
        budget: &mut usize,
    ) -> Result<(), InstructionFault> {
        while wave.state == State::Running && *budget > 0 {
            let block = match self.blocks.entry((wave.pc, wave.lanes())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let start =
                        DecodeContext { arch: self.arch, lanes: wave.lanes(), next_pc: wave.pc };
                    new.insert(decode_block(&mut self.disassembler, shared.memory, start))
                }
            };
            wave.pc = block.end;
            for (index, instruction) in block.instructions.iter().enumerate() {
                instruction(wave, shared).map_err(|fault| InstructionFault {
                    fault: *fault,
                    instruction: block.texts[index].clone(),
                })?;
            }
            *budget = budget.saturating_sub(block.instructions.len());
        }
        Ok(())
    }
}

/// Decodes the block that starts at `context.next_pc`.
///
/// Code that cannot be decoded becomes an instruction that faults when it runs, because an earlier
/// instruction of the block may fault first.
fn decode_block(
    disassembler: &mut Disassembler,
    memory: &mut dyn Memory,
    mut context: DecodeContext,
) -> Block {
    let mut block = Block::default();
    let mut indexing = None;
    loop {
        let (text, decoded) = match disassemble(disassembler, memory, context) {
            Ok((text, length)) => {
                context.next_pc += length;
                let decoded = decode(&text, context, &mut indexing);
                (text, decoded)
            }
            Err(fault) => (format!("the code at {:#x}", context.next_pc), Err(fault)),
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
            return Block { end: context.next_pc, ..block };
        }
    }
}

fn disassemble(
    disassembler: &mut Disassembler,
    memory: &mut dyn Memory,
    context: DecodeContext,
) -> FaultResult<(String, u64)> {
    let first = memory.fetch(context.next_pc)?;
    let more = (4..MAX_INSTRUCTION_BYTES as u64)
        .step_by(4)
        .map_while(|ahead| memory.fetch(context.next_pc + ahead).ok());
    let bytes: Vec<u8> = [first].into_iter().chain(more).flat_map(u32::to_le_bytes).collect();
    disassembler.disassemble_first(&bytes, context.lanes).ok_or(Fault::Illegal.into())
}

fn decode(
    text: &str,
    context: DecodeContext,
    indexing: &mut Option<Indexing>,
) -> FaultResult<Decoded> {
    // `::` separates the two operations of a dual-issue (VOPD) instruction.
    if let Some((left, right)) = text.split_once("::") {
        let [mut left, mut right] = [left, right].map(|half| Statement::parse(half, context));
        let both = vector::dual(&mut left, &mut right)?;
        return left.finish().and(right.finish()).map(|()| Decoded::Plain(both));
    }
    let mut statement = Statement::parse(text, context);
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
            ["s", "cvt", ..] | ["s", .., "f16" | "f32"] | ["v", "s", ..] => {
                vector::uniform::decode(s)?
            }
            ["s", ..] => scalar::decode(s)?,
            ["v", ..] => vector::decode(s)?,
            ["ds", ..] => memory::lds::decode(s)?,
            ["global" | "flat" | "scratch" | "buffer", ..] => memory::global::decode(s)?,
            _ => return unsupported(format!("the opcode {}", s.name)),
        })
    };
    statement.finish().map(|()| decoded)
}
