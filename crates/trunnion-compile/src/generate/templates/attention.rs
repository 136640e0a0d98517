//! Fused attention, which never stores the scores.
//!
//! A workgroup takes a block of queries through all the keys, one block at a time. It keeps each
//! query's greatest score so far, and rescales its partial results when that grows (the "online
//! softmax"). Only the copying and multiplying of tiles differ between CPUs and GPUs.

use super::cpu_multiply::{Multiplication, RegisterBlock};
use super::cpu_partition::{Partition, for_each_block};
use super::epilogue::Output;
use super::gpu_multiply::{Cores, FRAGMENT_COLUMNS, FRAGMENT_ROWS, Tiling, serial_sum};
use super::tile::{Operand, Tile, round_up};
use super::{Variant, forms_by_size, linear_grid};
use crate::generate::graph::{Attention, EmptyRows};
use crate::generate::index::Index;
use crate::generate::kernel::{Bound, Kernel, Team, Type, Value, WARP_SIZE};
use crate::generate::machine::{Gpu, Machine};

const MAX_FEATURES: i64 = 256;
const CPU_BLOCK_QUERIES: i64 = 96;
const CPU_BLOCK_KEYS: i64 = 256;
/// With fewer queries, a CPU does better with dot products than with tiles.
const CPU_MIN_QUERIES: i64 = 5;
/// The counts of queries in all heads for which a GPU's block is chosen.
const SAMPLE_SIZES: [i64; 3] = [128, 2048, 32768];

/// The sizes of a workgroup's tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Block {
    queries: i64,
    keys: i64,
    threads: i64,
    /// The features of queries and keys, and those of values, with padding.
    features: [i64; 2],
}

/// How tiles are multiplied: first queries by keys, and then weights by values.
#[derive(Clone, Copy)]
enum Multiplier {
    Cpu([RegisterBlock; 2]),
    Gpu([Tiling; 2]),
}

impl Block {
    fn warps_across(self) -> i64 {
        let warps = self.threads / WARP_SIZE;
        if self.queries > FRAGMENT_ROWS { warps.min(4) } else { warps }
    }

    fn tiling(self, cores: Cores, columns: i64, depth: i64) -> Tiling {
        let across = self.warps_across();
        let down = self.threads / WARP_SIZE / across;
        let fragments = [self.queries / FRAGMENT_ROWS / down, columns / FRAGMENT_COLUMNS / across];
        Tiling { cores, fragments, warps: [down, across, 1], warp_depth: depth }
    }

    fn shared_bytes(self, cores: Cores) -> i64 {
        let [features, value_features] = self.features;
        let operand = |rows: i64, depth: i64| {
            rows * (depth + cores.padding()) * cores.operand_type().bytes() + 64
        };
        let sums = |columns: i64| self.queries * (columns + 4) * 4 + 64;
        let weights =
            if cores.operand_type() == Type::F32 { 0 } else { operand(self.queries, self.keys) };
        let operands =
            operand(self.queries + self.keys, features) + operand(value_features, self.keys);
        operands + weights + sums(self.keys) + 2 * sums(value_features) + 6 * 4 * self.threads + 64
    }

    /// The block for about `size` queries in all heads, if any fits.
    fn for_gpu(
        gpu: Gpu,
        cores: Cores,
        shape: &[Index],
        features: [i64; 2],
        size: i64,
    ) -> Option<Self> {
        let forms = [
            (64, 64, 256),
            (32, 64, 128),
            (16, 128, 256),
            (16, 128, 128),
            (16, 64, 128),
            (16, 32, 128),
            (16, 16, 64),
            (16, 8, 32),
        ];
        let blocks = forms.into_iter().map(|(queries, keys, threads)| {
            let block = Self { queries, keys, threads, features };
            let multiple = (FRAGMENT_COLUMNS * block.warps_across()).max(4 * threads / queries);
            Self { features: [round_up(features[0], 16), round_up(features[1], multiple)], ..block }
        });
        let fitting: Vec<_> = blocks
            .filter(|it| {
                it.threads <= gpu.max_threads
                    && it.keys >= cores.step()
                    && it.shared_bytes(cores) <= gpu.shared_bytes
            })
            .collect();
        let is_wasteful = |block: &Self| {
            let exceeds =
                |size: &Index, block: i64| size.known().is_some_and(|size| block >= 2 * size);
            let workgroups = size / block.queries;
            // Many keys in a block only pay where they shorten the one workgroup of a multiprocessor.
            (block.queries > FRAGMENT_ROWS
                && (workgroups < gpu.multiprocessors || exceeds(&shape[1], block.queries)))
                || (block.keys > 32 && exceeds(&shape[2], block.keys))
                || (block.keys > 64 && workgroups > 2 * gpu.multiprocessors)
                || (block.queries == FRAGMENT_ROWS && block.threads > 128 && features[1] < 64)
        };
        fitting.iter().find(|block| !is_wasteful(block)).or(fitting.last()).copied()
    }
}

/// Whether attention with scores of `shape` and these counts of features gets one kernel.
pub fn fuses_attention(
    machine: Machine,
    element: Type,
    shape: &[Index],
    features: &Index,
    value_features: &Index,
) -> bool {
    let (Some(features), Some(value_features)) = (features.known(), value_features.known()) else {
        return false;
    };
    let fits = match machine {
        Machine::Cpu(_) => shape[1].known().is_none_or(|queries| queries >= CPU_MIN_QUERIES),
        Machine::Gpu(gpu) => {
            let cores = Cores::choose(gpu, element, Type::F32, &features.into());
            Block::for_gpu(gpu, cores, shape, [features, value_features], 1).is_some()
        }
    };
    fits && features.max(value_features) <= MAX_FEATURES
}

pub fn generate(output: &Output<'_>, attention: &Attention) -> (Vec<Variant>, Index) {
    let request = output.request;
    let graph = request.context.graph;
    let shape = &graph[attention.scores].shape;
    let sizes = [&graph[attention.queries].shape[2], &output.core().shape[2]];
    let features = sizes.map(Index::estimate);
    let all_queries = &shape[0] * &shape[1];
    let variants = match graph.machine {
        Machine::Cpu(cpu) => request.variants(vec![((), i64::MAX)], |k, ()| {
            let registers = [&shape[2], sizes[1]]
                .map(|columns| RegisterBlock::choose(cpu, Type::F32, None, &shape[1], columns));
            let at_most =
                |size: &Index, most: i64| size.known().map_or(most, |size| size.min(most));
            let keys = round_up(at_most(&shape[2], CPU_BLOCK_KEYS), registers[0].lanes);
            let block = Block {
                queries: at_most(&shape[1], CPU_BLOCK_QUERIES),
                keys,
                threads: 1,
                features,
            };
            let partition = Partition {
                shape: [0, 1, 2].map(|axis| shape[axis].clone()),
                units: [registers[0].rows, 1],
                depth: (features[0] + features[1]).into(),
                divides_columns: false,
            };
            let share = partition.share(k);
            for_each_block(
                k,
                &share.start[0],
                &share.counts[0],
                block.queries,
                |k, first, count| {
                    let multiplier = Multiplier::Cpu(registers);
                    Workgroup::new(
                        k,
                        output,
                        attention,
                        block,
                        multiplier,
                        [share.batch.clone(), first, count],
                    )
                    .emit(k);
                },
            );
            partition.grid()
        }),
        Machine::Gpu(gpu) => {
            let cores = Cores::choose(gpu, graph[attention.values].element, Type::F32, sizes[0]);
            let samples = all_queries.known().map_or(SAMPLE_SIZES.to_vec(), |size| vec![size]);
            let forms =
                forms_by_size(&samples, |size| Block::for_gpu(gpu, cores, shape, features, size));
            let forms =
                forms.into_iter().filter_map(|(block, size)| Some((block?, size))).collect();
            request.variants(forms, |k, block: Block| {
                k.threads = block.threads;
                let per_head = shape[1].div_ceil(block.queries);
                let workgroups = &shape[0] * &per_head;
                let (batch, number) = k.workgroup(0, &workgroups).div_rem(&per_head);
                let tilings = [
                    block.tiling(cores, block.keys, block.features[0]),
                    block.tiling(cores, block.features[1], block.keys),
                ];
                let place =
                    [batch.bounded(&shape[0]), number * block.queries, block.queries.into()];
                Workgroup::new(k, output, attention, block, Multiplier::Gpu(tilings), place)
                    .emit(k);
                linear_grid(workgroups)
            })
        }
    };
    (variants, all_queries)
}

/// The state of the kernel for one block of queries.
struct Workgroup<'w> {
    output: &'w Output<'w>,
    attention: &'w Attention,
    block: Block,
    multiplier: Multiplier,
    batch: Index,
    first_query: Index,
    query_count: Index,
    key_total: Index,
    /// The threads that share one query.
    team: Team,
    lanes: i64,
    queries: Tile,
    scores: Tile,
    /// The exponentials of the scores, in the type that is multiplied.
    weights: Tile,
    /// One block of keys' contribution to the results.
    update: Tile,
    results: Tile,
    /// For each query and each thread of its team: the greatest score, the thread's part of the sum
    /// of the weights, and the factor by which the latest block of keys scales earlier results.
    statistics: [Tile; 3],
}

impl<'w> Workgroup<'w> {
    /// `place` has the batch, the first query and the count of queries.
    fn new(
        k: &mut Kernel,
        output: &'w Output<'w>,
        attention: &'w Attention,
        block: Block,
        multiplier: Multiplier,
        place: [Index; 3],
    ) -> Self {
        let context = output.request.context;
        let [batch, first_query, query_count] = place;
        let lanes = k.machine.lanes(Type::F32);
        let team = k.teams((block.threads / block.queries).max(1), true);
        let shape = [block.queries, block.features[0]];
        let origin = [&first_query, &0.into()];
        let (queries, scores, weights, update, results) = match multiplier {
            Multiplier::Cpu([first, second]) => {
                let operand = Operand::new(k, context, attention.queries, &batch, lanes);
                let queries = first.left_tile(k, &operand, shape);
                operand.copy(
                    k,
                    &queries,
                    [&query_count, &round_up(shape[1], first.depth_multiple()).into()],
                    origin,
                );
                let scores = first.sum_tile(k, [block.queries + second.rows, block.keys]);
                let [update, results] =
                    [(); 2].map(|()| second.sum_tile(k, [block.queries, block.features[1]]));
                (queries, scores.clone(), scores, update, results)
            }
            Multiplier::Gpu([Tiling { cores, .. }, _]) => {
                let operand =
                    Operand::new(k, context, attention.queries, &batch, cores.copy_lanes());
                let queries = Tile::new(k, cores.operand_type(), shape, 1, cores.padding());
                let values = operand.fetch(k, &queries, shape, origin);
                operand.commit(k, &queries, shape, &values);
                let [scores, update, results] = [block.keys, block.features[1], block.features[1]]
                    .map(|columns| Tile::new(k, Type::F32, [block.queries, columns], 1, 4));
                let weights = match cores.operand_type() {
                    Type::F32 => scores.clone(),
                    half => Tile::new(k, half, [block.queries, block.keys], 1, cores.padding()),
                };
                (queries, scores, weights, update, results)
            }
        };
        let statistics =
            [(); 3].map(|()| Tile::new(k, Type::F32, [block.queries, team.size], 1, 0));
        let key_total = context.graph[attention.scores].shape[2].clone();
        Self {
            output,
            attention,
            block,
            multiplier,
            batch,
            first_query,
            query_count,
            key_total,
            team,
            lanes,
            queries,
            scores,
            weights,
            update,
            results,
            statistics,
        }
    }

    /// Runs `body` for each query of the thread. A GPU's thread has exactly one.
    fn for_each_query(&self, k: &mut Kernel, mut body: impl FnMut(&mut Kernel, Index)) {
        match self.multiplier {
            Multiplier::Cpu(_) => k.for_each(&self.query_count, body),
            Multiplier::Gpu(_) => body(k, self.team.slot.clone()),
        }
    }

    /// Runs `body` for the thread's vectors of value features.
    fn for_each_feature(
        &self,
        k: &mut Kernel,
        lanes: i64,
        mut body: impl FnMut(&mut Kernel, Index),
    ) {
        let count = round_up(self.block.features[1], lanes).into();
        k.sweep(&self.team, &count, lanes, &[], &mut |k, feature, _, _| {
            body(k, feature);
            Vec::new()
        });
    }

    fn emit(&self, k: &mut Kernel) {
        let [greatest, total, _] = &self.statistics;
        let member = &self.team.member;
        self.for_each_query(k, |k, query| {
            let [lowest, zero] = [f32::NEG_INFINITY, 0.0].map(|value| k.float(value));
            greatest.store(k, &query, member, lowest);
            total.store(k, &query, member, zero);
            self.for_each_feature(k, self.lanes, |k, feature| {
                self.results.store(k, &query, &feature, zero)
            });
        });
        k.for_each(&self.key_total.div_ceil(self.block.keys), |k, number| {
            self.emit_key_block(k, &(number * self.block.keys));
        });
        k.barrier();
        self.finish(k);
    }

    fn emit_key_block(&self, k: &mut Kernel, first_key: &Index) {
        let context = self.output.request.context;
        let Block { keys: block_keys, features, .. } = self.block;
        let zero = Index::from(0);
        let nodes = [self.attention.keys, self.attention.values];
        let shapes = [[block_keys, features[0]], [features[1], block_keys]];
        let origins = [[first_key, &zero], [&zero, first_key]];
        match self.multiplier {
            Multiplier::Cpu(registers) => {
                let count = k.valid_part(first_key, block_keys, &self.key_total);
                let sizes =
                    [[count.clone(), features[0].into()], [features[1].into(), count.clone()]];
                let multiply = |k: &mut Kernel, step: usize, left: &Tile, sums: &Tile| {
                    let operand = Operand::new(k, context, nodes[step], &self.batch, self.lanes);
                    let [columns, depth] = &sizes[step];
                    let right = &registers[step].stage_right(
                        k,
                        &operand,
                        shapes[step],
                        [columns, depth],
                        origins[step],
                    );
                    let counts = [&self.query_count, columns, depth];
                    let has_few_rows = self.output.core().shape[1].known().is_none();
                    registers[step].multiply(
                        k,
                        &Multiplication {
                            left,
                            right,
                            sums,
                            counts,
                            accumulates: None,
                            has_few_rows,
                        },
                    );
                };
                multiply(k, 0, &self.queries, &self.scores);
                self.update_softmax(
                    k,
                    first_key,
                    &(count.div_ceil(self.lanes) * self.lanes),
                    &|_, _, _, sum| sum,
                );
                multiply(k, 1, &self.weights, &self.update);
                self.update_results(k, &|_, _, _, sum| sum);
            }
            Multiplier::Gpu(tilings) => {
                let cores = tilings[0].cores;
                let operands = nodes
                    .map(|node| Operand::new(k, context, node, &self.batch, cores.copy_lanes()));
                let tiles = shapes
                    .map(|shape| Tile::new(k, cores.operand_type(), shape, 1, cores.padding()));
                let fetched = [0, 1]
                    .map(|step| operands[step].fetch(k, &tiles[step], shapes[step], origins[step]));
                k.barrier();
                (0..2).for_each(|step| {
                    operands[step].commit(k, &tiles[step], shapes[step], &fetched[step])
                });
                let multiply = |k: &mut Kernel, step: usize, left: &Tile, sums: &Tile| {
                    k.barrier();
                    let zeros = tilings[step].zeros(k);
                    let products = tilings[step].accumulate(k, left, &tiles[step], &zeros);
                    tilings[step].store(k, sums, &products);
                    k.barrier();
                };
                let repair = |k: &mut Kernel,
                              step: usize,
                              left: &Tile,
                              row: &Index,
                              column: &Index,
                              sum: Value| {
                    cores.repair(k, sum, |k| {
                        serial_sum(k, sum, &shapes[step][1].into(), &|k, depth| {
                            [left.load(k, row, &depth), tiles[step].load(k, column, &depth)]
                        })
                    })
                };
                multiply(k, 0, &self.queries, &self.scores);
                self.update_softmax(k, first_key, &block_keys.into(), &|k, row, column, sum| {
                    repair(k, 0, &self.queries, row, column, sum)
                });
                multiply(k, 1, &self.weights, &self.update);
                self.update_results(k, &|k, row, column, sum| {
                    repair(k, 1, &self.weights, row, column, sum)
                });
            }
        }
    }

    /// The softmax's input for a product of a query and keys. It is negative infinity past the end.
    fn score(&self, k: &mut Kernel, query: &Index, key: &Index, product: Value) -> Value {
        let context = self.output.request.context;
        let index = [self.batch.clone(), &self.first_query + query, key.clone()];
        let is_key = Bound::add(&[], key, &self.key_total);
        let guard = Bound::add(&is_key, &index[1], &self.output.core().shape[1]);
        let score = context.evaluate(
            k,
            self.attention.scores,
            &index,
            &guard,
            &[(self.attention.products, product)],
        );
        let score = k.convert(score, Type::F32);
        k.or_constant(&is_key, score, f32::NEG_INFINITY.to_bits().into())
    }

    /// Turns the products with `count` keys, a multiple of the team's vectors, into weights.
    fn update_softmax(&self, k: &mut Kernel, first_key: &Index, count: &Index, repair: Repair<'_>) {
        let [greatest, total, scale] = &self.statistics;
        let member = &self.team.member;
        // A NaN need not win here, since it reaches the result through its own weight.
        let larger = |k: &mut Kernel, a: Value, b: Value| {
            let is_larger = k.compare("ogt", a, b);
            k.select(is_larger, a, b)
        };
        let vector_cost = k.probe(|k| {
            let zero = k.float(0.0);
            self.score(k, &0.into(), &Index::lane(self.lanes), zero);
        });
        let lanes = if vector_cost.is_finite() { self.lanes } else { 1 };
        self.for_each_query(k, |k, query| {
            let earlier = greatest.load(k, &query, member);
            let initial = [k.splat(earlier, lanes)];
            let peaks = k.sweep(&self.team, count, lanes, &initial, &mut |k, key, _, peak| {
                let product = self.scores.load(k, &query, &key);
                let product = repair(k, &query, &key, product);
                let score = self.score(k, &query, &(first_key + &key), product);
                self.scores.store(k, &query, &key, score);
                vec![larger(k, score, peak[0])]
            });
            let peak = k.reduce_lanes(peaks[0], &larger);
            let peak = k.reduce_team(&self.team, peak, &larger);
            greatest.store(k, &query, member, peak);
            // While every score is negative infinity, the weights are zeros and not NaNs.
            let lowest = k.float(f32::MIN);
            let shift = larger(k, peak, lowest);
            let weigh = |k: &mut Kernel, score: Value| {
                let difference = k.compute("subf", &[score, shift]);
                k.exp_of_negative(difference)
            };
            let initial = [k.zeros(Type::F32, lanes)];
            let sums = k.sweep(&self.team, count, lanes, &initial, &mut |k, key, _, sum| {
                let score = self.scores.load(k, &query, &key);
                let weight = weigh(k, score);
                let stored = k.convert(weight, self.weights.memory.element);
                self.weights.store(k, &query, &key, stored);
                vec![k.add(sum[0], weight)]
            });
            let sum = k.reduce_lanes(sums[0], &Kernel::add);
            let factor = weigh(k, earlier);
            scale.store(k, &query, member, factor);
            let so_far = total.load(k, &query, member);
            let sum = k.multiply_add(so_far, factor, sum);
            total.store(k, &query, member, sum);
        });
    }

    fn update_results(&self, k: &mut Kernel, repair: Repair<'_>) {
        self.for_each_query(k, |k, query| {
            let factor = self.statistics[2].load(k, &query, &self.team.member);
            self.for_each_feature(k, self.lanes, |k, feature| {
                let update = self.update.load(k, &query, &feature);
                let update = repair(k, &query, &feature, update);
                let earlier = self.results.load(k, &query, &feature);
                let result = k.multiply_add(earlier, factor, update);
                self.results.store(k, &query, &feature, result);
            });
        });
    }

    fn finish(&self, k: &mut Kernel) {
        let lanes = self.output.vectors(k, &self.batch).lanes;
        self.for_each_query(k, |k, query| {
            let part = self.statistics[1].load(k, &query, &self.team.member);
            let total = k.reduce_team(&self.team, part, &Kernel::add);
            let zero = k.float(0.0);
            let is_zero = match self.attention.empty_rows {
                EmptyRows::Zero => k.compare("oeq", total, zero),
                EmptyRows::AlwaysZero => k.compare("ueq", total, zero),
                // A product over no keys is zero.
                EmptyRows::Nan => {
                    let operands = [k.index(&self.key_total), k.index(&0.into())];
                    k.compare("eq", operands[0], operands[1])
                }
            };
            let one = k.float(1.0);
            let reciprocal = k.compute("divf", &[one, total]);
            self.for_each_feature(k, lanes, |k, feature| {
                let sum = self.results.load(k, &query, &feature);
                let result = k.multiply(sum, reciprocal);
                let result = k.select(is_zero, zero, result);
                self.output.store(
                    k,
                    &self.batch,
                    [&self.first_query + &query, feature],
                    &[],
                    result,
                );
            });
        });
    }
}

/// Corrects the sum at a row and a column of a product. See [`Cores::repair`].
type Repair<'f> = &'f dyn Fn(&mut Kernel, &Index, &Index, Value) -> Value;
