use trunnion_vm::limits::{BUFFER_BYTES, CALL_DEPTH, LIST_LEN};
use trunnion_vm::{Module, Value};

use crate::{ALLOCATOR, Fixture, assert_rejected, single_function};

/// A module whose `f(n)` nests `n + 1` calls. `last` is the highest register, which sets the size
/// of each frame.
fn recursive(last: &str) -> Fixture {
    let body = format!(
        "vm.cond_br %i0, ^bb1(), ^bb3(); ^bb1:; {last} = vm.const.i32 1;
        %i0 = vm.sub.i32 %i0, {last}; %i0 = vm.call @f(%i0); %i0 = vm.add.i32 %i0, {last};
        vm.br ^bb3(); ^bb3:; vm.return %i0"
    );
    Fixture::new(single_function("", "f(%i0: i32) -> (i32)", &body), &[])
}

#[test]
fn recursion_stops_at_the_limit_and_needs_no_native_stack() {
    let mut m = recursive("%i1");
    let deepest = CALL_DEPTH as i32 - 1;
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let test = move || {
        assert_rejected(
            m.call("f", &[(deepest + 1).into()]),
            "depth of nested calls would be 4097",
        );
        assert_eq!(m.call("f", &[deepest.into()]).unwrap(), [deepest.into()]);
    };
    small_stack.spawn(test).unwrap().join().unwrap();
}

#[test]
fn large_frames_reach_the_stack_size_limit_first() {
    let mut m = recursive("%i30000");
    assert_rejected(m.call("f", &[1000.into()]), "the size of the call stack");
    assert_eq!(m.call("f", &[10.into()]).unwrap(), [10.into()]);
}

#[test]
fn an_oversized_request_is_rejected_before_it_is_allocated() {
    let list = "%r0 = vm.list.alloc %i1 : !vm.list<i32>";
    for (body, limit) in [
        ("%r0 = vm.buffer.alloc %i0:1, %i2".into(), BUFFER_BYTES),
        ("%r0 = vm.list.alloc %i0 : !vm.list<i32>".into(), LIST_LEN),
        (format!("{list}; vm.list.reserve %r0, %i0"), LIST_LEN),
        (format!("{list}; vm.list.resize %r0, %i0"), LIST_LEN),
    ] {
        let file =
            single_function("vm.type i32", "f(%i0:1: i64) -> ()", &format!("{body}; vm.return"));
        let mut m = Fixture::new(file, &[]);
        for wanted in [limit as i64 + 1, -1] {
            let (result, allocations) =
                ALLOCATOR.on_this_thread(|| m.call("f", &[Value::I64(wanted)]));
            assert_rejected(result, &format!("the limit is {limit}"));
            assert!(allocations.bytes < 4096, "{body}");
        }
    }

    let body = "%r0 = vm.global.load.ref .refs[1000000000] : !vm.buffer; vm.return";
    let file = single_function("vm.type !vm.buffer", "f() -> ()", body);
    assert_rejected(Module::load(file.into()), "the size of the module's globals");
}
