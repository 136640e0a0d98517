//! Static analysis of a function's side effects on the globals of its context.

use std::collections::HashSet;

use super::as_import;
use super::ops::Op;
use crate::link::{Callee, Instance, ResolvedImport};

/// Whether `start`, or any bytecode function that it may call, stores to a global.
pub(crate) fn may_store_globals(instances: &[Instance], start: Callee) -> bool {
    let mut pending = vec![start];
    let mut seen = HashSet::new();
    while let Some(Callee { instance, function }) = pending.pop() {
        if !seen.insert((instance, function)) {
            continue;
        }
        let Instance { module, imports } = &instances[instance];
        for &op in &module.program().functions[function].ops {
            if stores_global(op) {
                return true;
            }
            let Some(site) = op.call_site() else { continue };
            match as_import(site.callee).map(|import| &imports[import]) {
                None => pending.push(Callee { instance, function: site.callee as usize }),
                Some(&ResolvedImport::Bytecode(callee)) => pending.push(callee),
                Some(ResolvedImport::Native(_) | ResolvedImport::Absent) => {}
            }
        }
    }
    false
}

fn stores_global(op: Op) -> bool {
    matches!(
        op,
        Op::GlobalStoreI32 { .. }
            | Op::GlobalStoreI64 { .. }
            | Op::GlobalStoreF32 { .. }
            | Op::GlobalStoreF64 { .. }
            | Op::GlobalStoreRef { .. }
            | Op::GlobalStoreIndirectI32 { .. }
            | Op::GlobalStoreIndirectI64 { .. }
            | Op::GlobalStoreIndirectF32 { .. }
            | Op::GlobalStoreIndirectF64 { .. }
            | Op::GlobalStoreIndirectRef { .. }
    )
}
