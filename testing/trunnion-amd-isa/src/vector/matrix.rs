//! Matrix products that a whole wave computes: gfx942's MFMA and gfx1100's WMMA.

use half::{bf16, f16};

use super::lane::{Lane, OperandType};
use super::source::Field;
use crate::FaultResult;
use crate::code::{Instruction, vectorised};
use crate::syntax::{Location, Operand, Statement};
use crate::wave::{Wave, join};

/// The register layout of D = A × B + C, where D is square.
#[derive(Clone, Copy)]
struct Shape {
    lanes: usize,
    depth: usize,
    /// The number of elements along the depth (K) of A and of B that one lane holds.
    depth_per_lane: usize,
    /// The number of consecutive rows of D that one lane holds.
    row_run: usize,
    /// The width of an element of A and of B.
    input_bits: usize,
    /// The part of its register that holds an element of C or D.
    output_field: Field,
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
    let Ok(input_bits) = input.trim_start_matches(char::is_alphabetic).parse() else {
        return s.unknown();
    };
    let &[size, _, depth] = &sizes[..] else { return s.unknown() };
    let is_mfma = family == "mfma";
    let shape = Shape {
        lanes: s.context.lanes,
        depth,
        depth_per_lane: if is_mfma { depth * size / 64 } else { depth },
        row_run: if is_mfma && output != "f64" { 4 } else { 1 },
        input_bits,
        output_field: match output {
            "f16" | "bf16" => Field::half(s.bits("op_sel")?.unwrap_or(0) & 4 != 0),
            _ => Field::WHOLE,
        },
    };
    let from_f16 = |bits| f16::from_raw(bits).to_f32();
    let from_bf16 = |bits| bf16::from_bits(bits as u16).to_f32();
    let f16_input = move |_, bits| from_f16(bits);
    let bf16_input = move |_, bits| from_bf16(bits);
    let fma = f32::mul_add;
    match (output, input) {
        ("f32", "f32") => {
            product_of_size(s, size, shape, same_width(|_, bits| f32::from_raw(bits), fma))
        }
        ("f32", "f16") => product_of_size(s, size, shape, same_width(f16_input, fma)),
        ("f32", "bf16") => product_of_size(s, size, shape, same_width(bf16_input, fma)),
        ("f64", "f64") => {
            product_of_size(s, size, shape, same_width(|_, x| f64::from_raw(x), f64::mul_add))
        }
        ("f16", "f16") => {
            let store = |sum| f16::from_f32(sum).raw();
            product_of_size(
                s,
                size,
                shape,
                Arithmetic { input: f16_input, fma, load: from_f16, store },
            )
        }
        ("bf16", "bf16") => {
            let store = |sum| bf16::from_f32(sum).to_bits().into();
            product_of_size(
                s,
                size,
                shape,
                Arithmetic { input: bf16_input, fma, load: from_bf16, store },
            )
        }
        ("i32", "i8" | "iu8" | "iu4") => {
            let signed = if is_mfma { 0b11 } else { s.bits("neg_lo")?.unwrap_or(0) };
            let field = Field { shift: 0, bits: input_bits as u32 };
            let input = move |which, bits| field.extract(bits as u32, signed >> which & 1 == 1);
            product_of_size(
                s,
                size,
                shape,
                same_width(input, |a: u32, b, c| a.wrapping_mul(b).wrapping_add(c)),
            )
        }
        _ => s.unknown(),
    }
}

fn product_of_size<T: Lane + Default>(
    s: &Statement<'_>,
    size: usize,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> FaultResult<Instruction> {
    let [d, a, b, c] = s.expect_operands()?;
    let registers = [d.vector()?, a.vector()?, b.vector()?];
    match size {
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
    let field = shape.output_field;
    let is_wide = T::KIND.bits() == 64;
    let kind = if field == Field::WHOLE { T::KIND } else { OperandType::F16 };
    let constant = load(kind.constant(c.location));
    // For each row of C and D: the offset of its register, and its first lane.
    let row_locations: [(usize, usize); N] = std::array::from_fn(|row| {
        let run = row / shape.row_run;
        let within = row % shape.row_run;
        let groups = shape.lanes / N;
        ((run / groups * shape.row_run + within) << usize::from(is_wide), run % groups * N)
    });
    // For each step along the depth: the first lane, and the first bit in A and in B.
    let step = |k| (k / shape.depth_per_lane * N, k % shape.depth_per_lane * shape.input_bits);
    let steps: Vec<_> = (0..shape.depth).map(step).collect();
    vectorised(
        #[inline(always)]
        move |wave, _| {
            let mut sums = [[T::default(); N]; N];
            for (sums, &(offset, lane)) in sums.iter_mut().zip(&row_locations) {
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
            for (sums, &(offset, lane)) in sums.iter().zip(&row_locations) {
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
