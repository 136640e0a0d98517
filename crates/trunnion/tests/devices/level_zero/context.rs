//! The native context: its ownership, its queues and its teardown.

use std::ptr::null_mut;
use std::thread;

use trunnion::{ErrorKind, LevelZeroContext, MemoryKind, NativeHandle};
use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::{fail_call, is_current, pause};

use super::intercept::{self, REAL, handle, ok};
use super::*;
use crate::assert_rejected;

super::cases![
    only_a_group_of_all_devices_borrows_the_default_context,
    a_callers_context_is_shared_and_never_destroyed,
    a_context_needs_distinct_devices_of_its_driver,
    two_contexts_and_two_devices_work_side_by_side,
    copies_between_a_contexts_devices_are_direct_where_they_can_be,
    a_queue_is_reused_only_when_idle,
    teardown_destroys_queues_then_memory_then_the_context,
    closing_reports_what_failed_and_what_is_still_in_use,
];

fn only_a_group_of_all_devices_borrows_the_default_context() {
    let all = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let one = LevelZeroContext::open(&BOTH_GPUS[1..]);
    let one = one.unwrap();
    // SAFETY: `all` is open, so its native driver handle is valid.
    let default = unsafe { (REAL.zeDriverGetDefaultContext)(handle(all.native_driver())) };
    assert_eq!(handle(all.native_context()) == default, is_current());
    assert_ne!(handle(one.native_context()), default);
    assert_eq!(one.native_driver(), all.native_driver());
    assert_eq!(one[0].native_handle(NativeHandle::Context).unwrap(), one.native_context());
    assert_eq!(
        counter_deltas(["zeContextDestroy"], || all.close().unwrap()),
        [u64::from(!is_current())]
    );
    assert_eq!(counter_deltas(["zeContextDestroy"], || one.close().unwrap()), [1]);
    assert_eq!(count("objects"), 0);
}

fn a_callers_context_is_shared_and_never_destroyed() {
    let found = LevelZeroContext::open(&BOTH_GPUS[1..]).unwrap();
    let driver = found.native_driver();
    let gpu = found[0].native_handle(NativeHandle::Device);
    let gpu = gpu.unwrap();
    let mut native = null_mut();
    let mut external = null_mut();
    let context = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
    let stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC;
    let memory = ze_device_mem_alloc_desc_t { stype, ..Default::default() };
    // SAFETY: the handles are valid, and the context outlives every object created in it. Each
    // import is either rejected or covers memory that is freed only at the end of the block.
    unsafe {
        ok((REAL.zeContextCreate)(handle(driver), &context, &mut native));
        ok((REAL.zeMemAllocDevice)(native, &memory, 8 * WORDS, 64, handle(gpu), &mut external));
        let address = native.addr() as u64;
        let second = (external.addr() + 4 * WORDS) as u64;
        for (devices, phrase) in [(&[][..], "one device"), (&[gpu, gpu], "once"), (&[8], "0x8")] {
            let rejected = LevelZeroContext::from_native(address, devices);
            assert_rejected(rejected, ErrorKind::InvalidArgument, &[phrase]);
        }
        let context = LevelZeroContext::from_native(address, &[gpu]).unwrap();
        assert_eq!((context.native_context(), &*context[0].info().name), (address, BOTH_GPUS[1]));

        for (device, kind, len, phrase) in [
            (&context[0], MemoryKind::Shared, 4, "is Device memory"),
            (&context[0], MemoryKind::Device, 4 * WORDS + 1, "has 64 bytes"),
            (&found[0], MemoryKind::Device, 4, "context has nothing"),
        ] {
            let rejected = device.import_raw(kind, second, len, ());
            assert_rejected(rejected, ErrorKind::InvalidArgument, &[phrase]);
        }
        let row = context[0].import_raw(MemoryKind::Device, second, 4 * WORDS, ()).unwrap();
        row.write(0, bytemuck::cast_slice(&[1u32; WORDS])).unwrap();
        context[0].submit(&step_of_slot_0(&context[0], 2), &[&row]).unwrap();
        assert_row(&row, 33);
        assert!(context.locate(second).is_none());

        drop(row);
        found.close().unwrap();
        context.close().unwrap();
        assert_eq!([count("contexts"), count("allocations"), count("objects")], [1, 1, 2]);
        ok((REAL.zeMemFree)(native, external));
        ok((REAL.zeContextDestroy)(native));
    }
}

fn a_context_needs_distinct_devices_of_its_driver() {
    for names in [&[][..], &["cpu"], &["level-zero", "cpu"], &["level-zero", "level-zero:0"]] {
        assert_rejected(LevelZeroContext::open(names), ErrorKind::InvalidArgument, &[]);
    }
    assert_rejected(LevelZeroContext::open(&["level-zero:2"]), ErrorKind::Unavailable, &BOTH_GPUS);
    assert_eq!(count("objects"), 0);
}

fn two_contexts_and_two_devices_work_side_by_side() {
    let contexts = [&BOTH_GPUS[..], &BOTH_GPUS[..1], &BOTH_GPUS[1..]]
        .map(|item| LevelZeroContext::open(item).unwrap());
    let devices: Vec<_> = contexts.iter().flat_map(|context| context.iter()).collect();
    let rows: Vec<_> = (0..).zip(&devices).map(|(start, &device)| row(device, start)).collect();
    thread::scope(|scope| {
        for ((start, &device), row) in (0..).zip(&devices).zip(&rows) {
            scope.spawn(move || {
                let step = step_of_slot_0(device, start);
                (0..50).for_each(|_| drop(device.submit(&step, &[row]).unwrap()));
                assert_row(row, [start; 50].into_iter().fold(start, stepped));
            });
        }
    });
    let owners = |row: &Buffer| contexts.each_ref().map(|item| Some(item.locate(row.address())?.0));
    assert_eq!(owners(&rows[1]), [Some(devices[1]), None, None]);
    assert_eq!(owners(&rows[3]), [None, None, Some(devices[3])]);
    let release = devices[0].queue(&[], &[]).release(&rows[2]);
    assert_rejected(release, ErrorKind::InvalidArgument, &["another device"]);
    drop(rows);
    contexts.into_iter().for_each(|context| context.close().unwrap());
    assert_eq!(count("objects"), 0);
}

fn copies_between_a_contexts_devices_are_direct_where_they_can_be() {
    let context = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let separate = open();
    for (device, is_direct) in [(&context[0], is_current()), (&separate, false)] {
        let source = row(&context[1], 5);
        let target = row(device, 0);
        // Trimming frees the spare slabs, so that staging through the host has to allocate.
        [&context[1], device].iter().for_each(|device| device.trim().unwrap());
        let [staged] = counter_deltas(["zeMemAllocHost"], || source.copy_to(&target).unwrap());
        assert_eq!(staged == 0, is_direct);
        assert_row(&target, 5);
    }
}

fn a_queue_is_reused_only_when_idle() {
    let context = LevelZeroContext::open(&BOTH_GPUS).unwrap();
    let device = &context[1];
    let take = || context.take_queue(&context[1]).unwrap();
    let queue = take();
    let target = row(device, 0);
    let first = queue.native_queue();
    assert_ne!(first, device.native_handle(NativeHandle::Queue).unwrap());
    drop(queue);
    assert_eq!(
        counter_deltas(["zeCommandQueueCreate"], || assert_eq!(take().native_queue(), first)),
        [0]
    );
    assert_ne!(context.take_queue(&context[0]).unwrap().native_queue(), first);
    assert_rejected(context.take_queue(&open()), ErrorKind::InvalidArgument, &["not opened with"]);

    device.wait_idle().unwrap();
    let queue = take();
    let mut list = null_mut();
    let desc = ze_command_list_desc_t {
        stype: ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
        commandQueueGroupOrdinal: queue.ordinal(),
        ..Default::default()
    };
    let gpu = handle(device.native_handle(NativeHandle::Device).unwrap());
    let to = handle(target.address());
    let one = (&raw const ONE).cast();
    let none = null_mut();
    pause(true);
    // SAFETY: the handles are valid, and the list and `target` outlive the submitted fill.
    unsafe {
        ok((REAL.zeCommandListCreate)(handle(context.native_context()), gpu, &desc, &mut list));
        ok((REAL.zeCommandListAppendMemoryFill)(list, to, one, 4, 4 * WORDS, none, 0, null_mut()));
        ok((REAL.zeCommandListClose)(list));
        ok((REAL.zeCommandQueueExecuteCommandLists)(handle(first), 1, &mut list, null_mut()));
    }
    drop(queue);
    let second = take();
    assert_ne!(second.native_queue(), first);
    pause(false);
    let mut others = Vec::new();
    while others.last().is_none_or(|item: &trunnion::LevelZeroQueue| item.native_queue() != first) {
        thread::sleep(std::time::Duration::from_millis(10));
        others.push(take());
    }
    // SAFETY: the context hands out only idle queues, so the list has finished executing.
    ok(unsafe { (REAL.zeCommandListDestroy)(list) });
    assert_row(&target, 1);
}

static ONE: u32 = 1;

fn teardown_destroys_queues_then_memory_then_the_context() {
    let owned = |api: &mut Api| api.zeDriverGetDefaultContext = no_default;
    for is_explicit in [true, false] {
        let (devices, context) = intercept::open(&[0, 1], owned);
        drop(context.take_queue(1).unwrap());
        for device in devices.iter() {
            device.submit(&step_of_slot_0(device, 1), &[&row(device, 0)]).unwrap();
        }
        intercept::take_log();
        if is_explicit {
            devices.close().and(context.close()).unwrap();
        } else {
            drop((devices, context));
        }
        let mut order = intercept::take_log();
        assert_eq!(order.iter().filter(|&entry| entry == "queue").count(), 3);
        order.dedup();
        assert_eq!(order, ["queue", "device's memory", "host memory", "context"]);
    }
}

extern "C" fn no_default(_: ze_driver_handle_t) -> ze_context_handle_t {
    null_mut()
}

fn closing_reports_what_failed_and_what_is_still_in_use() {
    let open = || LevelZeroContext::open(&BOTH_GPUS[..1]).unwrap();
    let context = open();
    fail_call(1);
    assert_rejected(context.close(), ErrorKind::OutOfMemory, &["Destroy failed"]);

    let context = open();
    let row = row(&context[0], 3);
    assert_rejected(context.close(), ErrorKind::InvalidArgument, &[BOTH_GPUS[0], "stays open"]);
    assert_row(&row, 3);
    drop(row);

    let context = open();
    let queue = context.take_queue(&context[0]).unwrap();
    assert_rejected(context.close(), ErrorKind::InvalidArgument, &["context stays open"]);
    assert_eq!(count("contexts"), 1);
    drop(queue);
    assert_eq!(count("objects"), 0);
}
