//! Makes a graph of a tape, with its buffers fixed.

use std::fmt;
use std::mem::take;
use std::ptr::{null, null_mut};

use trunnion_hal::{Result, error};
use trunnion_sys::cuda::*;

use super::{Launch, call};
use crate::tape::{Step, Work, pointer};

#[derive(Clone, Copy)]
pub struct Route {
    /// How many of the kernels between two barriers may run side by side.
    branches: usize,
    /// Whether a kernel that follows one other starts while that one drains.
    is_programmatic: bool,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edges = if self.is_programmatic { "programmatic" } else { "plain" };
        write!(f, "{edges} edges, {} wide", self.branches)
    }
}

impl Route {
    pub fn all(has_programmatic_edges: bool) -> Vec<Self> {
        let all = [(8, false), (8, true), (1, true)]
            .map(|(branches, is_programmatic)| Self { branches, is_programmatic });
        all.into_iter().filter(|route| has_programmatic_edges || !route.is_programmatic).collect()
    }

    pub(super) fn instantiate(self, api: &Api, steps: &[Step<Launch>]) -> Result<CUgraphExec> {
        let (mut graph, mut instance) = (null_mut(), null_mut());
        // SAFETY: the call writes one handle.
        unsafe { call!(api.cuGraphCreate(&mut graph, 0)) }?;
        // The last node of each branch.
        let mut ends = Vec::new();
        for stage in steps.chunk_by(|_, step| !step.follows) {
            let before = take(&mut ends);
            for (step, branch) in stage.iter().zip((0..self.branches).cycle()) {
                let Work::Dispatch(launch) = &step.work else {
                    return Err(error!(Unsupported, "a bare graph cannot hold a copy or a fill"));
                };
                let follows = ends.get(branch..=branch).unwrap_or(&before);
                // SAFETY: the nodes are this graph's.
                let node = unsafe { self.add(api, graph, launch, follows) }?;
                ends.resize(ends.len().max(branch + 1), node);
                ends[branch] = node;
            }
        }
        // SAFETY: the graph is whole, and the call writes one handle.
        unsafe { call!(api.cuGraphInstantiateWithFlags(&mut instance, graph, 0)) }?;
        Ok(instance)
    }

    /// # Safety
    ///
    /// The graph is live, and has the nodes that this one `follows`.
    unsafe fn add(
        self,
        api: &Api,
        graph: CUgraph,
        launch @ Launch { kernel, grid, .. }: &Launch,
        follows: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        // Even with an ordinary edge before it, the twin lets the next kernel start early.
        let waiting = kernel.waiting.filter(|_| self.is_programmatic);
        let is_early = waiting.is_some() && follows.len() == 1;
        let (mut node, mut arguments) = (null_mut(), launch.pointers());
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: pointer(waiting.unwrap_or(kernel.plain)),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: kernel.block[0],
            blockDimY: kernel.block[1],
            blockDimZ: kernel.block[2],
            sharedMemBytes: kernel.shared_memory,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let count = if is_early { 0 } else { follows.len() };
        let plain = if count == 0 { null() } else { follows.as_ptr() };
        // SAFETY: the caller vouches for the graph and the nodes, and the launch has its arguments.
        unsafe { call!(api.cuGraphAddKernelNode_v2(&mut node, graph, plain, count, &parameters)) }?;
        if is_early {
            let edge = CUgraphEdgeData {
                from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
                to_port: 0,
                type_: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
                reserved: [0; 5],
            };
            // SAFETY: as above, and each list has one item.
            unsafe { call!(api.cuGraphAddDependencies_v2(graph, &follows[0], &node, &edge, 1)) }?;
        }
        Ok(node)
    }
}
