//! Feature detection and the floating-point mode on x86-64.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::marker::PhantomData;
use std::sync::LazyLock;

/// IREE's names for the executable formats that this processor runs.
pub const FORMATS: [&str; 2] = ["embedded-elf-x86_64", "system-elf-x86_64"];

/// One output register of `cpuid`: the leaf, the subleaf, and 0 to 3 for `eax` to `edx`.
type Register = (u32, u32, usize);

const EXTENDED: u32 = 0x8000_0000;
const BASIC_C: Register = (1, 0, 2);
const BASIC_D: Register = (1, 0, 3);
const SEVEN_B: Register = (7, 0, 1);
const SEVEN_C: Register = (7, 0, 2);
const SEVEN_D: Register = (7, 0, 3);
const SEVEN_1_A: Register = (7, 1, 0);
const SEVEN_1_D: Register = (7, 1, 3);
const EXTENDED_C: Register = (EXTENDED + 1, 0, 2);
const AVX10_VERSION: Register = (0x24, 0, 1);

// The register state that the OS must save for a feature to be usable, as bits of XCR0.
const ANY: u64 = 0;
const YMM: u64 = 0x6;
const ZMM: u64 = 0xE6;
const TILES: u64 = 0x6_0000;
const APX: u64 = 0x8_0000;

/// Features as LLVM names them, each with its bit.
type Bits = &'static [(&'static str, u32)];

/// The features that a compiler may use for arithmetic. Features for system software are omitted:
/// targeting a named processor enables them and hypervisors hide them, yet no kernel needs them.
#[rustfmt::skip]
const FEATURES: &[(Register, u64, Bits)] = &[
    (BASIC_D, ANY, &[("x87", 0), ("cx8", 8), ("cmov", 15), ("mmx", 23), ("fxsr", 24), ("sse", 25),
        ("sse2", 26)]),
    (BASIC_C, ANY, &[("sse3", 0), ("pclmul", 1), ("ssse3", 9), ("cx16", 13), ("sse4.1", 19),
        ("sse4.2", 20), ("crc32", 20), ("movbe", 22), ("popcnt", 23), ("aes", 25), ("xsave", 26)]),
    (BASIC_C, YMM, &[("fma", 12), ("avx", 28), ("f16c", 29)]),
    (SEVEN_B, ANY, &[("bmi", 3), ("bmi2", 8), ("adx", 19), ("sha", 29)]),
    (SEVEN_B, YMM, &[("avx2", 5)]),
    (SEVEN_B, ZMM, &[("avx512f", 16), ("avx512dq", 17), ("avx512ifma", 21), ("avx512cd", 28),
        ("avx512bw", 30), ("avx512vl", 31)]),
    (SEVEN_C, ANY, &[("gfni", 8)]),
    (SEVEN_C, YMM, &[("vaes", 9), ("vpclmulqdq", 10)]),
    (SEVEN_C, ZMM, &[("avx512vbmi", 1), ("avx512vbmi2", 6), ("avx512vnni", 11),
        ("avx512bitalg", 12), ("avx512vpopcntdq", 14)]),
    (SEVEN_D, ZMM, &[("avx512vp2intersect", 8), ("avx512fp16", 23)]),
    (SEVEN_D, TILES, &[("amx-bf16", 22), ("amx-tile", 24), ("amx-int8", 25)]),
    (SEVEN_1_A, YMM, &[("avxvnni", 4), ("avxifma", 23)]),
    (SEVEN_1_A, ZMM, &[("avx512bf16", 5)]),
    (SEVEN_1_A, TILES, &[("amx-fp16", 21)]),
    (SEVEN_1_D, YMM, &[("avxvnniint8", 4), ("avxneconvert", 5), ("avxvnniint16", 10)]),
    (SEVEN_1_D, ZMM, &[("avx10.1", 19)]),
    (SEVEN_1_D, TILES, &[("amx-complex", 8)]),
    (SEVEN_1_D, APX, &[("egpr", 21), ("push2pop2", 21), ("ppx", 21), ("ndd", 21), ("ccmp", 21),
        ("nf", 21), ("cf", 21), ("zu", 21), ("jmpabs", 21)]),
    (EXTENDED_C, ANY, &[("sahf", 0), ("lzcnt", 5), ("sse4a", 6), ("prfchw", 8), ("tbm", 21)]),
    (EXTENDED_C, YMM, &[("xop", 11), ("fma4", 16)]),
];

/// The layout of the first word of the processor data that kernels read. Each entry is a bit
/// position, and the features at consecutive bits from there.
#[rustfmt::skip]
const DATA_BITS: &[(u32, &[&str])] = &[
    (0, &["sse3", "ssse3", "sse4.1", "sse4.2", "sse4a"]),
    (10, &["avx", "fma", "fma4", "xop", "f16c", "avx2"]),
    (20, &["avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw", "avx512ifma", "avx512vbmi",
        "avx512vpopcntdq", "avx512vnni", "avx512vbmi2", "avx512bitalg", "avx512bf16", "avx512fp16"]),
    (50, &["amx-tile", "amx-int8", "amx-bf16"]),
];

/// Whether each feature is present. This is cached, because each `cpuid` causes a VM exit.
static DETECTED: LazyLock<Vec<(&str, bool)>> = LazyLock::new(|| {
    const SYSTEM_USES_XSAVE: u32 = 1 << 27;
    let saved = match read(BASIC_C) & SYSTEM_USES_XSAVE {
        0 => 0,
        // SAFETY: the OSXSAVE bit is set, so `xgetbv` is enabled.
        _ => unsafe { _xgetbv(0) },
    };
    let mut detected = Vec::new();
    for &(register, state, bits) in FEATURES {
        let word = if saved & state == state { read(register) } else { 0 };
        detected.extend(bits.iter().map(|&(name, bit)| (name, word >> bit & 1 != 0)));
    }
    let has_avx10 = detected.contains(&("avx10.1", true));
    detected.push(("avx10.2", has_avx10 && read(AVX10_VERSION) & 0xFF >= 2));
    detected
});

/// Reads one `cpuid` register. Returns zero for a leaf that the processor lacks.
fn read((leaf, subleaf, register): Register) -> u32 {
    static LAST_LEAVES: LazyLock<[u32; 2]> =
        LazyLock::new(|| [0, EXTENDED].map(|first| __cpuid_count(first, 0).eax));
    if leaf > LAST_LEAVES[usize::from(leaf >= EXTENDED)] {
        return 0;
    }
    let result = __cpuid_count(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx][register]
}

pub fn has_feature(name: &str) -> Option<bool> {
    DETECTED.iter().find(|(known, _)| *known == name).map(|&(_, is_present)| is_present)
}

/// Returns the feature bits that kernels read to choose among their implementations.
pub fn processor_data() -> [u64; 8] {
    let bits = DATA_BITS.iter().flat_map(|&(first, names)| (first..).zip(names));
    let mut data = [0; 8];
    for (bit, name) in bits {
        data[0] |= u64::from(has_feature(name) == Some(true)) << bit;
    }
    data
}

pub fn processor_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let words = (0..12).map(|word| read((EXTENDED + 2 + word / 4, 0, word as usize % 4)));
        let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).take_while(|&c| c != 0).collect();
        String::from_utf8_lossy(&bytes).trim().into()
    });
    &NAME
}

/// Sets the floating-point mode that kernels expect on this thread, until the guard is dropped:
/// denormal inputs and results are zero, rounding is to nearest, and nothing traps. Rust assumes
/// the default mode, so no Rust code may use floats meanwhile.
pub struct FlushDenormals {
    previous: u32,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl FlushDenormals {
    const MODE: u32 = 0x9FC0;
    const DEFAULT_MODE: u32 = 0x1F80;
    /// The exception flags of MXCSR, which do not affect the mode.
    const STATUS_BITS: u32 = 0x3F;

    #[inline]
    pub fn enter() -> Self {
        Self::switch_to(Self::MODE)
    }

    /// Switches to the default mode, which Rust code assumes, until the result is dropped.
    #[inline]
    pub fn suspend() -> Self {
        Self::switch_to(Self::DEFAULT_MODE)
    }

    #[inline]
    fn switch_to(mode: u32) -> Self {
        let mut previous = 0;
        // SAFETY: the instruction only writes the four bytes of `previous`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut previous, options(nostack)) };
        // Some processors stall if the status bits change.
        set_mode(mode | previous & Self::STATUS_BITS);
        Self { previous, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for FlushDenormals {
    #[inline]
    fn drop(&mut self) {
        set_mode(self.previous);
    }
}

#[inline]
fn set_mode(mode: u32) {
    // SAFETY: the callers set no reserved bit, and only kernels use floats in the changed mode.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack, readonly)) };
}
