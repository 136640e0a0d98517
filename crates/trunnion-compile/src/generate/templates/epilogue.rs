//! Applies the fused elementwise work to a product's sums, and stores the results.

use super::Request;
use super::tile::Vectors;
use crate::generate::buffer::Buffer;
use crate::generate::graph::{Node, NodeId};
use crate::generate::index::{Index, substitute_all};
use crate::generate::kernel::{Bound, Kernel, Value};
use crate::generate::schedule::Epilogue;

/// The axis of a product's columns.
const COLUMNS: usize = 2;

pub struct Output<'g> {
    pub request: Request<'g>,
    /// The position among the kernel's outputs.
    number: usize,
    root: NodeId,
    epilogue: &'g Epilogue,
    pub layout: Vec<usize>,
}

impl<'g> Output<'g> {
    pub fn new(request: Request<'g>, number: usize, root: NodeId, epilogue: &'g Epilogue) -> Self {
        // With the product's columns innermost, a convolution's result has its channels last.
        let mut layout: Vec<_> = (0..epilogue.placement.len()).collect();
        layout.sort_by_key(|&axis| {
            !request.row_major.contains(&root)
                && epilogue.placement[axis].axes().is_some_and(|it| it.contains(&COLUMNS))
        });
        Self { request, number, root, epilogue, layout }
    }

    /// The product or the attention, whose shape is `[batch, rows, columns]`.
    pub fn core(&self) -> &'g Node {
        &self.request.context.graph[self.epilogue.core]
    }

    pub fn core_id(&self) -> NodeId {
        self.epilogue.core
    }

    /// The left and the right side, if the core is a product.
    pub fn sides(&self) -> [NodeId; 2] {
        let sources = self.core().op.sources();
        [sources[0], sources[1]]
    }

    /// How to cut the results into vectors.
    pub fn vectors(&self, k: &Kernel, batch: &Index) -> Vectors {
        let core = self.core();
        let lanes = k.machine.lanes(core.element);
        Vectors::cheapest(k, [&core.shape[1], &core.shape[2]], lanes, &|k, position| {
            let unknown = k.emit(core.element, 1, "unknown");
            let sum = k.splat(unknown, lanes);
            self.store(k, batch, position, &[], sum);
        })
    }

    /// Stores the result for the sum at a row and a column, unless those are outside the product.
    pub fn store(
        &self,
        k: &mut Kernel,
        batch: &Index,
        position: [Index; 2],
        guard: &[Bound],
        sum: Value,
    ) {
        let context = self.request.context;
        let shape = &self.core().shape;
        shape.iter().for_each(|size| k.require_indexable(size));
        let [row, column] = position;
        let guard = Bound::add(&Bound::add(guard, &row, &shape[1]), &column, &shape[2]);
        let index = substitute_all(&self.epilogue.placement, &[batch.clone(), row, column]);
        let value = context.evaluate(k, self.root, &index, &guard, &[(self.epilogue.core, sum)]);
        let output = k.output(self.number, &Buffer::of(context.graph, self.root));
        k.store(&output, &context.address(self.root, &self.layout, &index), &guard, value);
    }
}
