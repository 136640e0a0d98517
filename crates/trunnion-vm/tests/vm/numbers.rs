//! Tests every arithmetic op, comparison and conversion on boundary values.

use trunnion_vm::Value;

use crate::differential::{Case, assert_matches_iree, register};
use crate::{Fixture, assert_rejected, single_function};

fn integers(ty: &str) -> Vec<i64> {
    let narrow = [0, 1, 2, 7, 0x80, 0xFF, 0x8001, 0x100_0001, 0x7FFF_FFFF, 0x8000_0000];
    let wide = [1 << 32, (1 << 53) + 1, 0x1234_5678_9ABC_DEF0, i64::MAX, i64::MIN];
    let all = narrow.into_iter().chain(wide.into_iter().filter(|_| ty.ends_with("64")));
    all.flat_map(|x| [x, x.wrapping_neg()]).collect()
}

fn float_bits(ty: &str, values: impl IntoIterator<Item = f64>) -> Vec<i64> {
    let bits = |x: f64| if ty == "f32" { (x as f32).to_bits().into() } else { x.to_bits() as i64 };
    values.into_iter().map(bits).collect()
}

fn floats(ty: &str) -> Vec<i64> {
    let plain = [0.0, 1e-40, 1e-7, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 10.0, 88.7, 1e9, 3e38, 1e308];
    float_bits(ty, plain.into_iter().chain([f64::INFINITY]).flat_map(|x| [x, -x]).chain([f64::NAN]))
}

fn values(ty: &str) -> Vec<i64> {
    if ty.starts_with('f') { floats(ty) } else { integers(ty) }
}

/// Whether two floats are both NaN, or at most `ULPS` apart.
fn near<const WIDTH: u32, const ULPS: u64>(a: i64, b: i64) -> bool {
    let is_nan = |bits: i64| match WIDTH {
        32 => f32::from_bits(bits as u32).is_nan(),
        _ => f64::from_bits(bits as u64).is_nan(),
    };
    is_nan(a) && is_nan(b) || a.abs_diff(b) <= ULPS
}

fn op(name: &str, inputs: &[&str], output: &str) -> Case {
    let operands: Vec<_> = inputs.iter().enumerate().map(|(i, ty)| register(2 * i, ty)).collect();
    let values: Vec<_> = inputs.iter().map(|ty| values(ty)).collect();
    let case = Case::new(
        format!("{} = vm.{name} {}", register(6, output), operands.join(", ")),
        &values.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    );
    match output {
        "f32" => Case { is_close: near::<32, 0>, ..case },
        "f64" => Case { is_close: near::<64, 0>, ..case },
        _ => case,
    }
}

/// Returns a case for each op in the space-separated `names`. A `*` in a name is replaced by the
/// type of the first input.
fn ops(names: &str, inputs: &[&str], output: &str) -> Vec<Case> {
    names.split_whitespace().map(|name| op(&name.replace('*', inputs[0]), inputs, output)).collect()
}

#[test]
fn integer_arithmetic() {
    let mut cases = Vec::new();
    for (ty, minimum) in [("i32", 1 << 31), ("i64", i64::MIN)] {
        let binary = "add.* sub.* mul.* and.* or.* xor.* min.*.s min.*.u max.*.s max.*.u";
        cases.extend(ops("abs.* not.* ctlz.*", &[ty], ty));
        cases.extend(ops(binary, &[ty; 2], ty));
        cases.extend(ops("fma.*", &[ty; 3], ty));
        cases.extend(ops("shl.* shr.*.s shr.*.u", &[ty, "i32"], ty));
        cases.extend(ops("cmp.nz.*", &[ty], "i32"));
        cases.extend(ops("cmp.eq.* cmp.ne.* cmp.lt.*.s cmp.lt.*.u", &[ty; 2], "i32"));
        for mut division in ops("div.*.s div.*.u rem.*.s rem.*.u", &[ty; 2], ty) {
            // Division by zero and `MIN / -1` crash IREE's runtime.
            division.calls.retain(|&[a, b, _]| b != 0 && (b != -1 || a.wrapping_abs() != minimum));
            cases.push(division);
        }
    }
    assert_matches_iree("", &cases);
}

#[test]
fn division_by_zero_and_overflow_do_not_crash() {
    for (ty, minimum) in [("i32", Value::I32(i32::MIN)), ("i64", Value::I64(i64::MIN))] {
        let number = |x: i32| if ty == "i32" { Value::I32(x) } else { Value::I64(x.into()) };
        let a = register(0, ty);
        let b = register(if ty == "i32" { 1 } else { 2 }, ty);
        for (name, by_minus_one) in [
            ("div.*.s", minimum.clone()),
            ("rem.*.s", number(0)),
            ("div.*.u", number(0)),
            ("rem.*.u", minimum.clone()),
        ] {
            let head = format!("f({a}: {ty}, {b}: {ty}) -> ({ty})");
            let body = format!("{a} = vm.{} {a}, {b}; vm.return {a}", name.replace('*', ty));
            let mut m = Fixture::new(single_function("", &head, &body), &[]);
            assert_rejected(m.call("f", &[number(1), number(0)]), "division by zero (in `m.f`)");
            assert_eq!(m.call("f", &[minimum.clone(), number(-1)]).unwrap(), [by_minus_one]);
        }
    }
}

#[test]
fn float_arithmetic() {
    let mut cases = Vec::new();
    for ty in ["f32", "f64"] {
        let compare = "cmp.eq.*.o cmp.eq.*.u cmp.ne.*.o cmp.ne.*.u cmp.lt.*.o cmp.lt.*.u \
            cmp.lte.*.o cmp.lte.*.u";
        cases.extend(ops("abs.* neg.* ceil.* floor.* round.* sqrt.*", &[ty], ty));
        cases.extend(ops("add.* sub.* mul.* div.* rem.* min.* max.*", &[ty; 2], ty));
        cases.extend(ops("fma.*", &[ty; 3], ty));
        cases.extend(ops("cmp.nan.*", &[ty], "i32"));
        cases.extend(ops(compare, &[ty; 2], "i32"));
    }
    assert_matches_iree("", &cases);
}

#[test]
fn float_functions() {
    let mut cases = Vec::new();
    for (ty, is_close) in [("f32", near::<32, 1> as fn(_, _) -> _), ("f64", near::<64, 1>)] {
        let unary = "atan.* cos.* sin.* exp.* exp2.* expm1.* log.* log10.* log1p.* log2.* rsqrt.* \
            tanh.* erf.*";
        let all = ops(unary, &[ty], ty).into_iter().chain(ops("atan2.* pow.*", &[ty; 2], ty));
        cases.extend(all.map(|case| Case { is_close, ..case }));
    }
    assert_matches_iree("", &cases);
}

#[test]
fn conversions() {
    let narrow = "trunc.*.i8 trunc.*.i16 ext.i8.*.s ext.i8.*.u ext.i16.*.s ext.i16.*.u";
    let mut cases = ops(narrow, &["i32"], "i32");
    cases.extend(ops("ext.*.i64.s ext.*.i64.u", &["i32"], "i64"));
    for (name, from, to) in [
        ("trunc", "i64", "i32"),
        ("trunc", "f64", "f32"),
        ("ext", "f32", "f64"),
        ("bitcast", "i32", "f32"),
        ("bitcast", "f32", "i32"),
        ("bitcast", "i64", "f64"),
        ("bitcast", "f64", "i64"),
    ] {
        cases.push(op(&format!("{name}.{from}.{to}"), &[from], to));
    }
    for float in ["f32", "f64"] {
        for (integer, range) in [
            ("si32", -2.1e9..2.1e9),
            ("ui32", 0.0..4.2e9),
            ("si64", -9e18..9e18),
            ("ui64", 0.0..1.8e19),
        ] {
            cases.push(op(&format!("cast.{integer}.{float}"), &[integer], float));
            // The result for a float outside the integer's range is not defined.
            let samples = [0.0, 0.49, 0.5, 1.5, 2.5, 7.9, 2e9, 4e9, 8e18];
            let samples = samples.into_iter().flat_map(|x| [x, -x]).filter(|x| range.contains(x));
            let cast = op(&format!("cast.{float}.{integer}"), &[float], integer);
            cases.push(Case::new(cast.body, &[&float_bits(float, samples)]));
        }
    }
    assert_matches_iree("", &cases);
}

#[test]
fn constants_selects_and_switches() {
    let mut cases = Vec::new();
    for (ty, literal) in
        [("i32", "-7"), ("i64", "-81985529216486896"), ("f32", "0.1"), ("f64", "0.1")]
    {
        let [a, b, out] = [2, 4, 6].map(|first| register(first, ty));
        let constant = format!("{out} = vm.const.{ty} {literal}");
        let indices = [0, 1, 2, 3, -1, 1 << 32];
        for body in [
            format!("{constant}; {out} = vm.const.{ty}.zero"),
            format!("{out} = vm.select.{ty} %i0 ? {a} : {b}"),
            format!("{constant}; {out} = vm.switch.{ty} %i0[{a}, {b}, {a}] else {out}"),
            format!("{out} = vm.switch.{ty} %i0[] else {b}"),
            constant,
        ] {
            // IREE's runtime truncates the case that `switch.i64` selects to 32 bits.
            let first = if body.contains("switch.i64") { 22 } else { 0x1111_1111_2222_2222 };
            cases.push(Case::new(body, &[&indices, &[first], &[-2]]));
        }
    }
    assert_matches_iree("", &cases);
}

/// The expected values come from IEEE 754 and from the definitions of the ops.
#[test]
fn ops_that_iree_runtime_gets_wrong() {
    let wide = |x: f64| x.to_bits() as i64;
    let narrow = |x: f32| i64::from(x.to_bits());
    let halves = [(-0.5, -0.0), (0.5, 0.0), (1.5, 2.0), (-2.5, -2.0), (2.75, 3.0), (1e30, 1e30)];
    let mut rows = vec![
        ("%i2 = vm.cast.f64.si32 %i0:1", wide(16_777_217.0), 16_777_217),
        ("%i2 = vm.cast.f64.ui32 %i0:1", wide(4_294_967_295.0), 4_294_967_295),
        ("%i2:3 = vm.cast.f64.si64 %i0:1", wide(-16_777_217.0), -16_777_217),
        ("%i2:3 = vm.cast.f64.ui64 %i0:1", wide(1.7e19), 17_000_000_000_000_000_000_u64 as i64),
        ("%i2:3 = vm.cast.f32.ui64 %i0", narrow(1.5 * (1u64 << 63) as f32), 3 << 62),
        ("%i2:3 = vm.switch.i64 %i0[%i0:1] else %i2:3", 7 << 32, 7 << 32),
    ];
    for (x, even) in halves {
        rows.push(("%i2 = vm.round.f32.even %i0", narrow(x), narrow(even)));
        rows.push(("%i2:3 = vm.round.f64.even %i0:1", wide(x.into()), wide(even.into())));
    }
    for (op, x, expected) in rows {
        let body = format!("%i2:3 = vm.const.i64.zero; {op}; vm.return %i2:3");
        let mut m = Fixture::new(single_function("", "f(%i0:1: i64) -> (i64)", &body), &[]);
        assert_eq!(m.call("f", &[x.into()]).unwrap(), [expected.into()], "{op} of {x:#x}");
    }
}
