use std::sync::Arc;

use trunnion_vm::{Buffer, Value};

use crate::differential::{Case, assert_matches_iree, register};
use crate::{ALLOCATOR, Fixture, assert_rejected, single_function};

const DATA: &str = "vm.rodata[0] = 0180FF7F00FE8081112233445566F7880180FF7F";
/// Puts the 20 constant bytes in `%r0`, a mutable copy in `%r1`, and 20 zero bytes in `%r2`.
const SETUP: &str = "%r0 = vm.const.ref.rodata 0; %i8:9 = vm.const.i64.zero;
    %i10:11 = vm.buffer.length %r0; %i12 = vm.const.i32 16;
    %r1 = vm.buffer.clone %r0, %i8:9, %i10:11, %i12; %r2 = vm.buffer.alloc %i10:11, %i12";
const OFFSETS: &[i64] = &[0, 1, 2, 3, 4, 5, 9, 10, 16, 19, 20, 21, 1 << 32];

fn case(body: &str, arguments: &[&[i64]]) -> Case {
    Case::new(format!("{SETUP}; {body}"), arguments)
}

/// A case that runs `body` and then returns the hash of the whole of `buffer`.
fn mutation_case(body: &str, buffer: &str, arguments: &[&[i64]]) -> Case {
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
            &[OFFSETS],
        ));
    }
    for ty in ["i8", "i16", "i32", "i64", "f32", "f64"] {
        let x = register(4, ty);
        let bits = &[0x0123_4567_89AB_CDEF];
        let store = format!("vm.buffer.store.{ty} {x}, %r1, %i0:1");
        let fill = format!("vm.buffer.fill.{ty} %r1, %i0:1, %i2:3, {x}");
        cases.push(mutation_case(&store, "%r1", &[OFFSETS, &[0], bits]));
        cases.push(mutation_case(&fill, "%r1", &[OFFSETS, &OFFSETS[1..], bits]));
    }
    assert_matches_iree(DATA, &cases);
}

#[test]
fn alloc_clone_hash_copy_and_compare() {
    let lens = &OFFSETS[1..];
    let clone = "%r2 = vm.buffer.clone %r1, %i0:1, %i2:3, %i12";
    let mut cases = vec![
        mutation_case("%r2 = vm.buffer.alloc %i0:1, %i12", "%r2", &[&[0, 1, 7, 8, 1000]]),
        mutation_case(clone, "%r2", &[OFFSETS, lens]),
        case("%i6:7 = vm.buffer.hash %r0, %i0:1, %i2:3", &[OFFSETS, lens]),
    ];
    for (a, b) in [("%r0", "%r2"), ("%r1", "%r2"), ("%r2", "%r1")] {
        let copy = format!("vm.buffer.copy {a}, %i0:1, {b}, %i2:3, %i4:5");
        cases.push(mutation_case(&copy, b, &[OFFSETS, OFFSETS, lens]));
    }
    for (a, b) in [("%r0", "%r1"), ("%r1", "%r0"), ("%r1", "%r1"), ("%r1", "%r2")] {
        let compare = format!("%i6 = vm.buffer.compare {a}, %i0:1, {b}, %i2:3, %i4:5");
        cases.push(case(&compare, &[OFFSETS, OFFSETS, lens]));
    }
    assert_matches_iree(DATA, &cases);
}

/// A module whose `f` copies a range between two buffers, and then hashes and compares the range.
fn copier() -> Fixture {
    let head = "f(%r0: !vm.ref<?>, %i0:1: i64, %r1: !vm.ref<?>, %i2:3: i64, %i4:5: i64) -> ()";
    let body =
        "vm.buffer.copy %r0, %i0:1, %r1, %i2:3, %i4:5; %i6:7 = vm.buffer.hash %r1, %i2:3, %i4:5;
        %i6 = vm.buffer.compare %r0, %i0:1, %r1, %i2:3, %i4:5; vm.return";
    Fixture::new(single_function("", head, body), &[])
}

fn copy_arguments(
    source: &Arc<Buffer>,
    from: i64,
    target: &Arc<Buffer>,
    to: i64,
    len: i64,
) -> [Value; 5] {
    [source.clone().into(), from.into(), target.clone().into(), to.into(), len.into()]
}

fn mutable(bytes: &[u8]) -> Arc<Buffer> {
    let buffer = Buffer::zeroed(bytes.len()).unwrap();
    buffer.copy_from(0, bytes).unwrap();
    buffer.into()
}

#[test]
fn a_copy_may_overlap_and_allocates_nothing() {
    let mut m = copier();
    let a = mutable(b"abcdef");
    let b = mutable(b"123456");
    m.call("f", &copy_arguments(&a, 0, &a, 2, 4)).unwrap();
    assert_eq!(&*a.read(), b"ababcd");
    let (result, allocations) =
        ALLOCATOR.on_this_thread(|| m.call("f", &copy_arguments(&a, 3, &b, 1, 3)));
    assert_eq!((result.unwrap(), allocations.count, &*b.read()), (vec![], 0, &b"1bcd56"[..]));
}

#[test]
fn opposite_copies_on_two_threads_do_not_deadlock() {
    let a = mutable(&[1; 64]);
    let b = mutable(&[2; 64]);
    std::thread::scope(|scope| {
        for arguments in [copy_arguments(&a, 0, &b, 32, 32), copy_arguments(&b, 0, &a, 32, 32)] {
            let mut m = copier();
            scope.spawn(move || (0..20_000).for_each(|_| drop(m.call("f", &arguments).unwrap())));
        }
    });
    assert_eq!((a.read()[63], b.read()[63]), (2, 1));
}

#[test]
fn invalid_accesses_have_specific_errors() {
    let mut m = copier();
    let a = mutable(b"abcdef");
    let constant = Arc::new(Buffer::read_only("abcdef".into()));
    assert_rejected(m.call("f", &copy_arguments(&a, 0, &constant, 0, 1)), "read-only");
    assert_rejected(
        m.call("f", &copy_arguments(&a, 4, &a, 0, 3)),
        "3 bytes at offset 4 are outside",
    );
    assert_rejected(m.call("f", &copy_arguments(&a, -1, &a, -1, 2)), "outside a buffer of 6 bytes");
    let mut arguments = copy_arguments(&a, 0, &a, 0, 1);
    arguments[0] = Value::NULL;
    assert_rejected(m.call("f", &arguments), "expected vm.buffer, but got null");

    // Element 2^61 is at byte 2^64, which would wrap to 0 in 64-bit arithmetic.
    let load = format!("{SETUP}; %i0:1 = vm.buffer.load.i64 %r0, %i0:1; vm.return");
    let mut m = Fixture::new(single_function(DATA, "f(%i0:1: i64) -> ()", &load), &[]);
    assert_rejected(m.call("f", &[Value::I64(1 << 61)]), "outside a buffer of 20 bytes");
}
