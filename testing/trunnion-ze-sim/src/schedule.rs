//! The commands that have been submitted, and the order that was asked for among them.
//!
//! A command stays here, and holds what it uses, until the host has *learned* that it is over:
//! from an event, a fence or a wait that is ordered after it. So a caller that frees too early is
//! caught however fast the command ran.

use std::collections::HashMap;
use std::sync::Arc;

use crate::command::{Command, Order};
use crate::state::{Id, State};

pub type NodeId = u64;

pub struct Node {
    pub command: Arc<Command>,
    /// What is over once this is.
    pub after: Vec<NodeId>,
    /// How many of those have yet to run.
    blockers: usize,
    followers: Vec<NodeId>,
    has_run: bool,
    pub uses: Vec<Id>,
}

#[derive(Default)]
pub struct Schedule {
    pub nodes: HashMap<NodeId, Node>,
    made: NodeId,
    /// The nodes that wait for no other.
    pub ready: Vec<NodeId>,
    /// Those of them that were found to wait for an event.
    pub parked: Vec<NodeId>,
    pub is_running: bool,
    pub is_paused: bool,
    /// Whether the host has asked after the work.
    pub is_hurried: bool,
    /// The objects whose ids are below this were alive when the devices were lost.
    pub lost_below: Id,
}

/// The order within a queue or an immediate list.
#[derive(Default)]
pub struct Stream {
    /// The latest command that all later ones wait for.
    gate: Option<NodeId>,
    /// The commands that no barrier follows.
    pub open: Vec<NodeId>,
}

impl Schedule {
    pub fn has_run(&self, id: NodeId) -> bool {
        self.nodes.get(&id).is_none_or(|node| node.has_run)
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node stays until it has run")
    }

    pub fn finish(&mut self, id: NodeId) {
        self.node(id).has_run = true;
        for follower in std::mem::take(&mut self.node(id).followers) {
            self.node(follower).blockers -= 1;
            if self.node(follower).blockers == 0 {
                self.ready.push(follower);
            }
        }
    }
}

impl State {
    /// Adds a command to `stream`. It also waits for `after`, and also holds `owners`.
    pub fn enqueue(
        &mut self,
        stream: &mut Stream,
        command: Arc<Command>,
        after: &[NodeId],
        owners: &[Id],
    ) -> NodeId {
        let mut uses = command.uses();
        uses.extend(owners);
        uses.iter().for_each(|&id| self.record(id).users += 1);

        let schedule = &mut self.schedule;
        let id = schedule.made;
        schedule.made += 1;
        let mut after: Vec<_> = after.iter().copied().chain(stream.gate).collect();
        if command.order == Order::Barrier {
            after.append(&mut stream.open);
        }
        if command.order != Order::Free {
            stream.gate = Some(id);
        }
        if stream.open.len() == stream.open.capacity() {
            stream.open.retain(|open| schedule.nodes.contains_key(open));
        }
        stream.open.push(id);

        let mut blockers = 0;
        for &earlier in &after {
            if !schedule.has_run(earlier) {
                schedule.node(earlier).followers.push(id);
                blockers += 1;
            }
        }
        if blockers == 0 {
            schedule.ready.push(id);
        }
        let node = Node { command, after, blockers, followers: Vec::new(), has_run: false, uses };
        schedule.nodes.insert(id, node);
        id
    }

    /// The host has learned that these commands are over, and so all that they waited for.
    pub fn learn(&mut self, over: impl IntoIterator<Item = NodeId>) {
        let mut left: Vec<_> = over.into_iter().collect();
        while let Some(id) = left.pop() {
            if let Some(node) = self.schedule.nodes.remove(&id) {
                node.uses.iter().for_each(|&id| self.record(id).users -= 1);
                left.extend(node.after);
            }
        }
    }
}
