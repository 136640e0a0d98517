//! A corrupted module either loads or is rejected. It never causes a panic, a hang or a large
//! allocation.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use trunnion_vm::{Context, FunctionTable, Module, NativeResult, Ref, Value, Variadic};

use crate::{ALLOCATOR, assembled, find, function};

const DIGITS: &[u8] = include_bytes!("../../../../models/digits/digits.vmfb");

/// Loads `file` and inspects the module without running it. Returns whether the file loaded.
fn loads(file: Bytes) -> bool {
    let inspect = |module: Module| {
        module.exports().for_each(|export| drop(format!("{export:?} {:?}", export.attributes())));
        module.import_calls("hal.executable.create");
    };
    let (loaded, allocations) =
        ALLOCATOR.on_this_thread(|| Module::load(file).map(inspect).is_ok());
    assert!(allocations.bytes < 4 << 20, "{} bytes were allocated", allocations.bytes);
    loaded
}

/// The digits model without its zip wrapper. The FlatBuffer and the data after it are a valid
/// module on their own.
fn unzipped() -> &'static [u8] {
    &DIGITS[find(DIGITS, b"IREE") - 8..find(DIGITS, b"PK\x01\x02")]
}

#[test]
fn a_truncated_module_is_rejected() {
    for whole in [DIGITS, unzipped()] {
        assert!(loads(Bytes::from_static(whole)));
        // The zeros after the last constant are only padding, and may be missing.
        let needed = whole.iter().rposition(|&byte| byte != 0).unwrap();
        for len in (0..256).chain((256..needed).step_by(97)).chain([needed]) {
            assert!(!loads(Bytes::from_static(&whole[..len])), "{len} bytes");
        }
    }
}

#[test]
fn a_model_with_any_word_corrupted_loads_or_is_rejected() {
    // The unzipped module has no zip checksums, so the corruption reaches the verifier.
    let tables = (0..find(unzipped(), b"_const.bin")).step_by(2).map(|at| (unzipped(), at));
    let directory = (find(DIGITS, b"PK\x01\x02")..DIGITS.len() - 4).map(|at| (DIGITS, at));
    let mut outcomes = [0, 0];
    for (whole, at) in tables.chain(directory) {
        let old = u32::from_le_bytes(whole[at..][..4].try_into().unwrap());
        let changes = [0, u32::MAX, old ^ 1, old.wrapping_add(4), old ^ 0x80, 0x7FFF_FFFF, 1 << 24];
        let mut file = whole.to_vec();
        file[at..][..4].copy_from_slice(&changes[at % changes.len()].to_le_bytes());
        outcomes[usize::from(loads(file.into()))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}

/// A function body that uses many kinds of op. Every block calls `n.tick`, which fails after ten
/// calls, so that a corrupted byte cannot cause an endless loop.
const MIXED_OPS: &str = r#"%i0 = vm.const.i32 1263681869; vm.call @n.tick();
    %i1 = vm.const.i32 1; %i2:3 = vm.const.i64 8; %i4:5 = vm.const.i64.zero;
    %r0 = vm.buffer.alloc %i2:3, %i1; %r1 = vm.const.ref.rodata 0;
    vm.buffer.copy %r1, %i4:5, %r0, %i4:5, %i2:3; %i6:7 = vm.buffer.load.f64 %r0, %i4:5;
    %r2 = vm.list.alloc %i1 : !vm.list<!vm.opaque>; vm.list.resize %r2, %i1;
    vm.list.set.ref %r2, %i4, %R1; %r1 = vm.list.get.ref %r2, %i4 : !vm.buffer;
    vm.global.store.ref %r1, .refs[0] : !vm.buffer; vm.global.store.i64 %i2:3, .rwdata[0];
    %i0 = vm.switch.i32 %i1[%i2, %i4] else %i5; %r1 = vm.select.ref %i0 ? %R1 : %r0 -> !vm.buffer;
    %i0 = vm.call.variadic @n.count segments[2](%i2:3, %r0, %i4:5, %R1);
    vm.br_table %i0 { default: ^bb3(), 0: ^bb3(), 1: ^bb3(), 2: ^bb1(%R0->%r1, %i1->%i0) };
    ^bb1:; vm.call @n.tick(); vm.call.yieldable @inner(%R1, %i6:7) -> ^bb3(%i6:7, %r0);
    ^bb3:; vm.call @n.tick(); vm.return %r0, %i6:7"#;

#[test]
fn whatever_passes_the_verifier_runs_without_a_panic() {
    let inner = "vm.call @n.tick(); %i0:1 = vm.neg.f64 %i0:1; vm.return %i0:1, %R0";
    let original = assembled(&format!(
        r#"vm.module @m; vm.type !vm.buffer; vm.type !vm.opaque; vm.rodata[0] = 000000000000F03F;
        vm.global.i64 @g; vm.import @n.tick cconv "0v_v"; vm.import @n.count cconv "0CIrD_i"; {} {}
        {}"#,
        function("f() -> (!vm.ref<?>, f64)", MIXED_OPS),
        function("inner(%r0: !vm.ref<?>, %i0:1: f64) -> (f64, !vm.ref<?>)", inner),
        function("last() -> ()", "%i0 = vm.const.i32 1414742348; vm.return"),
    ));
    // Returns `None` if the module is rejected at load, and `Some(None)` if the call fails.
    let run = |file: Vec<u8>| {
        let mut table = FunctionTable::new("n", 0, AtomicU32::new(0).into());
        table.define("tick", |ticks: &AtomicU32| match ticks.fetch_add(1, Relaxed) {
            ..10 => Ok(()),
            _ => Err("out of time".into()),
        });
        table.define("count", count);
        let module = Module::load(file.into()).ok()?;
        module.import_calls("n.count");
        let f = module.export("f").unwrap();
        let mut results = Vec::new();
        let called = Context::new(&[&table], &[module]).unwrap().call(&f, &[], &mut results);
        Some(called.map(|()| results.pop()).ok())
    };
    assert_eq!(run(original.clone()), Some(Some(Some(Value::F64(-1.0)))));

    let mut rejected = 0;
    let mut failed = 0;
    let mut returned = 0;
    // The constants at the start of `f` and of `last` spell MARK and LAST in ASCII.
    for at in find(&original, b"MARK") + 4..find(&original, b"LAST") {
        let flips = (0..8).map(|bit| original[at] ^ 1 << bit);
        for byte in flips.chain([0, 0xFF, original[at].wrapping_add(1)]) {
            let mut file = original.clone();
            file[at] = byte;
            match run(file) {
                None => rejected += 1,
                Some(None) => failed += 1,
                Some(Some(_)) => returned += 1,
            }
        }
    }
    assert!(rejected.min(failed).min(returned) > 20, "{rejected}, {failed}, {returned}");
}

fn count(_: &AtomicU32, items: Variadic<'_, (i64, Option<&Ref>)>) -> NativeResult<u32> {
    Ok(items.collect::<Result<Vec<_>, _>>()?.len() as u32)
}
