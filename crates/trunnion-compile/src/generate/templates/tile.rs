//! Tiles in local memory, and how a product's operands are copied into them.

use crate::generate::buffer::Buffer;
use crate::generate::evaluate::Context;
use crate::generate::graph::{NodeId, Op};
use crate::generate::index::{Index, ravel};
use crate::generate::kernel::{Bound, Kernel, Memory, Type, Value};

/// On a GPU, this many adjacent rows go to adjacent threads when vectors lie down the columns. That
/// fills a memory sector, and keeps the transposing stores in distinct banks.
const ADJACENT_ROWS: i64 = 8;
/// The most vectors of a row that a CPU copies without a loop, which makes their offsets constants.
const MAX_UNROLLED_RUNS: i64 = 32;

/// The bytes that span all banks of a GPU's shared memory.
pub const LINE_BYTES: i64 = 128;
/// The lines after which a swizzle repeats, and the chunks that it cuts each line into.
pub const SWIZZLED_LINES: i64 = 8;

/// A matrix in local memory.
#[derive(Clone)]
pub struct Tile {
    pub memory: Memory,
    pub offset: Index,
    /// The distances between rows, and between columns.
    pub strides: [i64; 2],
    /// Whether each chunk of 16 bytes is at its position XOR the number of its row, or of its
    /// column in column-major order. That spreads the rows over the banks without padding.
    pub is_swizzled: bool,
}

/// How a matrix is cut into vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vectors {
    /// 0 if the lanes are in consecutive rows, and 1 if they are in consecutive columns.
    pub axis: usize,
    pub lanes: i64,
}

impl Tile {
    /// A new tile whose elements along `axis` are adjacent. `padding` spreads the lines over the
    /// memory's banks or the cache's sets.
    pub fn new(k: &mut Kernel, element: Type, shape: [i64; 2], axis: usize, padding: i64) -> Self {
        let pitch = shape[axis] + padding;
        Self::with_pitch(&k.local(element, pitch * shape[1 - axis]), pitch, axis)
    }

    /// A tile at the start of `memory`, whose lines along `axis` are `pitch` apart.
    pub fn with_pitch(memory: &Memory, pitch: i64, axis: usize) -> Self {
        let strides = if axis == 1 { [pitch, 1] } else { [1, pitch] };
        Self { memory: memory.clone(), offset: 0.into(), strides, is_swizzled: false }
    }

    /// The tile of the same form that is `distance` elements further on.
    pub fn shifted(&self, distance: &Index) -> Self {
        Self { offset: &self.offset + distance, ..self.clone() }
    }

    pub fn is_column_major(&self) -> bool {
        self.strides[1] != 1
    }

    pub fn address(&self, k: &mut Kernel, row: &Index, column: &Index) -> Index {
        let plain = &self.offset + row * self.strides[0] + column * self.strides[1];
        if !self.is_swizzled {
            return plain;
        }
        let (line, position) = if self.is_column_major() { (column, row) } else { (row, column) };
        let chunk_length = LINE_BYTES / SWIZZLED_LINES / self.memory.element.bytes();
        let chunk = position.expanded().div_rem(&chunk_length.into()).0;
        let [line, chunk] = [line.expanded(), chunk].map(|it| it.div_rem(&SWIZZLED_LINES.into()).1);
        let operands = [k.index(&line), k.index(&chunk)];
        let swizzled = k.compute("xori", &operands);
        plain + (k.variable(swizzled, &SWIZZLED_LINES.into()) - chunk) * chunk_length
    }

    pub fn load(&self, k: &mut Kernel, row: &Index, column: &Index) -> Value {
        self.load_if(k, row, column, &[])
    }

    pub fn load_if(&self, k: &mut Kernel, row: &Index, column: &Index, guard: &[Bound]) -> Value {
        let address = self.address(k, row, column);
        k.load(&self.memory, &address, guard)
    }

    /// Loads from this tile in the cluster's workgroup `peer`.
    pub fn load_from_peer(
        &self,
        k: &mut Kernel,
        peer: i64,
        [row, column]: [&Index; 2],
        guard: &[Bound],
    ) -> Value {
        let address = self.address(k, row, column);
        k.load_from_peer(peer, &self.memory, &address, guard)
    }

    pub fn store(&self, k: &mut Kernel, row: &Index, column: &Index, value: Value) {
        self.store_if(k, row, column, &[], value);
    }

    pub fn store_if(
        &self,
        k: &mut Kernel,
        row: &Index,
        column: &Index,
        guard: &[Bound],
        value: Value,
    ) {
        let address = self.address(k, row, column);
        k.store(&self.memory, &address, guard, value);
    }
}

impl Vectors {
    /// The way of cutting a matrix of `shape` for which `access` is cheapest. `access` gets the
    /// position of a typical vector.
    pub fn cheapest(
        k: &Kernel,
        shape: [&Index; 2],
        lanes: i64,
        access: &dyn Fn(&mut Kernel, [Index; 2]),
    ) -> Self {
        let [down, across] = [0, 1].map(|axis| {
            k.probe(|k| {
                let position = [0, 1].map(|own| {
                    let lanes = if own == axis { lanes } else { 1 };
                    let unknown = k.emit(Type::I32, 1, "unknown");
                    k.variable(unknown, &shape[own].div_ceil(lanes)) * lanes + Index::lane(lanes)
                });
                access(k, position);
            })
        });
        let axis = usize::from(across <= down + lanes as f64 || shape[0].estimate() < lanes / 2);
        Self { axis, lanes: if [down, across][axis].is_finite() { lanes } else { 1 } }
    }

    /// How many vectors each thread of a GPU's workgroup takes from a tile.
    pub fn steps(self, k: &Kernel, shape: [i64; 2]) -> i64 {
        divide_up(shape[0] * shape[1] / self.lanes, k.threads)
    }

    /// The position of a GPU thread's vector in one step, and whether it is inside the tile.
    /// `is_column_major` says how the tile in shared memory is arranged.
    pub fn position(
        self,
        k: &mut Kernel,
        shape: [i64; 2],
        step: &Index,
        is_column_major: bool,
    ) -> ([Index; 2], Vec<Bound>) {
        if is_column_major {
            let transposed = Self { axis: 1 - self.axis, ..self };
            let ([column, row], guard) = transposed.position(k, [shape[1], shape[0]], step, false);
            return ([row, column], guard);
        }
        let number = step * k.threads + k.thread();
        let guard = Bound::add(&[], &number, &(shape[0] * shape[1] / self.lanes).into());
        let lane = Index::lane(self.lanes);
        if self.axis == 1 {
            let (row, vector) = number.div_rem(&(shape[1] / self.lanes).into());
            return ([row, vector * self.lanes + lane], guard);
        }
        let adjacent = (ADJACENT_ROWS / self.lanes).max(1);
        let (rest, near) = number.div_rem(&adjacent.into());
        let (far, column) = rest.div_rem(&shape[1].into());
        ([(far * adjacent + near) * self.lanes + lane, column], guard)
    }

    /// A CPU's loops over the vectors that cover `counts` rows and columns.
    pub fn for_each(
        self,
        k: &mut Kernel,
        counts: [&Index; 2],
        mut body: impl FnMut(&mut Kernel, [Index; 2]),
    ) {
        k.for_each(counts[1 - self.axis], |k, line| {
            k.for_each(&counts[self.axis].div_ceil(self.lanes), |k, vector| {
                let mut position = [line.clone(), line.clone()];
                position[self.axis] = vector * self.lanes + Index::lane(self.lanes);
                body(k, position);
            });
        });
    }
}

/// One matrix of a node with the shape `[batch, rows, depth]`.
pub struct Operand<'g> {
    pub context: Context<'g>,
    pub node: NodeId,
    /// The node's elements in row-major order, if it is a constant that was packed so.
    packed: Option<Buffer>,
    pub batch: Index,
    pub vectors: Vectors,
}

impl<'g> Operand<'g> {
    pub fn new(k: &Kernel, context: Context<'g>, node: NodeId, batch: &Index, lanes: i64) -> Self {
        Self::with_buffer(k, context, node, None, batch, lanes)
    }

    pub fn with_buffer(
        k: &Kernel,
        context: Context<'g>,
        node: NodeId,
        packed: Option<Buffer>,
        batch: &Index,
        lanes: i64,
    ) -> Self {
        let mut operand = Self {
            context,
            node,
            packed,
            batch: batch.clone(),
            vectors: Vectors { axis: 1, lanes },
        };
        let shape = &context.graph[node].shape;
        let element = context.graph[node].element;
        operand.vectors = Vectors::cheapest(k, [&shape[1], &shape[2]], lanes, &|k, position| {
            operand.element(k, position, &[], element);
        });
        operand
    }

    /// The element at a row and a depth, as `element`. It is zero outside the matrix.
    pub fn element(
        &self,
        k: &mut Kernel,
        position: [Index; 2],
        guard: &[Bound],
        element: Type,
    ) -> Value {
        let shape = &self.context.graph[self.node].shape;
        let [row, depth] = position;
        let with_row = Bound::add(guard, &row, &shape[1]);
        let inside = Bound::add(&with_row, &depth, &shape[2]);
        let index = [self.batch.clone(), row, depth];
        let value = match &self.packed {
            Some(buffer) => {
                let memory = k.input(buffer);
                k.load(&memory, &ravel(&index, shape), &inside)
            }
            None => self.context.evaluate(k, self.node, &index, &inside, &[]),
        };
        let value = k.convert(value, element);
        k.or_constant(&inside[guard.len()..], value, 0)
    }

    /// Starts to load a GPU thread's share of the tile of `shape` that starts at `origin`. Returns
    /// the vectors that do not go straight to shared memory. Unless `is_needed` holds, no buffer is
    /// accessed.
    pub fn fetch(
        &self,
        k: &mut Kernel,
        tile: &Tile,
        shape: [i64; 2],
        origin: [&Index; 2],
        is_needed: &[Bound],
    ) -> Vec<Option<Value>> {
        let steps = self.vectors.steps(k, shape);
        let fetch = |step: i64| {
            let ([row, depth], guard) =
                self.vectors.position(k, shape, &step.into(), tile.is_column_major());
            let position = [origin[0] + &row, origin[1] + &depth];
            let value =
                self.element(k, position, &[&guard, is_needed].concat(), tile.memory.element);
            let address = tile.address(k, &row, &depth);
            (!k.copy_async(&tile.memory, &address, &guard, value)).then_some(value)
        };
        (0..steps).map(fetch).collect()
    }

    /// Stores what [`fetch`](Self::fetch) returned in the tile.
    pub fn commit(&self, k: &mut Kernel, tile: &Tile, shape: [i64; 2], values: &[Option<Value>]) {
        for (step, value) in (0..).zip(values).filter_map(|(step, value)| Some((step, (*value)?))) {
            let ([row, depth], guard) =
                self.vectors.position(k, shape, &step.into(), tile.is_column_major());
            tile.store_if(k, &row, &depth, &guard, value);
        }
    }

    /// Copies `counts` rows and depths from `origin` on into a CPU's tile. Along the vectors, the
    /// count is rounded up to whole vectors.
    pub fn copy(&self, k: &mut Kernel, tile: &Tile, counts: [&Index; 2], origin: [&Index; 2]) {
        self.vectors.for_each(k, counts, |k, [row, depth]| {
            let value =
                self.element(k, [origin[0] + &row, origin[1] + &depth], &[], tile.memory.element);
            tile.store(k, &row, &depth, value);
        });
    }

    /// Whole vectors cannot be loaded across the gaps in a convolution's window. Returns the
    /// length, at most `limit`, of the runs between those gaps, if a CPU copies quicker by runs.
    pub fn run_length(&self, k: &Kernel, limit: i64) -> Option<i64> {
        let node = &self.context.graph[self.node];
        let depth = node.shape[2].known().filter(|_| self.vectors.lanes > 1)?;
        let cost = |run: Option<i64>| {
            k.probe(|k| {
                let tile =
                    Tile::new(k, node.element, [1, 1], run.map_or(self.vectors.axis, |_| 1), 0);
                let counts = [&node.shape[1], &depth.into()];
                match run {
                    Some(run) => self.copy_runs(k, &tile, run, counts, [&0.into(); 2]),
                    None => self.copy(k, &tile, counts, [&0.into(); 2]),
                }
            })
        };
        let runs = self.run_candidates(depth).into_iter().filter(|&run| (2..=limit).contains(&run));
        let (least, run) =
            runs.map(|run| (cost(Some(run)), run)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (least < 0.5 * cost(None)).then_some(run)
    }

    /// The sizes of the innermost axes that the depth merges.
    fn run_candidates(&self, depth: i64) -> Vec<i64> {
        let graph = self.context.graph;
        let Op::Reshape { source, .. } = graph[self.node].op else { return Vec::new() };
        let sizes = graph[source].shape.iter().rev().map_while(Index::known);
        let products = sizes.scan(1, |product: &mut i64, size| {
            *product = product.saturating_mul(size);
            Some(*product)
        });
        products.take_while(|&product| product < depth).collect()
    }

    /// Like [`copy`](Self::copy), for a depth and an origin that are multiples of `run`. Each row
    /// ends with a vector of zeros.
    pub fn copy_runs(
        &self,
        k: &mut Kernel,
        tile: &Tile,
        run: i64,
        counts: [&Index; 2],
        origin: [&Index; 2],
    ) {
        let lanes = self.vectors.lanes.min(run.cast_unsigned().next_power_of_two().cast_signed());
        let runs = counts[1].div_ceil(run);
        k.for_each(counts[0], |k, row| {
            k.repeat(&runs, MAX_UNROLLED_RUNS / divide_up(run, lanes), &[], &mut |k, number, _| {
                // The lanes past a run's end are overwritten by the next run.
                for offset in (0..run).step_by(lanes as usize).map(|it| Index::lane(lanes) + it) {
                    let guard = Bound::add(&[], &offset, &run.into());
                    let start = (origin[1] + &number * run)
                        .bounded(&(&self.context.graph[self.node].shape[2] - (run - 1)));
                    let position = [origin[0] + &row, start + offset.bounded(&run.into())];
                    let value = self.element(k, position, &guard, tile.memory.element);
                    tile.store(k, &row, &(&number * run + offset), value);
                }
                Vec::new()
            });
            let zeros = k.zeros(tile.memory.element, self.vectors.lanes);
            tile.store(k, &row, &(counts[1] + Index::lane(self.vectors.lanes)), zeros);
        });
    }
}

pub fn divide_up(value: i64, divisor: i64) -> i64 {
    (value + divisor - 1) / divisor
}

pub fn round_up(value: i64, multiple: i64) -> i64 {
    divide_up(value, multiple) * multiple
}

/// The length of the blocks that cut `size` most evenly, a multiple of `unit`.
pub fn even_block(size: &Index, most: i64, unit: i64) -> i64 {
    let even =
        size.known().map(|size| size.max(1)).map(|size| divide_up(size, divide_up(size, most)));
    round_up(even.unwrap_or(most), unit)
}
