//! Finds the elementwise work that a product's kernel does on its results before it stores them.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::generate::graph::{Graph, NodeId, Op, regroup};
use crate::generate::index::{Atom, Index, expand_all};

const MAX_MEMBERS: usize = 64;
/// The most other nodes that an epilogue reads.
const MAX_SIDE_INPUTS: usize = 8;

#[derive(Clone)]
pub struct Epilogue {
    /// The product or the attention.
    pub core: NodeId,
    /// The index of the root's element that each element of the core determines.
    pub placement: Vec<Index>,
}

#[derive(Default)]
pub struct Epilogues {
    pub by_root: HashMap<NodeId, Epilogue>,
    /// The cores, and the nodes between them and their roots.
    pub members: HashSet<NodeId>,
}

/// Given that a node of `shape` reads the element at `known` through `pattern`, returns the node's
/// own index. Returns `None` unless the read pairs the elements of the two nodes one to one.
fn invert(
    pattern: &[Index],
    source_shape: &[Index],
    known: &[Index],
    shape: &[Index],
) -> Option<Vec<Index>> {
    let mut index: Vec<_> = shape.iter().map(|size| size.is(1).then(|| Index::from(0))).collect();
    for ((entry, source_size), value) in pattern.iter().zip(source_shape).zip(known) {
        match entry.as_atom() {
            Some(Atom::Coordinate { axis, size })
                if size == source_size && index[*axis].is_none() =>
            {
                index[*axis] = Some(value.clone());
            }
            _ if entry.is(0) && source_size.is(1) => {}
            _ => return None,
        }
    }
    index.into_iter().collect()
}

/// The index in a node of the element that is computed from the members' elements.
fn follow(graph: &Graph, id: NodeId, members: &HashMap<NodeId, Vec<Index>>) -> Option<Vec<Index>> {
    let node = &graph[id];
    let through = |source: NodeId, pattern: &[Index]| {
        invert(pattern, &graph[source].shape, &members[&source], &node.shape)
    };
    match &node.op {
        Op::View { source, index } => through(*source, index),
        Op::Reshape { source, groups } => {
            let groups = groups.iter().map(|it| (it.source.clone(), it.result.clone()));
            Some(regroup(&members[source], &graph[*source].shape, &node.shape, groups))
        }
        Op::Map(map) if map.accumulator.is_none() => {
            let reads = map.reads.iter().filter(|(source, _)| members.contains_key(source));
            let indices: Vec<_> =
                reads.map(|(source, it)| through(*source, it)).collect::<Option<_>>()?;
            let first = indices.first()?;
            let agree = indices.iter().all(|index| expand_all(index) == expand_all(first));
            let gathers = map.gathers.iter().any(|(_, source)| members.contains_key(source));
            (agree && !gathers).then(|| first.clone())
        }
        _ => None,
    }
}

impl Epilogues {
    /// `order` lists the live nodes, each after its sources.
    pub fn find(graph: &Graph, order: &[NodeId], results: &HashSet<NodeId>) -> Self {
        let mut users = HashMap::<NodeId, Vec<usize>>::new();
        for (position, &id) in order.iter().enumerate() {
            graph[id]
                .op
                .sources()
                .into_iter()
                .for_each(|it| users.entry(it).or_default().push(position));
        }
        let mut epilogues = Self::default();
        // Where two products meet, the later one takes the node, since it can read the earlier.
        for &core in order.iter().rev().filter(|&&id| graph[id].op.is_tiled()) {
            let mut members = HashMap::from([(core, graph[core].coordinates())]);
            let mut joined = vec![core];
            let mut root_position = 0;
            let mut side_inputs = 0;
            let mut pending: BTreeSet<_> =
                users.get(&core).into_iter().flatten().copied().collect();
            while let Some(id) = pending.pop_first().map(|position| order[position]) {
                let node = &graph[id];
                side_inputs +=
                    node.op.sources().iter().filter(|it| !members.contains_key(it)).count();
                let is_available = !epilogues.members.contains(&id)
                    && !epilogues.by_root.contains_key(&id)
                    && !node.is_transient
                    && node.is_constant == graph[core].is_constant
                    && node.origin.section == graph[core].origin.section;
                let has_room = joined.len() < MAX_MEMBERS && side_inputs <= MAX_SIDE_INPUTS;
                let Some(index) = follow(graph, id, &members).filter(|_| is_available && has_room)
                else {
                    break;
                };
                members.insert(id, index);
                joined.push(id);
                // With nothing pending, every use of an earlier member leads to this node.
                let is_result = results.contains(&id);
                if pending.is_empty() && (is_result || !node.op.is_view()) {
                    root_position = joined.len() - 1;
                }
                if is_result {
                    break;
                }
                pending.extend(users.get(&id).into_iter().flatten());
            }
            let root = joined[root_position];
            epilogues.members.extend(&joined[..root_position]);
            epilogues.by_root.insert(root, Epilogue { core, placement: members[&root].clone() });
        }
        epilogues
    }
}
