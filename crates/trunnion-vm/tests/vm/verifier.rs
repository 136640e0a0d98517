//! A module that violates any invariant of the interpreter is rejected at load.

use trunnion_vm::Module;

use crate::{assert_rejected, find, single_function};

const DECLARATIONS: &str = r#"vm.type !vm.buffer; vm.rodata[0] = 00; vm.global.i32 @g;
    vm.import @n.one cconv "0I_r"; vm.import @n.many cconv "0CirD_v""#;
/// An op whose encoding ends with the ASCII bytes `MARK` and a register, so that tests can find the
/// op that follows it.
const MARKER: &str = "%i0 = vm.const.i32 1263681869";

fn module(body: &str) -> Vec<u8> {
    single_function(
        DECLARATIONS,
        "f(%i0: i32, %r0: !vm.ref<?>) -> (i32)",
        &format!("{MARKER}; {body}"),
    )
}

#[test]
fn invalid_code_that_the_assembler_accepts_is_rejected() {
    for (body, expected_message) in [
        ("vm.return", "0 values are listed where the signature has 1"),
        ("vm.return %r0", "cannot hold i32"),
        (
            "%i0 = vm.global.load.i32 .rwdata[0]; vm.br ^bb1(%i0->%r0); ^bb1:; vm.return %i0",
            "cannot hold i32",
        ),
        ("vm.br ^bb1(%r0->%i0); ^bb1:; vm.return %i0", "cannot hold ref"),
        (
            "%r0 = vm.const.ref.rodata 1; vm.return %i0",
            "constant 1, but the module declares only 1",
        ),
        ("%r0 = vm.call @n.one(); vm.return %i0", "do not match its callee, (i64) -> (ref)"),
        ("%r0 = vm.call @n.one(%i0:1, %i0); vm.return %i0", "do not match its callee"),
        ("%r0 = vm.call @n.one(%r0); vm.return %i0", "cannot hold i64"),
        ("%i0 = vm.call @n.one(%i0:1); vm.return %i0", "cannot hold ref"),
        ("vm.call @n.one(%i0:1); vm.return %i0", "0 values are listed"),
        ("vm.call @n.many(%i0, %r0); vm.return %i0", "do not match its callee"),
        ("vm.call.variadic @n.many segments[2](%i0, %r0); vm.return %i0", "do not match"),
        ("vm.call.variadic @n.many segments[1](%r0, %i0); vm.return %i0", "cannot hold i32"),
        ("%i0 = vm.call @f(%i0); vm.return %i0", "do not match its callee"),
        ("vm.return %i0; ^bb1:; %i0 = vm.not.i32 %i0", "does not end with a return or a branch"),
        ("^bb1:; vm.return %i0", "a block starts before the previous block has ended"),
        ("vm.return %i0; vm.return %i0", "an op is outside any block"),
    ] {
        assert_rejected(Module::load(module(body).into()), expected_message);
    }
}

#[test]
fn an_op_with_one_invalid_field_is_rejected() {
    // Each row has an op, an offset in its encoding, the bytes to write there, and the expected
    // error.
    for (op, at, bytes, expected_message) in [
        ("%i0 = vm.not.i32 %i0", 0, &[0xDD][..], "0xdd is not an opcode"),
        ("%i0 = vm.neg.f32 %i0", 1, &[0xFF], "0xe0ff is not an opcode"),
        ("%i0 = vm.not.i32 %i0", 1, &[0, 1], "register 0x100 cannot hold i32"),
        ("%i0 = vm.not.i32 %i0", 3, &[0, 0x80], "register 0x8000 cannot hold i32"),
        ("%i0:1 = vm.not.i64 %i0:1", 3, &[1], "register 0x1 cannot hold i64"),
        ("%i0 = vm.cmp.nz.ref %r0", 1, &[1], "register 0x8001 cannot hold ref"),
        ("%i0 = vm.cmp.nz.ref %r0", 2, &[0], "register 0x0 cannot hold ref"),
        (
            "%i0 = vm.global.load.i32 .rwdata[0]",
            1,
            &[1],
            "a global at byte 1, but the globals have 4",
        ),
        (
            "%r0 = vm.global.load.ref .refs[0] : !vm.buffer",
            1,
            &[1],
            "global 1, but the module declares only 1",
        ),
        ("%r0 = vm.global.load.ref .refs[0] : !vm.buffer", 5, &[9], "type 9"),
        ("%r0 = vm.call @n.one(%i0:1)", 1, &[2], "there is no function 0x80000002"),
        ("%i0 = vm.call @f(%i0, %r0)", 1, &[1], "there is no function 0x1"),
        ("%i0 = vm.import.resolved @n.one", 4, &[0], "is not an import"),
        ("vm.br ^bb1(); ^bb1:", 1, &[1], "no block starts at byte 1"),
        ("vm.br ^bb1(); ^bb1:", 1, &[0xFF; 4], "no block starts at byte 4294967295"),
        ("vm.discard.refs %r0", 2, &[0xFF, 0xFF], "is truncated"),
        ("vm.fail %i0, \"no\"; ^bb1:", 3, &[0xFF], "is truncated"),
    ] {
        let mut file = module(&format!("{op}; vm.return %i0"));
        Module::load(file.clone().into()).unwrap();
        let at = find(&file, b"MARK") + 6 + at;
        file[at..][..bytes.len()].copy_from_slice(bytes);
        for expected_message in
            [expected_message, "the bytecode of `m.f` is invalid near byte", "3.11 to 3.14"]
        {
            assert_rejected(Module::load(file.clone().into()), expected_message);
        }
    }
}

#[test]
fn a_signature_that_does_not_fit_the_function_is_rejected() {
    for (convention, expected_message) in [
        (b"0rr_i", "too few registers for its arguments"),
        (b"0II_i", "too few registers for its arguments"),
        (b"0CiD_", "only native functions can be variadic"),
        (b"0iq_i", "is not a calling convention"),
    ] {
        let mut file = module("vm.return %i0");
        let at = find(&file, b"0ir_i");
        file[at..][..5].copy_from_slice(convention);
        assert_rejected(Module::load(file.into()), expected_message);
    }
}
