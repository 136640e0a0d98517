//! Holds results against `--expected_output`.

use std::fmt::Write;

use anyhow::Result;
use trunnion::Value;
use trunnion_formats::Array;
use trunnion_formats::compare::{Tolerance, first_mismatch};
use trunnion_formats::text::print_array;

use crate::results::{to_array, type_name};
use crate::values::Given;

/// `iree-run-module` shows this many in a mismatch, whatever `--output_max_element_count` is.
const SHOWN_ELEMENTS: usize = 1024;

pub const MISMATCH: &str = "the results do not match --expected_output";

pub struct Expected {
    pub values: Vec<Given>,
    pub tolerance: Tolerance,
}

impl Expected {
    /// A `[FAILED]` paragraph for each result that differs, or nothing if all match.
    pub fn failures(&self, results: &[Value]) -> Result<String> {
        let (expected, actual) = (self.values.len(), results.len());
        if expected != actual {
            return Ok(format!(
                "[FAILED] expected {expected} list elements but {actual} provided\n"
            ));
        }
        let mut report = String::new();
        for (index, (expected, actual)) in self.values.iter().zip(results).enumerate() {
            if let Some(difference) = self.difference(expected, actual)? {
                writeln!(report, "[FAILED] result[{index}]: {difference}")?;
            }
        }
        Ok(report)
    }

    fn difference(&self, expected: &Given, actual: &Value) -> Result<Option<String>> {
        let types_differ = |expected: &str| {
            let actual = type_name(actual);
            Ok(Some(format!("variant types mismatch; expected {expected} but got {actual}")))
        };
        let (expected, actual) = match (expected, actual) {
            (Given::Null, _) => return Ok(None),
            (Given::Number(expected), _) | (Given::Tensor(expected), Value::Tensor(_)) => {
                (expected, to_array(actual)?)
            }
            (Given::Buffer(expected), Value::Buffer(_) | Value::Bytes(_)) => {
                // A buffer has no type of its own, so it takes the expected one if its length fits.
                let bytes = to_array(actual)?;
                let typed =
                    Array::new(expected.element_type(), expected.shape(), bytes.data().clone());
                (expected, typed.unwrap_or(bytes))
            }
            (Given::Tensor(_), _) => return types_differ("hal.buffer_view"),
            (Given::Buffer(_), _) => return types_differ("hal.buffer"),
        };
        Ok(first_mismatch(expected, &actual, &self.tolerance).map(|mismatch| {
            let [expected, actual] = [expected, &actual].map(|a| print_array(a, SHOWN_ELEMENTS));
            format!("{mismatch}\n  expected:\n{expected}\n  actual:\n{actual}")
        }))
    }
}
