//! Matrix products that a whole wave computes: gfx942's MFMA and gfx1100's WMMA.

use half::{bf16, f16};

use super::lane::{Kind, Lane};
use super::source::Field;
use crate::Outcome;
use crate::code::{Instruction, vectorised};
use crate::syntax::{Operand, Place, Statement};
use crate::wave::{Wave, join};

/// How D = A × B + C lies in registers. D is square.
#[derive(Clone, Copy)]
struct Shape {
    lanes: usize,
    depth: usize,
    /// How many steps along the depth one lane holds of A and of B.
    depth_per_lane: usize,
    /// How many neighbouring rows of D one lane holds.
    row_run: usize,
    /// The width of an element of A and of B.
    input_bits: usize,
    /// Where in its register a 16-bit element of C and of D is.
    output_field: Field,
}

/// How elements turn into the type `T` in which sums are taken, and back.
struct Arithmetic<T, Input, Fma> {
    /// Takes 0 for A or 1 for B, and the bits.
    input: Input,
    fma: Fma,
    load: fn(u64) -> T,
    store: fn(T) -> u64,
}

fn same_width<T: Lane, Input, Fma>(input: Input, fma: Fma) -> Arithmetic<T, Input, Fma> {
    Arithmetic { input, fma, load: T::from_raw, store: T::raw }
}

pub fn decode(s: &mut Statement<'_>) -> Outcome<Instruction> {
    let name = s.name.clone();
    let [_, family, output, sizes, input] = name.split('_').collect::<Vec<_>>()[..] else {
        return s.unknown();
    };
    let sizes: Vec<usize> = sizes.split('x').flat_map(str::parse).collect();
    let Ok(input_bits) = input.trim_start_matches(char::is_alphabetic).parse() else {
        return s.unknown();
    };
    let (&[size, _, depth], is_mfma) = (&sizes[..], family == "mfma") else { return s.unknown() };
    let shape = Shape {
        lanes: s.site.lanes,
        depth,
        depth_per_lane: if is_mfma { depth * size / 64 } else { depth },
        row_run: if is_mfma && output != "f64" { 4 } else { 1 },
        input_bits,
        output_field: match output {
            "f16" | "bf16" => Field::half(s.bits("op_sel")?.unwrap_or(0) & 4 != 0),
            _ => Field::WHOLE,
        },
    };
    let half = |bits| f16::from_raw(bits).to_f32();
    let brain = |bits| bf16::from_bits(bits as u16).to_f32();
    let (of_halves, of_brains) = (move |_, bits| half(bits), move |_, bits| brain(bits));
    let fma = f32::mul_add;
    match (output, input) {
        ("f32", "f32") => sized(s, size, shape, same_width(|_, bits| f32::from_raw(bits), fma)),
        ("f32", "f16") => sized(s, size, shape, same_width(of_halves, fma)),
        ("f32", "bf16") => sized(s, size, shape, same_width(of_brains, fma)),
        ("f64", "f64") => sized(s, size, shape, same_width(|_, x| f64::from_raw(x), f64::mul_add)),
        ("f16", "f16") => {
            let store = |sum| f16::from_f32(sum).raw();
            sized(s, size, shape, Arithmetic { input: of_halves, fma, load: half, store })
        }
        ("bf16", "bf16") => {
            let store = |sum| bf16::from_f32(sum).to_bits().into();
            sized(s, size, shape, Arithmetic { input: of_brains, fma, load: brain, store })
        }
        ("i32", "i8" | "iu8" | "iu4") => {
            let signed = if is_mfma { 0b11 } else { s.bits("neg_lo")?.unwrap_or(0) };
            let field = Field { shift: 0, bits: input_bits as u32 };
            let input = move |which, bits| field.extract(bits as u32, signed >> which & 1 == 1);
            sized(
                s,
                size,
                shape,
                same_width(input, |a: u32, b, c| a.wrapping_mul(b).wrapping_add(c)),
            )
        }
        _ => s.unknown(),
    }
}

fn sized<T: Lane + Default>(
    s: &Statement<'_>,
    size: usize,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> Outcome<Instruction> {
    let [d, a, b, c] = s.exactly()?;
    let registers = [d.vector()?, a.vector()?, b.vector()?];
    match size {
        16 => Ok(product::<T, 16>(registers, c, shape, arithmetic)),
        32 => Ok(product::<T, 32>(registers, c, shape, arithmetic)),
        _ => s.unknown(),
    }
}

/// EXEC does not apply.
fn product<T: Lane + Default, const N: usize>(
    [d, a, b]: [usize; 3],
    c: Operand,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> Instruction {
    let Arithmetic { input, fma, load, store } = arithmetic;
    let (field, is_wide) = (shape.output_field, T::KIND.bits() == 64);
    let kind = if field == Field::WHOLE { T::KIND } else { Kind::F16 };
    let constant = load(kind.constant(c.place));
    // For each row of C and D: the offset of its register, and its first lane.
    let homes: [(usize, usize); N] = std::array::from_fn(|row| {
        let (run, within, groups) = (row / shape.row_run, row % shape.row_run, shape.lanes / N);
        ((run / groups * shape.row_run + within) << usize::from(is_wide), run % groups * N)
    });
    // For each step along the depth: the first lane, and the first bit in A and in B.
    let step = |k| (k / shape.depth_per_lane * N, k % shape.depth_per_lane * shape.input_bits);
    let steps: Vec<_> = (0..shape.depth).map(step).collect();
    vectorised(
        #[inline(always)]
        move |wave, _| {
            let mut sums = [[T::default(); N]; N];
            for (sums, &(offset, lane)) in sums.iter_mut().zip(&homes) {
                *sums = match (c.place, field) {
                    (Place::Vector(c), Field::WHOLE) => {
                        elements(wave, c + offset, lane, T::from_raw)
                    }
                    (Place::Vector(c), _) => {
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
                    // Seeing all rows at once, the compiler vectorises down the columns, with gathers.
                    *std::hint::black_box(sums) = new;
                }
            }
            for (sums, &(offset, lane)) in sums.iter().zip(&homes) {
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

/// The values of a register, or of a pair, in `N` lanes from `lane` on.
#[inline(always)]
fn elements<T: Lane + Default, const N: usize>(
    wave: &Wave,
    register: usize,
    lane: usize,
    convert: impl Fn(u64) -> T,
) -> [T; N] {
    let is_wide = T::KIND.bits() == 64;
    let words = |register: usize| &wave.halves[lane / 32].0[register][lane % 32..][..N];
    let (low, high, mut values) =
        (words(register), words(register + usize::from(is_wide)), [T::default(); N]);
    for at in 0..N {
        values[at] = convert(join(low[at], if is_wide { high[at] } else { 0 }));
    }
    values
}
