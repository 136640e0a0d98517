//! Multiplies tiles on a CPU, with a block of sums in vector registers.

use super::tile::{Operand, Tile, Vectors, divide_up, round_up};
use crate::generate::index::Index;
use crate::generate::kernel::{Kernel, Memory, Type, Value};
use crate::generate::machine::{Cpu, DotProduct};

/// The steps along the depth in one iteration of the innermost loop.
const UNROLL: i64 = 4;
const MAX_ROWS: i64 = 12;
const MAX_VECTORS: i64 = 8;
/// At most this many rows at the end are done one by one, and not as a padded block.
const MAX_SINGLE_ROWS: i64 = 2;
const CACHE_LINE_BYTES: i64 = 64;
/// How far ahead of its loads a panel that is read only once is prefetched.
const PREFETCH_DISTANCE_BYTES: i64 = 4096;
/// With at most this many rows, the time is that of reading the right side. Narrow panels are then
/// as quick as wide ones, and more threads can share them.
const MEMORY_BOUND_ROWS: i64 = 2;

/// The sums that the innermost loop keeps in registers.
#[derive(Clone, Copy)]
pub struct RegisterBlock {
    pub rows: i64,
    vectors: i64,
    pub lanes: i64,
    pub element: Type,
    dot_product: Option<DotProduct>,
}

/// The right side of a product. A *panel* has the columns of one register block.
pub struct Panels {
    pub memory: Memory,
    pub offset: Index,
    pub panel_stride: i64,
    /// The distance between one step along the depth and the next.
    pub step_stride: i64,
    /// If the panels are in a buffer that may not be in the cache, the offset of the panel that is
    /// read after the last of these.
    pub following: Option<Index>,
}

/// One product of tiles, `sums = left * right`.
pub struct Multiplication<'m> {
    pub left: &'m Tile,
    pub right: &'m Panels,
    pub sums: &'m Tile,
    /// The rows, the columns and the depth. Both operands are zero up to the next multiple of
    /// [`RegisterBlock::depth_multiple`], and all tiles have room for whole register blocks.
    pub counts: [&'m Index; 3],
    /// If this condition holds, the product is added to `sums`.
    pub accumulates: Option<Value>,
    /// Whether the rows are often far from a multiple of the block's.
    pub has_few_rows: bool,
}

impl RegisterBlock {
    /// The block that takes the fewest cycles for a product with about these rows and columns.
    pub fn choose(
        cpu: Cpu,
        element: Type,
        dot_product: Option<DotProduct>,
        rows: &Index,
        columns: &Index,
    ) -> Self {
        let lanes = cpu.vector_bytes / element.bytes();
        let is_memory_bound = rows.known().is_some_and(|rows| rows <= MEMORY_BOUND_ROWS);
        let max_vectors =
            if is_memory_bound { 2 * CACHE_LINE_BYTES / cpu.vector_bytes } else { MAX_VECTORS };
        let blocks =
            (1..=max_vectors).flat_map(|vectors| (1..=MAX_ROWS).map(move |rows| (rows, vectors)));
        // Two registers are for factors and products. With fewer, the compiler spills sums.
        let fitting =
            blocks.filter(|(rows, vectors)| rows * vectors + vectors + 2 <= cpu.vector_registers);
        // Dynamic sizes count as large multiples of every block.
        let typical = |size: &Index, unit: i64| size.known().unwrap_or(27_720 * unit);
        let cycles = |&(block_rows, vectors): &(i64, i64)| {
            // Two multiplications and two loads issue in each cycle, and a sum takes four cycles.
            let sums = block_rows * vectors;
            let half_cycles =
                (sums.max(8) * 8).max((block_rows + vectors) * 8) + block_rows + vectors;
            let count = round_up(typical(rows, 1), block_rows) / block_rows
                * (round_up(typical(columns, lanes), vectors * lanes) / (vectors * lanes));
            i128::from(count) * i128::from(half_cycles)
        };
        let (rows, vectors) = fitting.min_by_key(cycles).unwrap_or((1, 1));
        Self { rows, vectors, lanes, element, dot_product }
    }

    pub fn columns(self) -> i64 {
        self.vectors * self.lanes
    }

    /// The depth that one multiplication covers.
    pub fn step(self) -> i64 {
        match self.dot_product {
            None => 1,
            Some(DotProduct::Pairs) => 2,
            Some(DotProduct::Bytes) => 4,
        }
    }

    /// The type that the multiplication takes.
    pub fn operand_type(self) -> Type {
        match self.dot_product {
            None => self.element,
            Some(DotProduct::Pairs) => Type::I16,
            Some(DotProduct::Bytes) => Type::I8,
        }
    }

    pub fn depth_multiple(self) -> i64 {
        UNROLL * self.step()
    }

    /// A tile for `shape` rows and depths of the left side.
    pub fn left_tile(self, k: &mut Kernel, operand: &Operand<'_>, shape: [i64; 2]) -> Tile {
        let Vectors { axis, lanes } = operand.vectors;
        let shape = [
            round_up(round_up(shape[0], self.rows), lanes),
            round_up(shape[1], self.lanes * self.step()),
        ];
        Tile::new(k, self.operand_type(), shape, axis, self.lanes * self.step())
    }

    /// A tile for the sums of `shape` rows and columns.
    pub fn sum_tile(self, k: &mut Kernel, shape: [i64; 2]) -> Tile {
        let shape = [
            round_up(round_up(shape[0], self.rows), self.lanes),
            round_up(shape[1], self.columns()),
        ];
        Tile::new(k, self.element, shape, 1, self.lanes)
    }

    /// Copies `counts` columns and depths of a right side that is not packed, at most `shape`.
    pub fn stage_right(
        self,
        k: &mut Kernel,
        operand: &Operand<'_>,
        shape: [i64; 2],
        counts: [&Index; 2],
        origin: [&Index; 2],
    ) -> Panels {
        let shape =
            [round_up(shape[0], self.columns()), round_up(shape[1], self.lanes.max(UNROLL))];
        let depth = counts[1].div_ceil(UNROLL) * UNROLL;
        let tile = Tile::new(k, self.element, shape, 0, self.lanes);
        if operand.vectors.axis == 0 || operand.vectors.lanes == 1 {
            operand.copy(k, &tile, [counts[0], &depth], origin);
        } else {
            // Whole vectors are loaded along the depth, and then transposed in registers.
            let lanes = self.lanes;
            let strip = Tile::new(k, self.element, [lanes, shape[1]], 1, lanes);
            k.for_each(&counts[0].div_ceil(lanes), |k, block| {
                let first = block * lanes;
                operand.copy(
                    k,
                    &strip,
                    [&lanes.into(), &depth],
                    [&(origin[0] + &first), origin[1]],
                );
                k.for_each(&depth.div_ceil(lanes), |k, step| {
                    let start = step * lanes;
                    let load =
                        |row: i64| strip.load(k, &row.into(), &(&start + Index::lane(lanes)));
                    let rows = (0..lanes).map(load).collect();
                    for (offset, vector) in (0..).zip(transpose(k, rows)) {
                        tile.store(k, &(&first + Index::lane(lanes)), &(&start + offset), vector);
                    }
                });
            });
        }
        let step_stride = tile.strides[1];
        Panels {
            memory: tile.memory,
            offset: 0.into(),
            panel_stride: self.columns(),
            step_stride,
            following: None,
        }
    }

    pub fn multiply(self, k: &mut Kernel, product: &Multiplication<'_>) {
        let [rows, columns, _] = product.counts;
        let has_single_rows = product.has_few_rows && self.rows > MAX_SINGLE_ROWS;
        let blocks = if has_single_rows {
            (rows + (self.rows - 1 - MAX_SINGLE_ROWS)).div_rem(&self.rows.into()).0
        } else {
            rows.div_ceil(self.rows)
        };
        // The first few blocks share the prefetching of the next panel.
        let sharing = blocks
            .estimate()
            .min(blocks.range().1 as i64)
            .clamp(1, if product.has_few_rows { self.vectors } else { self.vectors * UNROLL });
        let panels = columns.div_ceil(self.columns());
        let right = product.right;
        k.for_each(&panels, |k, panel| {
            let start = &right.offset + &panel * right.panel_stride;
            let upcoming = right.following.as_ref().map(|following| {
                if blocks.range().1 <= 1 {
                    return &start + PREFETCH_DISTANCE_BYTES / right.memory.element.bytes();
                }
                let operands = [&(&panel + 1), &panels, following, &(&start + right.panel_stride)];
                let [next, count, following, adjacent] = operands.map(|it| k.index(it));
                let is_last = k.compare("eq", next, count);
                let offset = k.select(is_last, following, adjacent);
                k.variable(offset, &i64::MAX.into())
            });
            k.for_each(&blocks, |k, block| {
                let prefetch = upcoming.as_ref().map(|upcoming| {
                    let line = CACHE_LINE_BYTES / right.memory.element.bytes();
                    let lines = divide_up(divide_up(UNROLL * right.step_stride, line), sharing);
                    let iterations = right.panel_stride / right.step_stride / UNROLL;
                    let share = k.min(&block, &(sharing - 1).into());
                    (upcoming + share * (iterations * lines * line), lines)
                });
                self.emit_block(k, product, &panel, &(block * self.rows), prefetch);
            });
            if has_single_rows {
                let done = &blocks * self.rows;
                let rest = [k.index(&(rows - &done)), k.index(&0.into())];
                let rest = k.compute("maxsi", &rest);
                let rest = k.variable(rest, &(MAX_SINGLE_ROWS + 1).into());
                k.for_each(&rest, |k, row| {
                    Self { rows: 1, ..self }.emit_block(k, product, &panel, &(&done + row), None);
                });
            }
        });
    }

    /// `prefetch` has an offset in the right side's buffer, and the lines for each iteration.
    fn emit_block(
        self,
        k: &mut Kernel,
        product: &Multiplication<'_>,
        panel: &Index,
        first_row: &Index,
        prefetch: Option<(Index, i64)>,
    ) {
        let Multiplication { left, right, sums, .. } = product;
        let panel_start = &right.offset + panel * right.panel_stride;
        let width = self.lanes * self.step();
        let iterations = product.counts[2].div_ceil(self.depth_multiple());
        let zeros = vec![k.zeros(self.element, self.lanes); (self.rows * self.vectors) as usize];
        let totals = k.repeat(&iterations, 1, &zeros, &mut |k, iteration, carried| {
            if let Some((start, lines)) = &prefetch {
                let line = CACHE_LINE_BYTES / right.memory.element.bytes();
                for number in 0..*lines {
                    k.prefetch(&right.memory, &(start + (&iteration * *lines + number) * line));
                }
            }
            let mut totals = carried.to_vec();
            for step in (0..UNROLL).map(|offset| &iteration * UNROLL + offset) {
                let load = |vector| {
                    let address = &panel_start
                        + &step * right.step_stride
                        + vector * width
                        + Index::lane(width);
                    let loaded = k.load(&right.memory, &address, &[]);
                    k.convert(loaded, self.operand_type())
                };
                let columns: Vec<_> = (0..self.vectors).map(load).collect();
                for (row, totals) in (0..).zip(totals.chunks_mut(columns.len())) {
                    let depth = &step * self.step() + Index::lane(self.step());
                    let factor = left.load(k, &(first_row + row), &depth);
                    for (total, &column) in totals.iter_mut().zip(&columns) {
                        *total = self.multiply_add(k, factor, column, *total);
                    }
                }
            }
            totals
        });
        let position = |number: i64| {
            let column = panel * self.columns()
                + number % self.vectors * self.lanes
                + Index::lane(self.lanes);
            (first_row + number / self.vectors, column)
        };
        let add_earlier = |k: &mut Kernel| {
            let add = |(number, &total)| {
                let (row, column) = position(number);
                let earlier = sums.load(k, &row, &column);
                k.add(earlier, total)
            };
            (0..).zip(&totals).map(add).collect()
        };
        let totals = product
            .accumulates
            .map_or(totals.clone(), |it| k.branch(it, 1.0, &totals, add_earlier));
        for (number, total) in (0..).zip(totals) {
            let (row, column) = position(number);
            sums.store(k, &row, &column, total);
        }
    }

    fn multiply_add(self, k: &mut Kernel, factor: Value, column: Value, total: Value) -> Value {
        let Some(dot_product) = self.dot_product else {
            return k.multiply_add(factor, column, total);
        };
        let repeated = k.repeat_word(factor, self.lanes);
        let bits = self.lanes * 32;
        match dot_product {
            DotProduct::Bytes => k.intrinsic(
                &format!("llvm.x86.avx512.vpdpbusd.{bits}"),
                &[total, repeated, column],
                total,
            ),
            DotProduct::Pairs => {
                let name = if bits == 512 {
                    "llvm.x86.avx512.pmaddw.d.512"
                } else {
                    "llvm.x86.avx2.pmadd.wd"
                };
                let pairs = k.intrinsic(name, &[repeated, column], total);
                k.add(pairs, total)
            }
        }
    }
}

/// Transposes a square matrix whose rows are vectors, by interleaving its two halves repeatedly.
fn transpose(k: &mut Kernel, mut rows: Vec<Value>) -> Vec<Value> {
    let lanes = rows.len() as i64;
    for _ in 0..lanes.ilog2() {
        let (upper, lower) = rows.split_at(rows.len() / 2);
        let pairs = upper.iter().zip(lower).flat_map(|(&a, &b)| [(a, b, 0), (a, b, lanes / 2)]);
        let interleave = |(a, b, start)| {
            k.shuffle(a, b, (0..lanes).map(|lane| start + lane / 2 + lane % 2 * lanes))
        };
        rows = pairs.map(interleave).collect();
    }
    rows
}
