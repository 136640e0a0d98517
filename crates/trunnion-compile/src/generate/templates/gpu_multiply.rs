//! Multiplies tiles in a GPU's shared memory, on tensor cores or with scalar instructions.
//!
//! A warp's sums are a grid of 16 x 8 fragments,
//! and each thread holds the four sums of a fragment that NVIDIA's `mma.sync` gives it. The scalar
//! form uses the same arrangement, so that only the innermost step differs.

use super::tile::{LINE_BYTES, Tile};
use crate::Precision;
use crate::generate::index::Index;
use crate::generate::kernel::{Kernel, Memory, Type, Value, WARP_SIZE};
use crate::generate::machine::Gpu;

pub const FRAGMENT_ROWS: i64 = 16;
pub const FRAGMENT_COLUMNS: i64 = 8;
/// Below this depth, the rounding of split products is large beside that of a plain loop.
const MIN_SPLIT_DEPTH: i64 = 32;
/// Rows that are 16 bytes longer than a multiple of 32 start in distinct banks.
const PADDING_BYTES: i64 = 16;
/// The most scalar multiplications in a row without a loop.
const MAX_UNROLLED_PRODUCTS: i64 = 1024;

/// The instructions that multiply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cores {
    Scalar(Type),
    /// Tensor cores on `f16` or `bf16`.
    Half(Type),
    Tf32,
    /// Each `f32` is the sum of two TF32 values, and three of their four products are summed. The
    /// tensor core truncates its sums, so after `run` of the depth they are added with rounding.
    SplitTf32 {
        run: i64,
    },
}

/// How a workgroup's warps share the product of two tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tiling {
    pub cores: Cores,
    /// The fragments of each warp, down and across.
    pub fragments: [i64; 2],
    /// The warps along the rows, the columns and the depth.
    pub warps: [i64; 3],
    /// The depth that each warp takes from the tiles.
    pub warp_depth: i64,
}

impl Cores {
    /// TF32 has 13 fewer bits of fraction than `f32`, and the tensor core ignores them.
    pub const TF32_UNIT: i64 = 1 << 13;

    pub fn choose(gpu: Gpu, operand: Type, sum: Type, depth: &Index) -> Self {
        match (operand, gpu.precision) {
            _ if !gpu.has_tensor_cores => Self::Scalar(sum),
            (Type::F16 | Type::Bf16, _) => Self::Half(operand),
            (Type::F32, Precision::F16) => Self::Half(Type::F16),
            (Type::F32, Precision::Tf32) => Self::Tf32,
            (Type::F32, _) if depth.known().is_none_or(|depth| depth >= MIN_SPLIT_DEPTH) => {
                Self::SplitTf32 {
                    run: if depth.known().is_some_and(|depth| depth >= 128) { 32 } else { 16 },
                }
            }
            _ => Self::Scalar(sum),
        }
    }

    /// The type of the operands' tiles.
    pub fn operand_type(self) -> Type {
        match self {
            Self::Scalar(element) | Self::Half(element) => element,
            _ => Type::F32,
        }
    }

    pub fn sum_type(self) -> Type {
        if let Self::Scalar(element) = self { element } else { Type::F32 }
    }

    /// The depth of one instruction.
    pub fn step(self) -> i64 {
        match self {
            Self::Scalar(_) => 4,
            Self::Half(_) => 16,
            _ => 8,
        }
    }

    /// The elements that a thread copies together.
    pub fn copy_lanes(self) -> i64 {
        if matches!(self, Self::Half(_)) { 8 } else { 4 }
    }

    /// The distance between an operand tile's lines of this length. Lines without padding are
    /// swizzled.
    pub fn pitch(self, length: i64) -> i64 {
        let bytes = self.operand_type().bytes();
        let can_swizzle = !matches!(self, Self::Scalar(_)) && (length * bytes) % LINE_BYTES == 0;
        if can_swizzle { length } else { length + (PADDING_BYTES / bytes).max(4) }
    }

    /// An operand's tile at an offset in `memory`, whose lines along `axis` have this length.
    pub fn tile(self, memory: &Memory, offset: i64, length: i64, axis: usize) -> Tile {
        let pitch = self.pitch(length);
        Tile {
            offset: offset.into(),
            is_swizzled: pitch == length,
            ..Tile::with_pitch(memory, pitch, axis)
        }
    }

    /// Returns `sums`, or what `exact` computes if the splitting may have turned an infinity into a
    /// NaN.
    pub fn repair(
        self,
        k: &mut Kernel,
        sums: &[Value],
        exact: impl FnOnce(&mut Kernel) -> Vec<Value>,
    ) -> Vec<Value> {
        if !matches!(self, Self::SplitTf32 { .. }) {
            return sums.into();
        }
        let all = sums[1..].iter().fold(sums[0], |all, &sum| k.add(all, sum));
        let all = k.reduce_lanes(all, &Kernel::add);
        let has_nan = k.compare("uno", all, all);
        k.branch(has_nan, 0.0, sums, exact)
    }
}

/// The left side of a product of tiles.
#[derive(Clone, Copy)]
pub enum Left<'l> {
    Tile(&'l Tile),
    /// A warp's sums of an earlier product, whose columns are this one's depth. Only tensor cores
    /// take these, and only with a right side in column-major order.
    Sums(&'l [Value]),
}

/// A thread's place in a [`Tiling`].
struct Place {
    lane: Index,
    /// The first row and the first column of the warp's sums, and its part of the depth.
    warp: [Index; 3],
}

impl Place {
    /// Each lane names one 16-byte line of the four 8 x 8 matrices that `ldmatrix` loads. Returns
    /// the two bits of the matrix's number, and the line.
    fn matrix_line(&self) -> [Index; 3] {
        let (matrix, line) = self.lane.div_rem(&8.into());
        let (high, low) = matrix.div_rem(&2.into());
        [high, low, line]
    }
}

impl Tiling {
    /// The parts of the left and the right side that are multiplied, where 1 is the low part. The
    /// small products come first, so that the large one does not truncate them.
    pub const SPLIT_PRODUCTS: [(usize, usize); 3] = [(1, 0), (0, 1), (0, 0)];

    pub fn threads(self) -> i64 {
        self.warps.iter().product::<i64>() * WARP_SIZE
    }

    /// The rows, the columns and the depth of the tiles.
    pub fn shape(self) -> [i64; 3] {
        let [down, across, deep] = self.warps;
        [
            down * self.fragments[0] * FRAGMENT_ROWS,
            across * self.fragments[1] * FRAGMENT_COLUMNS,
            deep * self.warp_depth,
        ]
    }

    pub fn zeros(self, k: &mut Kernel) -> Vec<Value> {
        vec![
            k.constant(self.cores.sum_type(), 0);
            (4 * self.fragments[0] * self.fragments[1]) as usize
        ]
    }

    fn place(self, k: &mut Kernel) -> Place {
        let (warp, lane) = k.thread().div_rem(&WARP_SIZE.into());
        let (rest, down) = warp.div_rem(&self.warps[0].into());
        let (deep, across) = rest.div_rem(&self.warps[1].into());
        let warp = [
            down * (self.fragments[0] * FRAGMENT_ROWS),
            across * (self.fragments[1] * FRAGMENT_COLUMNS),
            deep,
        ];
        Place { lane, warp }
    }

    /// The rows of a thread's sums, and the first of each two adjacent columns.
    fn own_positions(self, place: &Place) -> [Vec<Index>; 2] {
        let (group, member) = place.lane.div_rem(&4.into());
        let rows = (0..2 * self.fragments[0]).map(|half| &place.warp[0] + &group + half * 8);
        let columns =
            (0..self.fragments[1]).map(|it| &place.warp[1] + &member * 2 + it * FRAGMENT_COLUMNS);
        [rows.collect(), columns.collect()]
    }

    /// The position among a thread's sums of one of its rows and one of its columns.
    fn slot(self, row: usize, column: usize) -> usize {
        (row / 2 * self.fragments[1] as usize + column / 2) * 4 + row % 2 * 2 + column % 2
    }

    /// The row and the first column of one of a thread's pairs of adjacent sums.
    pub fn position_of_pair(self, k: &mut Kernel, pair: &Index) -> [Index; 2] {
        let place = self.place(k);
        let (group, member) = place.lane.div_rem(&4.into());
        let (fragment, half) = pair.div_rem(&2.into());
        let (down, across) = fragment.div_rem(&self.fragments[1].into());
        [
            &place.warp[0] + down * FRAGMENT_ROWS + half * 8 + group,
            &place.warp[1] + across * FRAGMENT_COLUMNS + member * 2,
        ]
    }

    /// Which part of the depth this thread's warp takes.
    pub fn part(self, k: &mut Kernel) -> Index {
        self.place(k).warp[2].clone()
    }

    /// Stores the sums. Each part of the depth has its own rows of `tile`, one after the other.
    pub fn store(self, k: &mut Kernel, tile: &Tile, sums: &[Value]) {
        let first_row = self.part(k) * self.shape()[0];
        for (number, pair) in (0..).zip(sums.chunks(2)) {
            let [row, column] = self.position_of_pair(k, &number.into());
            let pair = k.join_lanes(pair.into());
            tile.store(k, &(&first_row + row), &(column + Index::lane(2)), pair);
        }
    }

    /// Returns `sums` plus the product of `left`, rows by depth, and `right`, columns by depth.
    pub fn accumulate(
        self,
        k: &mut Kernel,
        left: Left<'_>,
        right: &Tile,
        sums: &[Value],
    ) -> Vec<Value> {
        let place = self.place(k);
        let first = &place.warp[2] * self.warp_depth;
        let step = self.cores.step();
        let steps = self.warp_depth / step;
        match (self.cores, left) {
            (Cores::Scalar(_), Left::Tile(left)) => {
                let unrolled = MAX_UNROLLED_PRODUCTS / (step * sums.len() as i64);
                k.repeat(&steps.into(), unrolled, sums, &mut |k, number, sums| {
                    self.scalar_step(k, &place, [left, right], &(&first + number * step), sums)
                })
            }
            (Cores::SplitTf32 { run }, _) => {
                let mut sums = sums.to_vec();
                for start in (0..self.warp_depth).step_by(run as usize) {
                    let mut partial = self.zeros(k);
                    for depth in (start..self.warp_depth.min(start + run)).step_by(step as usize) {
                        self.tensor_step(k, &place, left, right, depth, &mut partial);
                    }
                    sums.iter_mut()
                        .zip(partial)
                        .for_each(|(sum, partial)| *sum = k.add(*sum, partial));
                }
                sums
            }
            _ => {
                let mut sums = sums.to_vec();
                for number in 0..steps {
                    self.tensor_step(k, &place, left, right, number * step, &mut sums);
                }
                sums
            }
        }
    }

    fn scalar_step(
        self,
        k: &mut Kernel,
        place: &Place,
        tiles: [&Tile; 2],
        depth: &Index,
        sums: &[Value],
    ) -> Vec<Value> {
        let step = self.cores.step();
        let depths = depth + Index::lane(step);
        let [rows, pairs] = self.own_positions(place);
        let left: Vec<_> = rows.iter().map(|row| tiles[0].load(k, row, &depths)).collect();
        let mut right = Vec::new();
        for first in &pairs {
            if tiles[1].is_column_major() {
                let columns = first + Index::lane(2);
                let lines: Vec<_> =
                    (0..step).map(|offset| tiles[1].load(k, &columns, &(depth + offset))).collect();
                right.extend([0, 1].map(|column| {
                    k.for_each_lane(step, |k, offset| k.lane(lines[offset as usize], column))
                }));
            } else {
                right.extend([0, 1].map(|column| tiles[1].load(k, &(first + column), &depths)));
            }
        }
        let mut sums = sums.to_vec();
        for lane in 0..step {
            for (i, &row) in left.iter().enumerate() {
                for (j, &column) in right.iter().enumerate() {
                    let [a, b] = [row, column].map(|vector| k.lane(vector, lane));
                    sums[self.slot(i, j)] = k.multiply_add(a, b, sums[self.slot(i, j)]);
                }
            }
        }
        sums
    }

    /// The words of each of the left side's fragments, at an `offset` in the warp's depth.
    pub fn left_fragments(self, k: &mut Kernel, left: Left<'_>, offset: i64) -> Vec<Vec<Value>> {
        let place = self.place(k);
        let [high, low, line] = place.matrix_line();
        let depth = &place.warp[2] * self.warp_depth + offset + high * (self.cores.step() / 2);
        let fragment = |fragment: i64| match left {
            Left::Tile(tile) => {
                let row = &place.warp[0] + fragment * FRAGMENT_ROWS + &low * 8 + &line;
                load_matrices(k, tile, &row, &depth, 4)
            }
            Left::Sums(sums) => {
                let sums = &sums[((fragment * self.warp_depth + offset) / 2) as usize..];
                let Cores::Half(element) = self.cores else {
                    // A thread's adjacent columns stand for depths that are four apart, and the
                    // right side is loaded in the same order.
                    return [0, 2, 1, 3].map(|slot| k.bitcast(sums[slot], Type::I32)).into();
                };
                let instruction = format!("cvt.rn.{}x2.f32 $0, $2, $1;", element.tensor_element());
                sums[..8]
                    .chunks(2)
                    .map(|pair| k.pure_instruction(&instruction, Type::I32, pair))
                    .collect()
            }
        };
        (0..self.fragments[0]).map(fragment).collect()
    }

    fn right_fragments(
        self,
        k: &mut Kernel,
        place: &Place,
        tile: &Tile,
        offset: i64,
    ) -> Vec<Vec<Value>> {
        let [high, low, line] = place.matrix_line();
        let depth = &place.warp[2] * self.warp_depth + offset;
        let mut fragments = Vec::new();
        if tile.is_column_major() && !matches!(self.cores, Cores::Half(_)) {
            let (group, member) = place.lane.div_rem(&4.into());
            for fragment in 0..self.fragments[1] {
                let column = &place.warp[1] + fragment * FRAGMENT_COLUMNS + &group;
                let words =
                    [0, 1].map(|next| tile.load(k, &column, &(&depth + &member * 2 + next)));
                fragments.push(words.map(|word| k.bitcast(word, Type::I32)).into());
            }
            return fragments;
        }
        for fragment in (0..self.fragments[1]).step_by(2) {
            let count = (self.fragments[1] - fragment).min(2);
            let column = &place.warp[1] + (&high * (count - 1) + fragment) * FRAGMENT_COLUMNS;
            let mut position = [column, &depth + &low * (self.cores.step() / 2)];
            let across_lines = usize::from(tile.is_column_major());
            position[across_lines] = &position[across_lines] + &line;
            let words = load_matrices(k, tile, &position[0], &position[1], 2 * count);
            fragments.extend(words.chunks(2).map(<[Value]>::to_vec));
        }
        fragments
    }

    fn tensor_step(
        self,
        k: &mut Kernel,
        place: &Place,
        left: Left<'_>,
        right: &Tile,
        offset: i64,
        sums: &mut [Value],
    ) {
        let left = self.left_fragments(k, left, offset);
        let right = self.right_fragments(k, place, right, offset);
        let [left, right] = [left, right]
            .map(|side| side.iter().map(|words| self.parts(k, words)).collect::<Vec<_>>());
        let (shape, kind) = match self.cores {
            Cores::Half(element) => ("m16n8k16", element.tensor_element()),
            _ => ("m16n8k8", "tf32"),
        };
        let instruction = format!(
            "mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 \
             {{$0, $1, $2, $3}}, {{$4, $5, $6, $7}}, {{$8, $9}}, {{$10, $11, $12, $13}};"
        );
        let products = if left[0].len() == 2 { &Self::SPLIT_PRODUCTS[..] } else { &[(0, 0)] };
        for &(left_part, right_part) in products {
            let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
            for ((a, b), sums) in pairs.zip(sums.chunks_mut(4)) {
                let operands = [&a[left_part][..], &b[right_part], sums].concat();
                sums.copy_from_slice(&k.instruction(&instruction, &[Type::F32; 4], &operands));
            }
        }
    }

    /// The words of a fragment as the tensor core takes them: the high parts, and any low parts.
    pub fn parts(self, k: &mut Kernel, words: &[Value]) -> Vec<Vec<Value>> {
        if matches!(self.cores, Cores::Half(_)) {
            return vec![words.to_vec()];
        }
        let mut split = |&word: &Value| {
            let rounded = k.with_integer("addi", word, Cores::TF32_UNIT / 2);
            let high = k.with_integer("andi", rounded, -Cores::TF32_UNIT);
            let [exact, high_float] = [word, high].map(|bits| k.bitcast(bits, Type::F32));
            if self.cores == Cores::Tf32 {
                // Rounding would carry out of the largest NaN.
                let is_nan = k.compare("uno", exact, exact);
                return (k.select(is_nan, word, rounded), word);
            }
            let low = k.compute("subf", &[exact, high_float]);
            (high, k.bitcast(low, Type::I32))
        };
        let (high, low) = words.iter().map(&mut split).unzip();
        if self.cores == Cores::Tf32 { vec![high] } else { vec![high, low] }
    }
}

fn load_matrices(
    k: &mut Kernel,
    tile: &Tile,
    row: &Index,
    depth: &Index,
    count: i64,
) -> Vec<Value> {
    let address = tile.address(k, row, depth);
    let address = k.byte_address(&tile.memory, &address, Type::I32);
    let results = crate::mlir::joined((0..count).map(|number| format!("${number}")));
    let order = if tile.is_column_major() { ".trans" } else { "" };
    let instruction =
        format!("ldmatrix.sync.aligned.m8n8.x{count}{order}.shared.b16 {{{results}}}, [${count}];");
    k.instruction(&instruction, &vec![Type::I32; count as usize], &[address])
}

/// A plain loop that sums the products of the `f32` scalars that `factors` returns for each depth.
pub fn serial_sum(
    k: &mut Kernel,
    depth: &Index,
    factors: &dyn Fn(&mut Kernel, Index) -> [Value; 2],
) -> Value {
    let zeros = k.float(0.0);
    k.repeat(depth, 1, &[zeros], &mut |k, position, sum| {
        let [a, b] = factors(k, position);
        vec![k.multiply_add(a, b, sum[0])]
    })[0]
}
