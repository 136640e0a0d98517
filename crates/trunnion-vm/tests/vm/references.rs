//! An object lives exactly as long as something refers to it.
//!
//! In the assembly, `%r0` copies a reference, and `%R0` marks its last use, which moves it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use trunnion_vm::{FunctionTable, NativeResult, Value};

use crate::natives::Token;
use crate::{Fixture, single_function};

const DECLARATIONS: &str = r#"vm.type !n.token; vm.type !vm.opaque;
    vm.import @n.count cconv "0v_i"; vm.import @n.same cconv "0r_r"; vm.import @n.see cconv "0r_v";
    vm.import @n.reject cconv "0r_v"; vm.import @n.panic cconv "0r_v";
    vm.func @same(%r0: !vm.ref<?>) -> (!vm.ref<?>) {; ^bb0:; %r1 = vm.assign.ref %r0; vm.return %R0; };
    vm.func @fail(%r0: !vm.ref<?>) -> () {; ^bb0:; %i0 = vm.const.i32 3; vm.fail %i0, "no"; }"#;

/// Builds a function that receives a token in `%r0`, runs `body`, and returns the number of
/// references to the token that the module then holds. Also returns the function's arguments, and a
/// weak reference to the token.
fn counting_fixture(body: &str) -> (Fixture, [Value; 1], Weak<Token>) {
    let token = Arc::new(Token(0));
    let weak = Arc::downgrade(&token);
    let mut table = FunctionTable::new("n", 0, Arc::new(weak.clone()));
    table.define("count", |weak: &Weak<Token>| Ok(weak.strong_count() as i32 - 1));
    table.define("same", |_: &Weak<Token>, token: Arc<Token>| Ok(token));
    table.define("see", |_: &Weak<Token>, _: &Token| Ok(()));
    table.define("reject", |_: &Weak<Token>, _: &Token| -> NativeResult { Err("no".into()) });
    table.define("panic", |_: &Weak<Token>, _: &Token| -> NativeResult { panic!("on purpose") });
    let body = format!(
        "%i0 = vm.const.i32 0; %i1 = vm.const.i32 1; {body}; %i0 = vm.call @n.count(); vm.return %i0"
    );
    let file = single_function(DECLARATIONS, "f(%r0: !vm.ref<?>) -> (i32)", &body);
    (Fixture::new(file, &[&table]), [token.into()], weak)
}

#[test]
fn a_last_use_releases_at_once_and_a_return_releases_the_rest() {
    let list = "%r1 = vm.list.alloc %i1 : !vm.list<!vm.opaque>; vm.list.resize %r1, %i1";
    for (body, held) in [
        ("", 1),
        ("vm.discard.refs %r0", 0),
        ("%r0 = vm.const.ref.zero", 0),
        ("%r1 = vm.assign.ref %r0", 2),
        ("%r1 = vm.assign.ref %R0", 1),
        ("%r0 = vm.assign.ref %R0", 1),
        ("%r1 = vm.cast.any.ref %R0 : !vm.ref<?> -> !n.token", 1),
        ("%r1 = vm.select.ref %i1 ? %r0 : %r2 -> !n.token", 2),
        ("%r1 = vm.select.ref %i0 ? %R0 : %r2 -> !n.token", 0),
        ("%r0 = vm.select.ref %i1 ? %r0 : %R0 -> !n.token", 1),
        ("vm.br ^bb1(%r0->%r1); ^bb1:", 2),
        ("vm.br ^bb1(%R0->%r1); ^bb1:", 1),
        ("vm.call @n.see(%r0)", 1),
        ("vm.call @n.see(%R0)", 0),
        ("vm.call.yieldable @n.see(%R0) -> ^bb1(); ^bb1:", 0),
        ("%r1 = vm.call @n.same(%r0)", 2),
        ("%r1 = vm.call @n.same(%R0)", 1),
        ("%r0 = vm.call @n.same(%R0)", 1),
        ("%r1 = vm.call @same(%r0)", 2),
        ("%r1 = vm.call @same(%R0)", 1),
        ("%r0 = vm.call @same(%R0)", 1),
        (&format!("{list}; vm.list.set.ref %r1, %i0, %r0"), 2),
        (&format!("{list}; vm.list.set.ref %r1, %i0, %R0; vm.list.set.i32 %r1, %i0, %i0"), 0),
        (&format!("{list}; vm.list.set.ref %r1, %i0, %R0; vm.list.resize %r1, %i0"), 0),
        (&format!("{list}; vm.list.set.ref %r1, %i0, %R0; vm.discard.refs %r1"), 0),
    ] {
        let (mut m, arguments, weak) = counting_fixture(body);
        assert_eq!(m.call("f", &arguments).unwrap(), [held.into()], "{body}");
        assert_eq!(weak.strong_count(), 1, "{body}");
    }
}

#[test]
fn a_global_holds_one_reference_until_the_context_is_dropped() {
    let (mut m, arguments, weak) = counting_fixture("vm.global.store.ref %R0, .refs[0] : !n.token");
    for _ in 0..3 {
        assert_eq!(m.call("f", &arguments).unwrap(), [1.into()]);
    }
    drop(arguments);
    assert_eq!(weak.strong_count(), 1);
    drop(m);
    assert_eq!(weak.strong_count(), 0);
}

#[test]
fn a_failure_or_a_panic_releases_every_frame() {
    for callee in ["fail", "n.reject", "n.panic"] {
        let (mut m, arguments, weak) =
            counting_fixture(&format!("%r1 = vm.assign.ref %r0; vm.call @{callee}(%r0)"));
        let outcome = catch_unwind(AssertUnwindSafe(|| m.call("f", &arguments).is_err()));
        assert_eq!(outcome.ok(), (callee != "n.panic").then_some(true));
        assert_eq!(weak.strong_count(), 1, "{callee}");
    }
}
