//! safetensors: a JSON object that describes each tensor, and then their data, end to end.
//!
//! The `safetensors` crate is not used, as it keeps the last of two tensors with one name, and
//! refuses a whole file over one dtype that it does not know.

use std::fmt;

use bytes::Bytes;
use serde::de::{self, Deserializer as _};

use super::{Contents, Entry, damaged, in_parameter};
use crate::cursor::Cursor;
use crate::{ElementType, Result, TensorType};

#[derive(serde::Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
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
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<de::IgnoredAny>()?;
            } else {
                tensors.push((name, map.next_value()?));
            }
        }
        Ok(tensors)
    }
}

pub(super) fn entries(file: &Bytes) -> Result<Vec<Entry>> {
    let mut cursor = Cursor::new(file, 0);
    let header_len = cursor.read()?;
    let mut json = serde_json::Deserializer::from_slice(cursor.take(header_len)?);
    let mut tensors = json
        .deserialize_map(Tensors)
        .and_then(|tensors| json.end().map(|()| tensors))
        .map_err(|error| damaged(format_args!("in its header, {error}")))?;

    // The format allows no gap and no overlap, so a wrong offset or header length always shows.
    tensors.sort_by_key(|(_, tensor)| tensor.data_offsets);
    let data_start = cursor.position();
    let mut entries = Vec::with_capacity(tensors.len());
    for (name, tensor) in tensors {
        let element_type = element_type(&tensor.dtype);
        let data =
            tensor.take_data(&mut cursor, data_start, element_type).map_err(in_parameter(&name))?;
        let contents = Contents::Data(file.slice_ref(data));
        entries.push(Entry { name, contents, element_type, shape: Some(tensor.shape) });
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
        let ([start, end], expected_start) = (self.data_offsets, cursor.position() - data_start);
        if start != expected_start || end < start {
            return Err(damaged(format_args!(
                "the data offsets are {start} to {end}; expected a range from {expected_start}"
            )));
        }
        let len = end - start;
        if let Some(element_type) = element_type {
            let tensor_type = TensorType { element_type, shape: &self.shape };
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
