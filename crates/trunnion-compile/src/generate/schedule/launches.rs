//! Puts independent groups into one launch, in which each has its own workgroups.
//!
//! A GPU overlaps the start of a launch only with a single predecessor. So one launch for the
//! queries, the keys and the values is quicker than three parallel ones.

use std::collections::BTreeSet;

use super::{Group, MAX_INPUTS, Work};
use crate::generate::graph::{Graph, Op};

const MAX_GROUPS: usize = 4;
/// A group moves at most this many launches ahead, which bounds how long its result takes memory.
const MAX_DISTANCE: usize = 3;

/// The groups of each launch. The launches for constants come first.
pub fn combine(graph: &Graph, groups: Vec<Group>) -> Vec<Vec<Group>> {
    let (constants, groups): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|it| graph[it.root].is_constant);
    let mut launches: Vec<Vec<Group>> = Vec::new();
    for group in groups {
        let recent =
            launches.iter_mut().rev().take(if graph.machine.is_gpu() { MAX_DISTANCE } else { 0 });
        let mut possible = recent.take_while(|launch| can_run_with(graph, launch, &group));
        match possible.find(|launch| suits(graph, launch, &group)) {
            Some(launch) => launch.push(group),
            None => launches.push(vec![group]),
        }
    }
    constants.into_iter().map(|group| vec![group]).chain(launches).collect()
}

/// Whether the launch computes none of the group's inputs, and follows those that it takes from
/// IREE's kernels.
fn can_run_with(graph: &Graph, launch: &[Group], group: &Group) -> bool {
    let origin = graph[launch[0].root].origin;
    let is_late =
        |input| matches!(&graph[input].op, Op::Input(tensor) if tensor.value >= origin.statement);
    origin.section == graph[group.root].origin.section
        && launch.iter().all(|other| !group.inputs.contains(&other.root))
        && !group.inputs.iter().copied().any(is_late)
}

/// Whether one template can generate the launch with the group.
fn suits(graph: &Graph, launch: &[Group], group: &Group) -> bool {
    let left_side = |group: &Group| match &group.work {
        Work::Tiled(epilogue) => match graph[epilogue.core].op {
            Op::Product { left, .. } => {
                Some((&graph[left].shape, graph[left].element, graph[epilogue.core].element))
            }
            _ => None,
        },
        Work::Loops(_) => None,
    };
    let is_alike = match (&launch[0].work, &group.work) {
        (Work::Loops(_), Work::Loops(_)) => true,
        _ => left_side(group).is_some() && left_side(group) == left_side(&launch[0]),
    };
    let inputs: BTreeSet<_> = launch.iter().chain([group]).flat_map(|it| &it.inputs).collect();
    is_alike && launch.len() < MAX_GROUPS && inputs.len() + launch.len() <= MAX_INPUTS
}
