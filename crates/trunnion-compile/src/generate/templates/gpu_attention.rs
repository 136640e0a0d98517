//! Fused attention on a GPU, with the scores and the partial results in registers.
//!
//! Each warp has 16 queries. Where the queries are too few to fill the GPU, several warps and the
//! workgroups of a cluster take the same ones and divide the keys. Their results are merged at the
//! end.

use super::attention::{Head, hide_padding, larger, weight};
use super::epilogue::Output;
use super::gpu_cycles::{Workload, cluster_sizes, resident_by_memory, warps_per_scheduler};
use super::gpu_multiply::{Cores, FRAGMENT_COLUMNS, FRAGMENT_ROWS, Left, Tiling, serial_sum};
use super::gpu_pipeline::{Pipeline, TileSequence};
use super::gpu_tiling::SUM_PADDING;
use super::tile::{Operand, Tile, Vectors, divide_up, round_up};
use super::{Grid, Variant, forms_by_size, linear_grid};
use crate::generate::graph::Attention;
use crate::generate::index::Index;
use crate::generate::kernel::{Bound, Kernel, Type, Value, WARP_SIZE};
use crate::generate::machine::Gpu;

/// The counts of queries in all heads for which a block is chosen.
const SAMPLE_SIZES: [i64; 3] = [256, 2048, 32768];
/// The most that is assumed for a dynamic count of one head's queries.
const TYPICAL_QUERIES: i64 = 128;
/// What is assumed for a dynamic count of keys, unless it is that of the queries.
const TYPICAL_KEYS: i64 = 512;
/// How much longer attention's products take than independent ones.
const DEPENDENCE_FACTOR: f64 = 1.45;
/// How much longer a long loop takes if no loads are in flight while it computes.
const SINGLE_STAGE_FACTOR: f64 = 1.25;
/// The cycles in which a warp updates its softmax's statistics.
const SOFTMAX_CYCLES: f64 = 120.0;
/// The threads that hold one row of a fragment.
const ROW_THREADS: i64 = 4;

/// How a workgroup divides its work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// Queries by keys.
    scores: Tiling,
    /// Weights by values.
    results: Tiling,
    stages: i64,
    /// The workgroups of the cluster that divides the keys.
    split: i64,
}

impl Block {
    /// The elements of one stage's tile of keys, and those of its tile of values.
    fn tile_lengths(self) -> [i64; 2] {
        let [_, keys, features] = self.scores.shape();
        [features, self.results.shape()[1]].map(|features| keys * self.scores.cores.pitch(features))
    }

    fn shared_bytes(self) -> i64 {
        let cores = self.scores.cores;
        let [queries, keys, features] = self.scores.shape();
        let bytes = cores.operand_type().bytes();
        let tiles = self.stages * self.tile_lengths().iter().sum::<i64>() * bytes;
        let weights = if matches!(cores, Cores::Scalar(_)) { queries * (keys + 4) } else { 0 };
        let statistics = 6 * self.scores.threads();
        let merged = if self.split > 1 { queries * (self.results.shape()[1] + 2) } else { 0 };
        tiles.max(self.results.sum_length() * 4)
            + queries * cores.pitch(features) * bytes
            + (weights + statistics + merged) * 4
            + 1024
    }

    /// How many workgroups have room for their registers on one multiprocessor.
    fn resident(self) -> i64 {
        let sums = 4 * (self.scores.fragments[1] + self.results.fragments[1]);
        let threads = if sums <= 48 { 384 } else { 256 };
        (threads / self.scores.threads()).max(1)
    }

    fn cycles(self, gpu: Gpu, [heads, queries, keys]: [i64; 3]) -> f64 {
        let [block_queries, block_keys, _] = self.scores.shape();
        let warp = self.scores.warp_cycles() + self.results.warp_cycles();

        let elements: i64 = self.tile_lengths().iter().sum();

        let workload = Workload {
            tiles: heads.saturating_mul(divide_up(queries, block_queries)),
            passes: divide_up(keys, block_keys),
            split: self.split,
            resident: self.resident().min(resident_by_memory(gpu, self.shared_bytes())),
            computing: (DEPENDENCE_FACTOR * warp + SOFTMAX_CYCLES)
                * warps_per_scheduler(self.scores.threads()),
            // The softmax's latency hides more of the loading than a product does.
            bytes: elements * self.scores.cores.operand_type().bytes() / 3,
            ahead: self.stages - 1,
            sums: self.results.sum_length(),
        };
        let waits_often = self.stages == 1 && workload.passes > 2 * self.split;
        workload.cycles(gpu) * if waits_often { SINGLE_STAGE_FACTOR } else { 1.0 }
    }

    /// The quickest block for some heads, queries and keys, if any block fits.
    pub fn choose(gpu: Gpu, element: Type, sizes: [i64; 3], features: [i64; 2]) -> Option<Self> {
        const WARPS: [[i64; 2]; 9] =
            [[8, 1], [4, 1], [4, 2], [2, 2], [2, 4], [1, 4], [1, 8], [1, 2], [1, 1]];
        let cores = match Cores::choose(gpu, element, Type::F32, &features[0].into()) {
            Cores::SplitTf32 { .. } => Cores::SplitTf32 { run: 8 },
            other => other,
        };
        let [features, value_features] = features.map(|count| round_up(count, 16));
        let mut blocks = Vec::new();
        for [down, across] in WARPS {
            for keys in [8, 16, 32, 64].into_iter().filter(|&keys| keys >= cores.step()) {
                let scores = Tiling {
                    cores,
                    fragments: [1, keys / FRAGMENT_COLUMNS],
                    warps: [down, across, 1],
                    warp_depth: features,
                };
                let results = Tiling {
                    cores,
                    fragments: [1, value_features / FRAGMENT_COLUMNS],
                    warps: [down, 1, across],
                    warp_depth: keys,
                };
                for split in cluster_sizes(gpu, cores) {
                    blocks.extend([1, 2].map(|stages| Self { scores, results, stages, split }));
                }
            }
        }
        let fits = |block: &Self| {
            // The loads that a thread has in flight, and its code, must stay few.
            let vectors = block.tile_lengths().iter().sum::<i64>()
                / cores.copy_lanes()
                / block.scores.threads();
            block.scores.threads() <= gpu.max_threads
                && block.shared_bytes() <= gpu.shared_bytes
                && vectors <= 18
        };
        blocks
            .into_iter()
            .filter(fits)
            .min_by(|a, b| a.cycles(gpu, sizes).total_cmp(&b.cycles(gpu, sizes)))
    }
}

pub fn generate(output: &Output<'_>, gpu: Gpu, attention: &Attention) -> (Vec<Variant>, Index) {
    let graph = output.request.context.graph;
    let shape = &graph[attention.scores].shape;
    let features =
        [&graph[attention.queries].shape[2], &output.core().shape[2]].map(Index::estimate);
    let all_queries = &shape[0] * &shape[1];
    let samples = all_queries.known().map_or(SAMPLE_SIZES.to_vec(), |size| vec![size]);
    let forms = forms_by_size(&samples, |size| {
        let least_heads = shape[0].evaluate(&|_| 1).max(1);
        let queries = shape[1].known().unwrap_or((size / least_heads).clamp(1, TYPICAL_QUERIES));
        let keys =
            if shape[2] == shape[1] { queries } else { shape[2].known().unwrap_or(TYPICAL_KEYS) };
        Block::choose(
            gpu,
            graph[attention.values].element,
            [divide_up(size, queries.max(1)), queries, keys],
            features,
        )
    });
    let forms = forms.into_iter().filter_map(|(block, size)| Some((block?, size))).collect();
    (output.request.variants(forms, |k, block| emit(k, output, attention, block)), all_queries)
}

fn emit(k: &mut Kernel, output: &Output<'_>, attention: &Attention, block: Block) -> Grid {
    let context = output.request.context;
    let shape = &context.graph[attention.scores].shape;
    let cores = block.scores.cores;
    let [queries, keys, features] = block.scores.shape();
    let value_features = block.results.shape()[1];
    k.threads = block.scores.threads();
    k.resident_workgroups = block.resident();
    k.cluster_size = block.split;
    let per_head = shape[1].div_ceil(queries);
    let workgroups = &shape[0] * &per_head * block.split;
    let (cluster, rank) = k.workgroup(0, &workgroups).div_rem(&block.split.into());
    let (batch, number) = cluster.div_rem(&per_head);
    let passes = shape[2].div_ceil(keys * block.split);
    let first_key = &rank * &passes * keys;
    let head = &Head { output, attention, batch: batch.bounded(&shape[0]) };
    let first_query = number * queries;
    let operands = [attention.queries, attention.keys, attention.values]
        .map(|node| Operand::new(k, context, node, &head.batch, cores.copy_lanes()));

    let query_memory = k.local(cores.operand_type(), queries * cores.pitch(features));
    let query_tile = cores.tile(&query_memory, 0, features, 1);
    let origin = [&first_query, &0.into()];
    let fetched = operands[0].fetch(k, &query_tile, [queries, features], origin, &[]);
    let lengths = block.tile_lengths();
    let stage_length = lengths[0] + lengths[1];
    let [memory, sum_memory] = k.overlaid(
        [
            (cores.operand_type(), block.stages * stage_length),
            (Type::F32, block.results.sum_length()),
        ],
        None,
    );
    let sequences = [
        TileSequence {
            operand: &operands[1],
            tile: cores.tile(&memory, 0, features, 1),
            shape: [keys, features],
            origin: [first_key.clone(), 0.into()],
            axis: 0,
        },
        TileSequence {
            operand: &operands[2],
            tile: cores.tile(&memory, lengths[0], value_features, 0),
            shape: [value_features, keys],
            origin: [0.into(), first_key.clone()],
            axis: 1,
        },
    ];
    let pipeline = Pipeline { sequences, stages: block.stages, stage_length, lingering_stages: 0 };
    pipeline.start(k, &passes);
    operands[0].commit(k, &query_tile, [queries, features], &fetched);

    // A thread has two rows, and the lanes of its statistics stand for those.
    let lowest = k.float(f32::NEG_INFINITY);
    let initial =
        [vec![k.splat(lowest, 2), k.zeros(Type::F32, 2)], block.results.zeros(k)].concat();
    let state = pipeline.run(k, &passes, &initial, &mut |k, pass, tiles, state| {
        let zeros = block.scores.zeros(k);
        let products = block.scores.accumulate(k, Left::Tile(&query_tile), &tiles[0], &zeros);
        let scores =
            scores(k, head, block.scores, [&first_query, &(&first_key + pass * keys)], &products);
        let peaks = reduce_rows(k, state[0], &scores, &larger);
        let team = k.teams(ROW_THREADS, true);
        let greatest = k.reduce_team(&team, peaks, &larger);
        let factor = weight(k, state[0], greatest);
        let weights = map_by_row(k, &scores, greatest, &weight);
        let total = k.multiply(state[1], factor);
        let total = reduce_rows(k, total, &weights, &Kernel::add);
        let earlier = map_by_row(k, &state[2..], factor, &Kernel::multiply);
        let results = if matches!(cores, Cores::Scalar(_)) {
            let weight_tile = Tile::new(k, Type::F32, [queries, keys], 1, 4);
            block.scores.store(k, &weight_tile, &weights);
            k.barrier();
            block.results.accumulate(k, Left::Tile(&weight_tile), &tiles[1], &earlier)
        } else {
            block.results.accumulate(k, Left::Sums(&weights), &tiles[1], &earlier)
        };
        [vec![greatest, total], results].concat()
    });

    let sums = Tile::with_pitch(&sum_memory, value_features + SUM_PADDING, 1);
    block.results.store(k, &sums, &state[2..]);
    let parts = block.results.warps[2];
    let statistics = [state[0], state[1]].map(|statistic| {
        let tile = Tile::new(k, Type::F32, [parts * queries, ROW_THREADS], 1, 0);
        let (warp, lane) = k.thread().div_rem(&WARP_SIZE.into());
        let (row, member) = lane.div_rem(&ROW_THREADS.into());
        tile.store(k, &(warp * FRAGMENT_ROWS + row + Index::lane(2) * 8), &member, statistic);
        tile
    });
    k.barrier();
    let vectors = Vectors { axis: 1, ..output.vectors(k, &head.batch) };
    let steps = vectors.steps(k, [queries, value_features]);
    let position = |k: &mut Kernel, step: &Index| {
        let ([row, feature], guard) = vectors.position(k, [queries, value_features], step, false);
        (k.min(&row, &(queries - 1).into()), feature, guard)
    };
    let merge_warps = |k: &mut Kernel, row: &Index, feature: &Index| {
        let load = |part: i64| {
            let row = row + part * queries;
            let totals = statistics[1].load(k, &row, &Index::lane(ROW_THREADS));
            Partial {
                sum: sums.load(k, &row, feature),
                total: k.reduce_lanes(totals, &Kernel::add),
                greatest: statistics[0].load(k, &row, &0.into()),
            }
        };
        let partials: Vec<_> = (0..parts).map(load).collect();
        Partial::merge(k, &partials)
    };
    let shared = (block.split > 1).then(|| {
        let [sums, totals, peaks] =
            [value_features, 1, 1].map(|it| Tile::new(k, Type::F32, [queries, it], 1, 0));
        k.for_each(&steps.into(), |k, step| {
            let (row, feature, guard) = position(k, &step);
            let own = merge_warps(k, &row, &feature);
            sums.store_if(k, &row, &feature, &guard, own.sum);
            let first = feature.first_of_consecutive().unwrap_or(feature);
            let is_first = Bound::add(&guard, &first, &1.into());
            totals.store_if(k, &row, &0.into(), &is_first, own.total);
            peaks.store_if(k, &row, &0.into(), &is_first, own.greatest);
        });
        k.cluster_barrier();
        [sums, totals, peaks]
    });
    k.for_each(&divide_up(steps, block.split).into(), |k, step| {
        let (row, feature, guard) = position(k, &(step * block.split + &rank));
        let exists = Bound::add(&guard, &(&first_query + &row), head.query_count());
        k.only_if(&exists, |k| {
            let merged = match &shared {
                None => merge_warps(k, &row, &feature),
                Some([sums, totals, peaks]) => {
                    let load = |peer| Partial {
                        sum: sums.load_from_peer(k, peer, [&row, &feature], &[]),
                        total: totals.load_from_peer(k, peer, [&row, &0.into()], &[]),
                        greatest: peaks.load_from_peer(k, peer, [&row, &0.into()], &[]),
                    };
                    let partials: Vec<_> = (0..block.split).map(load).collect();
                    Partial::merge(k, &partials)
                }
            };
            let position = [&first_query + &row, feature.clone()];
            let merged = cores.repair(k, &[merged.sum, merged.total], |k| {
                plain_attention(k, head, &operands, &position)
            });
            head.store(k, position, &[], merged[0], merged[1]);
        });
    });
    if block.split > 1 {
        k.cluster_barrier();
    }
    linear_grid(k, context, workgroups)
}

/// The softmax's inputs for a thread's products, in the block that starts at a query and a key.
fn scores(
    k: &mut Kernel,
    head: &Head<'_>,
    tiling: Tiling,
    origin: [&Index; 2],
    products: &[Value],
) -> Vec<Value> {
    let mut scores = Vec::new();
    for (pair, products) in (0..).zip(products.chunks(2)) {
        let [row, column] = tiling.position_of_pair(k, &pair.into());
        // Positions past the end are clamped and not guarded, so that the loads need no branches.
        let query = k.min(&(origin[0] + row), &(head.query_count() - 1));
        let key = origin[1] + column;
        for (offset, &product) in (0..).zip(products) {
            let is_key = Bound::add(&[], &(&key + offset), head.key_count());
            let clamped = k.min(&(&key + offset), &(head.key_count() - 1));
            let score = head.score(k, [query.clone(), clamped], &[], product);
            scores.push(hide_padding(k, &is_key, score));
        }
    }
    scores
}

type Combine<'f> = &'f dyn Fn(&mut Kernel, Value, Value) -> Value;

/// Combines each lane of `initial` with those of a thread's `sums` that are in the lane's row.
fn reduce_rows(k: &mut Kernel, initial: Value, sums: &[Value], combine: Combine<'_>) -> Value {
    sums.chunks(4).fold(initial, |so_far, fragment| {
        let own = k.for_each_lane(2, |k, row| {
            combine(k, fragment[2 * row as usize], fragment[2 * row as usize + 1])
        });
        combine(k, own, so_far)
    })
}

/// Combines each of a thread's `sums` with the lane of `rows` for its row.
fn map_by_row(k: &mut Kernel, sums: &[Value], rows: Value, combine: Combine<'_>) -> Vec<Value> {
    let mapped = (0..).zip(sums).map(|(slot, &sum)| {
        let row = k.lane(rows, slot / 2 % 2);
        combine(k, sum, row)
    });
    mapped.collect()
}

/// A query's result over some of the keys. The weights are relative to the `greatest` score.
#[derive(Clone, Copy)]
struct Partial {
    /// The weighted sum of values.
    sum: Value,
    total: Value,
    greatest: Value,
}

impl Partial {
    fn merge(k: &mut Kernel, parts: &[Self]) -> Self {
        if let &[only] = parts {
            return only;
        }
        let greatest = parts[1..].iter().fold(parts[0].greatest, |a, b| larger(k, a, b.greatest));
        let zero = k.float(0.0);
        parts.iter().fold(Self { sum: zero, total: zero, greatest }, |so_far, part| {
            let factor = weight(k, part.greatest, greatest);
            let sum = k.multiply_add(part.sum, factor, so_far.sum);
            Self { sum, total: k.multiply_add(part.total, factor, so_far.total), greatest }
        })
    }
}

/// A query's weighted sum of values and its total weight, computed by plain loops over the
/// operands' buffers.
fn plain_attention(
    k: &mut Kernel,
    head: &Head<'_>,
    operands: &[Operand<'_>; 3],
    [query, feature]: &[Index; 2],
) -> Vec<Value> {
    let features = &operands[0].context.graph[operands[0].node].shape[2];
    let initial = [k.zeros(Type::F32, feature.lanes()), k.float(0.0), k.float(f32::NEG_INFINITY)];
    let mut state = k.repeat(head.key_count(), 1, &initial, &mut |k, key, state| {
        let position = [query.clone(), key.clone()];
        let product = serial_sum(k, features, &|k, depth| {
            [0, 1].map(|side| {
                operands[side].element(k, [position[side].clone(), depth.clone()], &[], Type::F32)
            })
        });
        let score = head.score(k, position, &[], product);
        let greatest = larger(k, score, state[2]);
        let [factor, own] = [state[2], score].map(|score| weight(k, score, greatest));
        let value = operands[2].element(k, [feature.clone(), key], &[], Type::F32);
        let term = k.multiply(own, value);
        vec![
            k.multiply_add(state[0], factor, term),
            k.multiply_add(state[1], factor, own),
            greatest,
        ]
    });
    state.truncate(2);
    state
}
