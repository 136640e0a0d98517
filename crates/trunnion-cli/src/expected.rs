//! Compares results with `--expected_output`.

use std::fmt::Write;

use anyhow::Result;
use trunnion::Value;
use trunnion_formats::Array;
use trunnion_formats::compare::first_mismatch;
use trunnion_formats::text::print_array;

use crate::results::{to_array, type_name};
use crate::tolerance::Tolerance;
use crate::values::HostValue;

/// How many elements a mismatch report shows. Like `iree-run-module`, the report ignores
/// `--output_max_element_count`.
const SHOWN_ELEMENTS: usize = 1024;

pub const MISMATCH: &str = "the results do not match --expected_output";

pub struct Expected {
    pub values: Vec<HostValue>,
    pub tolerance: Tolerance,
}

impl Expected {
    /// Returns a `[FAILED]` paragraph for each result that differs, or "" if all match.
    pub fn failures(&self, results: &[Value]) -> Result<String> {
        let expected = self.values.len();
        let actual = results.len();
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

    fn difference(&self, expected: &HostValue, actual: &Value) -> Result<Option<String>> {
        let types_differ = |expected: &str| {
            let actual = type_name(actual);
            Ok(Some(format!("variant types mismatch; expected {expected} but got {actual}")))
        };
        let (expected, actual) = match (expected, actual) {
            (HostValue::Null, _) => return Ok(None),
            (HostValue::Number(expected), _) | (HostValue::Tensor(expected), Value::Tensor(_)) => {
                (expected, to_array(actual)?)
            }
            (HostValue::Buffer(expected), Value::Buffer(_) | Value::Bytes(_)) => {
                // A buffer is untyped, so read its bytes as the expected type if the lengths agree.
                let bytes = to_array(actual)?;
                let typed =
                    Array::new(expected.element_type(), expected.shape(), bytes.data().clone());
                (expected, typed.unwrap_or(bytes))
            }
            (HostValue::Tensor(_), _) => return types_differ("hal.buffer_view"),
            (HostValue::Buffer(_), _) => return types_differ("hal.buffer"),
        };
        let margin = |element_type| self.tolerance.margin(element_type);
        Ok(first_mismatch(expected, &actual, margin).map(|mismatch| {
            let [expected, actual] = [expected, &actual].map(|a| print_array(a, SHOWN_ELEMENTS));
            format!("{mismatch}\n  expected:\n{expected}\n  actual:\n{actual}")
        }))
    }
}
