//! safetensors: a JSON object that describes each tensor, and then their data, end to end.
//!
//! The `safetensors` crate is not used, because it silently keeps the last of two tensors with the
//! same name, and rejects a whole file over one dtype that it does not know.

use std::fmt;

use bytes::Bytes;
use serde::de::{self, Deserializer as _};

use super::{Contents, Entry, damaged, in_parameter, name};
use crate::array::MAX_RANK;
use crate::cursor::Cursor;
use crate::{ElementType, Error, Result, TensorType, fallible};

/// The format's own limit.
const MAX_HEADER_LEN: usize = 100_000_000;

#[derive(serde::Deserialize)]
struct Tensor {
    dtype: Name,
    shape: Shape,
    data_offsets: [u64; 2],
}

/// A string that is checked against the limit on names before it is copied.
struct Name(String);

/// Dimensions that are checked against the limit on rank as they are read.
struct Shape(Vec<usize>);

impl<'de> de::Deserialize<'de> for Name {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        json.deserialize_str(Self(String::new()))
    }
}

impl de::Visitor<'_> for Name {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self, E> {
        name(text.as_bytes()).map(Self).map_err(E::custom)
    }
}

impl<'de> de::Deserialize<'de> for Shape {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> std::result::Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {MAX_RANK} dimensions")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(
        mut self,
        mut dimensions: A,
    ) -> std::result::Result<Self, A::Error> {
        while let Some(dimension) = dimensions.next_element()? {
            if self.0.len() == MAX_RANK {
                return Err(de::Error::invalid_length(MAX_RANK + 1, &self));
            }
            self.0.push(dimension);
        }
        Ok(self)
    }
}

/// Collects the tensors in order, repeated names included.
struct Tensors;

impl<'de> de::Visitor<'de> for Tensors {
    type Value = Vec<(String, Tensor)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: de::MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut tensors = Vec::new();
        while let Some(Name(name)) = map.next_key()? {
            if name == "__metadata__" {
                map.next_value::<de::IgnoredAny>()?;
            } else {
                fallible::push(&mut tensors, (name, map.next_value()?))
                    .map_err(de::Error::custom)?;
            }
        }
        Ok(tensors)
    }
}

pub(super) fn entries(head: &[u8], file: &Bytes) -> Result<Vec<Entry>> {
    let mut cursor = Cursor::new(head, 0);
    let header_len = cursor.read()?;
    let header = cursor.take(header_len)?;
    if header.len() > MAX_HEADER_LEN {
        return Err(Error::new(format!(
            "the header has {header_len} bytes, and the limit is {MAX_HEADER_LEN}"
        )));
    }
    let mut json = serde_json::Deserializer::from_slice(header);
    let mut tensors = json
        .deserialize_map(Tensors)
        .and_then(|tensors| json.end().map(|()| tensors))
        .map_err(|error| damaged(format_args!("in the header, {error}")))?;

    // The format allows no gaps or overlaps, so a wrong offset or header length is always detected.
    tensors.sort_unstable_by_key(|(_, tensor)| tensor.data_offsets);
    let data_start = cursor.position();
    let mut cursor = Cursor::new(file, data_start);
    let mut entries = Vec::new();
    for (name, tensor) in tensors {
        let element_type = element_type(&tensor.dtype.0);
        let data =
            tensor.take_data(&mut cursor, data_start, element_type).map_err(in_parameter(&name))?;
        let contents = Contents::Data(file.slice_ref(data));
        let encoding = element_type.is_none().then_some(tensor.dtype.0);
        let shape = Some(tensor.shape.0);
        fallible::push(&mut entries, Entry { name, contents, element_type, encoding, shape })?;
    }
    match file.len() as u64 - cursor.position() {
        0 => Ok(entries),
        extra => Err(damaged(format_args!("{extra} bytes follow the last tensor"))),
    }
}

impl Tensor {
    fn take_data<'a>(
        &self,
        cursor: &mut Cursor<'a>,
        data_start: u64,
        element_type: Option<ElementType>,
    ) -> Result<&'a [u8]> {
        let [start, end] = self.data_offsets;
        let expected_start = cursor.position() - data_start;
        if start != expected_start || end < start {
            return Err(damaged(format_args!(
                "the data offsets are {start} to {end}; expected a range from {expected_start}"
            )));
        }
        let len = end - start;
        if let Some(element_type) = element_type {
            let tensor_type = TensorType { element_type, shape: &self.shape.0 };
            let needed = tensor_type.byte_len()?;
            if needed as u64 != len {
                return Err(damaged(format_args!("{tensor_type} takes {needed} bytes, not {len}")));
            }
        }
        cursor.take(len)
    }
}

fn element_type(dtype: &str) -> Option<ElementType> {
    Some(match dtype {
        "BOOL" => ElementType::BOOL,
        "I8" => ElementType::SI8,
        "I16" => ElementType::SI16,
        "I32" => ElementType::SI32,
        "I64" => ElementType::SI64,
        "U8" => ElementType::UI8,
        "U16" => ElementType::UI16,
        "U32" => ElementType::UI32,
        "U64" => ElementType::UI64,
        "F16" => ElementType::F16,
        "BF16" => ElementType::BF16,
        "F32" => ElementType::F32,
        "F64" => ElementType::F64,
        "C64" => ElementType::COMPLEX64,
        "F8_E5M2" => ElementType::F8_E5M2,
        "F8_E4M3" => ElementType::F8_E4M3_FN,
        "F8_E5M2FNUZ" => ElementType::F8_E5M2_FNUZ,
        "F8_E4M3FNUZ" => ElementType::F8_E4M3_FNUZ,
        "F8_E8M0" => ElementType::F8_E8M0_FNU,
        _ => return None,
    })
}
