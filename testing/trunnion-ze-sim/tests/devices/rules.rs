//! Breaks each rule once, and checks that the simulated driver reports the violation.

use std::ptr::{null, null_mut};

use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::is_current;

use crate::fixture::*;
use crate::suite::Suite;

const IN_USE: &str = "while in use";
const PAGE: usize = 4096;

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

/// Submits `list` with a fill of `memory`, and returns once the fill has run. The host has not
/// synchronized, so the driver still treats the list as running.
fn running(fixture: &Fixture, list: List, memory: Address) -> Queue {
    let byte = fixture.host_memory(&[0u8]);
    fill(list, memory, &[1], 1);
    barrier(list, null_mut());
    fill(list, byte, &[1], 1);
    let queue = fixture.start(list);
    // SAFETY: `byte` is host memory that stays allocated while the worker writes it.
    while unsafe { byte.cast::<u8>().read_volatile() } == 0 {
        std::thread::yield_now();
    }
    queue
}

fn running_list(fixture: &Fixture) -> (Queue, List) {
    let list = fixture.list();
    (running(fixture, list, fixture.device_memory(1)), list)
}

fn contexts(suite: &mut Suite) {
    const OTHER: &str = "belongs to another context";
    suite.violates("memory_of_another_context", OTHER, |fixture| {
        fill(Fixture::new().list(), fixture.device_memory(1), &[0], 1);
    });
    suite.violates("an_argument_of_another_context", OTHER, |fixture| {
        Fixture::new().step(fixture.device_memory(4), 0);
    });
    suite.violates("a_kernel_of_another_context", OTHER, |fixture| {
        launch(Fixture::new().list(), fixture.step(null_mut(), 0), [1; 3]);
    });
    suite.violates("an_event_of_another_context", OTHER, |fixture| {
        barrier(Fixture::new().list(), fixture.event())
    });
    suite.violates("a_list_of_another_context", OTHER, |fixture| {
        _ = Fixture::new().start(fixture.list())
    });
    suite.violates("a_free_in_another_context", OTHER, |fixture| {
        ze!(zeMemFree(Fixture::new().context, fixture.device_memory(1)));
    });
    suite.violates("a_device_outside_its_context", "is not in the context", |fixture| {
        let desc = desc!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        let context = get!(zeContextCreateEx(fixture.driver, &desc, 1, &mut { fixture.device }));
        fixture.in_context(context, 1, 1).queue();
    });
    suite.violates(
        "a_context_destroyed_before_its_memory",
        "destroyed before its allocation",
        |fixture| {
            fixture.disown(fixture.device_memory(1));
        },
    );
    suite.violates("a_leak", r#"leaked: {"allocation": 1, "context": 1}"#, |_| {
        let fixture = Fixture::new();
        fixture.device_memory(1);
        std::mem::forget(fixture);
    });
    suite.violates("a_struct_without_its_type", "has the type 0x0", |fixture| {
        ze!(zeDeviceGetProperties(fixture.device, &mut Default::default()));
    });
}

fn memory(suite: &mut Suite) {
    suite.crashes("the_host_reading_device_memory", |fixture| {
        // SAFETY: this read is deliberately invalid. The test expects the fault, and runs in its
        // own process.
        unsafe { fixture.device_memory(1).cast::<u8>().read_volatile() };
    });
    suite.crashes("a_kernel_past_its_allocation", |fixture| {
        let step = fixture.step(fixture.device_memory(64), 0);
        fixture.run(|list| launch(list, step, [17, 1, 1]));
    });
    suite.violates("a_copy_past_its_allocation", "only 8 remain in the allocation", |fixture| {
        copy(fixture.list(), fixture.device_memory(8), fixture.device_memory(9), 9);
    });
    suite.violates("an_overlapping_copy", "overlap", |fixture| {
        let memory = fixture.device_memory(8);
        copy(fixture.list(), memory, memory.wrapping_add(3), 4);
    });
    suite.violates("a_free_in_use", IN_USE, |fixture| {
        let memory = fixture.device_memory(1);
        running(fixture, fixture.list(), memory);
        ze!(zeMemFree(fixture.context, memory));
    });
    suite.violates("a_second_free", "is in no allocation", |fixture| {
        ze!(zeMemFree(fixture.context, fixture.device_memory(1)));
    });
    suite.violates("a_free_of_an_interior_pointer", "not the allocation's start", |fixture| {
        ze!(zeMemFree(fixture.context, fixture.device_memory(2).wrapping_add(1)));
    });
    suite.violates("a_list_that_uses_freed_memory", "after it was destroyed or freed", |fixture| {
        let list = fixture.list();
        let memory = fixture.device_memory(1);
        fill(list, memory, &[0], 1);
        ze!(zeMemFree(fixture.context, memory));
        fixture.start(list);
    });
    suite.violates(
        "a_large_buffer_without_the_build_flag",
        "not built for large buffers",
        |fixture| {
            fixture.step(fixture.try_allocate(ZE_MEMORY_TYPE_DEVICE, 4 << 30, true).unwrap(), 0);
        },
    );
    suite.violates(
        "a_pointer_without_the_flag",
        "neither the indirect-access flag nor",
        |fixture| {
            access_indirectly(
                fixture,
                fixture.device_memory(4),
                !ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE & 7,
            );
        },
    );
    suite.violates("a_pointer_to_evicted_memory", "reaches host memory", |fixture| {
        let word = fixture.host_memory(&[0]);
        ze!(zeContextMakeMemoryResident(fixture.context, fixture.device, word, 4));
        ze!(zeContextEvictMemory(fixture.context, fixture.device, word, 4));
        access_indirectly(fixture, word, 0);
    });
    suite.violates("a_pointer_to_malloc_memory", "in no allocation", |fixture| {
        access_indirectly(fixture, vec![0u32].as_mut_ptr().cast(), 7);
    });
}

/// Runs a kernel that accesses `word` through a pointer table, with the indirect-access `flags`.
fn access_indirectly(fixture: &Fixture, word: Address, flags: u32) {
    let through = fixture.kernel("through");
    set_argument(through, 0, fixture.host_memory(&[word]));
    ze!(zeKernelSetIndirectAccess(through, flags));
    fixture.run(|list| launch(list, through, [1; 3]));
}

fn fills(suite: &mut Suite) {
    suite.violates("a_pattern_of_3_bytes", "not a power of two", |fixture| {
        fill(fixture.list(), fixture.device_memory(6), &[0; 3], 6);
    });
    suite.violates(
        "a_pattern_past_the_limit",
        "2 bytes, but the queue group's limit is 1",
        |fixture| {
            let copier = fixture.on(1, 0);
            fill(copier.list(), copier.device_memory(4), &[0; 2], 4);
        },
    );
    suite.violates("a_fill_at_an_odd_address", "not aligned", |fixture| {
        fill(fixture.list(), fixture.device_memory(8).wrapping_add(2), &[0; 4], 4);
    });
}

fn kernels(suite: &mut Suite) {
    suite.violates("an_argument_from_malloc", "kernels cannot use other memory", |fixture| {
        fixture.step(vec![0u32].as_mut_ptr().cast(), 0);
    });
    suite.violates("an_argument_of_another_size", "has 4 bytes, not 8", |fixture| {
        set_argument(fixture.kernel("step"), 1, 0u64)
    });
    suite.violates("an_extra_argument", "no parameter 2", |fixture| {
        set_argument(fixture.kernel("step"), 2, 0)
    });
    suite.violates("a_missing_argument", "argument 0 of \"step\" is not set", |fixture| {
        launch(fixture.list(), fixture.kernel("step"), [1; 3]);
    });
    suite.violates("arguments_set_without_a_lock", "another thread set an argument", |fixture| {
        let step = fixture.step(null_mut(), 0);
        let shared = step as usize;
        std::thread::spawn(move || set_argument(shared as Kernel, 1, 1u32)).join().unwrap();
        launch(fixture.list(), step, [1; 3]);
    });
    suite.violates(
        "a_workgroup_past_the_limit",
        "1024 threads, but must have 1 to 512",
        |fixture| {
            ze!(zeKernelSetGroupSize(fixture.on(1, 1).kernel("step"), 32, 32, 1));
        },
    );
    suite.violates("a_workgroup_size_mismatch", "requires [4, 1, 1]", |fixture| {
        _ = fixture.kernel("reverse")
    });
    suite.violates(
        "too_much_workgroup_memory",
        "bytes of workgroup memory, but the limit is 131072",
        |fixture| {
            let reverse = fixture.kernel_in(fixture.module(), "reverse");
            set_argument(reverse, 0, 0usize);
            ze!(zeKernelSetArgumentValue(reverse, 1, 1 << 20, null()));
            launch(fixture.list(), reverse, [1; 3]);
        },
    );
    suite.violates("a_kernel_on_a_copy_engine", "cannot run kernels", |fixture| {
        launch(fixture.on(0, 1).list(), fixture.step(null_mut(), 0), [1; 3]);
    });
    suite.violates("a_kernel_of_another_device", "built for another device", |fixture| {
        launch(fixture.on(1, 1).list(), fixture.step(null_mut(), 0), [1; 3]);
    });
    suite.violates("too_many_cooperative_groups", "cannot all run at once", |fixture| {
        let list = fixture.list();
        let step = fixture.step(null_mut(), 0);
        ze!(zeCommandListAppendLaunchCooperativeKernel(
            list,
            step,
            &grid([2; 3]),
            null_mut(),
            0,
            null_mut()
        ));
    });
    suite.violates("a_kernel_destroyed_in_use", IN_USE, |fixture| {
        let list = fixture.list();
        let step = fixture.step(fixture.device_memory(4), 0);
        launch(list, step, [1; 3]);
        fixture.start(list);
        ze!(zeKernelDestroy(step));
    });
}

fn lists(suite: &mut Suite) {
    suite.violates("a_running_list_submitted", "submitted again while in use", |fixture| {
        let (queue, list) = running_list(fixture);
        execute(queue, list);
    });
    suite.violates("a_running_list_reset", "reset while in use", |fixture| {
        ze!(zeCommandListReset(running_list(fixture).1));
    });
    suite.violates("a_running_list_destroyed", IN_USE, |fixture| {
        ze!(zeCommandListDestroy(running_list(fixture).1));
    });
    suite.violates("a_running_queue_destroyed", IN_USE, |fixture| {
        ze!(zeCommandQueueDestroy(running_list(fixture).0));
    });
    suite.violates("a_list_of_another_group", "another device or queue group", |fixture| {
        fixture.on(0, 1).start(fixture.list());
    });
    suite.violates("a_queue_that_the_group_lacks", "has no queue 4", |fixture| {
        let desc = ze_command_queue_desc_t { index: 4, ..fixture.queue_desc(0) };
        ze!(zeCommandQueueCreate(fixture.context, fixture.device, &desc, &mut null_mut()));
    });
    suite.violates("a_fence_that_was_not_reset", "was not reset", |fixture| {
        let queue = fixture.queue();
        let mut list = fixture.list();
        let fence = fixture.fence(queue);
        ze!(zeCommandListClose(list));
        for _ in 0..2 {
            ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence));
            ze!(zeFenceHostSynchronize(fence, FOREVER));
        }
    });
    suite.violates("a_wait_for_an_unordered_event", IN_USE, |fixture| {
        let list = fixture.immediate(0);
        let event = fixture.event();
        let memory = fixture.device_memory(1);
        fill(list, memory, &[0], 1);
        ze!(zeCommandListAppendSignalEvent(list, event));
        ze!(zeEventHostSynchronize(event, FOREVER));
    });
}

fn events(suite: &mut Suite) {
    suite.violates("a_wait_for_a_device_only_event", "not host-visible", |fixture| {
        ze!(zeEventHostSynchronize(fixture.event_in(fixture.pool(0), 0), 0));
    });
    suite.violates("an_event_that_was_not_reset", "signalled again", |fixture| {
        let list = fixture.list();
        let event = fixture.event();
        barrier(list, event);
        (0..2).for_each(|_| ze!(zeCommandQueueSynchronize(fixture.start(list), FOREVER)));
    });
    suite.violates("an_event_reset_in_use", "reset while in use", |fixture| {
        let event = fixture.event();
        barrier(fixture.immediate(0), event);
        ze!(zeEventHostReset(event));
    });
    suite.violates("two_events_at_one_index", "another event has the index 1", |fixture| {
        let pool = fixture.pool(0);
        (0..2).for_each(|_| _ = fixture.event_in(pool, 1));
    });
    suite.violates("an_index_past_the_pool", "index 2 is out of range", |fixture| {
        _ = fixture.event_in(fixture.pool(0), 2)
    });
    suite.violates("a_timestamp_of_a_plain_event", "without kernel timestamps", |fixture| {
        ze!(zeEventQueryKernelTimestamp(fixture.event(), &mut Default::default()));
    });
}

/// Mistakes that the validation layer catches before they reach the driver.
fn layers(suite: &mut Suite) {
    const REJECTED: &str = "the validation layer rejected the call";
    suite.violates("a_null_pointer", REJECTED, |fixture| {
        _ = try_ze!(zeDeviceGetProperties(fixture.device, null_mut()))
    });
    suite.violates("a_fill_of_half_a_pattern", REJECTED, |fixture| {
        fill(fixture.list(), fixture.device_memory(8), &[0; 4], 6);
    });
    suite.violates("a_pool_destroyed_before_its_event", REJECTED, |fixture| {
        _ = fixture.disown(fixture.event())
    });
    suite.violates("an_open_list_submitted", REJECTED, |fixture| {
        execute(fixture.queue(), fixture.list())
    });
    suite.violates("an_append_to_a_closed_list", REJECTED, |fixture| {
        let list = fixture.list();
        ze!(zeCommandListClose(list));
        barrier(list, null_mut());
    });
    suite.violates("a_cycle_of_events", "the validation layer says: Warning", |fixture| {
        let list = fixture.list();
        let mut first = fixture.event();
        let mut second = fixture.event();
        ze!(zeCommandListAppendBarrier(list, first, 1, &mut second));
        ze!(zeCommandListAppendBarrier(list, second, 1, &mut first));
    });
}

/// Returns two new pages of ordinary memory, which are never unmapped unless the test does so.
fn ordinary_pages(protection: i32) -> Address {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED`, the call cannot replace a mapping.
    unsafe { libc::mmap(null_mut(), 2 * PAGE, protection, flags, -1, 0) }
}

fn mappings(suite: &mut Suite) {
    const WRITABLE: i32 = libc::PROT_READ | libc::PROT_WRITE;
    suite.violates("a_mapping_inside_a_page", "not aligned to pages", |fixture| {
        fixture.map(ordinary_pages(WRITABLE).wrapping_add(64), PAGE);
    });
    suite.violates("a_mapping_of_part_of_a_page", "not aligned to pages", |fixture| {
        fixture.map(ordinary_pages(WRITABLE), 64);
    });
    suite.violates("a_page_mapped_in_two_contexts", "overlaps an allocation", |fixture| {
        let pages = fixture.map(ordinary_pages(WRITABLE), 2 * PAGE);
        Fixture::new().map(pages.wrapping_add(PAGE), PAGE);
    });
    suite.violates("a_read_only_mapping", "unmapped or read-only", |fixture| {
        fixture.map(ordinary_pages(libc::PROT_READ), PAGE);
    });
    suite.violates("pages_released_before_their_mapping", "unmapped or read-only", |fixture| {
        let pages = fixture.map(ordinary_pages(WRITABLE), 2 * PAGE);
        // SAFETY: nothing accesses the page again.
        unsafe { libc::mprotect(pages.wrapping_add(PAGE), PAGE, libc::PROT_NONE) };
    });
    suite.violates("a_mapping_on_a_second_device", "only the first device", |fixture| {
        fill(fixture.on(1, 1).list(), fixture.map(ordinary_pages(WRITABLE), PAGE), &[0], 1);
    });
}

fn newer_calls(suite: &mut Suite) {
    mappings(suite);
    suite.violates("a_running_list_changed", "changed while in use", |fixture| {
        let list = fixture.mutable_list();
        let memory = fixture.device_memory(4);
        let command = next_id(list);
        launch(list, fixture.step(memory, 0), [1; 3]);
        running(fixture, list, memory);
        update(list, command, memory, [1; 3]);
    });
    suite.violates("a_changed_list_left_open", "before it is closed", |fixture| {
        let list = fixture.mutable_list();
        let command = next_id(list);
        launch(list, fixture.step(null_mut(), 0), [1; 3]);
        ze!(zeCommandListClose(list));
        update(list, command, fixture.device_memory(4), [1; 3]);
        execute(fixture.queue(), list);
    });
    suite.violates(
        "the_default_context_destroyed",
        "the driver owns the default context",
        |fixture| {
            let context = try_ze!(zeDriverGetDefaultContext(fixture.driver));
            ze!(zeContextDestroy(context));
        },
    );
}

fn old_driver(suite: &mut Suite) {
    suite.violates("an_in_order_list", "API 1.3 has no in-order lists", |fixture| {
        fixture.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
    });
    suite.violates("a_mutable_list", "does not support the extension", |fixture| {
        _ = fixture.mutable_list()
    });
    suite.violates("a_copy_without_peer_access", "no peer access", |fixture| {
        copy(fixture.list(), fixture.device_memory(1), fixture.on(1, 1).device_memory(1), 1);
    });
}
