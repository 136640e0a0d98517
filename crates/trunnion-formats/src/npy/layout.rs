//! Brings numpy's other memory layouts to row-major and little-endian.

use bytes::Bytes;

use crate::ElementType;
use crate::element::kind;

pub(super) fn to_little_endian(data: Bytes, element_type: ElementType) -> Bytes {
    let parts = if element_type.kind() == kind::COMPLEX { 2 } else { 1 };
    let size = element_type.bit_width() / 8 / parts;
    if size < 2 {
        return data;
    }
    let mut swapped = Vec::from(data);
    swapped.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    swapped.into()
}

/// Reorders column-major `data`, whose length fits the shape.
pub(super) fn to_row_major(data: Bytes, element_type: ElementType, shape: &[usize]) -> Bytes {
    let lens: Vec<usize> = shape.iter().copied().filter(|&len| len != 1).collect();
    if data.is_empty() || lens.len() < 2 {
        return data;
    }
    let size = element_type.bit_width() / 8;
    let mut reordered = Vec::with_capacity(data.len());
    for index in 0..data.len() / size {
        // The same digits in the opposite order.
        let (_, source) = lens
            .iter()
            .rev()
            .fold((index, 0), |(rest, source), &len| (rest / len, source * len + rest % len));
        reordered.extend_from_slice(&data[source * size..][..size]);
    }
    reordered.into()
}
