//! The type that IREE's Python packages record for a tensor in an `.irpa` file.
//!
//! The format lets a writer store any metadata in an entry, so unrecognised metadata is not an
//! error.

use crate::ElementType;
use crate::array::MAX_RANK;

/// The prefixes that `iree.runtime` and `iree.turbine` put before the JSON.
const PREFIXES: [&[u8]; 2] = [b"TENSORv0:", b"PYTORCH:"];
/// The most JSON that is parsed, which is far more than a tensor of the highest rank needs.
const MAX_LEN: usize = 4096;

#[derive(serde::Deserialize)]
struct Tensor<'a> {
    dtype: &'a str,
    shape: Vec<usize>,
}

/// Returns the element type and shape in an entry's metadata, if they match its `len` bytes.
pub(super) fn tensor_type(metadata: &[u8], len: u64) -> Option<(ElementType, Vec<usize>)> {
    let json = PREFIXES.iter().find_map(|prefix| metadata.strip_prefix(*prefix))?;
    let Tensor { dtype, shape } = serde_json::from_slice(&json[..json.len().min(MAX_LEN)]).ok()?;
    let element_type = element_type(dtype)?;
    let fits = shape.len() <= MAX_RANK && element_type.byte_len(&shape)? as u64 == len;
    fits.then_some((element_type, shape))
}

fn element_type(dtype: &str) -> Option<ElementType> {
    Some(match dtype {
        "bool" => ElementType::BOOL,
        "int8" => ElementType::SI8,
        "int16" => ElementType::SI16,
        "int32" => ElementType::SI32,
        "int64" => ElementType::SI64,
        "uint8" => ElementType::UI8,
        "uint16" => ElementType::UI16,
        "uint32" => ElementType::UI32,
        "uint64" => ElementType::UI64,
        "float16" => ElementType::F16,
        "bfloat16" => ElementType::BF16,
        "float32" => ElementType::F32,
        "float64" => ElementType::F64,
        "complex64" => ElementType::COMPLEX64,
        "complex128" => ElementType::COMPLEX128,
        "float8_e5m2" => ElementType::F8_E5M2,
        "float8_e4m3fn" => ElementType::F8_E4M3_FN,
        "float8_e5m2fnuz" => ElementType::F8_E5M2_FNUZ,
        "float8_e4m3fnuz" => ElementType::F8_E4M3_FNUZ,
        _ => return None,
    })
}
