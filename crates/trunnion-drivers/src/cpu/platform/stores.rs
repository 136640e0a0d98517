//! Decodes whether an x86-64 instruction writes to its memory operand.
//!
//! A page fault reports whether the access was a write. But an index that is far out of range
//! produces a non-canonical address, for which the processor reports nothing about the access. This
//! code runs in a signal handler, so it cannot use a disassembler that allocates.

/// `byte` returns the instruction's byte at an offset, and is never called past the instruction's
/// end.
pub(super) fn is_store(byte: impl Fn(usize) -> u8) -> bool {
    let (mut at, mut has_f3) = (0, false);
    while let 0x26 | 0x2E | 0x36 | 0x3E | 0x40..=0x4F | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3 = byte(at)
    {
        has_f3 |= byte(at) == 0xF3;
        at += 1;
    }
    // VEX and EVEX encode the F3 prefix as 2 in a field of two bits.
    let implies_f3 = |offset| byte(at + offset) & 3 == 2;
    let (map, opcode_at, has_f3) = match byte(at) {
        0xC5 => (1, at + 2, implies_f3(1)),
        0xC4 => (byte(at + 1) & 0x1F, at + 3, implies_f3(2)),
        0x62 => (byte(at + 1) & 7, at + 4, implies_f3(2)),
        // APX's REX2 prefix.
        0xD5 => (byte(at + 1) >> 7, at + 2, has_f3),
        0x0F => match byte(at + 1) {
            0x38 => (2, at + 2, has_f3),
            0x3A => (3, at + 2, has_f3),
            _ => (1, at + 1, has_f3),
        },
        _ => (0, at, has_f3),
    };
    // Some opcodes are groups, in which the `reg` field of the ModRM byte selects the operation.
    let member = || byte(opcode_at + 1) >> 3 & 7;
    match (map, byte(opcode_at)) {
        // Arithmetic with a memory target, except `cmp`.
        (0, opcode @ ..0x38) => opcode & 7 <= 1,
        (0, 0x80..=0x83) => member() != 7,
        // `xchg`, `mov`, `pop`, `movs`, `stos` and shifts.
        (0, 0x86..=0x89 | 0x8F | 0xA2..=0xA5 | 0xAA | 0xAB | 0xC0 | 0xC1 | 0xC6 | 0xC7) => true,
        (0, 0xD0..=0xD3) => true,
        // `not` and `neg`; `inc` and `dec`.
        (0, 0xF6 | 0xF7) => matches!(member(), 2 | 3),
        (0, 0xFE | 0xFF) => member() <= 1,
        // Vector moves to memory. With F3, 7E is a load.
        (1, 0x11 | 0x13 | 0x17 | 0x29 | 0x2B | 0x7F | 0xC3 | 0xD6 | 0xE7 | 0xF7) => true,
        (1, 0x7E) => !has_f3,
        // `setcc`, or `kmov`, of which 90 is the load.
        (1, 0x90) => byte(at) == 0x0F,
        (1, 0x91..=0x9F) => true,
        // Double shifts, bit changes, `cmpxchg` and `xadd`.
        (1, 0xA4 | 0xA5 | 0xAB..=0xAD | 0xB0 | 0xB1 | 0xB3 | 0xBB | 0xC0 | 0xC1 | 0xC7) => true,
        (1, 0xBA) => member() > 4,
        // Masked moves, compressions, scatters and `movbe`.
        (2, 0x2E | 0x2F | 0x8E | 0x63 | 0x8A | 0x8B | 0xA0..=0xA3 | 0xF1) => true,
        // Narrowing moves, and `tilestored`.
        (2, 0x10..=0x15 | 0x20..=0x25 | 0x30..=0x35 | 0x4B) => has_f3,
        // Extractions, and `vcvtps2ph`.
        (3, 0x14..=0x17 | 0x19 | 0x1B | 0x1D | 0x39 | 0x3B) => true,
        // `vmovsh` and `vmovw`.
        (5, 0x11 | 0x7E) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::arch::asm;

    use super::is_store;

    /// Asserts the result of `is_store` for each instruction, as the assembler encodes it.
    macro_rules! assert_each {
        ($expected:literal: $($instruction:literal),* $(,)?) => {$(
            let start: *const u8;
            // SAFETY: the instruction is jumped over.
            unsafe { asm!("lea {}, [rip + 2f]", "jmp 3f", "2:", $instruction, "3:", out(reg) start) };
            // SAFETY: the program's code can be read.
            assert_eq!(is_store(|at| unsafe { *start.add(at) }), $expected, "{}", $instruction);
        )*};
    }

    #[test]
    fn stores_are_recognised() {
        assert_each!(true:
            "mov [rax + 4 * r9], ecx", "mov word ptr [rax], 7", "mov [r8], al", "add [rax], rcx",
            "sub dword ptr [rax], 3", "neg qword ptr [rax]", "inc byte ptr [rax]", "rep stosb",
            "shl dword ptr [rax], 2", "lock xadd [rax], ecx", "seto byte ptr [rax]",
            "movss [rax], xmm0", "movaps [r9], xmm9", "movd [rax], xmm1", "movq [rax], xmm1",
            "movdqu [rax], xmm1", "pextrw [rax], xmm1, 1", "extractps [rax], xmm1, 1",
            "vmovups [rax], ymm1", "vmovsd [r9], xmm1", "vmovntdq [rax], ymm1",
            "vmaskmovps [rax], ymm1, ymm2", "vextractf128 [rax], ymm1, 1",
            "vcvtps2ph [rax], ymm1, 0", "vmovups [rax] {{k1}}, zmm17", "vpmovdb [rax], zmm1",
            "vscatterqps [rax + 4 * zmm1] {{k1}}, ymm2", "kmovw [rax], k1", "vmovsh [rax], xmm1",
        );
    }

    #[test]
    fn loads_are_recognised() {
        assert_each!(false:
            "mov ecx, [rax + 4 * r9]", "movzx ecx, word ptr [rax]", "movsxd rcx, dword ptr [rax]",
            "add rcx, [rax]", "cmp [rax], ecx", "cmp dword ptr [rax], 3", "test byte ptr [rax], 1",
            "idiv dword ptr [rax]", "push qword ptr [rax]", "imul ecx, [rax]", "cmovl ecx, [rax]",
            "movss xmm0, [rax]", "movq xmm1, [rax]", "movd xmm1, [rax]", "movhps xmm1, [rax]",
            "pinsrw xmm1, [rax], 1", "insertps xmm1, [rax], 16", "pmovsxbd xmm1, [rax]",
            "vmovups ymm1, [rax]", "vmovq xmm1, [r9]", "vbroadcastss ymm1, [rax]",
            "vmaskmovps ymm1, ymm2, [rax]", "vfmadd231ps ymm1, ymm2, [rax]", "vcvtph2ps ymm1, [rax]",
            "vgatherqps xmm1, [rax + 4 * ymm2], xmm3", "vgatherqps ymm1 {{k1}}, [rax + 4 * zmm2]",
            "vpmovzxbd zmm1, [rax]", "kmovw k1, [rax]", "vmovsh xmm1, [rax]",
        );
    }
}
