use std::sync::Arc;

use trunnion_vm::{Buffer, Value};

use crate::peer::{Case, assert_agrees, register};
use crate::{ALLOCATOR, Running, assert_refused, single};

const DATA: &str = "vm.rodata[0] = 0180FF7F00FE8081112233445566F7880180FF7F";
/// Puts the 20 constant bytes in `%r0`, a mutable copy in `%r1`, and as many zeros in `%r2`.
const SETUP: &str = "%r0 = vm.const.ref.rodata 0; %i8:9 = vm.const.i64.zero;
    %i10:11 = vm.buffer.length %r0; %i12 = vm.const.i32 16;
    %r1 = vm.buffer.clone %r0, %i8:9, %i10:11, %i12; %r2 = vm.buffer.alloc %i10:11, %i12";
const PLACES: &[i64] = &[0, 1, 2, 3, 4, 5, 9, 10, 16, 19, 20, 21, 1 << 32];

fn case(body: &str, arguments: &[&[i64]]) -> Case {
    Case::new(format!("{SETUP}; {body}"), arguments)
}

/// A case whose result is the hash of all of `buffer` afterwards.
fn change(body: &str, buffer: &str, arguments: &[&[i64]]) -> Case {
    let hash = format!(
        "%i10:11 = vm.buffer.length {buffer}; %i6:7 = vm.buffer.hash {buffer}, %i8:9, %i10:11"
    );
    case(&format!("{body}; {hash}"), arguments)
}

#[test]
fn loads_stores_and_fills() {
    let mut cases = Vec::new();
    for ty in ["i8.u", "i8.s", "i16.u", "i16.s", "i32", "i64", "f32", "f64"] {
        cases.push(case(
            &format!("{} = vm.buffer.load.{ty} %r0, %i0:1", register(6, ty)),
            &[PLACES],
        ));
    }
    for ty in ["i8", "i16", "i32", "i64", "f32", "f64"] {
        let (x, bits) = (register(4, ty), &[0x0123_4567_89AB_CDEF]);
        let store = format!("vm.buffer.store.{ty} {x}, %r1, %i0:1");
        let fill = format!("vm.buffer.fill.{ty} %r1, %i0:1, %i2:3, {x}");
        cases.push(change(&store, "%r1", &[PLACES, &[0], bits]));
        cases.push(change(&fill, "%r1", &[PLACES, &PLACES[1..], bits]));
    }
    assert_agrees(DATA, &cases);
}

#[test]
fn whole_ranges() {
    let (lens, clone) = (&PLACES[1..], "%r2 = vm.buffer.clone %r1, %i0:1, %i2:3, %i12");
    let mut cases = vec![
        change("%r2 = vm.buffer.alloc %i0:1, %i12", "%r2", &[&[0, 1, 7, 8, 1000]]),
        change(clone, "%r2", &[PLACES, lens]),
        case("%i6:7 = vm.buffer.hash %r0, %i0:1, %i2:3", &[PLACES, lens]),
    ];
    for (a, b) in [("%r0", "%r2"), ("%r1", "%r2"), ("%r2", "%r1")] {
        let copy = format!("vm.buffer.copy {a}, %i0:1, {b}, %i2:3, %i4:5");
        cases.push(change(&copy, b, &[PLACES, PLACES, lens]));
    }
    for (a, b) in [("%r0", "%r1"), ("%r1", "%r0"), ("%r1", "%r1"), ("%r1", "%r2")] {
        let compare = format!("%i6 = vm.buffer.compare {a}, %i0:1, {b}, %i2:3, %i4:5");
        cases.push(case(&compare, &[PLACES, PLACES, lens]));
    }
    assert_agrees(DATA, &cases);
}

fn copier() -> Running {
    let head = "f(%r0: !vm.ref<?>, %i0:1: i64, %r1: !vm.ref<?>, %i2:3: i64, %i4:5: i64) -> ()";
    let body =
        "vm.buffer.copy %r0, %i0:1, %r1, %i2:3, %i4:5; %i6:7 = vm.buffer.hash %r1, %i2:3, %i4:5;
        %i6 = vm.buffer.compare %r0, %i0:1, %r1, %i2:3, %i4:5; vm.return";
    Running::new(single("", head, body), &[])
}

fn copying(source: &Arc<Buffer>, from: i64, target: &Arc<Buffer>, to: i64, len: i64) -> [Value; 5] {
    [source.clone().into(), from.into(), target.clone().into(), to.into(), len.into()]
}

fn mutable(bytes: &[u8]) -> Arc<Buffer> {
    let buffer = Buffer::zeroed(bytes.len()).unwrap();
    buffer.copy_from(0, bytes).unwrap();
    buffer.into()
}

#[test]
fn a_copy_may_overlap_and_allocates_nothing() {
    let (mut m, a, b) = (copier(), mutable(b"abcdef"), mutable(b"123456"));
    m.call("f", &copying(&a, 0, &a, 2, 4)).unwrap();
    assert_eq!(&*a.read(), b"ababcd");
    let (result, made) = ALLOCATOR.on_this_thread(|| m.call("f", &copying(&a, 3, &b, 1, 3)));
    assert_eq!((result.unwrap(), made.count, &*b.read()), (vec![], 0, &b"1bcd56"[..]));
}

#[test]
fn opposite_copies_on_two_threads_finish() {
    let (a, b) = (mutable(&[1; 64]), mutable(&[2; 64]));
    std::thread::scope(|scope| {
        for arguments in [copying(&a, 0, &b, 32, 32), copying(&b, 0, &a, 32, 32)] {
            let mut m = copier();
            scope.spawn(move || (0..20_000).for_each(|_| drop(m.call("f", &arguments).unwrap())));
        }
    });
    assert_eq!((a.read()[63], b.read()[63]), (2, 1));
}

#[test]
fn bad_accesses_are_named() {
    let (mut m, a) = (copier(), mutable(b"abcdef"));
    let constant = Arc::new(Buffer::read_only("abcdef".into()));
    assert_refused(m.call("f", &copying(&a, 0, &constant, 0, 1)), "read-only");
    assert_refused(m.call("f", &copying(&a, 4, &a, 0, 3)), "3 bytes at offset 4 are outside");
    assert_refused(m.call("f", &copying(&a, -1, &a, -1, 2)), "outside a buffer of 6 bytes");
    let mut arguments = copying(&a, 0, &a, 0, 1);
    arguments[0] = Value::NULL;
    assert_refused(m.call("f", &arguments), "expected vm.buffer, but got null");

    // In bytes, this index is 2^64.
    let load = format!("{SETUP}; %i0:1 = vm.buffer.load.i64 %r0, %i0:1; vm.return");
    let mut m = Running::new(single(DATA, "f(%i0:1: i64) -> ()", &load), &[]);
    assert_refused(m.call("f", &[Value::I64(1 << 61)]), "outside a buffer of 20 bytes");
}
