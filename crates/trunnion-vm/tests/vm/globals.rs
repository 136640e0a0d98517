use trunnion_vm::{Context, Ref, Value};

use crate::differential::{Case, assert_matches_iree, register};
use crate::natives::Token;
use crate::{Fixture, assembled, assert_rejected, find, function, single_function};

#[test]
fn each_call_sees_what_the_previous_call_stored() {
    let mut cases = Vec::new();
    for ty in ["i32", "i64", "f32", "f64"] {
        let x = register(2, ty);
        let out = register(6, ty);
        let values = &[0x11_0000_0022, -3, 0][..];
        let direct =
            format!("{out} = vm.global.load.{ty} .rwdata[8]; vm.global.store.{ty} {x}, .rwdata[8]");
        let indirect = format!(
            "{out} = vm.global.load.indirect.{ty} %i0; vm.global.store.indirect.{ty} %i0, {x}"
        );
        cases.push(Case::new(direct, &[&[0], values]));
        cases.push(Case::new(indirect, &[&[0, 8, 32], values]));
    }
    let swap = "%r0 = vm.buffer.alloc %i0:1, %i2; %r1 = vm.global.load.ref .refs[1] : !vm.buffer;
        vm.global.store.ref %R0, .refs[1] : !vm.buffer; %i6:7 = vm.buffer.length %r1";
    let load = "%r1 = vm.global.load.indirect.ref %i0 : !vm.buffer; %i6:7 = vm.buffer.length %r1";
    cases.extend([Case::new(swap, &[&[3, 4, 5], &[8]]), Case::new(load, &[&[0, 1, 2]])]);
    assert_matches_iree(
        "vm.type !vm.buffer; vm.global.i64 @a; vm.global.i64 @b; vm.global.i64 @c",
        &cases,
    );
}

#[test]
fn a_computed_address_is_checked() {
    for access in [
        "%i0:1 = vm.global.load.indirect.i64 %i0",
        "vm.global.store.indirect.i64 %i0, %i0:1",
        "%r0 = vm.global.load.indirect.ref %i0 : !vm.buffer",
    ] {
        let body = format!("{access}; vm.return");
        let file =
            single_function("vm.type !vm.buffer; vm.global.i64 @a", "f(%i0: i32) -> ()", &body);
        let mut m = Fixture::new(file, &[]);
        assert_rejected(m.call("f", &[4.into()]), "no global at address 4");
        assert_rejected(m.call("f", &[(-1).into()]), "no global at address 4294967295");
    }
}

/// The compiler folds `global.store.indirect.ref` away and the assembler has no syntax for it, so
/// the test patches the op into the bytecode.
#[test]
fn a_reference_is_stored_at_a_computed_address() {
    let body = "%i1 = vm.const.i32 1263681869; vm.global.store.ref %R0, .refs[0] : !n.token;
        %i1 = vm.const.i32.zero; %r0 = vm.global.load.ref .refs[1] : !n.token; vm.return %R0";
    let mut file =
        single_function("vm.type !n.token", "f(%i0: i32, %r0: !vm.ref<?>) -> (!vm.ref<?>)", body);
    // Replace the store and the `const.i32.zero` with `global.store.indirect.ref %i0, %R0` and
    // `not.i32 %i1`, which have the same total length.
    let code = [0x0B, 0, 0, 0, 0, 0, 0, 0, 0xC0, 0x32, 1, 0, 1, 0];
    let at = find(&file, b"MARK") + 6;
    file[at..][..code.len()].copy_from_slice(&code);

    let mut m = Fixture::new(file, &[]);
    let token = Value::from(Ref::new(Token(1)));
    assert_eq!(m.call("f", &[0.into(), token.clone()]).unwrap(), [Value::NULL]);
    assert_rejected(m.call("f", &[2.into(), token.clone()]), "no global at address 2");
    assert_eq!(m.call("f", &[1.into(), token.clone()]).unwrap(), [token]);
}

#[test]
fn each_context_has_its_own_globals_which_survive_a_failure() {
    let init = function(
        "__init() -> ()",
        "%i0 = vm.const.i32 100; vm.global.store.i32 %i0, .rwdata[0]; vm.return",
    );
    let add = function(
        "add(%i0: i32) -> (i32)",
        "%i1 = vm.global.load.i32 .rwdata[0]; %i1 = vm.add.i32 %i1, %i0;
        vm.global.store.i32 %i1, .rwdata[0]; %i0 = vm.div.i32.s %i0, %i1; vm.return %i1",
    );
    let mut a =
        Fixture::new(assembled(&format!("vm.module @m; vm.global.i32 @n; {init} {add}")), &[]);
    let context = Context::new(&[], std::slice::from_ref(&a.module)).unwrap();
    let mut b = Fixture { module: a.module.clone(), context };
    assert_eq!(a.call("add", &[1.into()]).unwrap(), [101.into()]);
    assert_rejected(b.call("add", &[(-100).into()]), "division by zero");
    assert_eq!(a.call("add", &[2.into()]).unwrap(), [103.into()]);
    assert_eq!(b.call("add", &[5.into()]).unwrap(), [5.into()]);
}
