//! Tests that C code compiled by clang has the same results on the simulated GPU as on the host.

use libloading::Library;
use trunnion_testkit::amd;

use crate::hsa::*;
use crate::suite::Suite;

const EXPRESSIONS: &str = include_str!("expressions.c");
const COUNT: usize = 1024;
/// The maximum number of types in which a line of `expressions.c` is evaluated.
const MAX_TYPES: usize = 8;
const EXACT_MATH_FLAGS: &[&str] = &["-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-w"];

pub fn register(suite: &mut Suite) {
    let builds: [(&str, &[&str]); 3] = [
        ("optimised", &["-O2", "-mllvm", "-amdgpu-atomic-optimizer-strategy=DPP"]),
        ("in_wave64", &["-O2", "-mwavefrontsize64"]),
        ("unoptimised", &["-O0"]),
    ];
    for (name, flags) in builds {
        // gfx942 supports only wave64, which the other builds already cover.
        if name != "in_wave64" || amd::chip() != "gfx942" {
            suite.named_case(&format!("instructions::expressions_{name}"), || expressions(flags));
        }
        suite.named_case(&format!("instructions::workgroups_{name}"), || workgroups(flags));
    }
}

fn gpu_with(source: &str, flags: &[&str]) -> Gpu {
    let chip = format!("-mcpu={}", amd::chip());
    Gpu::with(agents().1[0], &amd::clang(source, &[EXACT_MATH_FLAGS, flags, &[&chip]].concat()))
}

fn upload<T: Copy>(values: &[T]) -> Memory {
    let memory = Memory::host(COARSE, size_of_val(values));
    values.iter().enumerate().for_each(|(index, &value)| memory.set(index, value));
    memory
}

fn expressions(flags: &[&str]) {
    let host_flags = ["-O1", "-march=x86-64-v3", "-Xclang", "-ffloat16-excess-precision=none"];
    // SAFETY: the library has no initialisers.
    let host =
        unsafe { Library::new(amd::clang(EXPRESSIONS, &[EXACT_MATH_FLAGS, &host_flags].concat())) }
            .unwrap();
    let gpu = gpu_with(EXPRESSIONS, flags);
    let inputs = operands();
    let uploaded = upload(&inputs);
    let mut mismatches = Vec::new();
    let cases = (1..).zip(EXPRESSIONS.lines()).filter(|(_, text)| text.starts_with("CASE("));
    assert!(cases.clone().count() > 100);
    for (line, text) in cases {
        let mut expected = vec![0u64; MAX_TYPES * COUNT];
        // SAFETY: the type matches the host's `CASE` macro. `inputs` holds all four tables, and
        // `expected` has `COUNT` entries for each of `MAX_TYPES`.
        unsafe {
            let evaluate =
                host.get::<unsafe extern "C" fn(*const u64, *mut u64, u32)>(format!("host{line}"));
            let evaluate = evaluate.unwrap();
            (0..COUNT as u32)
                .for_each(|index| evaluate(inputs.as_ptr(), expected.as_mut_ptr(), index));
        }
        // Without optimisation the compiler treats nothing as uniform, so skip that kernel.
        for (kernel, workgroup) in
            [("lanes", 128), ("uniform", 1)].into_iter().take(2 - usize::from(flags == ["-O0"]))
        {
            let results = Memory::host(COARSE, 8 * expected.len());
            let packet = gpu.dispatch(&format!("{kernel}{line}"), &[uploaded.0, results.0]);
            gpu.run(&[packet.sized(COUNT as u32, workgroup)]);
            if let Some(at) = (0..expected.len()).find(|&at| results.get::<u64>(at) != expected[at])
            {
                let operands: Vec<_> = inputs.iter().skip(at % COUNT).step_by(COUNT).collect();
                let kind = at / COUNT;
                let found = results.get::<u64>(at);
                let wanted = expected[at];
                mismatches.push(format!(
                    "{kernel}, type {kind} of {text}: {found:#x}, not {wanted:#x}, \
                     from {operands:x?}"
                ));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

/// Builds the input tables for integers and for each float type. In each table, a and b first take
/// every pair of edge cases, and then random bits.
fn operands() -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    let around = |bit: u32| [(1u64 << bit) - 1, 1 << bit, (1u64 << bit).wrapping_neg()];
    let integers: Vec<u64> = [0, 1, 7, 15, 24, 31, 32, 63].into_iter().flat_map(around).collect();
    let floats = |fraction: u32, exponent: u32| {
        let unit = 1u64 << fraction;
        let one = ((1 << (exponent - 1)) - 1) << fraction;
        let infinity = ((1 << exponent) - 1) << fraction;
        let small = [0, 1, unit - 1, unit, one - unit, one, one + unit / 2, one + unit + unit / 4];
        let large = [one + 9 * unit + 1, infinity - 1, infinity, infinity + unit / 2];
        small.into_iter().chain(large).flat_map(|bits| [bits, bits | unit << exponent]).collect()
    };
    let tables = [(integers, 64), (floats(10, 5), 16), (floats(23, 8), 32), (floats(52, 11), 64)];
    let mut all = Vec::new();
    for (edges, bits) in tables {
        for operand in 0..3 {
            all.extend((0..COUNT).map(|index| {
                let noise = random.u64(..);
                let count = edges.len();
                let edge = [index / count, index % count, random.usize(..count)][operand];
                // The random bits above a narrow float become the second element of a vector pair.
                if index < count * count { edges[edge] | noise.unbounded_shl(bits) } else { noise }
            }));
        }
    }
    all
}

fn workgroups(flags: &[&str]) {
    let gpu = gpu_with(include_str!("workgroups.c"), flags);
    let mut random = fastrand::Rng::with_seed(2);
    let words: Vec<u32> = (0..COUNT).map(|_| random.u32(..)).collect();
    let input = upload(&words);
    let check = |kernel: &str, expected: Vec<u32>| {
        let output = Memory::host(COARSE, 16 * COUNT);
        let packet = gpu.dispatch(kernel, &[input.0, output.0]);
        gpu.run(&[packet.sized(COUNT as u32, 256)]);
        assert_eq!(
            (0..expected.len()).map(|at| output.get(at)).collect::<Vec<u32>>(),
            expected,
            "{kernel}"
        );
    };
    let sum = |words: &[u32]| words.iter().map(|&word| u64::from(word)).sum::<u64>();
    let sums = |size| words.chunks(size).flat_map(|part| vec![sum(part) as u32; size]).collect();
    check("tree_sum", sums(256));
    check("butterfly", sums(32));
    let reversed = words.chunks(256).flat_map(|part| part.iter().rev());
    check(
        "reverse_bytes",
        reversed.map(|&word| (i32::from(word as i8) + (word as i32 >> 16)) as u32).collect(),
    );
    let narrow = |part: &[u32]| {
        let bytes = i32::from((part[0] >> 8) as i8) * 3 + i32::from((part[0] >> 24) as u8) * 5;
        let shorts = (part[1] as i32 >> 16) * 7 + i32::from(part[3] as u16);
        vec![(bytes + shorts) as u32; 256]
    };
    check("uniform_bytes", words.chunks(256).flat_map(narrow).collect());
    check("flat_calls", words.iter().map(|word| word.wrapping_add(3)).collect());
    check("grid_barrier", [4].iter().chain(&words).chain(words.iter().rev()).copied().collect());
    let read = words[..402].iter().map(|word| word.wrapping_add(1)).collect();
    check("short_buffer", [read, vec![1; 701 - 402], vec![0; 100]].concat());
    check(
        "flushing",
        words.iter().map(|word| if word >> 30 == 0 { 0 } else { word >> 7 }).collect(),
    );
    let claimed = words.iter().map(|word| 1 + word % 3).sum::<u32>();
    check("claim", [vec![claimed], vec![1; claimed as usize], vec![0]].concat());

    let total = sum(&words);
    let each = || words.iter().copied();
    let atomics = vec![
        total as u32,
        total.wrapping_neg() as u32,
        each().max().unwrap(),
        each().map(|word| word as i32).min().unwrap() as u32,
        each().fold(0, |all, word| all ^ word),
        each().fold(0, |all, word| all | 1 << (word % 29)),
        (3 * total) as u32,
        each().map(|word| (word & 0xff) as f32).sum::<f32>().to_bits(),
        (total << 8) as u32,
        (total >> 24) as u32,
    ];
    check("global_atomics", atomics.clone());
    check("lds_atomics", atomics);
}
