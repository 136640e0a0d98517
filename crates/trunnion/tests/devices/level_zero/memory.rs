//! The allocators, and the Level Zero calls that warm work makes.

use memmap2::MmapMut;
use trunnion::{ErrorKind, LevelZeroContext, MemoryKind, NativeHandle};
use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::{fail_call_of, is_current};

use super::intercept::{self, REAL, handle, ok};
use super::*;
use crate::{assert_rejected, in_place};

super::cases![
    the_first_allocations_make_no_driver_calls,
    locate_agrees_with_the_driver,
    warm_allocations_and_submissions_create_nothing,
    shared_buffers_share_no_allocation_that_migrates_whole,
    every_device_of_a_context_can_use_its_host_memory,
    a_page_is_mapped_only_once_in_the_process,
    an_integrated_gpu_uses_weights_in_place,
    kernels_reach_each_kind_that_is_in_use_anywhere_in_the_context,
    an_allocation_can_exceed_4_gib,
    a_fill_pattern_past_the_queues_limit_uses_doubling_copies,
];

const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

fn the_first_allocations_make_no_driver_calls() {
    let context = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let allocate = |device: &Device| drop(KINDS.map(|kind| device.allocate(kind, 4096).unwrap()));
    assert_eq!(counter_deltas(["calls"], || context.iter().for_each(allocate)), [0]);
}

fn locate_agrees_with_the_driver() {
    let context = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let types = [ZE_MEMORY_TYPE_DEVICE, ZE_MEMORY_TYPE_HOST, ZE_MEMORY_TYPE_SHARED];
    for (device, (kind, type_)) in
        context.iter().flat_map(|d| [d; 3]).zip(KINDS.into_iter().zip(types).cycle())
    {
        let buffer = device.allocate_aligned(kind, 1000, 1 << 16).unwrap();
        let start = buffer.address();
        let inside = buffer.address() + 999;
        let (owner, found) = context.locate(inside).unwrap();
        assert_eq!((owner, found.address, found.len, found.kind), (device, start, 1000, kind));
        let gpu = device.native_handle(NativeHandle::Device).unwrap();
        let expected = (type_, if kind == MemoryKind::Host { 0 } else { gpu });
        assert_eq!(intercept::describe(handle(context.native_context()), handle(inside)), expected);
        drop(buffer);
        assert!(context.locate(inside).is_none());
    }
}

fn warm_allocations_and_submissions_create_nothing() {
    let device = open();
    let step = kernel(&device, "step", WORDS);
    let reusable = step_of_slot_0(&device, 1);
    let total = row(&device, 0);
    let round = |_| {
        let _held =
            KINDS.map(|kind| [100, 20 << 20].map(|len| device.allocate(kind, len).unwrap()));
        let mut once = device.record_once();
        let transient = row(&device, 1);
        record_step(&mut once, &step, &total, 1);
        device.submit(&once.finish().unwrap(), &[] as &[&Buffer; 0]).unwrap();
        for row in [&total, &transient] {
            device.submit(&reusable, &[row]).unwrap();
        }
        assert_row(&transient, 32);
    };
    (0..3).for_each(round);
    let creations = [
        "zeMemAllocDevice",
        "zeMemAllocHost",
        "zeMemAllocShared",
        "zeCommandQueueCreate",
        "zeCommandListCreate",
        "zeCommandListCreateImmediate",
        "zeFenceCreate",
        "zeEventPoolCreate",
        "zeEventCreate",
        "zeKernelCreate",
    ];
    assert_eq!(counter_deltas(creations, || (3..100).for_each(round)), [0; 10]);
    assert_row(&total, [1; 200].into_iter().fold(0, stepped));
}

fn shared_buffers_share_no_allocation_that_migrates_whole() {
    unsafe extern "C" fn concurrent(
        device: ze_device_handle_t,
        access: *mut ze_device_memory_access_properties_t,
    ) -> ze_result_t {
        // SAFETY: the caller passes a valid device handle, and an `access` that is valid for
        // writes.
        unsafe {
            ok((REAL.zeDeviceGetMemoryAccessProperties)(device, access));
            (*access).sharedSingleDeviceAllocCapabilities |= ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT;
        }
        ZE_RESULT_SUCCESS
    }
    for (query, new) in [(REAL.zeDeviceGetMemoryAccessProperties, 4), (concurrent, 0)] {
        let (devices, _) =
            intercept::open(&[0], |api| api.zeDeviceGetMemoryAccessProperties = query);
        let five = || drop([(); 5].map(|()| devices[0].allocate(MemoryKind::Shared, 100).unwrap()));
        assert_eq!(counter_deltas(["zeMemAllocShared"], five), [new]);
        assert_eq!(counter_deltas(["zeMemAllocShared"], five), [0]);
    }
}

fn every_device_of_a_context_can_use_its_host_memory() {
    let context = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let host = context[0].allocate(MemoryKind::Host, 4 * WORDS).unwrap();
    host.write(0, bytemuck::cast_slice(&[1u32; WORDS])).unwrap();
    // SAFETY: the clone of `host` keeps the memory alive, and only one device uses it at a time.
    let same = unsafe { context[1].import_raw(host.kind(), host.address(), 64, host.clone()) };
    context[1].submit(&step_of_slot_0(&context[1], 2), &[&same.unwrap()]).unwrap().wait().unwrap();
    assert_row(&host, 33);

    let row = row(&context[0], 0);
    // SAFETY: the import is rejected, so the memory is never accessed through it.
    let theirs = unsafe { context[1].import_raw(row.kind(), row.address(), 4, ()) };
    assert_rejected(theirs, ErrorKind::InvalidArgument, &["another device"]);
    let reason = if is_current() { "in a context by itself" } else { "lacks" };
    assert_rejected(context[1].register(pages(1)), ErrorKind::Unsupported, &["ordinary", reason]);
}

fn pages(count: usize) -> MmapMut {
    MmapMut::map_anon(count * 4096).unwrap()
}

fn a_page_is_mapped_only_once_in_the_process() {
    let devices = BOTH_GPUS.map(|name| Device::open(name).unwrap());
    let mut memory = pages(4);
    let start = memory.as_mut_ptr().expose_provenance();
    // SAFETY: `memory` outlives every import, and only one import is accessed.
    let import = |device: &Device, page: usize, len: usize| unsafe {
        device.import_raw(MemoryKind::Host, (start + page * 4096) as u64, len, ())
    };
    if !is_current() {
        return assert_rejected(import(&devices[0], 0, 1), ErrorKind::Unsupported, &["lacks"]);
    }
    let middle = import(&devices[0], 1, 4097).unwrap();
    for device in &devices {
        for (page, len) in [(0, 4097), (1, 1), (2, 4096), (0, 4 * 4096)] {
            let outcome = import(device, page, len);
            assert_rejected(outcome, ErrorKind::InvalidArgument, &["registered already"]);
        }
        drop([0, 3].map(|page| import(device, page, 4096).unwrap()));
    }
    drop(middle);
    let row = import(&devices[1], 1, 4 * WORDS).unwrap();
    devices[1].submit(&step_of_slot_0(&devices[1], 2), &[&row]).unwrap();
    assert_row(&row, 2);
}

fn an_integrated_gpu_uses_weights_in_place() {
    let device = Device::open("level-zero:1").unwrap();
    in_place::check_each_source(&device, is_current());
    if is_current() {
        in_place::check_embedded_weights(&device);
        in_place::check_shared_weights(&device, false);
        in_place::check_rejected_import(&device, || fail_call_of("zeMemAllocHost", 1));
    }
    let both = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    in_place::check_rejected_import(&both[1], || {});
}

fn kernels_reach_each_kind_that_is_in_use_anywhere_in_the_context() {
    let (devices, _) = intercept::open(&[0, 1], |_| {});
    let device = &devices[0];
    let mut recorder = devices[0].record();
    let [address, out] = [8, 4].map(|len| device.allocate(MemoryKind::Device, len).unwrap());
    // SAFETY: at each submission, `address` holds the address of a live word that no other work is
    // using.
    unsafe { recorder.launch(&kernel(device, "chase", 1), [1; 3], args![&address, &out]) }.unwrap();
    let chase = recorder.finish().unwrap();
    let flags_for = |target: &Buffer| {
        let halves = [target.address() as u32, (target.address() >> 32) as u32];
        let mut recorder = device.record_once();
        for (at, half) in [0, 4].into_iter().zip(halves) {
            recorder.fill(address.span(at, 4).unwrap(), &half.to_le_bytes()).unwrap();
        }
        recorder.fill(target, &[target.kind() as u8 + 1]).unwrap();
        device.submit(&recorder.finish().unwrap(), &[target]).unwrap();
        device.submit(&chase, &[target]).unwrap().wait().unwrap();
        intercept::take_log()
    };
    let flags = |flags: u32| [format!("flags {flags}")];
    let device_buffer = device.allocate(MemoryKind::Device, 4).unwrap();
    assert_eq!(flags_for(&device_buffer), flags(ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE));
    let _elsewhere = devices[1].allocate(MemoryKind::Shared, 4).unwrap();
    let both = ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
    assert_eq!(flags_for(&device_buffer), flags(both));
    let host = device.allocate(MemoryKind::Host, 4).unwrap();
    assert_eq!(flags_for(&host), flags(both | ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST));
    assert_eq!(out.to_vec().unwrap(), [MemoryKind::Host as u8 + 1; 4]);
}

fn an_allocation_can_exceed_4_gib() {
    const LEN: usize = (4 << 30) + 4;
    let device = open();
    let large = device.allocate(MemoryKind::Device, LEN).unwrap();
    let mut recorder = device.record();
    let last = LEN as u64 / 4 - 1;
    // SAFETY: `last` is the index of the last word of `large`, so the write is in bounds.
    unsafe { recorder.launch(&kernel(&device, "poke", 1), [1; 3], args![&large, last]) }.unwrap();
    device.submit(&recorder.finish().unwrap(), &[&large]).unwrap();
    assert_eq!(words_of(&large.slice(LEN - 4, 4).unwrap()), [7]);
}

fn a_fill_pattern_past_the_queues_limit_uses_doubling_copies() {
    unsafe extern "C" fn narrow(
        device: ze_device_handle_t,
        count: *mut u32,
        groups: *mut ze_command_queue_group_properties_t,
    ) -> ze_result_t {
        // SAFETY: the caller passes a valid device handle and `count`, and `groups` is either null
        // or valid for writes.
        unsafe {
            ok((REAL.zeDeviceGetCommandQueueGroupProperties)(device, count, groups));
            if let Some(first) = groups.as_mut() {
                first.maxMemoryFillPatternSize = 1;
            }
        }
        ZE_RESULT_SUCCESS
    }
    let (devices, _) =
        intercept::open(&[0], |api| api.zeDeviceGetCommandQueueGroupProperties = narrow);
    for (pattern, times, doublings) in [(&[1, 2][..], 1, 0), (&[1, 2], 8, 3), (&[1, 2, 3, 4], 9, 4)]
    {
        let expected = [&[0; 4][..], &pattern.repeat(times), &[0; 4]].concat();
        let buffer = devices[0].upload(&vec![0; expected.len()]).unwrap();
        let mut recorder = devices[0].record();
        recorder.fill(buffer.span(4, expected.len() - 8).unwrap(), pattern).unwrap();
        let fill = || drop(devices[0].submit(&recorder.finish().unwrap(), &[&buffer]).unwrap());
        let calls = counter_deltas(
            ["zeCommandListAppendMemoryFill", "zeCommandListAppendMemoryCopy"],
            fill,
        );
        assert_eq!(calls, [pattern.len() as u64, doublings]);
        assert_eq!(buffer.to_vec().unwrap(), expected);
    }
}
