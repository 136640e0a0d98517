use trunnion_vm::{ElementType, List, Ref, Value};

use crate::assert_rejected;
use crate::differential::{Case, assert_matches_iree, register};

const TYPES: &str = "vm.type i8; vm.type i16; vm.type i32; vm.type i64; vm.type f32; vm.type f64;
    vm.type !vm.opaque; vm.type !vm.buffer; vm.type !vm.list<i32>; vm.rodata[0] = 0102";
const INDICES: &[i64] = &[0, 1, 2, 3, -1];

/// Returns assembly that puts a list of three elements of type `element` in `%r0`.
fn list(element: &str) -> String {
    format!(
        "%i8 = vm.const.i32 3; %r0 = vm.list.alloc %i8 : !vm.list<{element}>; vm.list.resize %r0, %i8"
    )
}

#[test]
fn numbers_convert_between_widths() {
    let mut cases = Vec::new();
    for (elements, accesses, bits) in [
        (&["i8", "i16", "i32", "i64", "!vm.opaque"][..], ["i32", "i64"], [5, -5, 0x1_8234_86F8]),
        (&["f32", "f64", "!vm.opaque"], ["f32", "f64"], [0, 0x3FB9_9999_3DCC_CCCD, -1 << 62]),
    ] {
        for (element, set) in elements.iter().flat_map(|element| accesses.map(|a| (element, a))) {
            for get in accesses {
                let list = list(element);
                let x = register(4, set);
                let out = register(6, get);
                let body = format!(
                    "{list}; vm.list.set.{set} %r0, %i0, {x}; {out} = vm.list.get.{get} %r0, %i2"
                );
                cases.push(Case::new(body, &[INDICES, INDICES, &bits]));
            }
        }
    }
    assert_matches_iree(TYPES, &cases);
}

#[test]
fn sizes() {
    let list = list("i32");
    let sizes = &[0, 1, 2, 3, 100][..];
    let size = "%i6 = vm.list.size %r0";
    let cases = [
        format!("%r0 = vm.list.alloc %i0 : !vm.list<i32>; vm.list.reserve %r0, %i2; {size}"),
        format!("{list}; vm.list.resize %r0, %i0; vm.list.reserve %r0, %i2; {size}"),
        format!(
            "{list}; %i9 = vm.const.i32 1; vm.list.set.i32 %r0, %i9, %i8; vm.list.resize %r0, %i0;
            vm.list.resize %r0, %i2; %i6 = vm.list.get.i32 %r0, %i9"
        ),
    ];
    assert_matches_iree(TYPES, &cases.map(|body| Case::new(body, &[sizes, sizes])));
}

#[test]
fn references_keep_their_types() {
    // The first argument picks a buffer, a list or null.
    let pick = "%r1 = vm.const.ref.rodata 0; %r2 = vm.list.alloc %i0 : !vm.list<i32>;
        vm.br_table %i0 { default: ^bb1(), 0: ^bb1(%r2->%r1), 1: ^bb1(%r3->%r1) }; ^bb1:";
    let compare = "%i6 = vm.cmp.eq.ref %r1, %r2; %i7 = vm.cmp.nz.ref %r2";
    let mut cases = Vec::new();
    for ty in ["!vm.buffer", "!vm.list<i32>"] {
        for list in [list(ty), list("!vm.opaque")] {
            let body = format!(
                "{list}; {pick}; vm.list.set.ref %r0, %i2, %r1;
                %r2 = vm.list.get.ref %r0, %i4 : {ty}; {compare}"
            );
            cases.push(Case::new(body, &[&[0, 1, 2], INDICES, INDICES]));
        }
        let cast = format!("{pick}; %r2 = vm.cast.any.ref %r1 : !vm.ref<?> -> {ty}; {compare}");
        cases.push(Case::new(cast, &[&[0, 1, 2]]));
    }
    let select = "%r0 = vm.const.ref.rodata 0; %r1 = vm.buffer.alloc %i4:5, %i4;
        %r2 = vm.select.ref %i0 ? %r0 : %r1 -> !vm.buffer; %i6 = vm.cmp.ne.ref %r1, %r2";
    cases.push(Case::new(select, &[&[0, 1, 2]]));
    assert_matches_iree(TYPES, &cases);
}

#[test]
fn a_value_of_the_wrong_type_is_rejected() {
    let list = List::new(ElementType::I32);
    assert_rejected(list.push(1.5f32), "expected an integer, but got f32");
    assert_rejected(list.push(Value::NULL), "expected an integer, but got null");
    assert_rejected(List::new(ElementType::F64).push(1), "expected a float, but got i32");
    assert_rejected(List::new(ElementType::of::<List>()).push(1), "expected a reference");
    assert_rejected(list.get(0), "index 0 is outside a list of 0 elements");
}

#[test]
fn a_long_chain_of_lists_is_freed_without_recursion() {
    let innermost = std::sync::Arc::new(List::new(ElementType::Any));
    let chain = (0..200_000).fold(Ref::from(innermost.clone()), |inner, _| {
        let outer = List::new(ElementType::Any);
        outer.push(inner).unwrap();
        Ref::new(outer)
    });
    drop(chain);
    assert_eq!(std::sync::Arc::strong_count(&innermost), 1);
}
