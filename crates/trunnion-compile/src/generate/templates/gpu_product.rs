//! Matrix products and convolutions on a GPU.
//!
//! A workgroup computes one tile of the result. While it multiplies one pair of operand tiles, the
//! loads of the next pair are in flight. The sums then pass through shared memory, where the parts
//! of the depth are added and the epilogue gets whole vectors.

use super::epilogue::Output;
use super::gpu_multiply::{Cores, Tiling, serial_sum};
use super::gpu_tiling::SUM_PADDING;
use super::tile::{Operand, Tile};
use super::{Grid, Variant, forms_by_size, linear_grid};
use crate::generate::buffer::Packing;
use crate::generate::graph::NodeId;
use crate::generate::index::{Index, unravel};
use crate::generate::kernel::Kernel;
use crate::generate::machine::Gpu;

/// The values of a dynamic size for which a tiling is chosen.
const SAMPLE_SIZES: [i64; 5] = [16, 128, 768, 4096, 1 << 16];
/// What is assumed for the other dynamic sizes.
const TYPICAL_SIZES: [i64; 4] = [8, 128, 128, 256];
/// The most vectors of results that a thread finishes without a loop.
const MAX_UNROLLED_RESULTS: i64 = 2;

pub fn generate(
    output: &Output<'_>,
    gpu: Gpu,
    left: NodeId,
    right: NodeId,
) -> (Vec<Variant>, Index) {
    let graph = output.request.context.graph;
    let core = output.core();
    let sizes = [&core.shape[0], &core.shape[1], &core.shape[2], &graph[left].shape[2]];
    let cores = Cores::choose(gpu, graph[left].element, core.element, sizes[3]);
    let typical = [0, 1, 2, 3].map(|axis| sizes[axis].known().unwrap_or(TYPICAL_SIZES[axis]));
    let dynamic_axis = [1, 2, 0].into_iter().find(|&axis| sizes[axis].known().is_none());
    let forms = match dynamic_axis {
        None => vec![(Tiling::choose(gpu, cores, typical), i64::MAX)],
        Some(axis) => {
            // A size such as `batch * 49` is never below 49.
            let least = sizes[axis].evaluate(&|_| 1);
            let mut samples: Vec<_> =
                SAMPLE_SIZES.into_iter().filter(|&size| size > 2 * least).collect();
            if least >= SAMPLE_SIZES[0] / 2 {
                samples.insert(0, least);
            }
            forms_by_size(&samples, |size| {
                let mut shape = typical;
                shape[axis] = size;
                Tiling::choose(gpu, cores, shape)
            })
        }
    };
    let variants =
        output.request.variants(forms, |k, tiling| emit(k, output, tiling, [left, right]));
    (variants, dynamic_axis.map_or(0.into(), |axis| sizes[axis].clone()))
}

fn emit(k: &mut Kernel, output: &Output<'_>, tiling: Tiling, sides: [NodeId; 2]) -> Grid {
    let context = output.request.context;
    let shape = &output.core().shape;
    let depth = &context.graph[sides[0]].shape[2];
    let cores = tiling.cores;
    let [tile_rows, tile_columns, tile_depth] = tiling.shape();
    k.threads = tiling.threads();
    let grid = [shape[0].clone(), shape[1].div_ceil(tile_rows), shape[2].div_ceil(tile_columns)];
    let workgroups = Index::product(&grid);
    let workgroup = unravel(&k.workgroup(0, &workgroups), &grid);
    let batch = &workgroup[0].bounded(&shape[0]);
    let starts =
        [workgroup[1].bounded(&grid[1]) * tile_rows, workgroup[2].bounded(&grid[2]) * tile_columns];

    let [operand_length, sum_length] = tiling.lengths();
    let [memory, sum_memory] =
        k.overlaid([(cores.operand_type(), operand_length), (cores.sum_type(), sum_length)]);
    let pitch = tile_depth + cores.padding();
    let tiles = [0, tile_rows * pitch].map(|offset| Tile {
        memory: memory.clone(),
        offset: offset.into(),
        strides: [pitch, 1],
    });
    let shapes = [[tile_rows, tile_depth], [tile_columns, tile_depth]];
    let operands = sides.map(|side| {
        let node = &context.graph[side];
        let packing = node.is_constant.then(|| Packing {
            node: side,
            shape: node.shape.clone(),
            index: node.coordinates(),
        });
        let packed = packing.map(|packing| packing.buffer(node.element));
        Operand::with_buffer(k, context, side, packed, batch, cores.copy_lanes())
    });
    let fetch = |k: &mut Kernel, first_depth: &Index| {
        [0, 1].map(|side| {
            operands[side].fetch(k, &tiles[side], shapes[side], [&starts[side], first_depth])
        })
    };

    let passes = depth.div_ceil(tile_depth);
    let zeros = tiling.zeros(k);
    let first = fetch(k, &0.into());
    let initial = [&zeros[..], &first[0], &first[1]].concat();
    let sums = k.repeat(&passes, 1, &initial, &mut |k, pass, carried| {
        let (sums, fetched) = carried.split_at(zeros.len());
        let (left, right) = fetched.split_at(first[0].len());
        operands[0].commit(k, &tiles[0], shapes[0], left);
        operands[1].commit(k, &tiles[1], shapes[1], right);
        k.barrier();
        // The last pass loads its own tiles again, which needs no test.
        let next = k.min(&(pass + 1), &(&passes - 1));
        let ahead = fetch(k, &(next * tile_depth));
        let sums = tiling.accumulate(k, &tiles[0], &tiles[1], sums);
        k.barrier();
        [sums, ahead.concat()].concat()
    });

    let sum_tile =
        Tile { memory: sum_memory, offset: 0.into(), strides: [tile_columns + SUM_PADDING, 1] };
    tiling.store(k, &sum_tile, &sums[..zeros.len()]);
    k.barrier();
    let results = output.vectors(k, batch);
    let steps = results.steps(k, [tile_rows, tile_columns]);
    k.repeat(&steps.into(), MAX_UNROLLED_RESULTS, &[], &mut |k, step, _| {
        let ([row, column], guard) = results.position(k, [tile_rows, tile_columns], &step);
        let parts: Vec<_> = (0..tiling.warps[2])
            .map(|part| {
                k.load(
                    &sum_tile.memory,
                    &sum_tile.address(&(&row + part * tile_rows), &column),
                    &guard,
                )
            })
            .collect();
        let sum = parts[1..].iter().fold(parts[0], |sum, &part| k.add(sum, part));
        let position = [&starts[0] + row, &starts[1] + column];
        let sum = cores.repair(k, sum, |k| {
            serial_sum(k, sum, depth, &|k, depth| {
                [0, 1].map(|side| {
                    operands[side].element(
                        k,
                        [position[side].clone(), depth.clone()],
                        &[],
                        cores.sum_type(),
                    )
                })
            })
        });
        output.store(k, batch, position, &guard, sum);
        Vec::new()
    });
    linear_grid(workgroups)
}
