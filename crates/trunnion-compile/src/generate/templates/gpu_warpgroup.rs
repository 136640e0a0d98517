//! Multiplies tiles with Hopper's `wgmma`, which a *warpgroup* of four warps executes together.
//!
//! The instruction reads its operands from shared memory, and runs while the threads load and split
//! the next tiles. Its sums are arranged like those of `mma.sync` with one fragment down.

use super::gpu_multiply::{Cores, FRAGMENT_ROWS, Left, Tiling};
use super::gpu_pipeline::Pipeline;
use super::tile::{LINE_BYTES, SWIZZLED_LINES, Tile};
use crate::generate::index::Index;
use crate::generate::kernel::{Kernel, Type, Value, WARP_SIZE};
use crate::mlir::joined;

pub const WARPS: i64 = 4;
/// The instruction derives the swizzle from the address, so a tile starts where the pattern does.
pub const TILE_ALIGNMENT: i64 = SWIZZLED_LINES * LINE_BYTES;
/// The tiles for the low parts of the right side. One is being written, and a warpgroup may still
/// be reading either of the two before it.
pub const LOW_TILES: i64 = 3;
/// The instructions that cover the depth of a tile, which is one line.
const STEPS: i64 = 4;
/// A descriptor has addresses and distances in units of this many bytes.
const DESCRIPTOR_UNIT: i64 = 16;

/// Emits the loop over the depth, and returns the sums. `low` is the first of the [`LOW_TILES`].
pub fn multiply(
    k: &mut Kernel,
    tiling: Tiling,
    pipeline: &Pipeline<'_>,
    passes: &Index,
    low: &Tile,
) -> Vec<Value> {
    let zeros = tiling.zeros(k);
    let sums = if matches!(tiling.cores, Cores::SplitTf32 { .. }) {
        multiply_split(k, tiling, pipeline, passes, low, &zeros)
    } else {
        let publish = &mut |k: &mut Kernel, _: &Index, _: &[Tile; 2]| publish_tiles(k);
        let sums = pipeline.run_with(k, passes, &zeros, publish, &mut |k, _, tiles, sums| {
            let warpgroup = k.thread().div_rem(&(WARPS * WARP_SIZE).into()).0;
            let left = descriptors(k, &tiles[0], &(warpgroup * (WARPS * FRAGMENT_ROWS)));
            let right = descriptors(k, &tiles[1], &0.into());
            let factors = left.into_iter().zip(right).map(|(left, right)| (vec![left], right));
            let sums = start(k, tiling, sums, factors.collect(), true);
            wait(k, 1, &sums)
        });
        wait(k, 0, &sums)
    };
    k.barrier();
    sums
}

/// The left side is split in registers. The instruction ignores the low bits of the right side, so
/// its tile serves as the high parts. Each pass's sums are added to the others with rounding.
fn multiply_split(
    k: &mut Kernel,
    tiling: Tiling,
    pipeline: &Pipeline<'_>,
    passes: &Index,
    low: &Tile,
    zeros: &[Value],
) -> Vec<Value> {
    let right = &pipeline.sequences[1];
    let low_tile = |pass: &Index| {
        let slot = pass.div_rem(&LOW_TILES.into()).1;
        low.shifted(&(slot * (right.shape[0] * right.shape[1])))
    };
    let store_low_parts = &mut |k: &mut Kernel, pass: &Index, tiles: &[Tile; 2]| {
        let vectors = right.operand.vectors;
        // Before the barrier, a thread sees only the elements that it has copied itself.
        let own = (0..vectors.steps(k, right.shape)).map(|step| {
            let ([row, depth], guard) = vectors.position(k, right.shape, &step.into(), false);
            (tiles[1].load_if(k, &row, &depth, &guard), row, depth, guard)
        });
        for (exact, row, depth, guard) in own.collect::<Vec<_>>() {
            let part = k.for_each_lane(k.lanes(exact), |k, lane| low_part(k, exact, lane));
            low_tile(pass).store_if(k, &row, &depth, &guard, part);
        }
        publish_tiles(k);
    };
    let add = |k: &mut Kernel, sums: &[Value], partial: &[Value]| -> Vec<Value> {
        sums.iter().zip(partial).map(|(&sum, &partial)| k.add(sum, partial)).collect()
    };
    let initial = [zeros, zeros].concat();
    let state =
        pipeline.run_with(k, passes, &initial, store_low_parts, &mut |k, pass, tiles, state| {
            let (sums, partial) = state.split_at(zeros.len());
            let offsets = (0..STEPS).map(|step| step * tiling.cores.step());
            let words =
                offsets.flat_map(|offset| tiling.left_fragments(k, Left::Tile(&tiles[0]), offset));
            let words: Vec<_> = words.flatten().collect();
            // The words pass through the wait, so that their parts do not replace those still in
            // use.
            let finished = wait(k, 0, &[partial, &words].concat());
            let (partial, words) = finished.split_at(zeros.len());
            let sums = add(k, sums, partial);
            let left: Vec<_> = words.chunks(4).map(|words| tiling.parts(k, words)).collect();
            let right = [&tiles[1], &low_tile(pass)].map(|tile| descriptors(k, tile, &0.into()));
            let factors = Tiling::SPLIT_PRODUCTS.into_iter().flat_map(|(left_part, right_part)| {
                left.iter().map(move |parts| parts[left_part].clone()).zip(right[right_part])
            });
            [sums, start(k, tiling, partial, factors.collect(), false)].concat()
        });
    let (sums, partial) = state.split_at(zeros.len());
    let partial = wait(k, 0, partial);
    add(k, sums, &partial)
}

/// What remains of a lane of `exact` beyond its leading TF32 bits, rounded to TF32.
fn low_part(k: &mut Kernel, exact: Value, lane: i64) -> Value {
    let exact = k.lane(exact, lane);
    let bits = k.bitcast(exact, Type::I32);
    let high = k.with_integer("andi", bits, -Cores::TF32_UNIT);
    let high = k.bitcast(high, Type::F32);
    let rest = k.compute("subf", &[exact, high]);
    let rounded = k.pure_instruction("cvt.rn.tf32.f32 $0, $1;", Type::I32, &[rest]);
    k.bitcast(rounded, Type::F32)
}

/// Makes this thread's stores to shared memory visible to the instruction, after the next barrier.
fn publish_tiles(k: &mut Kernel) {
    k.instruction("fence.proxy.async.shared::cta;", &[], &[]);
}

/// The descriptor of each step along a swizzled tile, from `row` on.
fn descriptors(k: &mut Kernel, tile: &Tile, row: &Index) -> [Value; STEPS as usize] {
    const ADDRESS_MASK: i64 = (1 << 14) - 1;
    const SWIZZLE_OF_A_LINE: i64 = 1 << 62;
    const UNUSED_LEADING_DISTANCE: i64 = 1 << 16;
    const DISTANCE_OF_EIGHT_ROWS: i64 = (TILE_ALIGNMENT / DESCRIPTOR_UNIT) << 32;
    let bytes = k.byte_address(&tile.memory, &(&tile.offset + row * tile.strides[0]), Type::I32);
    let units = k.with_integer("divui", bytes, DESCRIPTOR_UNIT);
    let units = k.with_integer("andi", units, ADDRESS_MASK);
    std::array::from_fn(|step| {
        let advance = step as i64 * LINE_BYTES / STEPS / DESCRIPTOR_UNIT;
        let low_word = k.with_integer("addi", units, advance + UNUSED_LEADING_DISTANCE);
        let low_word = k.convert(low_word, Type::I64);
        k.with_integer("ori", low_word, SWIZZLE_OF_A_LINE | DISTANCE_OF_EIGHT_ROWS)
    })
}

/// Starts to sum some products, from `sums` if `accumulates` and else from zero. Each has a left
/// side, as a descriptor or as a fragment's words, and the right side's descriptor. The result must
/// pass through [`wait`] before any other use.
fn start(
    k: &mut Kernel,
    tiling: Tiling,
    sums: &[Value],
    factors: Vec<(Vec<Value>, Value)>,
    accumulates: bool,
) -> Vec<Value> {
    let (kind, transpositions) = match tiling.cores {
        Cores::Half(element) => (element.tensor_element(), ", 0, 0"),
        _ => ("tf32", ""),
    };
    let shape = format!("m64n{}k{}", tiling.shape()[1], tiling.cores.step());
    let registers =
        |first: usize, count: usize| joined((first..first + count).map(|it| format!("${it}")));
    let mut text = "wgmma.fence.sync.aligned;".to_owned();
    let mut operands = Vec::new();
    for (position, (left, right)) in factors.into_iter().enumerate() {
        let first = 2 * sums.len() + operands.len();
        let words = registers(first, left.len());
        text += &format!(
            " wgmma.mma_async.sync.aligned.{shape}.f32.{kind}.{kind} \
             {{{}}}, {}, ${}, {}, 1, 1{transpositions};",
            registers(0, sums.len()),
            if left.len() == 1 { words } else { format!("{{{words}}}") },
            first + left.len(),
            u8::from(accumulates || position > 0)
        );
        operands.extend(left.into_iter().chain([right]));
    }
    k.instruction_in_place(&(text + " wgmma.commit_group.sync.aligned;"), sums, &operands)
}

/// Waits for all but the latest `pending` calls of [`start`], and returns `values` as they are
/// then.
fn wait(k: &mut Kernel, pending: i64, values: &[Value]) -> Vec<Value> {
    k.instruction_in_place(&format!("wgmma.wait_group.sync.aligned {pending};"), values, &[])
}
