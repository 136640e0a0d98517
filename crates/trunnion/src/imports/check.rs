//! The `check` module: the assertions of a compiled test. One that does not hold fails the call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_formats::compare::{first_check_mismatch, first_zero};
use trunnion_vm::{FunctionTable, NativeResult};

use super::devices::HalDevice;
use super::{Host, View, require};

fn note(host: &Host, check: &str, fault: Option<String>) -> NativeResult {
    host.checks_made.fetch_add(1, Relaxed);
    require!(fault.is_none(), Failed, "{check} does not hold: {}", fault.unwrap_or_default());
    Ok(())
}

pub(super) fn table(host: &Arc<Host>) -> FunctionTable<Host> {
    let mut table = FunctionTable::new("check", 0, host.clone());
    table
        .define("expect_true", |host: &Host, value: i32| {
            note(host, "expect_true", (value == 0).then(|| "the value is 0".into()))
        })
        .define("expect_false", |host: &Host, value: i32| {
            note(host, "expect_false", (value != 0).then(|| format!("the value is {value}")))
        })
        .define("expect_all_true", |host: &Host, _: &HalDevice, tensor: &View| {
            let zero = first_zero(&tensor.to_array()?);
            note(host, "expect_all_true", zero.map(|at| format!("element at index {at} is 0")))
        })
        .define("expect_eq", |host: &Host, _: &HalDevice, actual: &View, expected: &View| {
            note(host, "expect_eq", difference(actual, expected, None)?)
        })
        .define("expect_almost_eq", almost_equal);
    table
}

fn almost_equal(
    host: &Host,
    _: &HalDevice,
    (actual, expected): (&View, &View),
    (absolute, relative): (f32, f32),
) -> NativeResult {
    let margin = Some((absolute.into(), relative.into()));
    note(host, "expect_almost_eq", difference(actual, expected, margin)?)
}

fn difference(
    actual: &View,
    expected: &View,
    margin: Option<(f64, f64)>,
) -> NativeResult<Option<String>> {
    let mismatch = first_check_mismatch(&expected.to_array()?, &actual.to_array()?, margin);
    Ok(mismatch.map(|mismatch| mismatch.to_string()))
}
