//! Each rule is broken once.

use std::ptr::{null, null_mut};

use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::is_current;

use crate::rig::*;
use crate::suite::Suite;

const IN_USE: &str = "while in use";

pub fn register(suite: &mut Suite) {
    contexts(suite);
    memory(suite);
    fills(suite);
    kernels(suite);
    lists(suite);
    events(suite);
    layers(suite);
    if is_current() { newer_calls(suite) } else { old_driver(suite) }
}

/// A submitted list that fills `memory`. It has run, but nothing has told the host so.
fn running(rig: &Rig, list: List, memory: Address) -> Queue {
    let byte = rig.holding(&[0u8]);
    fill(list, memory, &[1], 1);
    barrier(list, null_mut());
    fill(list, byte, &[1], 1);
    let queue = rig.start(list);
    // SAFETY: the byte stays allocated.
    while unsafe { byte.cast::<u8>().read_volatile() } == 0 {
        std::thread::yield_now();
    }
    queue
}

fn running_list(rig: &Rig) -> (Queue, List) {
    let list = rig.list();
    (running(rig, list, rig.device_memory(1)), list)
}

fn contexts(suite: &mut Suite) {
    const OTHER: &str = "is of another context";
    suite.breaks("memory_of_another_context", OTHER, |rig| {
        fill(Rig::new().list(), rig.device_memory(1), &[0], 1);
    });
    suite.breaks("an_argument_of_another_context", OTHER, |rig| {
        Rig::new().step(rig.device_memory(4), 0);
    });
    suite.breaks("a_kernel_of_another_context", OTHER, |rig| {
        launch(Rig::new().list(), rig.step(null_mut(), 0), [1; 3]);
    });
    suite.breaks("an_event_of_another_context", OTHER, |rig| {
        barrier(Rig::new().list(), rig.event())
    });
    suite.breaks("a_list_of_another_context", OTHER, |rig| _ = Rig::new().start(rig.list()));
    suite.breaks("a_free_in_another_context", OTHER, |rig| {
        ze!(zeMemFree(Rig::new().context, rig.device_memory(1)));
    });
    suite.breaks("a_device_outside_its_context", "not one of the context's", |rig| {
        let desc = desc!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        let context = get!(zeContextCreateEx(rig.driver, &desc, 1, &mut { rig.device }));
        rig.in_context(context, 1, 1).queue();
    });
    suite.breaks("a_context_that_goes_first", "destroyed before its allocation", |rig| {
        rig.disown(rig.device_memory(1));
    });
    suite.breaks("a_leak", r#"leaked: {"allocation": 1, "context": 1}"#, |_| {
        let rig = Rig::new();
        rig.device_memory(1);
        std::mem::forget(rig);
    });
    suite.breaks("a_struct_without_its_type", "has the type 0x0", |rig| {
        ze!(zeDeviceGetProperties(rig.device, &mut Default::default()));
    });
}

fn memory(suite: &mut Suite) {
    suite.crashes("the_host_reading_device_memory", |rig| {
        // SAFETY: none; the fault is the test.
        unsafe { rig.device_memory(1).cast::<u8>().read_volatile() };
    });
    suite.crashes("a_kernel_past_its_allocation", |rig| {
        let step = rig.step(rig.device_memory(64), 0);
        rig.run(|list| launch(list, step, [17, 1, 1]));
    });
    suite.breaks("a_copy_past_its_allocation", "the allocation has 8 from there", |rig| {
        copy(rig.list(), rig.device_memory(8), rig.device_memory(9), 9);
    });
    suite.breaks("an_overlapping_copy", "overlap", |rig| {
        let memory = rig.device_memory(8);
        copy(rig.list(), memory, memory.wrapping_add(3), 4);
    });
    suite.breaks("a_free_in_use", IN_USE, |rig| {
        let memory = rig.device_memory(1);
        running(rig, rig.list(), memory);
        ze!(zeMemFree(rig.context, memory));
    });
    suite.breaks("a_second_free", "is in no allocation", |rig| {
        ze!(zeMemFree(rig.context, rig.device_memory(1)));
    });
    suite.breaks("a_free_of_the_middle", "not the allocation's start", |rig| {
        ze!(zeMemFree(rig.context, rig.device_memory(2).wrapping_add(1)));
    });
    suite.breaks("a_list_of_freed_memory", "after it was destroyed or freed", |rig| {
        let (list, memory) = (rig.list(), rig.device_memory(1));
        fill(list, memory, &[0], 1);
        ze!(zeMemFree(rig.context, memory));
        rig.start(list);
    });
    suite.breaks("a_large_buffer_without_the_build_flag", "not built for one", |rig| {
        rig.step(rig.try_allocate(ZE_MEMORY_TYPE_DEVICE, 4 << 30, true).unwrap(), 0);
    });
    suite.breaks("a_pointer_without_the_flag", "neither the indirect-access flag nor", |rig| {
        reach(rig, rig.device_memory(4), !ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE & 7);
    });
    suite.breaks("a_pointer_to_evicted_memory", "reaches host memory", |rig| {
        let word = rig.holding(&[0]);
        ze!(zeContextMakeMemoryResident(rig.context, rig.device, word, 4));
        ze!(zeContextEvictMemory(rig.context, rig.device, word, 4));
        reach(rig, word, 0);
    });
    suite.breaks("a_pointer_to_malloc_memory", "in no allocation", |rig| {
        reach(rig, vec![0u32].as_mut_ptr().cast(), 7);
    });
}

/// Has a kernel read `word`'s address from a table.
fn reach(rig: &Rig, word: Address, flags: u32) {
    let through = rig.kernel("through");
    set(through, 0, rig.holding(&[word]));
    ze!(zeKernelSetIndirectAccess(through, flags));
    rig.run(|list| launch(list, through, [1; 3]));
}

fn fills(suite: &mut Suite) {
    suite.breaks("a_pattern_of_3_bytes", "no power of two", |rig| {
        fill(rig.list(), rig.device_memory(6), &[0; 3], 6);
    });
    suite.breaks("a_pattern_past_the_limit", "2 bytes, and the queue group takes 1", |rig| {
        let copier = rig.on(1, 0);
        fill(copier.list(), copier.device_memory(4), &[0; 2], 4);
    });
    suite.breaks("a_fill_at_an_odd_address", "not aligned", |rig| {
        fill(rig.list(), rig.device_memory(8).wrapping_add(2), &[0; 4], 4);
    });
}

fn kernels(suite: &mut Suite) {
    suite.breaks("an_argument_from_malloc", "kernels take no other memory", |rig| {
        rig.step(vec![0u32].as_mut_ptr().cast(), 0);
    });
    suite.breaks("an_argument_of_another_size", "has 4 bytes, not 8", |rig| {
        set(rig.kernel("step"), 1, 0u64)
    });
    suite.breaks("an_argument_too_many", "no parameter 2", |rig| set(rig.kernel("step"), 2, 0));
    suite.breaks("a_missing_argument", "argument 0 of \"step\" is not set", |rig| {
        launch(rig.list(), rig.kernel("step"), [1; 3]);
    });
    suite.breaks("arguments_set_without_a_lock", "another thread set an argument", |rig| {
        let step = rig.step(null_mut(), 0);
        let shared = step as usize;
        std::thread::spawn(move || set(shared as Kernel, 1, 1u32)).join().unwrap();
        launch(rig.list(), step, [1; 3]);
    });
    suite.breaks("a_workgroup_past_the_limit", "1024 threads, of 512", |rig| {
        ze!(zeKernelSetGroupSize(rig.on(1, 1).kernel("step"), 32, 32, 1));
    });
    suite.breaks("another_workgroup_than_the_kernels", "requires [4, 1, 1]", |rig| {
        _ = rig.kernel("reverse")
    });
    suite.breaks("too_much_workgroup_memory", "bytes of workgroup memory, of 131072", |rig| {
        let reverse = rig.kernel_in(rig.module(), "reverse");
        set(reverse, 0, 0usize);
        ze!(zeKernelSetArgumentValue(reverse, 1, 1 << 20, null()));
        launch(rig.list(), reverse, [1; 3]);
    });
    suite.breaks("a_kernel_on_a_copy_engine", "runs no kernels", |rig| {
        launch(rig.on(0, 1).list(), rig.step(null_mut(), 0), [1; 3]);
    });
    suite.breaks("a_kernel_of_another_device", "built for another device", |rig| {
        launch(rig.on(1, 1).list(), rig.step(null_mut(), 0), [1; 3]);
    });
    suite.breaks("too_many_cooperative_groups", "cannot all run at once", |rig| {
        let (list, step) = (rig.list(), rig.step(null_mut(), 0));
        ze!(zeCommandListAppendLaunchCooperativeKernel(
            list,
            step,
            &grid([2; 3]),
            null_mut(),
            0,
            null_mut()
        ));
    });
    suite.breaks("a_kernel_destroyed_in_use", IN_USE, |rig| {
        let (list, step) = (rig.list(), rig.step(rig.device_memory(4), 0));
        launch(list, step, [1; 3]);
        rig.start(list);
        ze!(zeKernelDestroy(step));
    });
}

fn lists(suite: &mut Suite) {
    suite.breaks("a_running_list_submitted", "submitted again while in use", |rig| {
        let (queue, list) = running_list(rig);
        execute(queue, list);
    });
    suite.breaks("a_running_list_reset", "reset while in use", |rig| {
        ze!(zeCommandListReset(running_list(rig).1));
    });
    suite.breaks("a_running_list_destroyed", IN_USE, |rig| {
        ze!(zeCommandListDestroy(running_list(rig).1));
    });
    suite.breaks("a_running_queue_destroyed", IN_USE, |rig| {
        ze!(zeCommandQueueDestroy(running_list(rig).0));
    });
    suite.breaks("a_list_of_another_group", "another device or queue group", |rig| {
        rig.on(0, 1).start(rig.list());
    });
    suite.breaks("a_queue_that_the_group_lacks", "has no queue 4", |rig| {
        let desc = ze_command_queue_desc_t { index: 4, ..rig.queue_desc(0) };
        ze!(zeCommandQueueCreate(rig.context, rig.device, &desc, &mut null_mut()));
    });
    suite.breaks("a_fence_that_was_not_reset", "was not reset", |rig| {
        let (queue, mut list) = (rig.queue(), rig.list());
        let fence = rig.fence(queue);
        ze!(zeCommandListClose(list));
        for _ in 0..2 {
            ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence));
            ze!(zeFenceHostSynchronize(fence, FOREVER));
        }
    });
    suite.breaks("a_wait_for_an_unordered_event", IN_USE, |rig| {
        let (list, event, memory) = (rig.immediate(0), rig.event(), rig.device_memory(1));
        fill(list, memory, &[0], 1);
        ze!(zeCommandListAppendSignalEvent(list, event));
        ze!(zeEventHostSynchronize(event, FOREVER));
    });
}

fn events(suite: &mut Suite) {
    suite.breaks("a_wait_for_a_hidden_event", "not host-visible", |rig| {
        ze!(zeEventHostSynchronize(rig.event_in(rig.pool(0), 0), 0));
    });
    suite.breaks("an_event_that_was_not_reset", "signalled again", |rig| {
        let (list, event) = (rig.list(), rig.event());
        barrier(list, event);
        (0..2).for_each(|_| ze!(zeCommandQueueSynchronize(rig.start(list), FOREVER)));
    });
    suite.breaks("an_event_reset_in_use", "reset while in use", |rig| {
        let event = rig.event();
        barrier(rig.immediate(0), event);
        ze!(zeEventHostReset(event));
    });
    suite.breaks("two_events_at_one_index", "another event has the index 1", |rig| {
        let pool = rig.pool(0);
        (0..2).for_each(|_| _ = rig.event_in(pool, 1));
    });
    suite.breaks("an_index_past_the_pool", "none with the index 2", |rig| {
        _ = rig.event_in(rig.pool(0), 2)
    });
    suite.breaks("a_timestamp_of_a_plain_event", "keeps no timestamps", |rig| {
        ze!(zeEventQueryKernelTimestamp(rig.event(), &mut Default::default()));
    });
}

/// The validation layer finds these before the driver does.
fn layers(suite: &mut Suite) {
    const REFUSED: &str = "the validation layer refused it";
    suite.breaks("a_null_pointer", REFUSED, |rig| {
        _ = try_ze!(zeDeviceGetProperties(rig.device, null_mut()))
    });
    suite.breaks("a_fill_of_half_a_pattern", REFUSED, |rig| {
        fill(rig.list(), rig.device_memory(8), &[0; 4], 6);
    });
    suite.breaks("a_pool_that_goes_first", REFUSED, |rig| _ = rig.disown(rig.event()));
    suite.breaks("an_open_list_submitted", REFUSED, |rig| execute(rig.queue(), rig.list()));
    suite.breaks("an_append_to_a_closed_list", REFUSED, |rig| {
        let list = rig.list();
        ze!(zeCommandListClose(list));
        barrier(list, null_mut());
    });
    suite.breaks("a_cycle_of_events", "the validation layer says: Warning", |rig| {
        let (list, mut first, mut second) = (rig.list(), rig.event(), rig.event());
        ze!(zeCommandListAppendBarrier(list, first, 1, &mut second));
        ze!(zeCommandListAppendBarrier(list, second, 1, &mut first));
    });
}

fn newer_calls(suite: &mut Suite) {
    suite.breaks("a_running_list_changed", "changed while in use", |rig| {
        let (list, memory) = (rig.mutable_list(), rig.device_memory(4));
        let command = next_id(list);
        launch(list, rig.step(memory, 0), [1; 3]);
        running(rig, list, memory);
        update(list, command, memory, [1; 3]);
    });
    suite.breaks("a_changed_list_left_open", "before it is closed", |rig| {
        let list = rig.mutable_list();
        let command = next_id(list);
        launch(list, rig.step(null_mut(), 0), [1; 3]);
        ze!(zeCommandListClose(list));
        update(list, command, rig.device_memory(4), [1; 3]);
        execute(rig.queue(), list);
    });
    suite.breaks("the_default_context_destroyed", "the default context is the driver's", |rig| {
        let context = try_ze!(zeDriverGetDefaultContext(rig.driver));
        ze!(zeContextDestroy(context));
    });
}

fn old_driver(suite: &mut Suite) {
    suite.breaks("an_in_order_list", "API 1.3 has no in-order lists", |rig| {
        rig.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
    });
    suite.breaks("a_mutable_list", "does not offer the extension", |rig| _ = rig.mutable_list());
    suite.breaks("a_copy_without_peer_access", "no peer access", |rig| {
        copy(rig.list(), rig.device_memory(1), rig.on(1, 1).device_memory(1), 1);
    });
}
