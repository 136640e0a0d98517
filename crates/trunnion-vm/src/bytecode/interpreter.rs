//! The interpreter's state, and the op implementations that are too long for the table of ops.

use bytemuck::Pod;

use super::fields::JumpTable;
use super::{CallSite, Declarations, Function, RegisterList, as_import};
use crate::error::{Error, Result, error};
use crate::link::{Callee, ResolvedImport};
use crate::poll::Poller;
use crate::registers::{Globals, REF_BIT, Registers};
use crate::{Call, ElementType, Ref};

/// The state of one running bytecode function.
pub(crate) struct Interpreter<'a> {
    pub(crate) registers: Registers<'a>,
    /// The index of the next op.
    pub(crate) pc: usize,
    pub(crate) function: &'a Function,
    pub(crate) instance: usize,
    pub(crate) declarations: &'a Declarations,
    pub(crate) imports: &'a [ResolvedImport],
    pub(crate) globals: &'a mut Globals,
    pub(crate) poller: &'a mut Poller,
}

/// Why [`Interpreter::run`] returned.
pub(crate) enum Exit {
    Call { callee: Callee, site: CallSite, resume: usize },
    Return(RegisterList),
}

// These methods are always inlined, so that the interpreter's fields can stay in CPU registers.
impl<'a> Interpreter<'a> {
    #[inline(always)]
    pub(super) fn type_at(&self, ordinal: u32) -> &'a ElementType {
        &self.declarations.types[ordinal as usize]
    }

    #[inline(always)]
    pub(super) fn jump(&mut self, edge: u32) -> Result<()> {
        self.poller.count_jump()?;
        let edge = self.function.edges[edge as usize];
        for &[source, target] in self.function.moves(edge) {
            if source & REF_BIT == 0 {
                self.registers.set(target, self.registers.get::<u32>(source));
            } else {
                let reference = self.registers.take_ref(source);
                self.registers.set_ref(target, reference);
            }
        }
        self.pc = edge.target as usize;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn jump_by_index(&mut self, index: u32, table: JumpTable) -> Result<()> {
        self.jump(table.default + if index < table.cases { 1 + index } else { 0 })
    }

    #[inline(always)]
    pub(super) fn discard(&mut self, registers: RegisterList) {
        for &register in self.function.list(registers) {
            self.registers.set_ref(register, None);
        }
    }

    #[inline(always)]
    pub(super) fn switch<T: Pod>(&self, index: u32, cases: RegisterList, default: T) -> T {
        let chosen = self.function.list(cases).get(index as usize);
        chosen.map_or(default, |&register| self.registers.get(register))
    }

    #[inline(always)]
    pub(super) fn switch_ref(
        &mut self,
        index: u32,
        cases: RegisterList,
        default: u16,
    ) -> Option<Ref> {
        let cases = self.function.list(cases);
        let chosen = cases.get(index as usize).copied().unwrap_or(default);
        let reference = self.registers.take_ref(chosen);
        self.registers.release_moved(cases);
        self.registers.release_moved(&[default]);
        reference
    }

    #[inline(always)]
    pub(super) fn select_ref(&mut self, condition: bool, yes: u16, no: u16) -> Option<Ref> {
        let reference = self.registers.take_ref(if condition { yes } else { no });
        self.registers.release_moved(&[yes, no]);
        reference
    }

    /// Calls a native function directly. For a bytecode callee, returns an [`Exit::Call`] instead,
    /// so that the stack can push a frame.
    #[inline(always)]
    pub(super) fn call(&mut self, site: CallSite) -> Result<Option<Exit>> {
        let enter = |callee| Ok(Some(Exit::Call { callee, site, resume: self.pc }));
        let Some(import) = as_import(site.callee) else {
            return enter(Callee { instance: self.instance, function: site.callee as usize });
        };
        let imports = &self.declarations.file.imports;
        match &self.imports[import] {
            ResolvedImport::Native(native) => {
                let operands = self.function.list(site.operands);
                let results = self.function.list(site.results);
                match native.call(&mut Call::new(self.registers.reborrow(), operands, results)) {
                    Ok(()) => Ok(None),
                    Err(error) => Err(Error::from_native(error).in_function(&imports[import].name)),
                }
            }
            ResolvedImport::Bytecode(callee) => enter(*callee),
            ResolvedImport::Absent => Err(error!(
                "the optional import `{}` was called, but no loaded module provides it",
                imports[import].name
            )),
        }
    }
}

pub(super) fn divisor<T: Default + PartialEq>(number: T) -> Result<T> {
    if number == T::default() { Err(error!("integer division by zero")) } else { Ok(number) }
}

/// Rounds to the nearest integer, with halves away from zero. A negative number wraps, and a number
/// that is too large saturates.
pub(super) fn round_to_u64(number: f64) -> u64 {
    if number < 0.0 { number.round() as i64 as u64 } else { number.round() as u64 }
}

/// Raises `base` to an integer power. The sign is computed from the integer exponent, because
/// converting a large exponent to a float loses its parity.
pub(super) fn integer_power(base: f64, exponent: i64) -> f64 {
    let magnitude = base.abs().powf(exponent as f64);
    if exponent % 2 == 0 { magnitude } else { magnitude.copysign(base) }
}
