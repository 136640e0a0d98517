//! Queues, their fences, and submission.

use std::sync::Arc;

use super::object;
use super::prelude::*;
use crate::chip::QueueGroup;
use crate::command::{Action, Command};
use crate::schedule::{NodeId, Stream};
use crate::worker;

/// Where a list's commands run.
#[derive(Clone, Copy, PartialEq)]
pub struct Engine {
    pub device: Handle<Device>,
    pub ordinal: u32,
}

impl Engine {
    pub fn group(self) -> &'static QueueGroup {
        let group = self.device.chip().groups.get(self.ordinal as usize);
        group.unwrap_or_else(|| violation!("the device has no queue group {}", self.ordinal))
    }
}

/// An immediate list has one of these too.
pub struct Queue {
    pub engine: Engine,
    pub stream: Stream,
    pub is_in_order: bool,
    pub is_synchronous: bool,
}
object!(Queue, _ze_command_queue_handle_t, "queue");

pub struct Fence {
    queue: Handle<Queue>,
    pub is_signalled: bool,
    /// The command that signals it, from its submission until it is reset.
    signaller: Option<NodeId>,
}
object!(Fence, _ze_fence_handle_t, "fence");

impl Queue {
    pub fn new(
        state: &State,
        context: Handle<Context>,
        device: Handle<Device>,
        desc: &In<ze_command_queue_desc_t>,
    ) -> Self {
        state.require_member(context, device);
        let desc = desc.plain(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        let engine = Engine { device, ordinal: desc.ordinal };
        require!(desc.index < engine.group().queues, "the group has no queue {}", desc.index);
        let is_in_order = desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
        require!(!is_in_order || chip::is_current(), "API 1.3 has no in-order lists");
        let is_synchronous = desc.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
        Self { engine, stream: Stream::default(), is_in_order, is_synchronous }
    }
}

impl State {
    /// Adds regular lists to the `stream` of the queue or immediate list `owner`, and returns
    /// their commands.
    pub fn submit(
        &mut self,
        owner: Id,
        engine: Engine,
        stream: &mut Stream,
        lists: &[Handle<List>],
    ) -> Vec<NodeId> {
        let (context, mut nodes) = (self.record(owner).context, Vec::new());
        for &list in lists {
            self.require_in(context, list);
            self.require_idle(list, "submitted again");
            let Form::Regular(recording) = &self[list].form else {
                violation!("an immediate list is submitted")
            };
            require!(recording.is_closed, "the list is submitted before it is closed");
            require!(self[list].engine == engine, "the list is for another device or queue group");
            let (is_in_order, mut previous) = (recording.is_in_order, None);
            for command in recording.commands.clone() {
                let node = self.enqueue(stream, command, previous.as_slice(), &[owner, list.0]);
                previous = is_in_order.then_some(node);
                nodes.push(node);
            }
        }
        nodes
    }
}

/// Waits for `open`, which is a stream's.
pub fn drain(driver: &mut Driver, owner: Id, open: Vec<NodeId>, timeout: u64) -> Result {
    let is_over = |state: &State| open.iter().rev().all(|&node| state.schedule.has_run(node));
    worker::wait_until(driver, owner, timeout, is_over)?;
    driver.learn(open);
    Ok(())
}

pub fn zeCommandQueueCreate(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_queue_desc_t>,
    out: Handles<Queue>,
) -> Result {
    let queue = Queue::new(driver, context, device, &desc);
    require!(!queue.is_in_order, "only an immediate list may be in order, and no queue");
    out.set(driver.insert(Some(context.0), queue).raw());
    Ok(())
}

pub fn zeCommandQueueDestroy(driver: &mut Driver, queue: Handle<Queue>) -> Result {
    driver.remove(queue);
    Ok(())
}

pub fn zeCommandQueueExecuteCommandLists(
    driver: &mut Driver,
    queue: Handle<Queue>,
    count: u32,
    lists: Handles<List>,
    fence: Handle<Fence>,
) -> Result {
    worker::check_not_lost(driver, queue.0)?;
    let (engine, mut stream) = (driver[queue].engine, std::mem::take(&mut driver[queue].stream));
    let nodes = driver.submit(queue.0, engine, &mut stream, &lists.handles(count));
    if let Some(fence) = fence.unless_null() {
        let it = &driver[fence];
        require!(it.queue == queue, "the fence is another queue's");
        require!(
            !it.is_signalled && it.signaller.is_none(),
            "the fence is used again, and was not reset"
        );
        let signal = Arc::new(Command { action: Action::Signal(fence), ..Command::default() });
        driver[fence].signaller = Some(driver.enqueue(&mut stream, signal, &nodes, &[]));
    }
    driver[queue].stream = stream;
    worker::wake();
    match driver[queue].is_synchronous {
        true => zeCommandQueueSynchronize(driver, queue, u64::MAX),
        false => Ok(()),
    }
}

pub fn zeCommandQueueSynchronize(
    driver: &mut Driver,
    queue: Handle<Queue>,
    timeout: u64,
) -> Result {
    let open = driver[queue].stream.open.clone();
    drain(driver, queue.0, open, timeout)
}

pub fn zeFenceCreate(
    driver: &mut Driver,
    queue: Handle<Queue>,
    desc: In<ze_fence_desc_t>,
    out: Handles<Fence>,
) -> Result {
    let is_signalled = desc.plain(ZE_STRUCTURE_TYPE_FENCE_DESC).flags & ZE_FENCE_FLAG_SIGNALED != 0;
    out.set(driver.insert(Some(queue.0), Fence { queue, is_signalled, signaller: None }).raw());
    Ok(())
}

pub fn zeFenceDestroy(driver: &mut Driver, fence: Handle<Fence>) -> Result {
    driver.remove(fence);
    Ok(())
}

pub fn zeFenceHostSynchronize(driver: &mut Driver, fence: Handle<Fence>, timeout: u64) -> Result {
    // As with Intel's driver, a fence that was not submitted is not waited for.
    let timeout = if driver[fence].signaller.is_some() { timeout } else { 0 };
    worker::wait_until(driver, fence.0, timeout, |state| state[fence].is_signalled)?;
    let signaller = driver[fence].signaller;
    driver.learn(signaller);
    Ok(())
}

pub fn zeFenceQueryStatus(driver: &mut Driver, fence: Handle<Fence>) -> Result {
    zeFenceHostSynchronize(driver, fence, 0)
}

pub fn zeFenceReset(driver: &mut Driver, fence: Handle<Fence>) -> Result {
    driver.require_idle(fence, "reset");
    (driver[fence].is_signalled, driver[fence].signaller) = (false, None);
    Ok(())
}
