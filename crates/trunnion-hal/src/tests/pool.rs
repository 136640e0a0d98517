//! Tests which slabs the pools allocate, and which ranges they reuse.

use proptest::prelude::*;

use super::mock::{MEMORY, Mock};
use super::*;
use crate::Span;
use crate::backend::{Address, SLAB_ALIGNMENT};

const MIB: usize = 1 << 20;

fn address(buffer: &Buffer) -> Address {
    Span::from(buffer).address()
}

fn on_device(device: &Device, len: usize) -> Buffer {
    device.allocate(MemoryKind::Device, len).unwrap()
}

#[test]
fn a_repeated_call_gets_the_same_addresses_in_whatever_order_it_freed_them() {
    once(|| {
        let (device, _) = Mock::lazy();
        let call = |rotation| {
            let mut buffers =
                [100, 100, 5000, 100, 9 * MIB, 9 * MIB].map(|n| on_device(&device, n));
            let addresses = buffers.each_ref().map(address);
            buffers.rotate_left(rotation);
            addresses
        };
        call(0);
        let (addresses, slabs) = (call(1), device.statistics().native_allocations);
        (2..6).for_each(|rotation| assert_eq!(call(rotation), addresses));
        assert_eq!(device.statistics().native_allocations, slabs);
    });
}

#[test]
fn a_busy_range_is_reused_at_once_except_for_the_host() {
    once(|| {
        let (device, mock) = Mock::lazy();
        for (kind, is_reused) in [(MemoryKind::Device, true), (MemoryKind::Host, false)] {
            let busy = device.allocate(kind, 1).unwrap();
            device.submit(&mark(&device, 1), &[&busy]).unwrap();
            let freed = address(&{ busy });
            assert_eq!(address(&buffer_with(&device, kind, &[2])) == freed, is_reused);
        }
        assert_eq!(mock.marks(), b"", "nothing was waited for");
    });
}

#[test]
fn a_range_suballocated_from_merged_ranges_inherits_their_ticket() {
    once(|| {
        let (device, _) = Mock::lazy();
        let shared = |len| device.allocate(MemoryKind::Shared, len).unwrap();
        let quarters = [MIB / 2; 4].map(shared);
        device.submit(&mark(&device, 1), &[&quarters[0]]).unwrap();
        let start = address(&{ quarters }[0]);
        let successor = shared(MIB);
        assert_eq!(address(&successor), start);
        successor.write(0, &[2]).unwrap();
        device.wait_idle().unwrap();
        assert_eq!(successor.map().unwrap()[0], 2);
    });
}

#[test]
fn tiny_buffers_reserve_little_more_than_they_take() {
    once(|| {
        let (device, _) = Mock::lazy();
        let buffers: Vec<_> = (0..30_000).map(|_| on_device(&device, 4)).collect();
        let reserved = device.statistics().bytes_reserved as usize;
        assert!(reserved <= 3 * buffers.len() * SLAB_ALIGNMENT, "{reserved} bytes");
    });
}

#[test]
fn slabs_of_ever_larger_buffers_do_not_accumulate() {
    once(|| {
        let (device, mock) = Mock::lazy();
        for len in (10 * MIB..40 * MIB).step_by(2 * MIB) {
            let _buffer = on_device(&device, len);
            assert!(mock.bytes_held() <= len + MEMORY / 16);
        }
    });
}

// tracel-ai/cubecl#1531
#[test]
fn pooled_and_in_flight_memory_is_reclaimed_before_an_allocation_fails() {
    once(|| {
        let (device, _) = Mock::lazy();
        let most = device.allocate(MemoryKind::Shared, MEMORY - 10 * MIB).unwrap();
        let error = device.allocate(MemoryKind::Device, 20 * MIB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().starts_with("mock cannot allocate 20971520 bytes of Device"));
        device.submit(&mark(&device, 1), &[&{ most }]).unwrap();
        on_device(&device, MEMORY);
    });
}

#[test]
fn a_small_buffer_fits_a_device_that_is_nearly_full() {
    once(|| {
        let (device, _) = Mock::lazy();
        let _weights = on_device(&device, MEMORY - 10 * MIB);
        let small = [7 * MIB + 1, 100_000].map(|len| device.allocate(MemoryKind::Device, len));
        assert_eq!(small.map(kind_of), [None, None]);
    });
}

#[derive(Clone, Debug)]
enum Action {
    Allocate(MemoryKind, usize),
    Use(prop::sample::Index),
    Drop(prop::sample::Index),
    Release(prop::sample::Index),
    Trim,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let kind = prop::sample::select(vec![MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared]);
    let len = prop_oneof![8 => 0..2000usize, 4 => 0..MIB, 1 => 7 * MIB..9 * MIB, 1 => 0..60 * MIB];
    let action = prop_oneof![
        30 => (kind, len).prop_map(|(kind, len)| Action::Allocate(kind, len)),
        10 => any::<prop::sample::Index>().prop_map(Action::Use),
        20 => any::<prop::sample::Index>().prop_map(Action::Drop),
        5 => any::<prop::sample::Index>().prop_map(Action::Release),
        1 => Just(Action::Trim),
    ];
    prop::collection::vec(action, 0..600)
}

fn perform(actions: &[Action]) {
    let (device, mock) = Mock::lazy();
    let commands = mark(&device, 1);
    let (mut live, mut released) = (Vec::<Buffer>::new(), Vec::new());
    let end = |buffer: &Buffer| address(buffer) + buffer.len().max(1) as Address;
    for action in actions {
        match *action {
            Action::Allocate(kind, len) => match device.allocate(kind, len) {
                Ok(new) => {
                    assert!(new.is_aligned_to(SLAB_ALIGNMENT));
                    let is_disjoint = |old| end(old) <= address(&new) || end(&new) <= address(old);
                    assert!(live.iter().all(is_disjoint));
                    live.push(new);
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
            },
            Action::Trim => device.trim().unwrap(),
            _ if live.is_empty() => {}
            Action::Use(index) => {
                // Use the last byte, so that the mock checks that the slab covers the whole buffer.
                let buffer = index.get(&live);
                if let Ok(last) = buffer.slice(buffer.len().wrapping_sub(1), 1) {
                    device.submit(&commands, &[&last]).unwrap();
                }
            }
            Action::Drop(index) => drop(live.swap_remove(index.index(live.len()))),
            Action::Release(index) => {
                released.push(live.swap_remove(index.index(live.len())));
                device.queue(&[], &[]).release(released.last().unwrap()).unwrap();
            }
        }
        let statistics = device.statistics();
        let wanted = live.iter().map(|buffer| buffer.len() as u64).sum();
        assert!((wanted..=statistics.bytes_reserved).contains(&statistics.bytes_in_use));
    }
    drop((live, released));
    device.trim().unwrap();
    let statistics = device.statistics();
    assert_eq!((statistics.bytes_in_use, statistics.bytes_reserved, mock.bytes_held()), (0, 0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn live_buffers_are_disjoint_and_all_memory_is_freed(actions in actions()) {
        once(move || perform(&actions));
    }
}
