use trunnion_vm::Value;

use crate::differential::{Case, assert_matches_iree};
use crate::{Fixture, assembled, assert_rejected, function, single_function};

#[test]
fn branches() {
    let cases = [
        // Fibonacci numbers, carried through a loop as block arguments.
        "%i8 = vm.const.i32 1; %i7 = vm.const.i32 1; vm.br ^bb1();
        ^bb1:; %i9 = vm.cmp.lt.i32.s %i1, %i0; vm.cond_br %i9, ^bb2(), ^bb3();
        ^bb2:; %i9 = vm.add.i32 %i6, %i7; %i1 = vm.add.i32 %i1, %i8; vm.br ^bb1(%i7->%i6, %i9->%i7);
        ^bb3:",
        "vm.cond_br %i0, ^bb3(%i2->%i6, %i3->%i7), ^bb3(%i3->%i6, %i6->%i7); ^bb3:",
        "vm.br_table %i0 { default: ^bb3(%i0->%i7), 0: ^bb3(%i2->%i6), 1: ^bb1(), 2: ^bb3() };
        ^bb1:; %i6 = vm.const.i32 99; vm.br ^bb3(); ^bb3:",
        "vm.break ^bb3(%i0->%i6); ^bb3:",
        "vm.cond_break %i0, ^bb3(%i0->%i6); ^bb3:",
        "vm.cond_br %i0, ^bb1(), ^bb3(); ^bb1:; %i0 = vm.const.i32 3; vm.fail %i0, \"no\"; ^bb3:",
    ];
    let arguments = [&[0, 1, 2, 3, 40, 0xFFFF_FFFF][..], &[0x11_0000_0022]];
    assert_matches_iree("", &cases.map(|body| Case::new(body, &arguments)));
}

/// IREE's compiler emits the moves in this order for a loop that carries an `index` and an `i1`.
/// IREE's runtime loses half of the 64-bit value, so this test does not compare against it.
#[test]
fn a_branch_moves_values_of_both_widths_at_once() {
    let body = "vm.br ^bb1(%i2->%i0, %i0->%i4, %i1->%i5); ^bb1:; %i2:3 = vm.add.i64 %i4:5, %i4:5; \
                vm.return %i2:3, %i0";
    let mut m =
        Fixture::new(single_function("", "f(%i0:1: i64, %i2: i32) -> (i64, i32)", body), &[]);
    let results = m.call("f", &[Value::I64(0x3_0000_0004), Value::I32(9)]).unwrap();
    assert_eq!(results, [Value::I64(0x6_0000_0008), Value::I32(9)]);
}

#[test]
fn calls() {
    let callees =
        "vm.func @mixed(%i0:1: i64, %i2:3: f64, %i4: i32, %i5: f32) -> (f64, i32, i64, f32) {;
        ^bb0:; vm.return %i2:3, %i4, %i0:1, %i5; };
        vm.func @factorial(%i0:1: i64) -> (i64) {;
        ^bb0:; %i2:3 = vm.const.i64 1; vm.cond_br %i0, ^bb1(), ^bb2(); ^bb2:; vm.return %i2:3;
        ^bb1:; %i2:3 = vm.sub.i64 %i0:1, %i2:3; %i2:3 = vm.call @factorial(%i2:3);
        %i0:1 = vm.mul.i64 %i0:1, %i2:3; vm.return %i0:1; }";
    let mixed = "@mixed(%i2:3, %i4:5, %i1, %i0)";
    let cases = [
        "%i6:7 = vm.call @factorial(%i0:1)".into(),
        format!("%i6:7, %i0, %i2:3, %i1 = vm.call {mixed}"),
        format!("%i2:3, %i6, %i4:5, %i7 = vm.call {mixed}"),
    ];
    let arguments = [&[0, 1, 20][..], &[0x11_0000_0022], &[-0x33_0000_0044]];
    assert_matches_iree(callees, &cases.map(|body| Case::new(body, &arguments)));
}

/// IREE's runtime never returns from an assembled yield, so this test does not compare against it.
#[test]
fn a_yield_is_a_branch() {
    let inner = "%i2 = vm.sub.i32 %i0, %i1; vm.yield ^bb1(%i2->%i0); ^bb1:; vm.return %i0, %i1";
    let inner = function("inner(%i0: i32, %i1: i32) -> (i32, i32)", inner);
    let outer = "vm.call.yieldable @inner(%i0, %i1) -> ^bb2(%i1, %i0);
        ^bb1:; vm.fail %i0, \"skipped\"; ^bb2:; vm.return %i0, %i1";
    let outer = function("outer(%i0: i32, %i1: i32) -> (i32, i32)", outer);
    let mut m = Fixture::new(assembled(&format!("vm.module @m; {inner} {outer}")), &[]);
    assert_eq!(m.call("outer", &[10, 3].map(Value::I32)).unwrap(), [3, 7].map(Value::I32));
}

#[test]
fn a_failure_reports_its_status_message_and_function() {
    let inner = function("inner(%i0: i32) -> (i32)", "vm.fail %i0, \"bad shape\"");
    let outer = function("outer(%i0: i32) -> (i32)", "%i0 = vm.call @inner(%i0); vm.return %i0");
    let mut m = Fixture::new(assembled(&format!("vm.module @m; {inner} {outer}")), &[]);
    let error = m.call("outer", &[3.into()]).unwrap_err();
    assert_eq!(error.failure(), Some((3, "bad shape")));
    assert_eq!(
        error.to_string(),
        "the module failed with status 3, invalid argument: bad shape (in `m.inner`)"
    );
    assert_rejected(m.call("outer", &[(-1).into()]), "status -1: bad shape");
    assert_eq!(m.module.failure_messages().collect::<Vec<_>>(), ["bad shape"]);
}

#[test]
fn arguments_must_match_the_signature() {
    let file = single_function("", "f(%i0: i32, %r0: !vm.ref<?>) -> (i32)", "vm.return %i0");
    let mut m = Fixture::new(file.clone(), &[]);
    assert_rejected(m.call("f", &[]), "`m.f` takes (i32, ref), but was given ()");
    assert_rejected(m.call("f", &[Value::I64(1), Value::NULL]), "but was given (i64, null)");

    let other_export = crate::load(file).export("f").unwrap();
    let mut results = vec![Value::NULL];
    let called = m.context.call(&other_export, &[1.into(), Value::NULL], &mut results);
    assert_rejected(called, "not in this context");
    assert_eq!(results, []);
}
