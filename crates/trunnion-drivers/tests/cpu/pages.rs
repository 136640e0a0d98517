//! Where buffers get large pages.

use std::fs;
use std::path::Path;

use trunnion_hal::MemoryKind;

const MIB: usize = 1 << 20;

fn prefers_large_pages(address: u64) -> bool {
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        (start?..end?).contains(&address).then_some(())
    };
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut mapping = all.lines().skip_while(|line| holds(line).is_none());
    mapping.find(|line| line.starts_with("VmFlags:")).unwrap().split(' ').any(|it| it == "hg")
}

#[test]
fn a_slabs_only_buffer_has_no_large_page_that_it_does_not_fill() {
    let exist = Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    let device = trunnion_drivers::open_cpu(1).unwrap();
    let first = device.allocate(MemoryKind::Device, 3 * MIB).unwrap();
    let at = |offset: usize| prefers_large_pages(first.address() + offset as u64);
    assert_eq!([0, 2 * MIB - 1, 2 * MIB].map(at), [exist, exist, false]);

    let second = device.allocate(MemoryKind::Device, 2 * MIB).unwrap();
    assert_eq!(second.address(), first.address() + 3 * MIB as u64);
    assert_eq!([0, 2 * MIB, 5 * MIB - 1].map(at), [exist; 3]);
}
