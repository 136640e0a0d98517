//! Finds the inputs that a PyTorch program mutates, in a module that has no metadata.
//!
//! Such a module has no `iree.abi.declaration` attribute either, so the writes are inferred from
//! the assertions in its bytecode. When the compiler imports a tensor for reading, it emits one
//! type check and one buffer check. When it imports a tensor as the storage of a declared write, it
//! emits only a buffer check. So an input with more buffer checks than type checks is written.

use std::collections::HashMap;

use trunnion_vm::{self as vm, ObjectSource};

const BUFFER_CHECK: &str = "hal.buffer.assert";
const TYPE_CHECK: &str = "hal.buffer_view.assert";

/// Returns the full function name and the position of each parameter that is written.
pub(crate) fn of_torch_module(program: &vm::Module) -> Vec<(String, usize)> {
    // Counting calls is cheap, and lets most modules skip the bytecode analysis below.
    if program.count_import_calls(BUFFER_CHECK) <= program.count_import_calls(TYPE_CHECK) {
        return Vec::new();
    }
    let views: HashMap<_, _> = (program.import_calls("hal.buffer_view.buffer").into_iter())
        .filter_map(|call| Some(((call.caller, call.result), call.first_object?)))
        .collect();
    let mut surplus = HashMap::<_, isize>::new();
    for check in program.import_calls(BUFFER_CHECK) {
        let view = check.first_object.and_then(|buffer| views.get(&(check.caller.clone(), buffer)));
        if let Some(&ObjectSource::Parameter(position)) = view {
            *surplus.entry((check.caller, position)).or_default() += 1;
        }
    }
    for check in program.import_calls(TYPE_CHECK) {
        if let Some(ObjectSource::Parameter(position)) = check.first_object {
            *surplus.entry((check.caller, position)).or_default() -= 1;
        }
    }
    surplus.into_iter().filter(|&(_, count)| count > 0).map(|(parameter, _)| parameter).collect()
}
