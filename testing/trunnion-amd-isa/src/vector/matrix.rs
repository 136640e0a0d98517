//! Matrix products that a whole wave computes: gfx942's MFMA and RDNA's WMMA.

use half::{bf16, f16};

use super::lane::{Lane, OperandType};
use super::source::Field;
use crate::code::{Instruction, vectorised};
use crate::syntax::{DecodeContext, Location, Operand, Statement};
use crate::wave::{Wave, join};
use crate::{Arch, FaultResult};

/// The register layout of D = A × B + C, where D is square.
#[derive(Clone, Copy)]
struct Shape {
    arch: Arch,
    lanes: usize,
    /// The number of rows and of columns of D.
    size: usize,
    depth: usize,
    /// The width of an element of A and of B.
    input_bits: usize,
    /// The width of an element of C and of D.
    output_bits: usize,
    /// Whether 16-bit elements of C and D are in the upper halves of their registers. Only gfx1100
    /// has this choice, and gfx1201 fills both halves.
    is_high: bool,
}

/// Where a row of C or D is: one element in each of `size` consecutive lanes.
#[derive(Clone, Copy)]
struct RowLocation {
    /// The register's offset from the matrix's first register.
    register: usize,
    lane: usize,
    field: Field,
}

impl Shape {
    /// Consecutive runs of `run` items go to each group of `size` lanes in turn. Returns the first
    /// lane of the group that holds `item`, and the item's index among that group's items.
    fn distribute(&self, item: usize, run: usize) -> (usize, usize) {
        let groups = self.lanes / self.size;
        (item / run % groups * self.size, item / run / groups * run + item % run)
    }

    /// Returns the first lane and the first bit of column `k` of A, and of row `k` of B.
    fn input_location(&self, k: usize) -> (usize, usize) {
        let per_lane = self.depth * self.size / self.lanes;
        let run = match self.arch {
            // Every group of lanes holds a copy of the whole matrix.
            Arch::Gfx1100 => self.depth,
            Arch::Gfx1201 if self.input_bits == 16 => 4,
            // In wave64, hardware swaps the two middle runs of integers, which changes no sum.
            Arch::Gfx1201 => per_lane.max(32 / self.input_bits),
            Arch::Gfx942 => per_lane,
        };
        let (lane, index) = self.distribute(k, run);
        (lane, index * self.input_bits)
    }

    fn row_location(&self, row: usize) -> RowLocation {
        let (lane, index) = match self.arch {
            Arch::Gfx1201 if self.lanes == 64 => ([0, 32, 16, 48][row / 4], row % 4),
            Arch::Gfx1201 => self.distribute(row, 8),
            Arch::Gfx942 if self.output_bits == 32 => self.distribute(row, 4),
            Arch::Gfx942 | Arch::Gfx1100 => self.distribute(row, 1),
        };
        let (register, field) = match self.output_bits {
            16 if self.arch == Arch::Gfx1201 => (index / 2, Field::half(index % 2 == 1)),
            16 => (index, Field::half(self.is_high)),
            bits => (index * bits / 32, Field::WHOLE),
        };
        RowLocation { register, lane, field }
    }
}

/// Conversions between matrix elements and the accumulator type `T`, and the FMA in that type.
struct Arithmetic<T, Input, Fma> {
    /// Converts an input element, given 0 for A or 1 for B, and the element's bits.
    input: Input,
    fma: Fma,
    load: fn(u64) -> T,
    store: fn(T) -> u64,
}

fn same_width<T: Lane, Input, Fma>(input: Input, fma: Fma) -> Arithmetic<T, Input, Fma> {
    Arithmetic { input, fma, load: T::from_raw, store: T::raw }
}

pub fn decode(s: &mut Statement<'_>) -> FaultResult<Instruction> {
    let name = s.name.clone();
    let [_, family, output, sizes, input] = name.split('_').collect::<Vec<_>>()[..] else {
        return s.unknown();
    };
    let sizes: Vec<usize> = sizes.split('x').flat_map(str::parse).collect();
    let bits_of = |kind: &str| kind.trim_start_matches(char::is_alphabetic).parse();
    let (Ok(input_bits), Ok(output_bits)) = (bits_of(input), bits_of(output)) else {
        return s.unknown();
    };
    let &[size, _, depth] = &sizes[..] else { return s.unknown() };
    let is_mfma = family == "mfma";
    let DecodeContext { arch, lanes, .. } = s.context;
    let has_op_sel = output_bits == 16 && arch == Arch::Gfx1100;
    let is_high = has_op_sel && s.bits("op_sel")?.unwrap_or(0) & 4 != 0;
    let shape = Shape { arch, lanes, size, depth, input_bits, output_bits, is_high };
    let from_f16 = |bits| f16::from_raw(bits).to_f32();
    let from_bf16 = |bits| bf16::from_bits(bits as u16).to_f32();
    let f16_input = move |_, bits| from_f16(bits);
    let bf16_input = move |_, bits| from_bf16(bits);
    let fma = f32::mul_add;
    match (output, input) {
        ("f32", "f32") => product_of_size(s, shape, same_width(|_, bits| f32::from_raw(bits), fma)),
        ("f32", "f16") => product_of_size(s, shape, same_width(f16_input, fma)),
        ("f32", "bf16") => product_of_size(s, shape, same_width(bf16_input, fma)),
        ("f64", "f64") => {
            product_of_size(s, shape, same_width(|_, x| f64::from_raw(x), f64::mul_add))
        }
        ("f16", "f16") => {
            let store = |sum| f16::from_f32(sum).raw();
            product_of_size(s, shape, Arithmetic { input: f16_input, fma, load: from_f16, store })
        }
        ("bf16", "bf16") => {
            let store = |sum| bf16::from_f32(sum).to_bits().into();
            product_of_size(s, shape, Arithmetic { input: bf16_input, fma, load: from_bf16, store })
        }
        ("i32", "i8" | "iu8" | "iu4") => {
            let signed = if is_mfma { 0b11 } else { s.bits("neg_lo")?.unwrap_or(0) };
            let field = Field { shift: 0, bits: input_bits as u32 };
            let input = move |which, bits| field.extract(bits as u32, signed >> which & 1 == 1);
            product_of_size(
                s,
                shape,
                same_width(input, |a: u32, b, c| a.wrapping_mul(b).wrapping_add(c)),
            )
        }
        _ => s.unknown(),
    }
}

fn product_of_size<T: Lane + Default>(
    s: &Statement<'_>,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> FaultResult<Instruction> {
    let [d, a, b, c] = s.expect_operands()?;
    let registers = [d.vector()?, a.vector()?, b.vector()?];
    match shape.size {
        16 => Ok(product::<T, 16>(registers, c, shape, arithmetic)),
        32 => Ok(product::<T, 32>(registers, c, shape, arithmetic)),
        _ => s.unknown(),
    }
}

/// Builds the instruction for an `N` × `N` result. Matrix instructions ignore EXEC.
fn product<T: Lane + Default, const N: usize>(
    [d, a, b]: [usize; 3],
    c: Operand,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> Instruction {
    let Arithmetic { input, fma, load, store } = arithmetic;
    let kind = if shape.output_bits == 16 { OperandType::F16 } else { T::KIND };
    let constant = load(kind.constant(c.location));
    let rows: [RowLocation; N] = std::array::from_fn(|row| shape.row_location(row));
    let steps: Vec<_> = (0..shape.depth).map(|k| shape.input_location(k)).collect();
    vectorised(
        #[inline(always)]
        move |wave, _| {
            let mut sums = [[T::default(); N]; N];
            for (sums, &RowLocation { register: offset, lane, field }) in sums.iter_mut().zip(&rows)
            {
                *sums = match (c.location, field) {
                    (Location::Vector(c), Field::WHOLE) => {
                        elements(wave, c + offset, lane, T::from_raw)
                    }
                    (Location::Vector(c), _) => {
                        elements(wave, c + offset, lane, |x| load(x >> field.shift))
                    }
                    _ => [constant; N],
                };
            }
            for &(lane, bit) in &steps {
                let column: [T; N] =
                    elements(wave, a + bit / 32, lane, |x| input(0, x >> (bit % 32)));
                let row: [T; N] = elements(wave, b + bit / 32, lane, |x| input(1, x >> (bit % 32)));
                for (sums, &left) in sums.iter_mut().zip(&column) {
                    let mut new = *sums;
                    for at in 0..N {
                        new[at] = fma(left, row[at], new[at]);
                    }
                    // `black_box` stops the compiler from optimising across rows, which would
                    // vectorise down the columns and so need gathers.
                    *std::hint::black_box(sums) = new;
                }
            }
            for (sums, &RowLocation { register: offset, lane, field }) in sums.iter().zip(&rows) {
                for word in 0..=usize::from(T::KIND.bits() == 64) {
                    let registers =
                        &mut wave.halves[lane / 32].0[d + offset + word][lane % 32..][..N];
                    for (register, &sum) in registers.iter_mut().zip(sums) {
                        *register = match field {
                            Field::WHOLE => (sum.raw() >> (32 * word)) as u32,
                            _ => *register & !field.mask() | (store(sum) as u32) << field.shift,
                        };
                    }
                }
            }
            Ok(())
        },
    )
}

/// Returns the values of a register, or of a pair, in the `N` lanes that start at `lane`.
#[inline(always)]
fn elements<T: Lane + Default, const N: usize>(
    wave: &Wave,
    register: usize,
    lane: usize,
    convert: impl Fn(u64) -> T,
) -> [T; N] {
    let is_wide = T::KIND.bits() == 64;
    let words = |register: usize| &wave.halves[lane / 32].0[register][lane % 32..][..N];
    let low = words(register);
    let high = words(register + usize::from(is_wide));
    let mut values = [T::default(); N];
    for at in 0..N {
        values[at] = convert(join(low[at], if is_wide { high[at] } else { 0 }));
    }
    values
}
