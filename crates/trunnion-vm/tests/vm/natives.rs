use std::sync::Arc;
use std::{fmt, io};

use trunnion_vm::{
    Buffer, FunctionTable, NativeFunction, NativeModule, NativeResult, Object, Ref, Value, Variadic,
};

use crate::{ALLOCATOR, Fixture, assert_rejected, compiled, single_function};

/// An object type for tests to pass by reference.
#[derive(Debug)]
pub struct Token(pub i64);

impl Object for Token {
    const TYPE_NAME: &'static str = "n.token";
}

fn weigh(
    base: &i64,
    scale: i32,
    terms: Variadic<'_, (i64, &Token)>,
    rest: Variadic<'_, i32>,
) -> NativeResult<i64> {
    let mut total = base + 1000 * rest.len() as i64;
    for term in terms {
        let (weight, token) = term?;
        total += i64::from(scale) * weight * token.0;
    }
    Ok(total + i64::from(rest.sum::<Result<i32, _>>()?))
}

fn natives() -> FunctionTable<i64> {
    let mut table = FunctionTable::new("n", 3, Arc::new(1_000_000));
    table.define("weigh", weigh);
    table.define("reverse", |_: &i64, a: i32, b: i64, c: f32, d: f64, e: Option<Arc<Token>>| {
        Ok((e, d, c, b, a))
    });
    table.define("open", |_: &i64, token: &Token| match token.0 {
        0 => Err(io::Error::new(io::ErrorKind::NotFound, "no such token").into()),
        _ => Ok(true),
    });
    table
}

const CALLER: &str = r#"vm.module @m {
  vm.import private @n.weigh(%scale: i32, %terms: tuple<i64, !vm.ref<?>> ..., %rest: i32 ...) -> i64
  vm.import private @n.reverse(%a: i32, %b: i64, %c: f32, %d: f64, %e: !vm.ref<?>)
      -> (!vm.ref<?>, f64, f32, i64, i32)
  vm.import private @n.open(%token: !vm.ref<?>) -> i32
  vm.global.ref private mutable @last : !vm.ref<?>

  vm.export @weigh
  vm.func @weigh(%k: i32, %x: i64, %a: !vm.ref<?>, %b: !vm.ref<?>) -> (i64, i64) {
    %c7 = vm.const.i64 7
    %some = vm.call.variadic @n.weigh(%k, [(%x, %a), (%c7, %b)], [%k, %k, %k])
        : (i32, tuple<i64, !vm.ref<?>> ..., i32 ...) -> i64
    %none = vm.call.variadic @n.weigh(%k, [], []) : (i32, tuple<i64, !vm.ref<?>> ..., i32 ...) -> i64
    vm.global.store.ref %a, @last : !vm.ref<?>
    vm.return %some, %none : i64, i64
  }

  vm.export @reverse
  vm.func @reverse(%a: i32, %b: i64, %c: f32, %d: f64, %e: !vm.ref<?>)
      -> (!vm.ref<?>, f64, f32, i64, i32) attributes {inlining_policy = #util.inline.never} {
    %r:5 = vm.call @n.reverse(%a, %b, %c, %d, %e)
        : (i32, i64, f32, f64, !vm.ref<?>) -> (!vm.ref<?>, f64, f32, i64, i32)
    vm.return %r#0, %r#1, %r#2, %r#3, %r#4 : !vm.ref<?>, f64, f32, i64, i32
  }

  vm.export @nested
  vm.func @nested(%a: i32, %b: i64, %c: f32, %d: f64) -> !vm.ref<?> {
    %last = vm.global.load.ref @last : !vm.ref<?>
    %r:5 = vm.call @reverse(%a, %b, %c, %d, %last)
        : (i32, i64, f32, f64, !vm.ref<?>) -> (!vm.ref<?>, f64, f32, i64, i32)
    vm.return %r#0 : !vm.ref<?>
  }

  vm.export @open
  vm.func @open(%token: !vm.ref<?>) -> i32 {
    %0 = vm.call @n.open(%token) : (!vm.ref<?>) -> i32
    vm.return %0 : i32
  }
}"#;

fn caller() -> Fixture {
    Fixture::new(compiled(CALLER), &[&natives()])
}

fn token(number: i64) -> Value {
    Ref::new(Token(number)).into()
}

fn numbers() -> Vec<Value> {
    vec![Value::I32(-1), Value::I64(1 << 40), Value::F32(0.5), Value::F64(0.1)]
}

#[test]
fn every_type_round_trips_through_a_native_function() {
    for reference in [token(1), Value::NULL] {
        let mut values = [numbers(), vec![reference]].concat();
        let results = caller().call("reverse", &values).unwrap();
        values.reverse();
        assert_eq!(results, values);
    }
}

#[test]
fn variadic_groups_may_be_tuples_or_empty() {
    let results = caller().call("weigh", &[2.into(), 5i64.into(), token(10), token(1)]).unwrap();
    let some = 1_000_000 + 3000 + 2 * (5 * 10 + 7) + 6;
    assert_eq!(results, [some, 1_000_000].map(Value::I64));
}

#[test]
fn a_variadic_call_may_yield() {
    let body =
        "vm.call.variadic.yieldable @n.weigh segments[65535, 0, 2](%i0, %i0, %i0) -> ^bb1(%i0:1);
        ^bb1:; vm.return %i0:1";
    let file =
        single_function("vm.import @n.weigh cconv \"0iCIrDCiD_I\"", "f(%i0: i32) -> (i64)", body);
    let results = Fixture::new(file, &[&natives()]).call("f", &[4.into()]);
    assert_eq!(results.unwrap(), [Value::I64(1_002_008)]);
}

#[test]
fn a_warm_call_allocates_nothing() {
    let Fixture { module, mut context } = caller();
    let weighed = vec![2.into(), 5i64.into(), token(10), token(1)];
    let calls = [("weigh", &weighed), ("nested", &numbers())];
    let calls = calls.map(|(name, arguments)| (module.export(name).unwrap(), arguments.clone()));
    let mut results = Vec::new();
    let mut round = || calls.iter().for_each(|(f, x)| context.call(f, x, &mut results).unwrap());
    round();
    let ((), allocations) = ALLOCATOR.on_this_thread(|| (0..100).for_each(|_| round()));
    assert_eq!((allocations.count, &results[..]), (0, &weighed[2..3]));
}

#[test]
fn an_error_keeps_its_type_and_names_the_import() {
    let mut m = caller();
    let error = m.call("open", &[token(0)]).unwrap_err();
    let line = 1 + CALLER.lines().position(|line| line.contains("vm.call @n.open")).unwrap();
    let expected =
        format!("no such token (in `n.open`, called by `m.open` at source.mlir:{line}:10)");
    assert_eq!(error.to_string(), expected);
    assert_eq!(error.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::NotFound));
    assert!(error.downcast_ref::<fmt::Error>().is_none());

    let buffer = Value::from(Ref::new(Buffer::zeroed(1).unwrap()));
    assert_rejected(m.call("open", &[Value::NULL]), "expected n.token, but got null");
    let wrong = "expected n.token, but got vm.buffer";
    assert_rejected(m.call("reverse", &[numbers(), vec![buffer.clone()]].concat()), wrong);
    assert_rejected(m.call("open", &[buffer]), wrong);
    assert_eq!(m.call("open", &[token(1)]).unwrap(), [1.into()]);
}

/// A native module that resolves every name to the same untyped function.
struct Untyped(NativeFunction);

impl NativeModule for Untyped {
    fn name(&self) -> &str {
        "n"
    }

    fn version(&self) -> u32 {
        0
    }

    fn lookup(&self, _: &str) -> Vec<NativeFunction> {
        vec![self.0.clone()]
    }
}

#[test]
fn violating_the_declared_convention_is_an_error() {
    let body = "%i0 = vm.call @n.f(%i0); vm.return %i0";
    let file = single_function("vm.import @n.f cconv \"0i_i\"", "f(%i0: i32) -> (i32)", body);
    for function in [
        NativeFunction::new("0i_i", |_| Ok(())),
        NativeFunction::new("0i_i", |call| Ok(call.push((1, 2))?)),
        NativeFunction::new("0i_i", |call| Ok(call.push(None::<Ref>)?)),
        NativeFunction::new(
            "0i_i",
            |call| Ok(call.push(call.arguments().read::<(i32, i32)>()?.1)?),
        ),
    ] {
        let mut m = Fixture::new(file.clone(), &[&Untyped(function)]);
        assert_rejected(m.call("f", &[1.into()]), "does not follow its own calling convention");
    }
}
