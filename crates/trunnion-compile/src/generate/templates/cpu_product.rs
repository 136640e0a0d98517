//! Matrix products and convolutions on a CPU.
//!
//! A workgroup takes its share in blocks that fit in the second-level cache. It copies a block of
//! the left side, multiplies that by each panel of the right side, and applies the epilogue once the
//! block of sums is complete. A constant right side is packed into panels ahead of time.

use super::Variant;
use super::cpu_multiply::{Multiplication, Panels, RegisterBlock};
use super::cpu_partition::{Partition, for_each_block};
use super::epilogue::Output;
use super::tile::{Operand, Vectors, even_block};
use crate::generate::buffer::{Buffer, Packing};
use crate::generate::graph::{Graph, NodeId, Op};
use crate::generate::index::Index;
use crate::generate::kernel::{Bound, Kernel, Type};
use crate::generate::machine::Cpu;

const BLOCK_ROWS: i64 = 144;
const BLOCK_COLUMN_VECTORS: i64 = 32;
/// The bytes of each row of the left side in one block.
const BLOCK_DEPTH_BYTES: i64 = 1024;

/// Whether a side consists of bytes with this signedness.
fn is_bytes(graph: &Graph, side: NodeId, has_sign: bool) -> bool {
    let (below, _) = graph.below_views(side, &graph[side].coordinates());
    matches!(graph[below].op, Op::Extend { source, is_signed } if is_signed == has_sign && graph[source].element == Type::I8)
}

/// The constant right side as `[batch, depth blocks, panels, steps, columns, depth of a step]`.
fn packed(graph: &Graph, right: NodeId, registers: RegisterBlock, block_depth: i64) -> Buffer {
    let node = &graph[right];
    let step = registers.step();
    let shape = vec![
        node.shape[0].clone(),
        node.shape[2].div_ceil(block_depth),
        node.shape[1].div_ceil(registers.columns()),
        (block_depth / step).into(),
        registers.columns().into(),
        step.into(),
    ];
    let at = Index::coordinates(&shape);
    let index = vec![
        at[0].clone(),
        &at[2] * registers.columns() + &at[4],
        &at[1] * block_depth + &at[3] * step + &at[5],
    ];
    Packing { node: right, shape, index }.buffer(if step > 1 { Type::I8 } else { node.element })
}

pub fn generate(output: &Output<'_>, cpu: Cpu) -> (Vec<Variant>, Index) {
    let [left, right] = output.sides();
    let context = output.request.context;
    let graph = context.graph;
    let core = output.core();
    let [rows, columns, depth] = [&core.shape[1], &core.shape[2], &graph[left].shape[2]];
    let is_packed = graph[right].is_constant;
    let dot_product = cpu.dot_product.filter(|_| {
        is_packed
            && core.element == Type::I32
            && is_bytes(graph, left, false)
            && is_bytes(graph, right, true)
    });
    let registers = RegisterBlock::choose(cpu, core.element, dot_product, rows, columns);
    let width = registers.lanes * registers.step();
    let block_rows = even_block(rows, BLOCK_ROWS, registers.rows);
    let block_columns =
        even_block(columns, BLOCK_COLUMN_VECTORS * registers.lanes, registers.columns());
    let block_depth = even_block(
        depth,
        BLOCK_DEPTH_BYTES / registers.operand_type().bytes(),
        width.max(registers.depth_multiple()),
    );
    let partition = Partition {
        shape: [0, 1, 2].map(|axis| core.shape[axis].clone()),
        units: [registers.rows, registers.columns()],
        depth: depth.clone(),
        divides_columns: true,
    };

    let build = |k: &mut Kernel, ()| {
        let share = partition.share(k);
        let mut left = Operand::new(k, context, left, &share.batch, width);
        if dot_product.is_some() {
            left.vectors = Vectors { axis: 1, ..left.vectors };
        }
        let left_tile = registers.left_tile(k, &left, [block_rows, block_depth]);
        let sums = registers.sum_tile(k, [block_rows, block_columns]);
        let results = output.vectors(k, &share.batch);
        // Even with no depth, one pass has to write the zeros.
        let passes = if depth.range().0 > 0 {
            depth.div_ceil(block_depth)
        } else {
            let passes = k.index(&depth.div_ceil(block_depth));
            let passes = k.with_integer("maxui", passes, 1);
            k.variable(passes, &(depth + 2))
        };
        for_each_block(
            k,
            &share.start[0],
            &share.counts[0],
            block_rows,
            |k, first_row, row_count| {
                for_each_block(
                    k,
                    &share.start[1],
                    &share.counts[1],
                    block_columns,
                    |k, first_column, column_count| {
                        k.for_each(&passes, |k, pass| {
                            let first_depth = &pass * block_depth;
                            let depth_count = k.valid_part(&first_depth, block_depth, depth);
                            let padded = depth_count.div_ceil(registers.depth_multiple())
                                * registers.depth_multiple();
                            left.copy(
                                k,
                                &left_tile,
                                [&row_count, &padded],
                                [&first_row, &first_depth],
                            );
                            let panels = if is_packed {
                                let panel_stride = block_depth * registers.columns();
                                let block = &share.batch * depth.div_ceil(block_depth) + &pass;
                                Panels {
                                    memory: k.input(&packed(graph, right, registers, block_depth)),
                                    offset: block
                                        * columns.div_ceil(registers.columns())
                                        * panel_stride
                                        + &first_column * block_depth,
                                    panel_stride,
                                    step_stride: registers.columns() * registers.step(),
                                    is_streamed: true,
                                }
                            } else {
                                let right = Operand::new(k, context, right, &share.batch, width);
                                let counts = [&column_count, &depth_count];
                                registers.stage_right(
                                    k,
                                    &right,
                                    [block_columns, block_depth],
                                    counts,
                                    [&first_column, &first_depth],
                                )
                            };
                            let accumulates = (!pass.is(0)).then(|| {
                                let operands = [k.index(&pass), k.index(&0.into())];
                                k.compare("ne", operands[0], operands[1])
                            });
                            let counts = [&row_count, &column_count, &depth_count];
                            let has_few_rows = rows.known().is_none();
                            registers.multiply(
                                k,
                                &Multiplication {
                                    left: &left_tile,
                                    right: &panels,
                                    sums: &sums,
                                    counts,
                                    accumulates,
                                    has_few_rows,
                                },
                            );
                        });
                        results.for_each(k, [&row_count, &column_count], |k, [row, column]| {
                            // A vector down the columns may reach into the next workgroup's rows.
                            let guard = if results.axis == 0 {
                                Bound::add(&[], &row, &row_count)
                            } else {
                                Vec::new()
                            };
                            let sum = sums.load(k, &row, &column);
                            output.store(
                                k,
                                &share.batch,
                                [&first_row + row, &first_column + column],
                                &guard,
                                sum,
                            );
                        });
                    },
                );
            },
        );
        partition.grid()
    };
    (output.request.variants(vec![((), i64::MAX)], build), 0.into())
}
