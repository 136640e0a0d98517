//! Elementwise work, and reductions along rows: softmax, norms, pools and matrix-vector products.
//!
//! A team of threads takes one row, or one vector of rows. It computes the row's reductions in
//! turn, and then the row's elements. Without reductions, each element is a row. The axis along
//! which vectors lie is found by generating each candidate and comparing their costs.

use super::{Generated, Request, Variant, linear_grid};
use crate::generate::buffer::{Buffer, Packing};
use crate::generate::evaluate::Context;
use crate::generate::graph::{NodeId, Op};
use crate::generate::index::{Index, ravel, select, substitute_all, unravel};
use crate::generate::kernel::{Bound, IMPOSSIBLE, Interface, Kernel, Team, Value, WARP_SIZE};
use crate::generate::machine::{Gpu, Machine};
use crate::generate::schedule::Loops;

/// About how many vectors a CPU's workgroup processes.
const CPU_WORKGROUP_VECTORS: i64 = 1024;
const GPU_WORKGROUP_THREADS: i64 = 128;
/// With fewer threads on each multiprocessor, a GPU's time is that of one thread.
const BUSY_THREADS: i64 = 256;
/// The most taps of a window that are unrolled, which makes their offsets constants.
const MAX_UNROLLED_WINDOW: i64 = 49;

/// What the kernel computes.
struct Task<'t> {
    context: Context<'t>,
    shape: Vec<Index>,
    buffer: Buffer,
    reductions: &'t [(NodeId, Vec<Index>)],
    element: &'t dyn Fn(&mut Kernel, &[Index], &[Bound], &[(NodeId, Value)]) -> Value,
}

/// How the work is divided.
#[derive(Clone)]
struct Plan {
    /// The row axes that are not in vectors.
    outer: Vec<usize>,
    /// The row axes that are merged and cut into vectors. If there are none, vectors lie along the
    /// columns and the reductions.
    inner: Vec<usize>,
    columns: Vec<usize>,
    lanes: i64,
    layout: Vec<usize>,
}

pub fn generate(request: Request<'_>, root: NodeId, loops: &Loops) -> Generated {
    let context = request.context;
    let shape = context.graph[root].shape.clone();
    let element = |k: &mut Kernel, index: &[Index], guard: &[Bound], sums: &[(NodeId, Value)]| {
        context.evaluate(k, root, index, guard, sums)
    };
    let is_row = |axis: &usize| loops.rows.as_ref().is_none_or(|rows| rows.contains(axis));
    let (rows, columns) = (0..shape.len()).filter(|&axis| !shape[axis].is(1)).partition(is_row);
    let buffer = context.buffer_of(root);
    Task { context, shape, buffer, reductions: &loops.reductions, element: &element }
        .best(request, rows, columns)
}

/// The kernel that packs a constant when the module is loaded.
pub fn pack(request: Request<'_>, packing: &Packing, buffer: &Buffer) -> Generated {
    let context = request.context;
    let element = |k: &mut Kernel, index: &[Index], guard: &[Bound], _: &[(NodeId, Value)]| {
        let source = substitute_all(&packing.index, index);
        let bounds = source.iter().zip(&context.graph[packing.node].shape);
        let inner = bounds.fold(guard.to_vec(), |guard, (i, size)| Bound::add(&guard, i, size));
        let value = context.evaluate(k, packing.node, &source, &inner, &[]);
        let value = k.convert(value, buffer.element);
        k.or_constant(&inner[guard.len()..], value, 0)
    };
    let shape = packing.shape.clone();
    let rows = (0..shape.len()).filter(|&axis| !shape[axis].is(1)).collect();
    let task = Task { context, shape, buffer: buffer.clone(), reductions: &[], element: &element };
    Generated { name: "pack", ..task.best(request, rows, Vec::new()) }
}

impl Task<'_> {
    fn extent(&self, axes: &[usize]) -> Index {
        Index::product(&select(&self.shape, axes))
    }

    /// The candidates, with the preferred ones first.
    fn plans(&self, request: Request<'_>, rows: Vec<usize>, columns: Vec<usize>) -> Vec<Plan> {
        let lanes = self.context.graph.machine.lanes(self.buffer.element);
        let plan = |outer: &[usize], inner: &[usize], lanes| {
            let last = if inner.is_empty() { &columns[..] } else { &inner[inner.len() - 1..] };
            let mut layout: Vec<_> = (0..self.shape.len()).collect();
            layout.sort_by_key(|axis| !request.is_row_major && last.contains(axis));
            Plan {
                outer: outer.into(),
                inner: inner.into(),
                columns: columns.clone(),
                lanes,
                layout,
            }
        };
        let mut plans = Vec::new();
        if !self.reductions.is_empty() {
            plans.push(plan(&rows, &[], lanes));
        }
        for position in (0..rows.len()).rev() {
            let mut order = rows.clone();
            order[position..].rotate_left(1);
            plans.extend(
                (0..order.len()).map(|split| plan(&order[..split], &order[split..], lanes)),
            );
        }
        // A loop whose length depends on the element cannot be vectorized.
        plans.push(plan(&rows, &[], 1));
        plans
    }

    fn best(&self, request: Request<'_>, rows: Vec<usize>, columns: Vec<usize>) -> Generated {
        let mut best: Option<(f64, Variant, Vec<usize>)> = None;
        for plan in self.plans(request, rows, columns) {
            if plan.lanes == 1 && best.as_ref().is_some_and(|best| best.0.is_finite()) {
                break;
            }
            let mut kernel = request.kernel(Interface::default());
            let (workgroups, cost) = match kernel.machine {
                Machine::Cpu(_) => self.emit_for_cpu(&mut kernel, &plan),
                Machine::Gpu(gpu) => self.emit_for_gpu(&mut kernel, gpu, &plan),
            };
            if best.as_ref().is_none_or(|best| !best.0.is_finite() || cost < 0.9 * best.0) {
                let variant = Variant { kernel, grid: linear_grid(workgroups), max_size: i64::MAX };
                best = Some((cost, variant, plan.layout));
            }
        }
        let (variants, layout) =
            best.map(|(_, variant, layout)| (vec![variant], layout)).unwrap_or_default();
        let name = if self.reductions.is_empty() { "elementwise" } else { "reduction" };
        Generated { name, variants, size: 0.into(), layout }
    }

    fn terms_of(&self, reduction: NodeId) -> (NodeId, Index) {
        let graph = self.context.graph;
        let terms = graph[reduction].op.sources()[0];
        (terms, graph[terms].shape[graph[reduction].shape.len()].clone())
    }

    /// The steps that one thread would need for a row's longest loop.
    fn steps_per_row(&self, plan: &Plan) -> i64 {
        let lengths = self.reductions.iter().map(|(reduction, _)| self.terms_of(*reduction).1);
        let longest = lengths.chain([self.extent(&plan.columns)]).map(|it| it.estimate()).max();
        let lanes = if plan.inner.is_empty() { plan.lanes } else { 1 };
        (longest.unwrap_or(1) + lanes - 1) / lanes
    }

    /// Returns the count of workgroups, and the cost of all of them.
    fn emit_for_cpu(&self, k: &mut Kernel, plan: &Plan) -> (Index, f64) {
        let outer = self.extent(&plan.outer);
        let vectors = self.extent(&plan.inner).div_ceil(plan.lanes);
        let budget =
            (CPU_WORKGROUP_VECTORS / self.steps_per_row(plan) / (1 + self.reductions.len() as i64))
                .max(1);
        let chunk = vectors.known().map_or(budget, |count| count.clamp(1, budget));
        let rows_per_group = (budget / vectors.estimate()).max(1);
        let chunks = vectors.div_ceil(chunk);
        let workgroups = outer.div_ceil(rows_per_group) * &chunks;
        let (row_group, chunk_number) = k.workgroup(0, &workgroups).div_rem(&chunks);
        let first_row = row_group * rows_per_group;
        let first_vector = chunk_number * chunk;
        let row_count = k.valid_part(&first_row, rows_per_group, &outer);
        let vector_count = k.valid_part(&first_vector, chunk, &vectors);
        let team = k.teams(1, true);
        k.for_each(&row_count, |k, row| {
            k.for_each(&vector_count, |k, vector| {
                let vector = (&first_vector + vector).bounded(&vectors);
                self.emit_row(k, plan, &team, &(&first_row + &row), &vector, &[]);
            });
        });
        let items = (&outer * &vectors).estimate() as f64;
        (workgroups, k.cost / (row_count.estimate() * vector_count.estimate()) as f64 * items)
    }

    fn emit_for_gpu(&self, k: &mut Kernel, gpu: Gpu, plan: &Plan) -> (Index, f64) {
        let vectors = self.extent(&plan.inner).div_ceil(plan.lanes);
        let items = self.extent(&plan.outer) * &vectors;
        let busy = BUSY_THREADS * gpu.multiprocessors;
        let steps = self.steps_per_row(plan);
        let is_contiguous = plan.inner.is_empty();
        // Adjacent threads should read adjacent memory: a warp along a row, or eight across rows.
        let (mut size, max_size) = if is_contiguous {
            (
                steps.cast_unsigned().next_power_of_two().cast_signed().min(WARP_SIZE),
                gpu.max_threads,
            )
        } else {
            (1, gpu.max_threads / 8)
        };
        let min_steps =
            if is_contiguous { 4 } else { MAX_UNROLLED_WINDOW.min(steps).max(8) / 2 + 1 };
        while size < max_size && items.estimate() * size < busy && steps / size >= 2 * min_steps {
            size *= 2;
        }
        k.threads = GPU_WORKGROUP_THREADS
            .max(if is_contiguous { size } else { 8 * size })
            .min(gpu.max_threads);
        let per_group = k.threads / size;
        let workgroups = items.div_ceil(per_group);
        let team = k.teams(size, is_contiguous);
        k.require_indexable(&items);
        // A thread past the end repeats the last item, so that it takes part in every barrier.
        let own = k.workgroup(0, &workgroups) * per_group + &team.slot;
        let is_real = Bound::add(&[], &own, &items);
        let (outer, vector) = k.min(&own, &(&items - 1)).div_rem(&vectors);
        self.emit_row(k, plan, &team, &outer, &vector, &is_real);
        let cost = k.cost * (workgroups.estimate() * k.threads).max(busy) as f64;
        (workgroups, if k.local_bytes > gpu.shared_bytes { IMPOSSIBLE } else { cost })
    }

    /// Computes one row or one vector of rows, and stores it where `is_real` holds.
    fn emit_row(
        &self,
        k: &mut Kernel,
        plan: &Plan,
        team: &Team,
        outer: &Index,
        vector: &Index,
        is_real: &[Bound],
    ) {
        let (row_lanes, column_lanes) =
            if plan.inner.is_empty() { (1, plan.lanes) } else { (plan.lanes, 1) };
        let place = |index: &mut [Index], axes: &[usize], position: &Index| {
            for (&axis, coordinate) in
                axes.iter().zip(unravel(position, &select(&self.shape, axes)))
            {
                index[axis] = coordinate;
            }
        };
        let mut index = vec![Index::from(0); self.shape.len()];
        let inner = vector * row_lanes + Index::lane(row_lanes);
        place(&mut index, &plan.outer, outer);
        place(&mut index, &plan.inner, &inner);
        let guard = Bound::add(&[], &inner, &self.extent(&plan.inner));

        let mut sums = Vec::new();
        for (reduction, pattern) in self.reductions {
            let sum = self.emit_reduction(
                k,
                plan,
                team,
                *reduction,
                &substitute_all(pattern, &index),
                &guard,
                &sums,
            );
            sums.push((*reduction, sum));
        }
        let output = k.output(&self.buffer);
        k.sweep(
            team,
            &self.extent(&plan.columns),
            if plan.columns.is_empty() { 1 } else { column_lanes },
            &[],
            &mut |k, column, is_column, _| {
                place(&mut index, &plan.columns, &column);
                let guard = [&guard, is_column].concat();
                let value = (self.element)(k, &index, &guard, &sums);
                let address =
                    ravel(&select(&index, &plan.layout), &select(&self.shape, &plan.layout));
                k.store(&output, &address, &[&guard, is_real].concat(), value);
                Vec::new()
            },
        );
    }

    #[allow(clippy::too_many_arguments, reason = "these are all the state of the row")]
    fn emit_reduction(
        &self,
        k: &mut Kernel,
        plan: &Plan,
        team: &Team,
        reduction: NodeId,
        index: &[Index],
        guard: &[Bound],
        earlier: &[(NodeId, Value)],
    ) -> Value {
        let node = &self.context.graph[reduction];
        let Op::Reduce { reducer, .. } = node.op else {
            unreachable!("the schedule lists only reductions")
        };
        let (terms, length) = self.terms_of(reduction);
        let combine = |k: &mut Kernel, a, b| k.apply(reducer.operator, &[a, b], node.element);
        let is_along_rows = !plan.inner.is_empty();
        let identity = k.constant(node.element, reducer.identity);
        let initial = [k.splat(identity, plan.lanes)];
        let mut step = |k: &mut Kernel, position: Index, is_valid: &[Bound], sum: &[Value]| {
            let index = [index, &[position]].concat();
            let term =
                self.context.evaluate(k, terms, &index, &[guard, is_valid].concat(), earlier);
            let term = k.or_constant(is_valid, term, reducer.identity);
            vec![combine(k, term, sum[0])]
        };
        let mut sum = if is_along_rows && team.size == 1 {
            k.repeat(&length, MAX_UNROLLED_WINDOW, &initial, &mut |k, position, sum| {
                step(k, position, &[], sum)
            })[0]
        } else {
            k.sweep(team, &length, if is_along_rows { 1 } else { plan.lanes }, &initial, &mut step)
                [0]
        };
        if !is_along_rows {
            sum = k.reduce_lanes(sum, &combine);
        }
        k.reduce_team(team, sum, &combine)
    }
}
