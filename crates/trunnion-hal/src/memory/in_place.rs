//! Decides which constants a device reads from the host's memory, instead of from a copy.
//!
//! The CPU reads any aligned bytes. An integrated GPU imports their pages, and only those of
//! anonymous, writable memory, because GPU drivers pin pages for writing:
//!
//! - Some drivers accept a read-only mapping, and then fail the first submission that uses it.
//! - Pinning a private mapping of a file copies every page, so nothing would be saved.
//! - Through a shared mapping, a kernel that writes to a constant would change the file.
//!
//! A discrete GPU always gets a copy, because it would read the host's memory over the bus.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Allocation;
use super::pages::{anonymous_mappings, whole_pages};
use super::pool::MemoryAddress;
use crate::backend::{Address, ExternalMemory};
use crate::engine::OpenEngine;
use crate::{BINDING_ALIGNMENT, DeviceClass, MemoryKind, Result};

/// A GPU copies fewer bytes than this. Each import is an allocation of the vendor's driver, which
/// limits their number and may visit each of them in every submission.
const MIN_GPU_IMPORT_LEN: usize = 1 << 20;

/// Consecutive pages that are imported together. Neighbouring weights share pages, and some drivers
/// cannot import a page twice.
#[derive(Debug, PartialEq)]
struct PageRun {
    pages: Range<usize>,
    /// The indices of the sources that lie in the pages.
    members: Vec<usize>,
}

/// Wraps each source that the device can use in place. The others are `None`, and must be copied.
pub(super) fn wrap_all(engine: &Arc<OpenEngine>, sources: &[Bytes]) -> Vec<Option<Allocation>> {
    let mut wrapped: Vec<_> = sources.iter().map(|bytes| wrap_directly(engine, bytes)).collect();
    let Some(memory) = engine.backend.external_memory() else { return wrapped };
    let max_len = memory.max_in_place_len();
    let is_integrated = engine.backend.info().class == DeviceClass::IntegratedGpu;
    if !is_integrated || max_len == 0 || !is_worth_importing(sources.iter()) {
        return wrapped;
    }
    let candidates = sources.iter().enumerate().filter(|(_, bytes)| is_bindable(engine, bytes));
    let ranges = candidates.map(|(index, bytes)| (index, addresses_of(bytes))).collect();
    for run in group(ranges, &anonymous_mappings(), max_len) {
        let members: Vec<_> = run.members.iter().map(|&index| sources[index].clone()).collect();
        if !is_worth_importing(members.iter()) {
            continue;
        }
        match import_run(engine, memory, &run.pages, &members) {
            Ok(all) => run.members.iter().zip(all).for_each(|(&at, it)| wrapped[at] = Some(it)),
            Err(error) => tracing::debug!(
                "copying {} bytes of constants, as {} cannot use them in place: {error}",
                run.pages.len(),
                engine.name()
            ),
        }
    }
    wrapped
}

fn addresses_of(bytes: &[u8]) -> Range<usize> {
    let start = bytes.as_ptr().expose_provenance();
    start..start + bytes.len()
}

fn is_worth_importing<'a>(sources: impl Iterator<Item = &'a Bytes>) -> bool {
    sources.map(Bytes::len).fold(0, usize::saturating_add) >= MIN_GPU_IMPORT_LEN
}

fn is_bindable(engine: &OpenEngine, bytes: &Bytes) -> bool {
    if bytes.is_empty() {
        return false;
    }
    let is_aligned = bytes.as_ptr().addr().is_multiple_of(BINDING_ALIGNMENT);
    if !is_aligned {
        tracing::debug!(
            "copying {} imported bytes on {}, because they are not aligned to {BINDING_ALIGNMENT} \
             bytes",
            bytes.len(),
            engine.name()
        );
    }
    is_aligned
}

/// Wraps `bytes` for a device that reads any host memory.
fn wrap_directly(engine: &Arc<OpenEngine>, bytes: &Bytes) -> Option<Allocation> {
    if bytes.is_empty() {
        return None;
    }
    let slab = engine.backend.external_memory()?.import_in_place(bytes)?;
    let start = MemoryAddress::from_slab(&*slab);
    is_bindable(engine, bytes).then(|| Allocation::in_place(engine, start, bytes.len(), slab))
}

/// Groups the address ranges of sources into runs of at most `max_len` bytes, each inside one of
/// `mappings`. No two runs share a page, so a source that would make them share one is left out.
fn group(
    mut ranges: Vec<(usize, Range<usize>)>,
    mappings: &[Range<usize>],
    max_len: usize,
) -> Vec<PageRun> {
    ranges.sort_unstable_by_key(|(_, range)| range.start);
    let mut runs: Vec<PageRun> = Vec::new();
    for (index, range) in ranges {
        let pages = whole_pages(range);
        let mapping = mappings.get(mappings.partition_point(|mapping| mapping.end < pages.end));
        let Some(mapping) = mapping else { continue };
        let can_start_at = |start| mapping.start <= start && pages.end - start <= max_len;
        match runs.last_mut() {
            Some(run) if pages.start <= run.pages.end && can_start_at(run.pages.start) => {
                run.pages.end = run.pages.end.max(pages.end);
                run.members.push(index);
            }
            Some(run) if pages.start < run.pages.end => {}
            _ if can_start_at(pages.start) => runs.push(PageRun { pages, members: vec![index] }),
            _ => {}
        }
    }
    runs
}

/// Imports `pages`, each of which holds a part of one of `members`, and wraps each member.
fn import_run(
    engine: &Arc<OpenEngine>,
    memory: &dyn ExternalMemory,
    pages: &Range<usize>,
    members: &[Bytes],
) -> Result<Vec<Allocation>> {
    // SAFETY: the pages are writable host memory. They stay mapped while the members live, and
    // `import` drops the members after the slab. Only the members' own bytes are ever accessed.
    let slab =
        unsafe { memory.import_external(MemoryKind::Host, pages.start as Address, pages.len()) }?;
    let first_page = MemoryAddress::from_slab(&*slab);
    let import = Arc::new((slab, members.to_vec()));
    let wrap = |bytes: &Bytes| {
        let start = first_page.offset(bytes.as_ptr().addr() - pages.start);
        Allocation::in_place(engine, start, bytes.len(), import.clone())
    };
    Ok(members.iter().map(wrap).collect())
}

#[cfg(test)]
mod tests {
    use super::super::pages::page_len;
    use super::*;

    /// Groups sources whose addresses are in quarters of a page. Every other length is in pages.
    fn runs_of(
        sources: &[Range<usize>],
        mappings: &[Range<usize>],
        max_len: usize,
    ) -> Vec<(Range<usize>, Vec<usize>)> {
        let page = page_len();
        let scaled = |range: &Range<usize>, unit| range.start * unit..range.end * unit;
        let ranges = sources.iter().map(|range| scaled(range, page / 4)).enumerate().collect();
        let mappings: Vec<_> = mappings.iter().map(|range| scaled(range, page)).collect();
        let in_pages = |run: PageRun| (run.pages.start / page..run.pages.end / page, run.members);
        group(ranges, &mappings, max_len * page).into_iter().map(in_pages).collect()
    }

    const MAPPINGS: [Range<usize>; 2] = [1..10, 10..20];

    #[test]
    fn neighbours_share_a_run_and_a_gap_or_another_mapping_ends_it() {
        let sources = [9..12, 5..9, 6..7, 12..13, 21..40, 40..41];
        let expected = [(1..4, vec![1, 2, 0, 3]), (5..10, vec![4]), (10..11, vec![5])];
        assert_eq!(runs_of(&sources, &MAPPINGS, 100), expected);
    }

    #[test]
    fn a_source_that_is_not_inside_one_mapping_is_left_out() {
        assert_eq!(runs_of(&[3..5, 39..41, 79..81, 90..91], &MAPPINGS, 100), []);
    }

    #[test]
    fn runs_stay_within_the_limit_and_share_no_page() {
        let sources = [4..10, 10..17, 17..24, 24..28, 28..32, 40..53];
        let expected = [(1..3, vec![0]), (4..7, vec![2, 3]), (7..8, vec![4])];
        assert_eq!(runs_of(&sources, &MAPPINGS, 3), expected);
    }
}
