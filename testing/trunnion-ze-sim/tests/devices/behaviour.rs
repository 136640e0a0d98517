//! The simulated driver's behaviour for an application that follows the rules.

use std::collections::BTreeSet;
use std::ptr::{self, null_mut};

use trunnion_sys::level_zero::*;
use trunnion_testkit::level_zero::{counter, fail_call, failed_call, is_current, pause};
use trunnion_testkit::spirv::{from_assembly, from_glsl, from_opencl};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    macro_rules! add {
        ($($body:ident),* $(,)?) => {{ $(suite.passes(stringify!($body), $body);)* }};
    }
    add!(
        the_devices_differ,
        any_pointer_can_be_looked_up,
        an_allocation_has_limits,
        kernels_fills_and_copies_run_on_both_devices,
        commands_are_ordered_only_on_request,
        work_runs_after_its_submission_returns,
        an_event_orders_two_queues,
        a_kernel_reaches_memory_through_pointers,
        a_native_binary_loads_only_on_its_own_gpu,
        a_failed_build_has_a_log,
        a_module_has_globals_and_constants,
        timestamps_follow_the_clock,
        many_threads_pass_the_validation_layer,
        each_call_can_be_made_to_fail,
        a_failed_wait_loses_the_work,
    );
    if is_current() {
        add!(a_current_driver_has_the_newer_calls, a_mutable_list_is_changed_between_runs);
    } else {
        add!(an_old_driver_lacks_the_newer_calls);
    }
}

fn the_devices_differ(fixture: &Fixture) {
    let describe = |device| {
        let mut compute =
            desc!(ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
        let mut module =
            desc!(ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
        let mut memory =
            desc!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        let mut access = desc!(
            ze_device_memory_access_properties_t,
            ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES
        );
        let mut groups = [desc!(
            ze_command_queue_group_properties_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES
        ); 2];
        ze!(zeDeviceGetComputeProperties(device, &mut compute));
        ze!(zeDeviceGetModuleProperties(device, &mut module));
        ze!(zeDeviceGetMemoryProperties(device, &mut 1, &mut memory));
        ze!(zeDeviceGetMemoryAccessProperties(device, &mut access));
        ze!(zeDeviceGetCommandQueueGroupProperties(device, &mut 2, groups.as_mut_ptr()));
        assert_eq!((memory.totalSize, access.sharedSystemAllocCapabilities), (8 << 30, 0));
        let has_f64 = module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0;
        (
            compute.maxTotalGroupSize,
            has_f64,
            groups.map(|it| (it.flags & 1, it.maxMemoryFillPatternSize)),
        )
    };
    assert_eq!(describe(fixture.devices[0]), (1024, true, [(1, 128), (0, 16)]));
    assert_eq!(describe(fixture.devices[1]), (512, false, [(0, 1), (1, 16)]));
    let can_access: u8 = get!(zeDeviceCanAccessPeer(fixture.devices[0], fixture.devices[1]));
    assert_eq!(can_access != 0, is_current());
}

fn any_pointer_can_be_looked_up(fixture: &Fixture) {
    let look_up = |fixture: &Fixture, address: Address| {
        let mut found = desc!(
            ze_memory_allocation_properties_t,
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
        );
        let device: ze_device_handle_t =
            get!(zeMemGetAllocProperties(fixture.context, address, &mut found));
        (found.type_, device)
    };
    for kind in [ZE_MEMORY_TYPE_HOST, ZE_MEMORY_TYPE_DEVICE, ZE_MEMORY_TYPE_SHARED] {
        let start = fixture.try_allocate(kind, 100, false).unwrap();
        let last = start.wrapping_add(99);
        let mut base = null_mut();
        let device = if kind == ZE_MEMORY_TYPE_HOST { null_mut() } else { fixture.device };
        assert_eq!(look_up(fixture, last), (kind, device));
        let len: usize = get!(zeMemGetAddressRange(fixture.context, last, &mut base));
        assert_eq!((base, len), (start, 100));
        assert_eq!(start.addr() >> 48 != 0, kind == ZE_MEMORY_TYPE_DEVICE);
        assert_eq!(look_up(fixture, last.wrapping_add(1)).0, ZE_MEMORY_TYPE_UNKNOWN);
        assert_eq!(look_up(&Fixture::new(), start).0, ZE_MEMORY_TYPE_UNKNOWN);
    }
    assert_eq!((counter("allocations"), counter("bytes")), (Some(3), Some(300)));
    assert_eq!(counter("zeMemAllocDevice"), Some(1));
}

fn an_allocation_has_limits(fixture: &Fixture) {
    let limit = (4 << 30) - (8 << 10);
    let kind = ZE_MEMORY_TYPE_DEVICE;
    assert_eq!(fixture.try_allocate(kind, limit + 1, false), Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE));
    assert!(fixture.on(0, 0).try_allocate(kind, limit, false).is_ok());
    let large = fixture.try_allocate(kind, limit + 1, true).unwrap();
    assert_eq!(
        fixture.try_allocate(kind, 5 << 30, true),
        Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
    );
    let flags = c"-ze-opt-greater-than-4GB-buffer-required";
    let kernels = from_opencl(include_str!("kernels.cl"));
    let module = fixture.try_build(&kernels, |desc| desc.pBuildFlags = flags.as_ptr()).unwrap();
    set_argument(fixture.kernel_in(module, "step"), 0, large);
}

fn kernels_fills_and_copies_run_on_both_devices(fixture: &Fixture) {
    for fixture in [fixture.on(0, 0), fixture.on(1, 1)] {
        let words = fixture.device_memory(16);
        let counts = fixture.host_memory(&[3, 1, 1]);
        let step = fixture.step(words, 7);
        let reverse = fixture.kernel_in(fixture.module(), "reverse");
        ze!(zeKernelSetGroupSize(reverse, 4, 1, 1));
        set_argument(reverse, 0, words);
        ze!(zeKernelSetArgumentValue(reverse, 1, 16, ptr::null()));
        fixture.run(|list| {
            fill(list, words, &2u32.to_le_bytes(), 16);
            barrier(list, null_mut());
            ze!(zeCommandListAppendLaunchKernelIndirect(
                list,
                step,
                counts.cast(),
                null_mut(),
                0,
                null_mut()
            ));
            barrier(list, null_mut());
            // The launch above keeps the argument that it was appended with.
            set_argument(step, 1, 1u32);
            launch(list, step, [1, 1, 1]);
            barrier(list, null_mut());
            launch(list, reverse, [1, 1, 1]);
        });
        assert_eq!(fixture.read::<u32>(words, 4), [2, 69, 69, 69 * 31 + 1]);
    }
    let word = fixture.host_memory(&[1]);
    let step = fixture.step(word, 0);
    let max_groups: u32 = get!(zeKernelSuggestMaxCooperativeGroupCount(step));
    fixture.run(|list| {
        ze!(zeCommandListAppendLaunchCooperativeKernel(
            list,
            step,
            &grid([max_groups, 1, 1]),
            null_mut(),
            0,
            null_mut()
        ))
    });
    assert_eq!(fixture.read::<u32>(word, 1), [31]);
}

/// Appends four fills of one byte, calling `between` before each, and runs the list many times.
/// Returns the values of the fills that ever ran last.
fn last_fills(fixture: &Fixture, list: List, between: fn(List)) -> BTreeSet<u8> {
    let byte = fixture.host_memory(&[0u8]);
    let queue = fixture.queue();
    for value in 0..4 {
        between(list);
        fill(list, byte, &[value], 1);
    }
    ze!(zeCommandListClose(list));
    let run = |_| {
        execute(queue, list);
        ze!(zeCommandQueueSynchronize(queue, FOREVER));
        // SAFETY: `byte` is live host memory, and the work that writes it has completed.
        unsafe { byte.cast::<u8>().read() }
    };
    (0..100).map(run).collect()
}

fn commands_are_ordered_only_on_request(fixture: &Fixture) {
    assert_eq!(last_fills(fixture, fixture.list(), drop), [0, 1, 2, 3].into());
    assert_eq!(last_fills(fixture, fixture.list(), |list| barrier(list, null_mut())), [3].into());
    if is_current() {
        let in_order = fixture.list_with(ZE_COMMAND_LIST_FLAG_IN_ORDER, ptr::null());
        assert_eq!(last_fills(fixture, in_order, drop), [3].into());
    }
}

fn work_runs_after_its_submission_returns(fixture: &Fixture) {
    let byte = fixture.host_memory(&[0u8]);
    let queue = fixture.queue();
    let mut list = fixture.list();
    let fence = fixture.fence(queue);
    fill(list, byte, &[1], 1);
    ze!(zeCommandListClose(list));
    pause(true);
    ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence));
    assert_eq!(try_ze!(zeFenceHostSynchronize(fence, 5_000_000)), ZE_RESULT_NOT_READY);
    // SAFETY: `byte` is live host memory, and nothing writes it while the devices are paused.
    assert_eq!(unsafe { byte.cast::<u8>().read() }, 0);
    pause(false);
    // The work runs even though the host does not wait for it.
    // SAFETY: `byte` is host memory that stays allocated while the worker writes it.
    while unsafe { byte.cast::<u8>().read_volatile() } == 0 {
        std::thread::yield_now();
    }
    while try_ze!(zeFenceQueryStatus(fence)) == ZE_RESULT_NOT_READY {}
    ze!(zeFenceReset(fence));
}

fn an_event_orders_two_queues(fixture: &Fixture) {
    let word = fixture.host_memory(&[0u32]);
    let [mut gate, mut filled, done] = [(); 3].map(|()| fixture.event());
    let step = fixture.step(word, 1);
    let first = fixture.immediate(0);
    let second = fixture.immediate(0);
    ze!(zeCommandListAppendLaunchKernel(second, step, &grid([1; 3]), done, 1, &mut filled));
    ze!(zeCommandListAppendWaitOnEvents(first, 1, &mut gate));
    fill(first, word, &[1], 1);
    barrier(first, null_mut());
    ze!(zeCommandListAppendEventReset(first, gate));
    barrier(first, null_mut());
    ze!(zeCommandListAppendSignalEvent(first, filled));
    assert_eq!(try_ze!(zeEventHostSynchronize(done, 5_000_000)), ZE_RESULT_NOT_READY);
    ze!(zeEventHostSignal(gate));
    // This wait retires the commands of both lists, so that every object can be destroyed.
    ze!(zeEventHostSynchronize(done, FOREVER));
    assert_eq!(try_ze!(zeEventQueryStatus(gate)), ZE_RESULT_NOT_READY);
    ze!(zeEventHostReset(done));
    assert_eq!(fixture.read::<u32>(word, 1), [32]);
}

fn a_kernel_reaches_memory_through_pointers(fixture: &Fixture) {
    let word = fixture.device_memory(4);
    let inside = fixture.kernel("inside");
    let through = fixture.kernel("through");
    set_argument(inside, 0, [word.addr(), 41]);
    ze!(zeKernelSetIndirectAccess(inside, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE));
    let flags: u32 = get!(zeKernelGetIndirectAccess(inside));
    assert_eq!(flags, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
    fixture.run(|list| launch(list, inside, [1; 3]));
    set_argument(through, 0, fixture.host_memory(&[word]));
    ze!(zeContextMakeMemoryResident(fixture.context, fixture.device, word, 4));
    fixture.run(|list| launch(list, through, [1; 3]));
    ze!(zeContextEvictMemory(fixture.context, fixture.device, word, 4));
    assert_eq!(fixture.read::<u32>(word, 1), [42]);
}

fn a_native_binary_loads_only_on_its_own_gpu(fixture: &Fixture) {
    let module = fixture.module();
    let mut len = 0;
    ze!(zeModuleGetNativeBinary(module, &mut len, null_mut()));
    let mut binary = vec![0; len];
    ze!(zeModuleGetNativeBinary(module, &mut len, binary.as_mut_ptr()));
    let load = |fixture: &Fixture, bytes: &[u8]| {
        fixture
            .try_build(bytes, |desc| desc.format = ZE_MODULE_FORMAT_NATIVE)
            .map_err(|error| error.0)
    };
    let again = load(fixture, &binary).unwrap();
    let mut count = 0;
    ze!(zeModuleGetKernelNames(again, &mut count, null_mut()));
    let mut properties = desc!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
    ze!(zeKernelGetProperties(fixture.kernel_in(again, "reverse"), &mut properties));
    assert_eq!((count, properties.numKernelArgs, properties.requiredGroupSizeX), (4, 2, 4));
    assert_eq!(counter("SPIR-V builds"), Some(1));
    assert_eq!(load(&fixture.on(1, 1), &binary), Err(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY));
    binary[len - 9] ^= 1;
    assert_eq!(load(fixture, &binary), Err(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY));
}

fn a_failed_build_has_a_log(fixture: &Fixture) {
    let narrow = "__attribute__((intel_reqd_sub_group_size(8))) kernel void narrow() {}";
    let precise = "kernel void precise(global double *x) { *x += 1; }";
    let unlinked = "void absent(void); kernel void unlinked() { absent(); }";
    for (fixture, module, phrase) in [
        (fixture.on(0, 0), b"text".to_vec(), "not little-endian SPIR-V"),
        (fixture.on(0, 0), from_glsl("#version 450\nvoid main() {}"), "is a shader"),
        (fixture.on(0, 0), from_opencl(narrow), "narrow needs a subgroup size"),
        (fixture.on(1, 1), from_opencl(precise), "no 64-bit floats"),
        (fixture.on(0, 0), from_opencl(unlinked), "absent"),
    ] {
        let (result, log) = fixture.try_build(&module, |_| ()).unwrap_err();
        assert!(result == ZE_RESULT_ERROR_MODULE_BUILD_FAILURE && log.contains(phrase), "{log}");
    }
}

fn a_module_has_globals_and_constants(fixture: &Fixture) {
    let source = r#"
        OpCapability Addresses
        OpCapability Linkage
        OpCapability Kernel
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %add "add"
        OpDecorate %total LinkageAttributes "total" Export
        OpDecorate %addend SpecId 7
        %void = OpTypeVoid
        %int = OpTypeInt 32 0
        %pointer = OpTypePointer CrossWorkgroup %int
        %signature = OpTypeFunction %void
        %forty = OpConstant %int 40
        %addend = OpSpecConstant %int 1
        %total = OpVariable %pointer CrossWorkgroup %forty
        %add = OpFunction %void None %signature
        %start = OpLabel
        %old = OpLoad %int %total
        %new = OpIAdd %int %old %addend
        OpStore %total %new
        OpReturn
        OpFunctionEnd"#;
    let mut value = ptr::from_ref(&2u32).cast();
    let constants =
        ze_module_constants_t { numConstants: 1, pConstantIds: &7, pConstantValues: &mut value };
    // Each module must get a fresh copy of the global, so both iterations read 42.
    for _ in 0..2 {
        let module =
            fixture.try_build(&from_assembly(source), |desc| desc.pConstants = &constants).unwrap();
        let add = fixture.kernel_in(module, "add");
        let mut len = 0;
        let total = get!(zeModuleGetGlobalPointer(module, c"total".as_ptr(), &mut len));
        ze!(zeKernelSetGroupSize(add, 1, 1, 1));
        fixture.run(|list| launch(list, add, [1; 3]));
        assert_eq!((len, fixture.read::<u32>(total, 1)), (4, vec![42]));
        let absent =
            try_ze!(zeModuleGetGlobalPointer(module, c"other".as_ptr(), &mut len, null_mut()));
        assert_eq!(absent, ZE_RESULT_ERROR_INVALID_GLOBAL_NAME);
    }
}

fn timestamps_follow_the_clock(fixture: &Fixture) {
    let mut device = desc!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    ze!(zeDeviceGetProperties(fixture.device, &mut device));
    assert_eq!((device.timerResolution, device.kernelTimestampValidBits), (80, 32));
    let event =
        fixture.event_in(fixture.pool(HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP), 1);
    let step = fixture.step(fixture.device_memory(4), 1);
    let written = fixture.host_memory(&[0u64]);
    let now = || -> u64 { get!(zeDeviceGetGlobalTimestamps(fixture.device, &mut 0)) };
    let before = now();
    fixture.run(|list| {
        ze!(zeCommandListAppendLaunchKernel(list, step, &grid([1; 3]), event, 0, null_mut()));
        barrier(list, null_mut());
        ze!(zeCommandListAppendWriteGlobalTimestamp(
            list,
            written.cast(),
            null_mut(),
            0,
            null_mut()
        ));
    });
    let kernel: ze_kernel_timestamp_result_t = get!(zeEventQueryKernelTimestamp(event));
    let times =
        [kernel.global.kernelStart, kernel.global.kernelEnd, fixture.read(written, 1)[0], now()];
    assert!(times.map(|ticks| ticks.wrapping_sub(before) as u32).is_sorted(), "{before} {times:?}");
    assert!(times[0] >> 32 == 0 && before >> 32 != 0);
}

fn many_threads_pass_the_validation_layer(_: &Fixture) {
    let work = || {
        for _ in 0..200 {
            let fixture = Fixture::new();
            let byte = fixture.device_memory(1);
            let event = fixture.event();
            fixture.run(|list| {
                fill(list, byte, &[5], 1);
                barrier(list, event);
            });
            assert_eq!(fixture.read::<u8>(byte, 1), [5]);
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(work)));
}

fn each_call_can_be_made_to_fail(fixture: &Fixture) {
    let allocate = || fixture.try_allocate(ZE_MEMORY_TYPE_DEVICE, 1, false);
    fail_call(2);
    let first = fixture.disown(allocate().unwrap());
    assert_eq!(failed_call(), None);
    assert_eq!(allocate(), Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    assert_eq!((failed_call(), counter("allocations")), (Some("zeMemAllocDevice"), Some(1)));
    fail_call(1);
    assert_eq!(try_ze!(zeMemFree(fixture.context, first)), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    assert_eq!(counter("allocations"), Some(0));
}

fn a_failed_wait_loses_the_work(fixture: &Fixture) {
    let byte = fixture.host_memory(&[0u8]);
    let mut list = fixture.list();
    fill(list, byte, &[1], 1);
    pause(true);
    let queue = fixture.start(list);
    fail_call(1);
    assert_eq!(try_ze!(zeCommandQueueSynchronize(queue, FOREVER)), ZE_RESULT_ERROR_DEVICE_LOST);
    pause(false);
    let again = try_ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()));
    assert_eq!(again, ZE_RESULT_ERROR_DEVICE_LOST);
    assert_eq!(fixture.read::<u8>(byte, 1), [0]);
}

fn a_current_driver_has_the_newer_calls(fixture: &Fixture) {
    let version: u32 = get!(zeDriverGetApiVersion(fixture.driver));
    let mut count = 0;
    ze!(zeDriverGetExtensionProperties(fixture.driver, &mut count, null_mut()));
    assert_eq!((version, count), (ZE_API_VERSION_1_14, 4));
    let default = try_ze!(zeDriverGetDefaultContext(fixture.driver));
    assert_eq!(default, try_ze!(zeDriverGetDefaultContext(fixture.driver)));
    let first = fixture.in_context(default, 0, 0);
    let second = fixture.in_context(default, 1, 1);
    let on_first = first.device_memory(4);
    let on_second = second.device_memory(4);
    let step = first.step(on_first, 1);
    let mut regular = first.list();
    launch(regular, step, [1; 3]);
    ze!(zeCommandListClose(regular));
    let list = first.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
    fill(list, on_first, &1u32.to_le_bytes(), 4);
    ze!(zeCommandListImmediateAppendCommandListsExp(
        list,
        1,
        &mut regular,
        null_mut(),
        0,
        null_mut()
    ));
    copy(list, on_second, on_first, 4);
    ze!(zeCommandListHostSynchronize(list, FOREVER));
    assert_eq!(second.read::<u32>(on_second, 1), [32]);
}

fn a_mutable_list_is_changed_between_runs(fixture: &Fixture) {
    let [first, second] = [(); 2].map(|()| fixture.host_memory(&[1u32; 2]));
    let step = fixture.step(first, 1);
    let list = fixture.mutable_list();
    let command = next_id(list);
    launch(list, step, [1; 3]);
    ze!(zeCommandQueueSynchronize(fixture.start(list), FOREVER));
    update(list, command, second, [2, 1, 1]);
    ze!(zeCommandQueueSynchronize(fixture.start(list), FOREVER));
    assert_eq!([first, second].map(|words| fixture.read::<u32>(words, 2)), [[32, 1], [32, 32]]);
}

fn an_old_driver_lacks_the_newer_calls(fixture: &Fixture) {
    let version: u32 = get!(zeDriverGetApiVersion(fixture.driver));
    assert_eq!((version, counter("zeInitDrivers")), (ZE_API_VERSION_1_3, Some(0)));
    assert!(try_ze!(zeDriverGetDefaultContext(fixture.driver)).is_null());
    let result = try_ze!(zeCommandListHostSynchronize(fixture.immediate(0), 0));
    assert_eq!(result, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}
