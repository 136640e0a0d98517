//! Command lists: regular, mutable and immediate.

use std::collections::HashMap;
use std::sync::Arc;

use super::object;
use super::prelude::*;
use crate::command::{Action, Command, Grid, Launch, Order};
use crate::worker;

/// The properties of a launch that a mutable list can update.
pub const MUTABLE_FLAGS: u32 =
    ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS | ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT;

pub struct List {
    pub engine: Engine,
    pub kind: ListKind,
}
object!(List, _ze_command_list_handle_t, "list");

pub enum ListKind {
    Regular(Recording),
    Immediate(Queue),
}

#[derive(Default)]
pub struct Recording {
    pub commands: Vec<Arc<Command>>,
    pub is_closed: bool,
    pub is_in_order: bool,
    is_mutable: bool,
    /// Whether the list has been closed since it was last reset. Updating a mutable command clears
    /// `is_closed` but not this flag, so the list still rejects appends.
    is_complete: bool,
    /// For each command id, the command's index and the flags of the properties that may be
    /// updated.
    mutable: HashMap<u64, (usize, u32)>,
}

impl State {
    fn recording(&mut self, list: Handle<List>) -> &mut Recording {
        match &mut self[list].kind {
            ListKind::Regular(recording) => recording,
            ListKind::Immediate(_) => {
                violation!("this call needs a regular list, not an immediate list")
            }
        }
    }

    fn immediate(&mut self, list: Handle<List>) -> &mut Queue {
        match &mut self[list].kind {
            ListKind::Immediate(queue) => queue,
            ListKind::Regular(_) => {
                violation!("this call needs an immediate list, not a regular list")
            }
        }
    }

    fn mutable_launch(&mut self, list: Handle<List>, id: u64, flag: u32) -> &mut Launch {
        let recording = self.recording(list);
        let &(index, flags) = recording
            .mutable
            .get(&id)
            .unwrap_or_else(|| violation!("the list has no command {id}"));
        require!(
            flags & flag != 0,
            "the updated property of command {id} was not declared mutable"
        );
        match recording.commands.get_mut(index).map(|it| &mut Arc::make_mut(it).action) {
            Some(Action::Launch(launch)) => launch,
            _ => violation!("command {id} is not a launch"),
        }
    }
}

pub fn append(driver: &mut Driver, list: Handle<List>, command: Command) -> Result {
    append_with(driver, list, command, &[])
}

/// Appends `command` to `list`. If `lists` is not empty, `list` must be immediate, and the regular
/// `lists` run between the command's waits and its signal.
pub fn append_with(
    driver: &mut Driver,
    list: Handle<List>,
    mut command: Command,
    lists: &[Handle<List>],
) -> Result {
    let context = driver.context_of(list);
    let engine = driver[list].engine;
    for &event in command.waits.iter().chain(&command.signal) {
        driver.require_visible_to(context, engine.device, event);
    }
    if let (ListKind::Regular(recording), []) = (&mut driver[list].kind, lists) {
        require!(!recording.is_complete, "a command is appended to a closed list");
        // Intel's driver makes this check even for a launch that has no command id.
        if let Action::Launch(Launch { program, grid: Grid::Fixed(_), .. }) = &command.action
            && recording.is_mutable
            && program.needs_implicit_arguments
        {
            return Err(ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE);
        }
        recording.commands.push(Arc::new(command));
        return Ok(());
    }
    worker::check_not_lost(driver, list.0)?;
    let queue = driver.immediate(list);
    let mut stream = std::mem::take(&mut queue.stream);
    let is_synchronous = queue.is_synchronous;
    if queue.is_in_order {
        command.order = Order::Barrier;
    }
    let mut after = Vec::new();
    if !lists.is_empty() {
        let order =
            if command.order == Order::Unordered { Order::BlocksLater } else { command.order };
        let start =
            Command { order, waits: std::mem::take(&mut command.waits), ..Command::default() };
        driver.enqueue(&mut stream, Arc::new(start), &[], &[list.0]);
        after = driver.submit(list.0, engine, &mut stream, lists);
    }
    driver.enqueue(&mut stream, Arc::new(command), &after, &[list.0]);
    driver.immediate(list).stream = stream;
    worker::wake();
    if is_synchronous { zeCommandListHostSynchronize(driver, list, u64::MAX) } else { Ok(()) }
}

pub fn zeCommandListCreate(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_list_desc_t>,
    out: Handles<List>,
) -> Result {
    driver.require_member(context, device);
    let (desc, mut chain) = desc.with_extensions(ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
    let stype = ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC;
    let is_mutable =
        gpu::is_current() && !chain.take::<ze_mutable_command_list_exp_desc_t>(stype).is_empty();
    chain.end();
    let is_in_order = desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0;
    require!(!is_in_order || gpu::is_current(), "API 1.3 has no in-order lists");
    let engine = Engine { device, ordinal: desc.commandQueueGroupOrdinal };
    engine.group();
    let kind = ListKind::Regular(Recording { is_in_order, is_mutable, ..Recording::default() });
    out.set(driver.insert(Some(context.0), List { engine, kind }).raw());
    Ok(())
}

pub fn zeCommandListCreateImmediate(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_queue_desc_t>,
    out: Handles<List>,
) -> Result {
    let queue = Queue::new(driver, context, device, &desc);
    let list = List { engine: queue.engine, kind: ListKind::Immediate(queue) };
    out.set(driver.insert(Some(context.0), list).raw());
    Ok(())
}

pub fn zeCommandListDestroy(driver: &mut Driver, list: Handle<List>) -> Result {
    driver.remove(list);
    Ok(())
}

pub fn zeCommandListClose(driver: &mut Driver, list: Handle<List>) -> Result {
    driver.require_idle(list, "closed");
    let recording = driver.recording(list);
    recording.is_closed = true;
    recording.is_complete = true;
    Ok(())
}

pub fn zeCommandListReset(driver: &mut Driver, list: Handle<List>) -> Result {
    driver.require_idle(list, "reset");
    if let ListKind::Regular(recording) = &mut driver[list].kind {
        let Recording { is_in_order, is_mutable, .. } = *recording;
        *recording = Recording { is_in_order, is_mutable, ..Recording::default() };
    }
    Ok(())
}

pub fn zeCommandListHostSynchronize(
    driver: &mut Driver,
    list: Handle<List>,
    timeout: u64,
) -> Result {
    let pending = driver.immediate(list).stream.pending.clone();
    drain(driver, list.0, pending, timeout)
}

pub fn zeCommandListGetNextCommandIdExp(
    driver: &mut Driver,
    list: Handle<List>,
    desc: In<ze_mutable_command_id_exp_desc_t>,
    out: Out<u64>,
) -> Result {
    let flags = desc.without_extensions(ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_ID_EXP_DESC).flags;
    require!(
        flags & !MUTABLE_FLAGS == 0,
        "the device does not support the mutation flags {flags:#x}"
    );
    let recording = driver.recording(list);
    require!(recording.is_mutable && !recording.is_complete, "the list is closed, or not mutable");
    // Ids deliberately differ from indices, to catch an application that confuses the two.
    let id = 100 + 3 * recording.mutable.len() as u64;
    let flags = if flags == 0 { MUTABLE_FLAGS } else { flags };
    recording.mutable.insert(id, (recording.commands.len(), flags));
    out.set(id);
    Ok(())
}

pub fn zeCommandListUpdateMutableCommandsExp(
    driver: &mut Driver,
    list: Handle<List>,
    desc: In<ze_mutable_commands_exp_desc_t>,
) -> Result {
    driver.require_idle(list, "changed");
    driver.recording(list).is_closed = false;
    let mut chain = desc.with_extensions(ZE_STRUCTURE_TYPE_MUTABLE_COMMANDS_EXP_DESC).1;
    let stype = ZE_STRUCTURE_TYPE_MUTABLE_KERNEL_ARGUMENT_EXP_DESC;
    for link in chain.take::<ze_mutable_kernel_argument_exp_desc_t>(stype).iter().map(Out::read) {
        let &ze_mutable_kernel_argument_exp_desc_t { commandId, argIndex, argSize, .. } =
            link.get();
        let flag = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS;
        let kernel = driver.mutable_launch(list, commandId, flag).kernel;
        let value = driver.argument(kernel, argIndex, argSize, &link.field(|it| it.pArgValue));
        driver.mutable_launch(list, commandId, flag).arguments[argIndex as usize] = value;
    }
    let stype = ZE_STRUCTURE_TYPE_MUTABLE_GROUP_COUNT_EXP_DESC;
    for link in chain.take::<ze_mutable_group_count_exp_desc_t>(stype).iter().map(Out::read) {
        let flag = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT;
        let grid = Grid::Fixed(counts(&link.field(|it| it.pGroupCount)));
        driver.mutable_launch(list, link.get().commandId, flag).grid = grid;
    }
    chain.end();
    Ok(())
}
