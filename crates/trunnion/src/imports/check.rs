//! The `check` module, which has the assertions of compiled tests. A false assertion fails the
//! call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_formats::compare::{first_check_mismatch, first_zero};
use trunnion_vm::{FunctionTable, NativeResult};

use super::devices::HalDevice;
use super::{ImportState, View, require};

fn record_check(state: &ImportState, check: &str, failure: Option<String>) -> NativeResult {
    state.checks_made.fetch_add(1, Relaxed);
    require!(failure.is_none(), Failed, "{check} does not hold: {}", failure.unwrap_or_default());
    Ok(())
}

pub(super) fn table(state: &Arc<ImportState>) -> FunctionTable<ImportState> {
    let mut table = FunctionTable::new("check", 0, state.clone());
    table
        .define("expect_true", |state: &ImportState, value: i32| {
            record_check(state, "expect_true", (value == 0).then(|| "the value is 0".into()))
        })
        .define("expect_false", |state: &ImportState, value: i32| {
            record_check(
                state,
                "expect_false",
                (value != 0).then(|| format!("the value is {value}")),
            )
        })
        .define("expect_all_true", |state: &ImportState, _: &HalDevice, tensor: &View| {
            let zero = first_zero(&tensor.to_array()?);
            record_check(
                state,
                "expect_all_true",
                zero.map(|at| format!("element at index {at} is 0")),
            )
        })
        .define(
            "expect_eq",
            |state: &ImportState, _: &HalDevice, actual: &View, expected: &View| {
                record_check(state, "expect_eq", difference(actual, expected, None)?)
            },
        )
        .define("expect_almost_eq", almost_equal);
    table
}

fn almost_equal(
    state: &ImportState,
    _: &HalDevice,
    (actual, expected): (&View, &View),
    (absolute, relative): (f32, f32),
) -> NativeResult {
    let tolerance = Some((absolute.into(), relative.into()));
    record_check(state, "expect_almost_eq", difference(actual, expected, tolerance)?)
}

fn difference(
    actual: &View,
    expected: &View,
    tolerance: Option<(f64, f64)>,
) -> NativeResult<Option<String>> {
    let mismatch = first_check_mismatch(&expected.to_array()?, &actual.to_array()?, tolerance);
    Ok(mismatch.map(|mismatch| mismatch.to_string()))
}
