//! Converts a function's results to text and to host arrays.

use std::io::Write;

use anyhow::{Result, bail};
use trunnion::{ElementType, Value};
use trunnion_formats::Array;
use trunnion_formats::text::{print_array, print_float};

/// Prints each of `values` as `label[INDEX]: VALUE`.
pub fn print_list(label: &str, values: &[Value], limit: usize, out: &mut dyn Write) -> Result<()> {
    values.iter().enumerate().try_for_each(|(index, value)| {
        write!(out, "{label}[{index}]: ")?;
        print(value, limit, out)
    })
}

/// Prints a value and a line break, with at most `limit` elements of each tensor.
pub fn print(value: &Value, limit: usize, out: &mut dyn Write) -> Result<()> {
    let name = type_name(value);
    match (value, number_text(value)) {
        (_, Some(number)) => writeln!(out, "{name}={number}")?,
        (Value::Null, _) => writeln!(out, "(null)")?,
        (Value::Tensor(_), _) => {
            writeln!(out, "{name}\n{}", print_array(&to_array(value)?, limit))?
        }
        (Value::List(items), _) => {
            writeln!(out, "{name}")?;
            print_list("child_list", items, limit, out)?;
            writeln!(out)?;
        }
        _ => writeln!(out, "{name}\n(no printer)")?,
    }
    Ok(())
}

fn number_text(value: &Value) -> Option<String> {
    let float = |number: f64| print_float(number).to_string().to_lowercase();
    Some(match *value {
        Value::I32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::F32(number) => float(number.into()),
        Value::F64(number) => float(number),
        _ => return None,
    })
}

/// Returns the name that `iree-run-module` prints for the value's type.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::I32(_) => "i32",
        Value::I64(_) => "i64",
        Value::F32(_) => "f32",
        Value::F64(_) => "f64",
        Value::Tensor(_) => "hal.buffer_view",
        Value::Buffer(_) => "hal.buffer",
        Value::Bytes(_) => "vm.buffer",
        Value::Fence(_) => "hal.fence",
        Value::List(_) => "vm.list",
        Value::Null => "empty",
        _ => "unknown",
    }
}

/// Copies a value to the host. A number becomes a rank-0 array, and a buffer a 1-D array of bytes.
pub fn to_array(value: &Value) -> Result<Array> {
    let row = |bytes: Vec<u8>| Array::new(ElementType::I8, [bytes.len()], bytes);
    Ok(match value {
        Value::I32(number) => Array::from_slice([], &[*number]),
        Value::I64(number) => Array::from_slice([], &[*number]),
        Value::F32(number) => Array::from_slice([], &[*number]),
        Value::F64(number) => Array::from_slice([], &[*number]),
        Value::Tensor(tensor) => {
            Array::new(tensor.element_type(), tensor.shape(), tensor.to_bytes()?)
        }
        Value::Buffer(buffer) => row(buffer.to_vec()?),
        Value::Bytes(bytes) => row(bytes.to_vec()),
        Value::Null => row(Vec::new()),
        _ => bail!("a {} cannot be saved; print it with --output=-", type_name(value)),
    }?)
}
