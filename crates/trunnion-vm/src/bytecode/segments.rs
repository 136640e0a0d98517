//! Finds the constant data that a module needs only during `__init`.

use super::ops::Op;
use crate::{Module, Rodata};

impl Module {
    /// Returns the segments that no function except `__init` refers to, and that no global, list or
    /// other value currently holds. Bytecode cannot reach these segments once `__init` has
    /// returned.
    pub fn init_only_rodata(&self) -> Vec<&Rodata> {
        let program = self.program();
        let init = self.export("__init").map(|init| init.function());
        // The module holds one reference to each segment, so any other reference is a value's.
        let mut is_needed: Vec<_> =
            program.declarations.rodata.iter().map(|buffer| buffer.is_shared()).collect();
        let others = program.functions.iter().enumerate().filter(|&(at, _)| Some(at) != init);
        for op in others.flat_map(|(_, function)| &function.ops) {
            if let Op::ConstRefRodata { segment, .. } = *op {
                is_needed[segment as usize] = true;
            }
        }
        let segments = self.rodata().iter().zip(is_needed);
        segments.filter(|&(_, is_needed)| !is_needed).map(|(segment, _)| segment).collect()
    }
}
