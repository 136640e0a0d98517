//! The flags that set how closely a result must match `--expected_output`.

use std::str::FromStr;

use clap::{Args, ValueEnum};
use trunnion::ElementType;
use trunnion_formats::compare::Margin;

// The defaults and their precision (`f32` or `f64`) are the same as in `iree-run-module`.
#[derive(Args, Clone, Copy)]
#[command(rename_all = "snake_case")]
#[command(next_help_heading = "Tolerances (a float matches within threshold + rtol * |expected|)")]
pub struct Tolerance {
    /// The absolute tolerance for f16
    #[arg(long, value_name = "X", default_value = "0.001", value_parser = non_negative::<f32>)]
    expected_f16_threshold: f32,
    /// The absolute tolerance for bf16
    #[arg(long, value_name = "X", default_value = "0.01", value_parser = non_negative::<f32>)]
    expected_bf16_threshold: f32,
    /// The absolute tolerance for f32
    #[arg(long, value_name = "X", default_value = "0.0001", value_parser = non_negative::<f32>)]
    expected_f32_threshold: f32,
    /// The absolute tolerance for f64
    #[arg(long, value_name = "X", default_value = "0.0001", value_parser = non_negative::<f64>)]
    expected_f64_threshold: f64,
    /// The relative tolerance for f16, bf16, f32 and f64
    #[arg(long, value_name = "X", default_value = "0.00001", value_parser = non_negative::<f64>)]
    expected_rtol: f64,
    /// With exact, floats must match bit for bit
    #[arg(long, value_name = "MODE", default_value = "approximate")]
    equality_mode: EqualityMode,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EqualityMode {
    Approximate,
    Exact,
}

impl Tolerance {
    /// Returns the tolerance for one element type. Types without a threshold flag, including
    /// complex numbers and 8-bit floats, must match bit for bit.
    pub fn margin(&self, element_type: ElementType) -> Margin {
        let threshold = match element_type {
            ElementType::F16 => self.expected_f16_threshold.into(),
            ElementType::BF16 => self.expected_bf16_threshold.into(),
            ElementType::F32 => self.expected_f32_threshold.into(),
            ElementType::F64 => self.expected_f64_threshold,
            _ => return None,
        };
        (self.equality_mode == EqualityMode::Approximate).then_some((threshold, self.expected_rtol))
    }
}

fn non_negative<T: FromStr + PartialOrd + Default>(text: &str) -> Result<T, &'static str> {
    text.parse().ok().filter(|value| *value >= T::default()).ok_or("expected a number, 0 or more")
}
