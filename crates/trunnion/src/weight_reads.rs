//! Analyses a module's bytecode to find which external weights it reads.

use std::collections::BTreeMap;

use trunnion_vm as vm;

use crate::ParameterUse;
use crate::imports::text;
use crate::imports::weights::requests;
use crate::module::{constant_buffer, is_in_init};

#[derive(Default)]
pub(crate) struct WeightReads {
    /// The reads with constant arguments, keyed by scope and then by weight name.
    known: BTreeMap<String, BTreeMap<String, Reads>>,
    /// Whether the module computes a scope, a name or a range at run time, and so may read any
    /// weight.
    has_computed_reads: bool,
    /// Whether such a computed read occurs outside `__init`.
    has_computed_reads_later: bool,
}

/// A summary of all the reads of one weight.
struct Reads {
    /// The highest end offset of any read.
    end: u64,
    /// Whether any read covers less than `0..end`.
    is_sliced: bool,
    /// Whether any read occurs outside `__init`.
    is_read_later: bool,
}

impl WeightReads {
    pub(crate) fn of(program: &vm::Module) -> Self {
        let mut all = Self::default();
        for import in ["io_parameters.load", "io_parameters.gather"] {
            for call in program.import_calls(import) {
                let is_later = !is_in_init(program, &call);
                if all.add(&call, is_later).is_none() {
                    all.has_computed_reads = true;
                    all.has_computed_reads_later |= is_later;
                }
            }
        }
        all
    }

    /// Returns `None` if the call's arguments are not constant.
    fn add(&mut self, call: &vm::ImportCall, is_later: bool) -> Option<()> {
        // The tables are the last three arguments of both imports, and the scope is the fifth.
        let [_, _, _, _, scope @ Some(_), .., keys, names, spans] = &call.arguments[..] else {
            return None;
        };
        let [keys, names, spans] = [keys, names, spans].map(constant_buffer);
        let scope = constant_buffer(scope).map(text).unwrap_or_default();
        let by_name = self.known.entry(scope.into_owned()).or_default();
        for request in requests(keys?, names?, spans?).ok()? {
            let end = request.parameter_offset.saturating_add(request.len as u64);
            let first = Reads { end, is_sliced: false, is_read_later: false };
            let reads = by_name.entry(request.name).or_insert(first);
            reads.is_sliced |= request.parameter_offset != 0 || end != reads.end;
            reads.is_read_later |= is_later;
            reads.end = reads.end.max(end);
        }
        Some(())
    }

    fn get(&self, scope: &str, name: &str) -> Option<&Reads> {
        self.known.get(scope)?.get(name)
    }

    /// Returns whether the module may read this weight after initialization.
    pub(crate) fn may_read_later(&self, scope: &str, name: &str) -> bool {
        self.has_computed_reads_later || self.get(scope, name).is_some_and(|it| it.is_read_later)
    }

    /// Returns the exact size that a weight must have, if the module loads the weight as a whole.
    ///
    /// The compiler loads a global's weight whole in `__init`, even if only a slice is used. Other
    /// reads are explicit in the source, and may be of any part of a larger weight.
    pub(crate) fn whole_len(&self, scope: &str, name: &str) -> Option<u64> {
        let reads = self.get(scope, name)?;
        (!(self.has_computed_reads || reads.is_sliced || reads.is_read_later)).then_some(reads.end)
    }

    pub(crate) fn uses(&self) -> impl Iterator<Item = ParameterUse> {
        self.known.iter().flat_map(|(scope, by_name)| {
            by_name.iter().map(|(name, reads)| ParameterUse {
                scope: scope.clone(),
                name: name.clone(),
                len: reads.end,
            })
        })
    }
}
