//! Which buffers request huge pages.

use std::fs;
use std::path::Path;

use trunnion_hal::MemoryKind;

const MIB: usize = 1 << 20;

fn requests_huge_pages(address: u64) -> bool {
    let contains_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        (start?..end?).contains(&address).then_some(())
    };
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut mapping = all.lines().skip_while(|line| contains_address(line).is_none());
    mapping.find(|line| line.starts_with("VmFlags:")).unwrap().split(' ').any(|it| it == "hg")
}

#[test]
fn only_a_slab_that_is_larger_than_a_huge_page_asks_for_huge_pages() {
    let has_huge_pages = Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    let device = trunnion_drivers::open_cpu(1).unwrap();
    let small = device.allocate(MemoryKind::Device, 64).unwrap();
    assert!(!requests_huge_pages(small.address()));

    let large = device.allocate(MemoryKind::Device, 3 * MIB).unwrap();
    let at = |offset: usize| requests_huge_pages(large.address() + offset as u64);
    assert_eq!([0, 2 * MIB, 3 * MIB - 1].map(at), [has_huge_pages; 3]);
}
