//! Builds a CUDA graph, with fixed buffers, from captured commands.

use std::fmt;
use std::mem::take;
use std::ptr::{null, null_mut};

use trunnion_hal::{Result, error};
use trunnion_sys::cuda::*;

use super::{Launch, call};
use crate::capture::{Step, Work, pointer};

#[derive(Clone, Copy)]
pub struct Strategy {
    /// How many of the kernels between two barriers may run concurrently.
    branches: usize,
    /// Whether a kernel with a single predecessor uses programmatic dependent launch, and so may
    /// start before the predecessor has finished.
    is_programmatic: bool,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edges = if self.is_programmatic { "programmatic" } else { "plain" };
        write!(f, "{edges} edges, {} wide", self.branches)
    }
}

impl Strategy {
    pub fn all(has_programmatic_edges: bool) -> Vec<Self> {
        let all = [(8, false), (8, true), (1, true)]
            .map(|(branches, is_programmatic)| Self { branches, is_programmatic });
        all.into_iter()
            .filter(|strategy| has_programmatic_edges || !strategy.is_programmatic)
            .collect()
    }

    pub(super) fn instantiate(self, api: &Api, steps: &[Step<Launch>]) -> Result<CUgraphExec> {
        let mut graph = null_mut();
        let mut instance = null_mut();
        // SAFETY: `graph` is valid for the call to write.
        unsafe { call!(api.cuGraphCreate(&mut graph, 0)) }?;
        // The last node of each branch.
        let mut ends = Vec::new();
        for stage in steps.chunk_by(|_, step| !step.after_barrier) {
            let before = take(&mut ends);
            for (step, branch) in stage.iter().zip((0..self.branches).cycle()) {
                let Work::Dispatch(launch) = &step.work else {
                    return Err(error!(Unsupported, "a bare graph cannot hold a copy or a fill"));
                };
                let dependencies = ends.get(branch..=branch).unwrap_or(&before);
                // SAFETY: `graph` is live, and `dependencies` are nodes that were added to it.
                let node = unsafe { self.add(api, graph, launch, dependencies) }?;
                ends.resize(ends.len().max(branch + 1), node);
                ends[branch] = node;
            }
        }
        // SAFETY: `graph` is live, and `instance` is valid for the call to write.
        unsafe { call!(api.cuGraphInstantiateWithFlags(&mut instance, graph, 0)) }?;
        Ok(instance)
    }

    /// Adds a kernel node to `graph`.
    ///
    /// # Safety
    ///
    /// `graph` must be live, and must contain `dependencies`.
    unsafe fn add(
        self,
        api: &Api,
        graph: CUgraph,
        launch @ Launch { kernel, grid, .. }: &Launch,
        dependencies: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        // The rewritten kernel is used even after a plain edge, as it lets its successor start
        // early.
        let programmatic = kernel.programmatic.filter(|_| self.is_programmatic);
        let is_early = programmatic.is_some() && dependencies.len() == 1;
        let mut node = null_mut();
        let mut arguments = launch.pointers();
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: pointer(programmatic.unwrap_or(kernel.plain)),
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
        let count = if is_early { 0 } else { dependencies.len() };
        let plain = if count == 0 { null() } else { dependencies.as_ptr() };
        // SAFETY: the caller guarantees that the graph and the dependencies are valid, and
        // `arguments` has a pointer for each of the kernel's parameters.
        unsafe { call!(api.cuGraphAddKernelNode_v2(&mut node, graph, plain, count, &parameters)) }?;
        if is_early {
            let edge = CUgraphEdgeData {
                from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
                to_port: 0,
                type_: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
                reserved: [0; 5],
            };
            // SAFETY: both nodes belong to `graph`, and each of the three arrays has one element.
            unsafe {
                call!(api.cuGraphAddDependencies_v2(graph, &dependencies[0], &node, &edge, 1))
            }?;
        }
        Ok(node)
    }
}
