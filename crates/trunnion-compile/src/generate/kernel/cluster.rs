//! Clusters: on Hopper, a few adjacent workgroups can run together and read each other's shared
//! memory.

use super::{Bound, Kernel, Memory, Type, Value};
use crate::generate::index::Index;

/// The workgroups of the largest cluster that CUDA guarantees.
pub const MAX_CLUSTER_SIZE: i64 = 8;

impl Kernel {
    /// Like [`barrier`](Self::barrier), for all threads of the cluster. A workgroup must pass one
    /// between the others' last read of its memory and its own end.
    pub fn cluster_barrier(&mut self) {
        if self.cluster_size == 1 {
            return self.barrier();
        }
        self.instruction("barrier.cluster.arrive;", &[], &[]);
        self.instruction("barrier.cluster.wait;", &[], &[]);
    }

    /// Like [`load`](Self::load), from the local memory of the cluster's workgroup `peer`. In a
    /// cluster of several, the elements must be `f32`, and the guard the same for all lanes.
    pub fn load_from_peer(
        &mut self,
        peer: i64,
        memory: &Memory,
        address: &Index,
        guard: &[Bound],
    ) -> Value {
        if self.cluster_size == 1 {
            return self.load(memory, address, guard);
        }
        let address = address.expanded();
        let lanes = address.lanes();
        let vector = address.first_of_consecutive().filter(|it| lanes == 4 && it.is_multiple_of(4));
        let own = self.byte_address(memory, vector.as_ref().unwrap_or(&address), Type::I32);
        let condition = self.holds(guard);
        self.load_if(condition, Type::F32, lanes, |k| {
            let mut load = |lane: i64, instruction: &str, count: usize| {
                let own = k.lane(own, lane);
                let mapping = format!("mapa.shared::cluster.u32 $0, $1, {peer};");
                let mapped = k.pure_instruction(&mapping, Type::I32, &[own]);
                k.instruction(instruction, &vec![Type::F32; count], &[mapped])
            };
            let values = if vector.is_some() {
                load(0, "ld.shared::cluster.v4.f32 {$0, $1, $2, $3}, [$4];", 4)
            } else {
                (0..lanes)
                    .flat_map(|lane| load(lane, "ld.shared::cluster.f32 $0, [$1];", 1))
                    .collect()
            };
            k.join_lanes(values)
        })
    }
}
