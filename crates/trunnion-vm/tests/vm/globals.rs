use trunnion_vm::Context;

use crate::peer::{Case, assert_agrees, register};
use crate::{Running, assembled, assert_refused, function, single};

#[test]
fn each_call_sees_what_the_last_one_stored() {
    let mut cases = Vec::new();
    for ty in ["i32", "i64", "f32", "f64"] {
        let (x, out, values) = (register(2, ty), register(6, ty), &[0x11_0000_0022, -3, 0][..]);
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
    assert_agrees(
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
        let file = single("vm.type !vm.buffer; vm.global.i64 @a", "f(%i0: i32) -> ()", &body);
        let mut m = Running::new(file, &[]);
        assert_refused(m.call("f", &[4.into()]), "no global at address 4");
        assert_refused(m.call("f", &[(-1).into()]), "no global at address 4294967295");
    }
}

#[test]
fn each_context_has_its_own_state_which_outlives_a_failure() {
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
        Running::new(assembled(&format!("vm.module @m; vm.global.i32 @n; {init} {add}")), &[]);
    let context = Context::new(&[], std::slice::from_ref(&a.module)).unwrap();
    let mut b = Running { module: a.module.clone(), context };
    assert_eq!(a.call("add", &[1.into()]).unwrap(), [101.into()]);
    assert_refused(b.call("add", &[(-100).into()]), "division by zero");
    assert_eq!(a.call("add", &[2.into()]).unwrap(), [103.into()]);
    assert_eq!(b.call("add", &[5.into()]).unwrap(), [5.into()]);
}
