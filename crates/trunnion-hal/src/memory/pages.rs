//! The pages of the host's address space.

use std::ops::Range;

/// Returns the size in bytes of the host's pages.
pub fn page_len() -> usize {
    // SAFETY: the call has no preconditions.
    let len = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(len).unwrap_or(0).max(4096)
}

/// Rounds a range of host addresses out to whole pages.
pub fn whole_pages(range: Range<usize>) -> Range<usize> {
    let page = page_len();
    range.start / page * page..range.end.checked_next_multiple_of(page).unwrap_or(usize::MAX)
}

/// Returns the process's mappings that are private, writable and backed by no file, in ascending
/// order. Returns none if the system does not list them.
pub(super) fn anonymous_mappings() -> Vec<Range<usize>> {
    // A mapped file's name need not be UTF-8.
    let list = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&list).lines().filter_map(parse_if_anonymous).collect()
}

fn parse_if_anonymous(line: &str) -> Option<Range<usize>> {
    let fields: Vec<_> = line.split_whitespace().take(5).collect();
    let [range, "rw-p", _offset, _device, /* inode */ "0"] = fields[..] else { return None };
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
