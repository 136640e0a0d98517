//! Matrix products that a whole wave computes: gfx942's MFMA and gfx1100's WMMA.

use half::{bf16, f16};

use super::lane::{Kind, Lane, processor_is_fit};
use super::source::Field;
use crate::Outcome;
use crate::code::{Instruction, on_registers};
use crate::syntax::{Operand, Place, Statement};
use crate::wave::Wave;

/// How D = A × B + C lies in registers. D is square.
#[derive(Clone, Copy)]
struct Shape {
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
    assert!(processor_is_fit());
    // SAFETY: the processor has the features.
    unsafe {
        match size {
            16 => Ok(product::<T, 16>(registers, c, shape, arithmetic)),
            32 => Ok(product::<T, 32>(registers, c, shape, arithmetic)),
            _ => s.unknown(),
        }
    }
}

/// EXEC does not apply.
#[target_feature(enable = "avx2,fma")]
fn product<T: Lane + Default, const N: usize>(
    [d, a, b]: [usize; 3],
    c: Operand,
    shape: Shape,
    arithmetic: Arithmetic<T, impl Fn(usize, u64) -> T + 'static, impl Fn(T, T, T) -> T + 'static>,
) -> Instruction {
    let Arithmetic { input, fma, load, store } = arithmetic;
    let (field, is_wide) = (shape.output_field, T::KIND.bits() == 64);
    let kind = if field == Field::WHOLE { T::KIND } else { Kind::F16 };
    on_registers(move |wave| {
        let groups = wave.lanes() / N;
        // The offset of the register that holds a row of C or D, and its first lane.
        let home = |row: usize| {
            let (run, within) = (row / shape.row_run, row % shape.row_run);
            ((run / groups * shape.row_run + within) << usize::from(is_wide), run % groups * N)
        };
        let mut sums = [[T::default(); N]; N];
        for (row, sums) in sums.iter_mut().enumerate() {
            let (offset, lane) = home(row);
            *sums = match c.place {
                Place::Vector(c) if field == Field::WHOLE => {
                    elements(wave, c + offset, lane, is_wide).map(T::from_raw)
                }
                Place::Vector(c) => {
                    elements(wave, c + offset, lane, false).map(|x| load(x >> field.shift))
                }
                constant => [load(kind.constant(constant)); N],
            };
        }
        for step in 0..shape.depth {
            let lane = step / shape.depth_per_lane * N;
            let bit = step % shape.depth_per_lane * shape.input_bits;
            let read = |which, first| -> [T; N] {
                elements(wave, first + bit / 32, lane, is_wide)
                    .map(|x| input(which, x >> (bit % 32)))
            };
            let (column, row) = (read(0, a), read(1, b));
            for (sums, left) in sums.iter_mut().zip(column) {
                sums.iter_mut().zip(row).for_each(|(sum, right)| *sum = fma(left, right, *sum));
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            let (offset, lane) = home(row);
            for word in 0..=usize::from(is_wide) {
                let registers = &mut wave.halves[lane / 32].0[d + offset + word][lane % 32..][..N];
                for (register, &sum) in registers.iter_mut().zip(sums) {
                    *register = match field {
                        Field::WHOLE => (sum.raw() >> (32 * word)) as u32,
                        _ => *register & !field.mask() | (store(sum) as u32) << field.shift,
                    };
                }
            }
        }
    })
}

/// The values of a register, or of a pair, in `N` lanes from `lane` on.
#[inline(always)]
fn elements<const N: usize>(wave: &Wave, register: usize, lane: usize, is_wide: bool) -> [u64; N] {
    let words = |register: usize| &wave.halves[lane / 32].0[register][lane % 32..][..N];
    let (low, high) = (words(register), words(register + usize::from(is_wide)));
    std::array::from_fn(|at| crate::wave::join(low[at], if is_wide { high[at] } else { 0 }))
}
