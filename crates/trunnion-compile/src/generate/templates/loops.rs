//! Elementwise work, and reductions along rows: softmax, norms, pools and matrix-vector products.
//!
//! A team of threads takes one row, or one vector of rows. It computes the row's reductions in
//! turn, and then the row's elements. Without reductions, each element is a row. The axis along
//! which vectors lie is found by generating each candidate and comparing their costs.

use super::cpu_winograd::transformed_weight;
use super::{Generated, Request, linear_grid};
use crate::generate::buffer::{Buffer, Contents, Packing};
use crate::generate::evaluate::Context;
use crate::generate::graph::{NodeId, Op};
use crate::generate::index::{Index, ravel, select, substitute_all, unravel};
use crate::generate::kernel::{
    Bound, IMPOSSIBLE, Interface, Kernel, MAX_UNROLLED_STEPS, Team, Value, WARP_SIZE,
};
use crate::generate::machine::{Gpu, Machine};
use crate::generate::schedule::Loops;

/// About how many vectors a CPU's workgroup processes.
const CPU_WORKGROUP_VECTORS: i64 = 1024;
/// A CPU keeps this many independent sums of a reduction, which hides the latency of each step.
const CPU_PARTIAL_SUMS: i64 = 4;
const GPU_WORKGROUP_THREADS: i64 = 128;
/// With fewer threads on each multiprocessor, a GPU's time is that of one thread.
const BUSY_THREADS: i64 = 256;
/// The threads that must fit on a multiprocessor, which leaves each enough registers for its loads.
const RESIDENT_THREADS: i64 = 512;
/// With more steps in a row, more threads gain more than adjacent loads do.
const LONG_ROW_STEPS: i64 = 1024;
/// The most taps of a window that are unrolled, which makes their offsets constants.
const MAX_UNROLLED_WINDOW: i64 = 49;

/// The values of a row's reductions.
type Sums<'s> = &'s [(NodeId, Value)];
/// Gets an index, its guard, and the row's sums.
type Element<'e> = Box<dyn Fn(&mut Kernel, &[Index], &[Bound], Sums<'_>) -> Value + 'e>;
/// Gets an element's index, and the guard that says whether its column exists.
type ColumnBody<'f> = &'f mut dyn FnMut(&mut Kernel, &[Index], &[Bound]);

/// One result of the kernel.
struct Task<'t> {
    context: Context<'t>,
    /// The position among the kernel's outputs.
    number: usize,
    shape: Vec<Index>,
    buffer: Buffer,
    is_row_major: bool,
    loops: &'t Loops,
    element: Element<'t>,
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

pub fn generate(request: Request<'_>, roots: &[(NodeId, &Loops)]) -> Generated {
    let context = request.context;
    let task = |(number, &(root, loops))| Task {
        context,
        number,
        shape: context.graph[root].shape.clone(),
        buffer: Buffer::of(context.graph, root),
        is_row_major: request.row_major.contains(&root),
        loops,
        element: Box::new(move |k, index, guard, sums| {
            context.evaluate(k, root, index, guard, sums)
        }),
    };
    let has_reductions = roots.iter().any(|(_, loops)| !loops.reductions.is_empty());
    let name = if has_reductions { "reduction" } else { "elementwise" };
    emit(request, name, &roots.iter().enumerate().map(task).collect::<Vec<_>>())
}

/// The kernel that packs a constant when the module is loaded.
pub fn pack(request: Request<'_>, packing: &Packing, buffer: &Buffer) -> Generated {
    let context = request.context;
    let element = |k: &mut Kernel, index: &[Index], guard: &[Bound], _: &[(NodeId, Value)]| {
        let source = substitute_all(&packing.index, index);
        if matches!(buffer.contents, Contents::Winograd(_)) {
            return transformed_weight(k, context, packing, &source, guard);
        }
        let bounds = source.iter().zip(&context.graph[packing.node].shape);
        let inner = bounds.fold(guard.to_vec(), |guard, (i, size)| Bound::add(&guard, i, size));
        let value = context.evaluate(k, packing.node, &source, &inner, &[]);
        let value = k.convert(value, buffer.element);
        k.or_constant(&inner[guard.len()..], value, 0)
    };
    let shape = packing.shape.clone();
    let task = Task {
        context,
        number: 0,
        shape,
        buffer: buffer.clone(),
        is_row_major: true,
        loops: &Loops::default(),
        element: Box::new(element),
    };
    emit(request, "pack", &[task])
}

fn emit(request: Request<'_>, name: &'static str, tasks: &[Task<'_>]) -> Generated {
    let plans: Vec<_> = tasks.iter().map(|task| task.best_plan(request)).collect();
    let planned = || tasks.iter().zip(&plans);
    let variants = request.variants(vec![((), i64::MAX)], |k, ()| {
        let workgroups = match k.machine {
            Machine::Cpu(_) => tasks[0].emit_for_cpu(k, &plans[0]).0,
            Machine::Gpu(gpu) => {
                k.threads =
                    planned().map(|(task, plan)| task.threads(gpu, plan)).max().unwrap_or(1);
                k.resident_workgroups = (RESIDENT_THREADS / k.threads).max(1);
                let counts: Vec<_> =
                    planned().map(|(task, plan)| task.workgroups(k, gpu, plan)).collect();
                k.side_by_side(&counts, |k, number, workgroup| {
                    tasks[number].emit_for_gpu(k, gpu, &plans[number], &workgroup)
                })
            }
        };
        linear_grid(k, request.context, workgroups)
    });
    Generated {
        name,
        variants,
        size: 0.into(),
        layouts: plans.iter().map(|plan| plan.layout.clone()).collect(),
    }
}

impl Task<'_> {
    fn extent(&self, axes: &[usize]) -> Index {
        Index::product(&select(&self.shape, axes))
    }

    /// The candidates, with the preferred ones first.
    fn plans(&self) -> Vec<Plan> {
        let is_row = |axis: &usize| self.loops.rows.as_ref().is_none_or(|rows| rows.contains(axis));
        let (rows, columns): (Vec<_>, Vec<_>) =
            (0..self.shape.len()).filter(|&axis| !self.shape[axis].is(1)).partition(is_row);
        let lanes = self.context.graph.machine.lanes(self.buffer.element);
        let plan = |outer: &[usize], inner: &[usize], lanes| {
            let last = if inner.is_empty() { &columns[..] } else { &inner[inner.len() - 1..] };
            let mut layout: Vec<_> = (0..self.shape.len()).collect();
            layout.sort_by_key(|axis| !self.is_row_major && last.contains(axis));
            Plan {
                outer: outer.into(),
                inner: inner.into(),
                columns: columns.clone(),
                lanes,
                layout,
            }
        };
        let mut plans = Vec::new();
        if !self.loops.reductions.is_empty() {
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

    fn best_plan(&self, request: Request<'_>) -> Plan {
        let mut plans = self.plans();
        let mut best = (IMPOSSIBLE, plans.remove(plans.len() - 1));
        for plan in plans {
            let k = &mut request.kernel(Interface::default());
            let cost = match k.machine {
                Machine::Cpu(_) => self.emit_for_cpu(k, &plan).1,
                Machine::Gpu(gpu) => {
                    k.threads = self.threads(gpu, &plan);
                    let workgroups = self.workgroups(k, gpu, &plan);
                    k.side_by_side(std::slice::from_ref(&workgroups), |k, _, own| {
                        self.emit_for_gpu(k, gpu, &plan, &own)
                    });
                    k.cost
                        * (workgroups.estimate() * k.threads)
                            .max(BUSY_THREADS * gpu.multiprocessors)
                            as f64
                }
            };
            if cost < 0.9 * best.0 {
                best = (cost, plan);
            }
        }
        best.1
    }

    fn terms_of(&self, reduction: NodeId) -> (NodeId, Index) {
        let graph = self.context.graph;
        let terms = graph[reduction].op.sources()[0];
        (terms, graph[terms].shape[graph[reduction].shape.len()].clone())
    }

    /// The steps that one thread would need for a row's longest loop.
    fn steps_per_row(&self, plan: &Plan) -> i64 {
        let lengths =
            self.loops.reductions.iter().map(|(reduction, _)| self.terms_of(*reduction).1);
        let longest = lengths.chain([self.extent(&plan.columns)]).map(|it| it.estimate()).max();
        let lanes = if plan.inner.is_empty() { plan.lanes } else { 1 };
        (longest.unwrap_or(1) + lanes - 1) / lanes
    }

    /// Returns the count of workgroups, and the cost of all of them.
    fn emit_for_cpu(&self, k: &mut Kernel, plan: &Plan) -> (Index, f64) {
        let outer = self.extent(&plan.outer);
        let vectors = self.extent(&plan.inner).div_ceil(plan.lanes);
        let budget = (CPU_WORKGROUP_VECTORS
            / self.steps_per_row(plan)
            / (1 + self.loops.reductions.len() as i64))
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

    /// The rows, or the vectors of rows.
    fn items(&self, plan: &Plan) -> Index {
        self.extent(&plan.outer) * self.extent(&plan.inner).div_ceil(plan.lanes)
    }

    /// The threads of a GPU that share one item.
    fn team_size(&self, gpu: Gpu, plan: &Plan) -> i64 {
        let items = self.items(plan);
        let busy = BUSY_THREADS * gpu.multiprocessors;
        let steps = self.steps_per_row(plan);
        let is_contiguous = plan.inner.is_empty();
        // Adjacent threads should read adjacent memory: a warp along a row, or eight across rows.
        let (mut size, max_size) = if is_contiguous {
            (
                steps.cast_unsigned().next_power_of_two().cast_signed().min(WARP_SIZE),
                gpu.max_threads,
            )
        } else if steps > LONG_ROW_STEPS {
            (1, gpu.max_threads)
        } else {
            (1, gpu.max_threads / 8)
        };
        let min_steps =
            if is_contiguous { 3 } else { MAX_UNROLLED_WINDOW.min(steps).max(8) / 2 + 1 };
        while size < max_size && items.estimate() * size < busy && steps / size >= 2 * min_steps {
            size *= 2;
        }
        size
    }

    fn threads(&self, gpu: Gpu, plan: &Plan) -> i64 {
        let teams = if plan.inner.is_empty() { 1 } else { 8 };
        GPU_WORKGROUP_THREADS.max(teams * self.team_size(gpu, plan)).min(gpu.max_threads)
    }

    fn workgroups(&self, k: &Kernel, gpu: Gpu, plan: &Plan) -> Index {
        self.items(plan).div_ceil(k.threads / self.team_size(gpu, plan))
    }

    fn emit_for_gpu(&self, k: &mut Kernel, gpu: Gpu, plan: &Plan, workgroup: &Index) {
        let items = self.items(plan);
        let team = k.teams(self.team_size(gpu, plan), plan.inner.is_empty());
        k.require_indexable(&items);
        // A thread past the end repeats the last item, so that it takes part in every barrier.
        let own = workgroup * (k.threads / team.size) + &team.slot;
        let is_real = Bound::add(&[], &own, &items);
        let vectors = self.extent(&plan.inner).div_ceil(plan.lanes);
        let (outer, vector) = k.min(&own, &(&items - 1)).div_rem(&vectors);
        self.emit_row(k, plan, &team, &outer, &vector, &is_real);
        if k.local_bytes > gpu.shared_bytes {
            k.cost = IMPOSSIBLE;
        }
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
        let row_lanes = if plan.inner.is_empty() { 1 } else { plan.lanes };
        let mut index = vec![Index::from(0); self.shape.len()];
        let inner = vector * row_lanes + Index::lane(row_lanes);
        self.place(&mut index, &plan.outer, outer);
        self.place(&mut index, &plan.inner, &inner);
        let guard = Bound::add(&[], &inner, &self.extent(&plan.inner));

        if self.loads_ahead(k, plan, team) {
            self.emit_loads(k, plan, team, &index, &guard);
        }
        let mut sums = Vec::new();
        for (reduction, pattern) in &self.loops.reductions {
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
        let output = k.output(self.number, &self.buffer);
        self.for_each_column(k, plan, team, &index, &mut |k, index, is_column| {
            let guard = [&guard, is_column].concat();
            let value = (self.element)(k, index, &guard, &sums);
            let address = ravel(&select(index, &plan.layout), &select(&self.shape, &plan.layout));
            k.store(&output, &address, &[&guard, is_real].concat(), value);
        });
    }

    /// Sets the coordinates along some axes from their merged position.
    fn place(&self, index: &mut [Index], axes: &[usize], position: &Index) {
        for (&axis, coordinate) in axes.iter().zip(unravel(position, &select(&self.shape, axes))) {
            index[axis] = coordinate;
        }
    }

    fn for_each_column(
        &self,
        k: &mut Kernel,
        plan: &Plan,
        team: &Team,
        row: &[Index],
        body: ColumnBody<'_>,
    ) {
        let lanes = if plan.inner.is_empty() && !plan.columns.is_empty() { plan.lanes } else { 1 };
        let mut index = row.to_vec();
        k.sweep(team, &self.extent(&plan.columns), lanes, &[], &mut |k, column, is_column, _| {
            self.place(&mut index, &plan.columns, &column);
            body(k, &index, is_column);
            Vec::new()
        });
    }

    /// Whether a GPU's thread takes so little of a row that all its loads can precede the first
    /// reduction. It then waits for memory once, and not again after each reduction.
    fn loads_ahead(&self, k: &Kernel, plan: &Plan, team: &Team) -> bool {
        let lengths =
            self.loops.reductions.iter().map(|(reduction, _)| self.terms_of(*reduction).1);
        let is_static = lengths.chain([self.extent(&plan.columns)]).all(|it| it.known().is_some());
        k.machine.is_gpu()
            && plan.inner.is_empty()
            && !self.loops.reductions.is_empty()
            && is_static
            && self.steps_per_row(plan) <= team.size * MAX_UNROLLED_STEPS / 2
    }

    /// Evaluates a row with zeros for its reductions. Only the loads are used, by later code.
    fn emit_loads(&self, k: &mut Kernel, plan: &Plan, team: &Team, row: &[Index], guard: &[Bound]) {
        let graph = self.context.graph;
        let zero =
            |&(reduction, _): &(NodeId, _)| (reduction, k.constant(graph[reduction].element, 0));
        let zeros: Vec<_> = self.loops.reductions.iter().map(zero).collect();
        for (reduction, pattern) in &self.loops.reductions {
            let (terms, length) = self.terms_of(*reduction);
            k.sweep(team, &length, plan.lanes, &[], &mut |k, position, is_valid, _| {
                let index = [substitute_all(pattern, row), vec![position]].concat();
                self.context.evaluate(k, terms, &index, &[guard, is_valid].concat(), &zeros);
                Vec::new()
            });
        }
        self.for_each_column(k, plan, team, row, &mut |k, index, is_column| {
            (self.element)(k, index, &[guard, is_column].concat(), &zeros);
        });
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
        let lanes = if is_along_rows { 1 } else { plan.lanes };
        let is_window = is_along_rows
            && team.size == 1
            && length.known().is_some_and(|it| it <= MAX_UNROLLED_WINDOW);
        let block = CPU_PARTIAL_SUMS * lanes;
        let mut sum = if is_window {
            k.repeat(&length, MAX_UNROLLED_WINDOW, &initial, &mut |k, position, sum| {
                step(k, position, &[], sum)
            })[0]
        } else if !k.machine.is_gpu() && length.estimate() >= block {
            let (blocks, rest) = length.div_rem(&block.into());
            let partial = k.repeat(
                &blocks,
                1,
                &[initial[0]; CPU_PARTIAL_SUMS as usize],
                &mut |k, number, sums| {
                    let position = |own: i64| &number * block + own * lanes + Index::lane(lanes);
                    (0..)
                        .zip(sums)
                        .map(|(own, &sum)| step(k, position(own), &[], &[sum])[0])
                        .collect()
                },
            );
            let so_far = [partial[1..].iter().fold(partial[0], |a, &b| combine(k, a, b))];

            k.sweep(team, &rest, lanes, &so_far, &mut |k, position, guard, sum| {
                step(k, &blocks * block + position, guard, sum)
            })[0]
        } else {
            k.sweep(team, &length, lanes, &initial, &mut step)[0]
        };
        if !is_along_rows {
            sum = k.reduce_lanes(sum, &combine);
        }
        k.reduce_team(team, sum, &combine)
    }
}
