//! Parses tensors and their types.

use super::number::{hex_bytes, parse_element};
use crate::element::element_count;
use crate::{Array, Element, ElementType, Error, Result, TensorType};

/// Parses a bare number, such as a function's `i32` or `f32` argument.
pub fn parse_scalar<T: Element>(text: &str) -> Result<T> {
    parse_element(text.trim(), T::TYPE).map(|scalar| bytemuck::pod_read_unaligned(scalar.bytes()))
}

/// Parses `2x3xf32`, or `f32` for a scalar, into an element type and a shape.
pub fn parse_type(text: &str) -> Result<(ElementType, Vec<usize>)> {
    let mut parts = text.split('x').map(str::trim);
    let element_type = parts.next_back().unwrap_or_default();
    let shape = parts.map(str::parse).collect::<std::result::Result<_, _>>();
    match shape {
        Ok(shape) if element_type.starts_with(|c: char| c.is_alphabetic() || c == '*') => {
            let element_type = element_type.parse::<ElementType>();
            Ok((element_type.map_err(|error| Error::new(error.to_string()))?, shape))
        }
        _ => Err(Error::new(format!(
            "{text:?} is not a shape and an element type; expected the form 2x3xf32, or f32 for a \
             scalar, with a number for every dimension"
        ))),
    }
}

/// Parses `2x3xf32=[1 2 3][4 5 6]`.
///
/// Brackets and commas count as spaces. One value fills the whole tensor, and none means zeros.
/// Elements narrower than a byte are given one by one, or as the packed bytes in hex.
pub fn parse_array(text: &str) -> Result<Array> {
    let text = text.trim().trim_matches('"');
    let (prefix, values) = text.split_once('=').unwrap_or((text, ""));
    let (element_type, shape) = parse_type(prefix)?;
    let tensor_type = TensorType { element_type, shape: &shape };
    let len = tensor_type.byte_len()?;
    let count = element_count(&shape).unwrap_or_default();

    let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']');
    let words = values.split(is_separator).filter(|word| !word.is_empty());
    let given = words.clone().count();
    let packed = element_type.bit_width() < 8
        && (given == 1 || given == len)
        && words.clone().all(|word| hex_bytes(word, 1).is_some());
    let (unit, units) = if packed { (ElementType::OPAQUE8, len) } else { (element_type, count) };
    let fills = given == 1 && units > 1;
    if given != units && !fills && !values.trim().is_empty() {
        return Err(Error::new(format!(
            "a {tensor_type} tensor has {count} elements, but {given} values were given; give them \
             all, one to fill it with, or none for zeros"
        )));
    }

    let mut data = Vec::new();
    data.try_reserve_exact(len).map_err(|_| {
        Error::new(format!("there is no memory for the {len} bytes of a {tensor_type} tensor"))
    })?;
    data.resize(len, 0);
    for (index, word) in words.enumerate() {
        let element = parse_element(word, unit)?;
        let last = if fills { units - 1 } else { index };
        (index..=last).for_each(|index| element.store(&mut data, index));
    }
    Array::new(element_type, shape, data)
}
