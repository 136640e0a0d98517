//! Matrix products and convolutions on a GPU.
//!
//! A workgroup computes one tile of the result. While it multiplies one pair of operand tiles, the
//! loads of the next pair are in flight. The sums then pass through shared memory, where the parts
//! of the depth are added and the epilogue gets whole vectors. The workgroups of a cluster each
//! take a part of the depth, and then a part of the results.

use super::epilogue::Output;
use super::gpu_multiply::{Cores, Left, Tiling, serial_sum};
use super::gpu_pipeline::{Pipeline, TileSequence};
use super::gpu_tiling::{Plan, SUM_PADDING};
use super::tile::{Operand, Tile, divide_up};
use super::{Variant, forms_by_size, gpu_warpgroup, linear_grid};
use crate::generate::buffer::Packing;
use crate::generate::index::{Index, unravel};
use crate::generate::kernel::{Kernel, Memory, Type};
use crate::generate::machine::Gpu;

/// The values of a dynamic size for which a tiling is chosen.
const SAMPLE_SIZES: [i64; 4] = [24, 128, 768, 4096];
/// What is assumed for the other dynamic sizes.
const TYPICAL_SIZES: [i64; 4] = [8, 128, 128, 256];
/// The most vectors of results that a thread finishes together, with their loads in flight at once.
const MAX_UNROLLED_RESULTS: i64 = 4;

/// The products have left sides of one shape and type, and share one plan.
pub fn generate(outputs: &[Output<'_>], gpu: Gpu) -> (Vec<Variant>, Index) {
    let request = outputs[0].request;
    let graph = request.context.graph;
    let core = outputs[0].core();
    let [left, _] = outputs[0].sides();
    let columns = outputs.iter().fold(Index::from(0), |sum, output| sum + &output.core().shape[2]);
    let sizes = [&core.shape[0], &core.shape[1], &columns, &graph[left].shape[2]];
    let cores = Cores::choose(gpu, graph[left].element, core.element, sizes[3]);
    let typical = [0, 1, 2, 3].map(|axis| sizes[axis].known().unwrap_or(TYPICAL_SIZES[axis]));
    let dynamic_axis = [1, 2, 0].into_iter().find(|&axis| sizes[axis].known().is_none());
    let forms = match dynamic_axis {
        None => vec![(Plan::choose(gpu, cores, typical), i64::MAX)],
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
                Plan::choose(gpu, cores, shape)
            })
        }
    };
    let variants = request.variants(forms, |k, plan: Plan| {
        let tiling = plan.tiling;
        k.threads = tiling.threads();
        k.resident_workgroups = plan.resident(gpu);
        k.cluster_size = plan.split;
        let operands = (tiling.cores.operand_type(), plan.operand_length());
        let sums = (tiling.cores.sum_type(), tiling.sum_length());
        let memories = k.overlaid([operands, sums], plan.alignment());
        let counts: Vec<_> =
            outputs.iter().map(|output| Index::product(&tile_counts(output, plan))).collect();
        let workgroups = k.side_by_side(&counts, |k, number, workgroup| {
            emit(k, &outputs[number], plan, &memories, &workgroup)
        });
        linear_grid(k, request.context, workgroups)
    });
    (variants, dynamic_axis.map_or(0.into(), |axis| sizes[axis].clone()))
}

/// The workgroups along the batch, the rows, the columns and the depth.
fn tile_counts(output: &Output<'_>, plan: Plan) -> [Index; 4] {
    let shape = &output.core().shape;
    let [rows, columns, _] = plan.tiling.shape();
    [shape[0].clone(), shape[1].div_ceil(rows), shape[2].div_ceil(columns), plan.split.into()]
}

/// `memories` has the operands' tiles, and then the sums' tile in the same place.
fn emit(
    k: &mut Kernel,
    output: &Output<'_>,
    plan: Plan,
    memories: &[Memory; 2],
    workgroup: &Index,
) {
    let sides = output.sides();
    let Plan { tiling, stages, split, .. } = plan;
    let context = output.request.context;
    let shape = &output.core().shape;
    let depth = &context.graph[sides[0]].shape[2];
    let cores = tiling.cores;
    let [tile_rows, tile_columns, tile_depth] = tiling.shape();
    let grid = tile_counts(output, plan);
    let workgroup = unravel(workgroup, &grid);
    let batch = &workgroup[0].bounded(&shape[0]);
    let starts =
        [workgroup[1].bounded(&grid[1]) * tile_rows, workgroup[2].bounded(&grid[2]) * tile_columns];

    let rank = &workgroup[3];
    let passes = depth.div_ceil(tile_depth * split);
    let first_depth = rank * &passes * tile_depth;

    let stage_length = plan.stage_length();
    let [memory, sum_memory] = memories;
    let operands = sides.map(|side| {
        let node = &context.graph[side];
        let packed =
            node.is_constant.then(|| Packing::row_major(context.graph, side).buffer(node.element));
        Operand::with_buffer(k, context, side, packed, batch, cores.copy_lanes())
    });
    let offsets = [0, tile_rows * cores.pitch(tile_depth)];
    let sequences = [0, 1].map(|side| TileSequence {
        operand: &operands[side],
        tile: cores.tile(memory, offsets[side], tile_depth, 1),
        shape: [tiling.shape()[side], tile_depth],
        origin: [starts[side].clone(), first_depth.clone()],
        axis: 1,
    });
    let pipeline =
        Pipeline { sequences, stages, stage_length, lingering_stages: plan.lingering_stages() };
    pipeline.start(k, &passes);
    let sums = if plan.has_warpgroups {
        let low = cores.tile(memory, stages * stage_length, tile_depth, 1);
        gpu_warpgroup::multiply(k, tiling, &pipeline, &passes, &low)
    } else {
        let zeros = tiling.zeros(k);
        pipeline.run(k, &passes, &zeros, &mut |k, _, tiles, sums| {
            tiling.accumulate(k, Left::Tile(&tiles[0]), &tiles[1], sums)
        })
    };

    let sum_tile = Tile::with_pitch(sum_memory, tile_columns + SUM_PADDING, 1);
    tiling.store(k, &sum_tile, &sums);
    cores.repair(k, &sums, |k| {
        let part = tiling.part(k);
        k.for_each(&(sums.len() as i64).into(), |k, slot| {
            let (pair, offset) = slot.div_rem(&2.into());
            let [row, column] = tiling.position_of_pair(k, &pair);
            let position = [&starts[0] + &row, &starts[1] + &column + &offset];
            let exact = serial_sum(k, &(&passes * tiling.warp_depth), &|k, step| {
                let (pass, step) = step.div_rem(&tiling.warp_depth.into());
                let depth = &first_depth + pass * tile_depth + &part * tiling.warp_depth + step;
                [0, 1].map(|side| {
                    operands[side].element(
                        k,
                        [position[side].clone(), depth.clone()],
                        &[],
                        Type::F32,
                    )
                })
            });
            sum_tile.store(k, &(&part * tile_rows + row), &(column + offset), exact);
        });
        sums.clone()
    });
    k.cluster_barrier();
    finish(k, output, tiling, &sum_tile, [batch, &starts[0], &starts[1]], rank);
}

/// Adds the parts of the depth, and stores the share of the cluster's workgroup `rank`.
fn finish(
    k: &mut Kernel,
    output: &Output<'_>,
    tiling: Tiling,
    sums: &Tile,
    [batch, first_row, first_column]: [&Index; 3],
    rank: &Index,
) {
    let [rows, columns, _] = tiling.shape();
    let split = k.cluster_size;
    let results = output.vectors(k, batch);
    let steps = divide_up(results.steps(k, [rows, columns]), split);
    let unrolled = (1..=MAX_UNROLLED_RESULTS).rfind(|count| steps % count == 0).unwrap_or(1);
    k.for_each(&(steps / unrolled).into(), |k, first| {
        for step in (0..unrolled).map(|offset| (&first * unrolled + offset) * split + rank) {
            let ([row, column], guard) = results.position(k, [rows, columns], &step, false);
            let parts =
                (0..split).flat_map(|peer| (0..tiling.warps[2]).map(move |part| (peer, part)));
            let load = |(peer, part)| {
                sums.load_from_peer(k, peer, [&(&row + part * rows), &column], &guard)
            };
            let parts: Vec<_> = parts.map(load).collect();
            let sum = parts[1..].iter().fold(parts[0], |sum, &part| k.add(sum, part));
            output.store(k, batch, [first_row + row, first_column + column], &guard, sum);
        }
    });
    if split > 1 {
        k.cluster_barrier();
    }
}
