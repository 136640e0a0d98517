//! Tests how much idle memory the pools keep.

use super::mock::Mock;
use super::*;

const MIB: usize = 1 << 20;

fn on_device(device: &Device, len: usize) -> Buffer {
    device.allocate(MemoryKind::Device, len).unwrap()
}

fn small_requests(device: &Device, count: usize) {
    (0..count).for_each(|_| drop(on_device(device, 100)));
}

#[test]
fn a_larger_slab_replaces_a_smaller_one() {
    once(|| {
        let (device, mock) = Mock::lazy();
        for len in (10 * MIB..=20 * MIB).step_by(2 * MIB) {
            let _buffers = [len; 2].map(|len| on_device(&device, len));
            assert_eq!(mock.bytes_held(), 2 * len);
        }
    });
}

#[test]
fn a_call_whose_phases_need_different_sizes_keeps_them_all() {
    once(|| {
        let (device, _) = Mock::lazy();
        let call = || [10, 40, 10].map(|mib| on_device(&device, mib * MIB).address());
        let (addresses, slabs) = (call(), device.statistics().native_allocations);
        (0..500).for_each(|_| assert_eq!(call(), addresses));
        assert_eq!(device.statistics().native_allocations, slabs);
    });
}

#[test]
fn memory_that_recent_calls_did_not_use_is_released() {
    once(|| {
        let (device, mock) = Mock::lazy();
        drop((on_device(&device, 30 * MIB), [4 * MIB; 7].map(|len| on_device(&device, len))));
        assert!(mock.bytes_held() > 58 * MIB);
        (0..400).for_each(|_| drop(on_device(&device, 10 * MIB)));
        assert_eq!(mock.bytes_held(), 10 * MIB);
    });
}

#[test]
fn a_slow_cycle_stops_allocating_after_one_repetition() {
    once(|| {
        let (device, _) = Mock::lazy();
        let cycle = || {
            drop(on_device(&device, 30 * MIB));
            small_requests(&device, 1000);
            device.statistics().native_allocations
        };
        assert_eq!([(); 4].map(|()| cycle()), [2, 3, 3, 3]);
    });
}

#[test]
fn a_cgroup_limit_bounds_idle_memory_and_rejects_what_cannot_fit() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let buffers = [10 * MIB; 5].map(|len| on_device(&device, len));
        let fit = |len| device.0.pools.fit_within(&device.0, 100 * MIB, len);
        assert_eq!(
            [50 * MIB, 51 * MIB].map(fit).map(kind_of),
            [None, Some(ErrorKind::OutOfMemory)]
        );
        drop(buffers);
        assert_eq!(mock.bytes_held(), 20 * MIB);
    });
}

#[test]
fn idle_memory_is_released_without_a_wait_and_only_after_its_work() {
    once(|| {
        let (device, mock) = Mock::lazy();
        let (busy, result) = (on_device(&device, 10 * MIB), on_device(&device, 100));
        device.submit(&mark(&device, 1), &[&{ busy }]).unwrap();
        device.release_idle_memory();
        assert_eq!(device.statistics().bytes_reserved as usize, 2 * MIB);
        drop(result);
        device.wait_idle().unwrap();
        assert_eq!((mock.marks(), mock.bytes_held()), (vec![1], 0));
    });
}
