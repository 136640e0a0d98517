//! Prints tensors and numbers.

use std::fmt::{self, Display, Formatter, Write};

use crate::Array;
use crate::element::element_count;
use crate::scalar::Scalar;

/// The most empty rows that are printed. A tensor with no elements takes no memory however many
/// rows it has, so beyond this limit all its rows print as one `...`.
const MAX_EMPTY_ROWS: usize = 1 << 16;

/// Prints as C's `%G` does: six significant digits, with an exponent only for very large or small
/// values.
pub fn print_float(value: f64) -> impl Display {
    fmt::from_fn(move |f| {
        if value.is_sign_negative() {
            f.write_char('-')?;
        }
        if !value.is_finite() {
            return f.write_str(if value.is_nan() { "NAN" } else { "INF" });
        }
        let scientific = format!("{:.5e}", value.abs());
        let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
        match exponent.parse::<i32>().map_err(|_| fmt::Error)? {
            exponent @ -4..=5 => {
                let decimals = (5 - exponent) as usize;
                f.write_str(trim_fraction(&format!("{:.decimals$}", value.abs())))
            }
            exponent => write!(f, "{}E{exponent:+03}", trim_fraction(digits)),
        }
    })
}

fn trim_fraction(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

pub(crate) fn print_element(element: Scalar) -> impl Display {
    fmt::from_fn(move |f| match (element.float(), element.integer()) {
        // `iree-run-module` shows the sign of a NaN only for `f32` and `f64`.
        (Some(value), _) if value.is_nan() && element.bytes().len() < 4 => f.write_str("NAN"),
        (Some(value), _) => print_float(value).fmt(f),
        (_, Some(value)) => write!(f, "{value}"),
        _ => element.bytes().iter().try_for_each(|byte| write!(f, "{byte:02X}")),
    })
}

/// Prints `2x3xf32=[1 2 3][4 5 6]`, with `...` in each row that goes past `max_elements`.
pub fn print_array(array: &Array, max_elements: usize) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "{}=", array.tensor_type())?;
        write_rows(f, array, max_elements)
    })
}

fn write_rows(f: &mut Formatter<'_>, array: &Array, max_elements: usize) -> fmt::Result {
    let shape = array.shape();
    // Nothing is printed inside an empty dimension, so the first one counts as the innermost.
    let innermost = shape.iter().position(|&len| len == 0).unwrap_or(shape.len().saturating_sub(1));
    let outer = &shape[..innermost];
    let row_len = shape.get(innermost).copied().unwrap_or(1);
    let rows = element_count(outer).filter(|&rows| row_len != 0 || rows <= MAX_EMPTY_ROWS);
    let Some(rows) = rows else { return f.write_str("...") };

    // The number of nested brackets that open just before a row.
    let edges = |row: usize| {
        let spans =
            outer.iter().rev().scan(1, |span, &len| Some(std::mem::replace(span, *span * len)));
        spans.take_while(|&span| row.is_multiple_of(span)).count()
    };
    for row in 0..rows {
        (0..edges(row)).try_for_each(|_| f.write_char('['))?;
        let start = row * row_len;
        let end = (row + 1) * row_len;
        for index in start..end.min(max_elements) {
            let space = if index == start { "" } else { " " };
            write!(f, "{space}{}", print_element(array.element(index)))?;
        }
        if end > max_elements {
            f.write_str("...")?;
        }
        (0..edges(row + 1)).try_for_each(|_| f.write_char(']'))?;
    }
    Ok(())
}
