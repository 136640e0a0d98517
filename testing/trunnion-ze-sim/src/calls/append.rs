//! The commands that can be appended to a list.

use std::ffi::c_void;

use super::prelude::*;
use crate::command::{Action, Command, Grid, Order};
use crate::memory::Span;

fn command(action: Action, signal: Handle<Event>, count: u32, waits: &Handles<Event>) -> Command {
    Command {
        action,
        order: Order::Unordered,
        waits: waits.handles(count),
        signal: signal.non_null(),
    }
}

pub fn counts(counts: &In<ze_group_count_t>) -> [u32; 3] {
    let counts = counts.get();
    [counts.groupCountX, counts.groupCountY, counts.groupCountZ]
}

impl State {
    fn span_for(&self, list: Handle<List>, address: u64, len: usize) -> Span {
        self.span(self.context_of(list), self[list].engine.device, address, len as u64)
    }

    /// Checks a range that the device accesses directly, which must be aligned and cannot be
    /// `malloc` memory.
    fn device_span_for(
        &self,
        list: Handle<List>,
        address: u64,
        len: usize,
        alignment: u64,
    ) -> Span {
        let span = self.span_for(list, address, len);
        require!(span.allocation.is_some(), "{address:#x} is in no allocation");
        require!(address.is_multiple_of(alignment), "{address:#x} is not aligned to {alignment}");
        span
    }

    fn launch_in(&mut self, list: Handle<List>, kernel: Handle<Kernel>, grid: Grid) -> Action {
        let engine = self[list].engine;
        self.require_in(self.context_of(list), kernel);
        require!(
            engine.group().flags & gpu::COMPUTE != 0,
            "the list's queue group cannot run kernels"
        );
        let launch = self.launch(kernel, grid);
        require!(launch.device == engine.device, "the kernel was built for another device");
        Action::Launch(launch)
    }
}

pub fn zeCommandListAppendBarrier(
    driver: &mut Driver,
    list: Handle<List>,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    // According to the specification, a barrier with wait events waits for those events instead of
    // for earlier commands.
    let order = if count == 0 { Order::Barrier } else { Order::BlocksLater };
    append(driver, list, Command { order, ..command(Action::Nothing, signal, count, &waits) })
}

pub fn zeCommandListAppendWaitOnEvents(
    driver: &mut Driver,
    list: Handle<List>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    append(
        driver,
        list,
        Command { order: Order::BlocksLater, waits: waits.handles(count), ..Command::default() },
    )
}

pub fn zeCommandListAppendSignalEvent(
    driver: &mut Driver,
    list: Handle<List>,
    event: Handle<Event>,
) -> Result {
    append(driver, list, Command { signal: Some(event), ..Command::default() })
}

pub fn zeCommandListAppendEventReset(
    driver: &mut Driver,
    list: Handle<List>,
    event: Handle<Event>,
) -> Result {
    driver.require_visible_to(driver.context_of(list), driver[list].engine.device, event);
    append(driver, list, Command { action: Action::Reset(event), ..Command::default() })
}

pub fn zeCommandListAppendMemoryCopy(
    driver: &mut Driver,
    list: Handle<List>,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let [to, from] = [to as u64, from as u64].map(|address| driver.span_for(list, address, len));
    require!(to.start.abs_diff(from.start) >= to.len, "the source and the target overlap");
    append(driver, list, command(Action::Copy { to, from }, signal, count, &waits))
}

pub fn zeCommandListAppendMemoryFill(
    driver: &mut Driver,
    list: Handle<List>,
    to: *mut c_void,
    pattern: In<c_void>,
    pattern_len: usize,
    len: usize,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let limit = driver[list].engine.group().max_pattern;
    require!(pattern_len.is_power_of_two(), "the pattern size {pattern_len} is not a power of two");
    require!(
        pattern_len <= limit,
        "the pattern has {pattern_len} bytes, but the queue group's limit is {limit}"
    );
    require!(
        (to.addr() | len).is_multiple_of(pattern_len),
        "the fill is not aligned to its pattern"
    );
    let to = driver.span_for(list, to as u64, len);
    let pattern = pattern.bytes(pattern_len);
    append(driver, list, command(Action::Fill { to, pattern }, signal, count, &waits))
}

pub fn zeCommandListAppendWriteGlobalTimestamp(
    driver: &mut Driver,
    list: Handle<List>,
    to: *mut u64,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let action = Action::Timestamp(driver.device_span_for(list, to as u64, 8, 8));
    append(driver, list, command(action, signal, count, &waits))
}

pub fn zeCommandListAppendLaunchKernel(
    driver: &mut Driver,
    list: Handle<List>,
    kernel: Handle<Kernel>,
    grid: In<ze_group_count_t>,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let action = driver.launch_in(list, kernel, Grid::Fixed(counts(&grid)));
    append(driver, list, command(action, signal, count, &waits))
}

pub fn zeCommandListAppendLaunchCooperativeKernel(
    driver: &mut Driver,
    list: Handle<List>,
    kernel: Handle<Kernel>,
    grid: In<ze_group_count_t>,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let flags = driver[list].engine.group().flags;
    require!(
        flags & gpu::COOPERATIVE != 0,
        "the list's queue group cannot run cooperative kernels"
    );
    let groups = counts(&grid).into_iter().fold(1, u32::saturating_mul);
    require!(groups <= gpu::MAX_COOPERATIVE_GROUPS, "{groups} workgroups cannot all run at once");
    zeCommandListAppendLaunchKernel(driver, list, kernel, grid, signal, count, waits)
}

pub fn zeCommandListAppendLaunchKernelIndirect(
    driver: &mut Driver,
    list: Handle<List>,
    kernel: Handle<Kernel>,
    grid: In<ze_group_count_t>,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    let grid = driver.device_span_for(list, grid.address(), size_of::<ze_group_count_t>(), 4);
    let action = driver.launch_in(list, kernel, Grid::Indirect(grid));
    append(driver, list, command(action, signal, count, &waits))
}

pub fn zeCommandListImmediateAppendCommandListsExp(
    driver: &mut Driver,
    list: Handle<List>,
    list_count: u32,
    lists: Handles<List>,
    signal: Handle<Event>,
    count: u32,
    waits: Handles<Event>,
) -> Result {
    require!(list_count > 0, "the array of lists is empty");
    let command = command(Action::Nothing, signal, count, &waits);
    append_with(driver, list, command, &lists.handles(list_count))
}
