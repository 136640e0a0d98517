//! Converts column-major and big-endian arrays to row-major and little-endian.

use bytes::Bytes;

use super::header::Header;
use crate::element::kind;
use crate::{Result, fallible};

/// Converts the data that `header` describes, with at most one copy.
pub(super) fn normalize(data: Bytes, header: &Header) -> Result<Bytes> {
    let size = header.element_type.bit_width() / 8;
    let number_size = if header.element_type.kind() == kind::COMPLEX { size / 2 } else { size };
    let lens: Vec<usize> = header.shape.iter().copied().filter(|&len| len != 1).collect();
    let is_transposed = header.fortran_order && lens.len() > 1;
    let is_swapped = header.big_endian && number_size > 1;
    if data.is_empty() || !(is_transposed || is_swapped) {
        return Ok(data);
    }
    let mut converted = fallible::with_capacity(
        data.len(),
        "of a row-major, little-endian copy of the array; save it in that layout",
    )?;
    if is_transposed {
        extend_in_row_major_order(&mut converted, &data, size, &lens);
    } else {
        converted.extend_from_slice(&data);
    }
    if is_swapped {
        converted.chunks_exact_mut(number_size).for_each(<[u8]>::reverse);
    }
    Ok(converted.into())
}

/// Appends the transpose of `data`, which is column-major with the dimensions `lens` and elements
/// of `size` bytes.
fn extend_in_row_major_order(target: &mut Vec<u8>, data: &[u8], size: usize, lens: &[usize]) {
    for index in 0..data.len() / size {
        // The column-major index has the same mixed-radix digits, in the opposite order.
        let (_, source) = lens
            .iter()
            .rev()
            .fold((index, 0), |(rest, source), &len| (rest / len, source * len + rest % len));
        target.extend_from_slice(&data[source * size..][..size]);
    }
}
