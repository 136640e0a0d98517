//! Graphs, in which every operation is a kernel node.
//!
//! Neither vendor can update its copy and fill nodes to another kind of memory, and a slot may hold
//! any kind. A kernel node holds only addresses, so it can always be updated.

use std::ptr;

use trunnion_hal::Result;

use super::{Gpu, Handle, Owned, Stream};
use crate::stream::operation::Operation;
use crate::stream::table::{Raw, invoke};
use crate::stream::vendor::Vendor;

impl<V: Vendor> Gpu<V> {
    pub(in crate::stream) fn create_graph(&self) -> Result<Owned<V, V::Graph>> {
        let destroy = self.table().destroy_graph;
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe { self.create(destroy, |graph| invoke!(self.create_graph(graph, 0))) }
    }

    /// Adds a node for an operation, which must not be cooperative. `None` adds an empty join node.
    ///
    /// # Safety
    ///
    /// `after` must be nodes of this graph, and the operation's function must outlive the graph.
    pub(in crate::stream) unsafe fn add_node(
        &self,
        graph: &mut Owned<V, V::Graph>,
        after: &[Handle<V::Node>],
        operation: Option<Operation<'_, V>>,
    ) -> Result<Handle<V::Node>> {
        let graph = graph.raw();
        let count = after.len();
        let mut node = Raw::null();
        let after = if count == 0 { ptr::null() } else { after.as_ptr().cast() };
        // SAFETY: the caller guarantees that the nodes belong to the graph, `Handle` is
        // transparent, and the call copies the arguments.
        unsafe {
            match operation {
                Some(operation) => self.as_node(operation, |parameters| {
                    invoke!(self.add_kernel_node(&mut node, graph, after, count, parameters))
                }),
                None => invoke!(self.add_empty_node(&mut node, graph, after, count)),
            }
        }?;
        Ok(Handle(node))
    }

    pub(in crate::stream) fn instantiate(
        &self,
        graph: &Owned<V, V::Graph>,
    ) -> Result<Owned<V, V::Instance>> {
        let destroy = self.table().destroy_instance;
        // SAFETY: the call writes one handle, of the kind that the destructor takes.
        unsafe { self.create(destroy, |made| invoke!(self.instantiate(made, graph.raw(), 0))) }
    }

    /// Changes a node for later launches. Launches in flight are not affected.
    ///
    /// # Safety
    ///
    /// `node` must belong to the graph that the instance was made from, and its operation must be
    /// of the same kind. A launch must have the same kernel, or a variant of that kernel.
    pub(in crate::stream) unsafe fn update_node(
        &self,
        instance: &mut Owned<V, V::Instance>,
        node: Handle<V::Node>,
        operation: Operation<'_, V>,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the node belongs to the instance's graph and keeps its
        // kernel, and the instance is borrowed exclusively.
        self.as_node(operation, |parameters| unsafe {
            self.vendor.update_node(instance.raw(), node.0, parameters)
        })
    }

    /// # Safety
    ///
    /// As for [`start`](Self::start), for the operation that each node has now.
    pub(in crate::stream) unsafe fn launch(
        &self,
        stream: &Stream<V>,
        instance: &mut Owned<V, V::Instance>,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the graph's operations are sound and stay valid.
        unsafe { invoke!(self.launch_instance(instance.raw(), stream.raw())) }
    }

    /// Calls `call` with the parameters of a kernel node that performs `operation`.
    fn as_node(
        &self,
        operation: Operation<'_, V>,
        call: impl FnOnce(&V::NodeParameters) -> Result<()>,
    ) -> Result<()> {
        self.as_launch(operation, |launch| call(&V::node_parameters(&launch)))
    }
}
