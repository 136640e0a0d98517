//! Tests of bytecode that only the compiler can emit: ops that the assembler lacks, and the
//! compiler's type names.

use std::sync::Arc;

use trunnion_testkit::{Target, compile, run_python};
use trunnion_vm::{Buffer, ElementType, List, Ref, Value};

use crate::natives::Token;
use crate::{Fixture, compiled, load, read};

#[test]
fn integer_powers_match_numpy() {
    let file = compiled(
        "vm.module @m {
          vm.export @f
          vm.func @f(%x: f32, %y: f64, %n: i64) -> (f32, f64) {
            %0 = vm.fpowi.f32 %x, %n : f32
            %1 = vm.fpowi.f64 %y, %n : f64
            vm.return %0, %1 : f32, f64
          }
        }",
    );
    let directory = run_python(
        "
        import numpy as np
        np.seterr(all='ignore')
        rows = [(x, n, np.float64(x) ** n) for x in (0.0, -0.0, 1, -1, 1.5, -2, np.inf)
                for n in (0, 1, 2, 7, -1, -4, 200, 2**32 + 1, -2**40)]
        np.array(rows, 'f8').tofile('rows')
        ",
    );
    let mut m = Fixture::new(file, &[]);
    for row in read(directory.path().join("rows")).chunks(24) {
        let [x, n, power]: [f64; 3] = bytemuck::pod_read_unaligned(row);
        let results = m.call("f", &[(x as f32).into(), x.into(), (n as i64).into()]).unwrap();
        let [Value::F32(narrow), Value::F64(wide)] = results[..] else { panic!("{results:?}") };
        assert_eq!(narrow.to_bits(), (power as f32).to_bits(), "{x} to the {n}");
        assert!(wide.to_bits().abs_diff(power.to_bits()) <= 1, "{x} to the {n}");
    }
}

#[test]
fn a_switch_of_references_and_debug_ops() {
    let file = compiled(
        r#"vm.module @m {
          vm.export @f
          vm.func @f(%i: i32, %a: !vm.ref<?>, %b: !vm.ref<?>, %c: !vm.ref<?>) -> (!vm.ref<?>, !vm.ref<?>) {
            vm.print "odd"(%i, %a) : i32, !vm.ref<?>
            vm.trace "even"(%b) : !vm.ref<?>
            %0 = vm.switch.ref %i[%a, %b, %a] else %c : !vm.ref<?>
            vm.return %0, %0 : !vm.ref<?>, !vm.ref<?>
          }
        }"#,
    );
    let mut m = Fixture::new(file, &[]);
    let tokens = [0, 1, 2].map(|number| Arc::new(Token(number)));
    for (index, chosen) in [(0, 0), (1, 1), (2, 0), (3, 2), (-1, 2)] {
        let [a, b, c] = tokens.clone().map(Value::from);
        let expected = Value::from(tokens[chosen].clone());
        assert_eq!(m.call("f", &[index.into(), a, b, c]).unwrap(), [expected.clone(), expected]);
    }
    assert_eq!(tokens.each_ref().map(Arc::strong_count), [1; 3]);
}

#[test]
fn lists_of_each_element_type_can_be_returned_to_the_host() {
    let buffer = Value::from(Ref::new(Buffer::zeroed(1).unwrap()));
    let list = Value::from(Ref::new(List::new(ElementType::I32)));
    for (element, ty, value) in [
        ("i32", "i32", Value::I32(-4)),
        ("i1", "i1", Value::I32(1)),
        ("index", "index", Value::I64(1 << 40)),
        ("f32", "f32", Value::F32(0.5)),
        ("?", "i64", Value::I64(-4)),
        ("?", "!util.buffer", buffer.clone()),
        ("!util.buffer", "!util.buffer", buffer.clone()),
        ("!util.object", "!util.object", buffer),
        ("!util.list<i32>", "!util.list<i32>", list),
    ] {
        let list = format!("!util.list<{element}>");
        let source = format!(
            "util.func public @f(%x: {ty}) -> ({list}, {ty}) {{
              %c0 = arith.constant 0 : index
              %c1 = arith.constant 1 : index
              %list = util.list.create %c1 : {list}
              util.list.resize %list, %c1 : {list}
              util.list.set %list[%c0], %x : {ty} -> {list}
              %y = util.list.get %list[%c0] : {list} -> {ty}
              util.return %list, %y : {list}, {ty}
            }}"
        );
        let mut m = Fixture::new(read(compile(&source, Target::Vm, &[])), &[]);
        let values = [value];
        let results = m.call("f", &values).unwrap();
        assert_eq!(results[0].downcast_ref::<List>().unwrap().to_vec(), values, "{element}");
        assert_eq!(results[1..], values, "{element}");
    }
}

#[test]
fn constant_arguments_are_found_without_running() {
    let module = load(compiled(
        r#"vm.module @m {
          vm.import private @n.use(%a: !vm.buffer, %b: i64, %c: i32 ...)
          vm.rodata private @name "text"
          vm.export @f
          vm.func @f(%x: i32) {
            %name = vm.const.ref.rodata @name : !vm.buffer
            %big = vm.const.i64 4294967298
            %c1 = vm.const.i32 1
            vm.br ^loop(%c1 : i32)
          ^loop(%i: i32):
            vm.call.variadic @n.use(%name, %big, [%x, %c1, %i]) : (!vm.buffer, i64, i32 ...)
            %next = vm.add.i32 %i, %c1 : i32
            vm.cond_br %next, ^loop(%next : i32), ^end
          ^end:
            vm.return
          }
        }"#,
    ));
    let [call] = &module.import_calls("n.use")[..] else { panic!("expected exactly one call") };
    let name = call.arguments[0].as_ref().and_then(Value::downcast_ref::<Buffer>).unwrap();
    assert_eq!((&*call.caller, &*name.read()), ("m.f", &b"text"[..]));
    assert_eq!(call.arguments[1..], [Some(Value::I64(4294967298)), None, Some(1.into()), None]);
    assert!(module.import_calls("n.other").is_empty());
}
