//! ONNX's element types, and the data of its constant tensors.

use bytes::Bytes;

use super::Model;
use super::proto::TensorProto;
use crate::Result;
use crate::error::{ensure, error};
use crate::mlir::{Builder, ConstantData, Element, MIN_DEFERRED_LEN, Tensor};

/// Returns the element type for a value of ONNX's `TensorProto.DataType`.
pub fn element_of(data_type: i64) -> Result<Element> {
    let unsupported = |name| Err(error!(Unsupported, "{name} tensors are not supported"));
    Ok(match data_type {
        1 => Element::F32,
        2 => Element::U8,
        3 => Element::Signed(8),
        4 => Element::Unsigned(16),
        5 => Element::Signed(16),
        6 => Element::I32,
        7 => Element::I64,
        8 => return unsupported("string"),
        9 => Element::Bool,
        10 => Element::F16,
        11 => Element::F64,
        12 => Element::Unsigned(32),
        13 => Element::U64,
        14 | 15 => return unsupported("complex"),
        16 => Element::Bf16,
        17 => Element::F8E4M3Fn,
        18 => Element::F8E4M3Fnuz,
        19 => Element::F8E5M2,
        20 => Element::F8E5M2Fnuz,
        21 => Element::Unsigned(4),
        22 => Element::Signed(4),
        23 => return unsupported("float4e2m1"),
        24 => return unsupported("float8e8m0"),
        25 => Element::Unsigned(2),
        26 => Element::Signed(2),
        _ => return Err(error!(Unsupported, "the element type {data_type} is not supported")),
    })
}

pub(super) fn constant<'a>(
    b: &'a Builder,
    model: &Model,
    proto: &TensorProto,
) -> Result<Tensor<'a>> {
    let element = element_of(proto.data_type.into())?;
    let shape = b.indices(&proto.dims);
    b.require_valid_shape(&shape)?;
    let count = proto.dims.iter().product::<i64>() as usize;
    let length = if element.is_packed() {
        (count * element.bits() as usize).div_ceil(8)
    } else {
        count * element.bytes()
    };
    let is_external = proto.data_location == 1;
    let external = is_external.then(|| model.external_data(&proto.external_data, length));
    let external = external.transpose()?;
    let data = match &external {
        Some(external) => external.read(0..length)?,
        None if proto.raw_data.is_empty() => typed_data(proto, element),
        None => proto.raw_data.clone(),
    };
    ensure!(
        data.len() == length,
        InvalidData,
        "the tensor has {} bytes of data, but its type and shape need {length}",
        data.len()
    );
    let data = if element.is_packed() { unpacked(&data, element, count) } else { data };
    let mut data = ConstantData::new(data, element.bytes());
    // Large external data was read only to detect a splat. It is dropped here, and read again when
    // the module is written, so that the weights are never all in memory beside the module.
    if let Some(external) = external
        && length >= MIN_DEFERRED_LEN
        && !element.is_packed()
        && data.splat().is_none()
    {
        data = ConstantData::deferred(length, move |range| external.read(range));
    }
    Ok(b.constant(element, &proto.dims, data))
}

/// Returns the bytes of a tensor that stores its values in a typed field, such as `float_data`,
/// instead of `raw_data`.
fn typed_data(proto: &TensorProto, element: Element) -> Bytes {
    let bits: Vec<u64> = match element {
        Element::F32 => proto.float_data.iter().map(|value| value.to_bits().into()).collect(),
        Element::F64 => proto.double_data.iter().map(|value| value.to_bits()).collect(),
        Element::I64 => proto.int64_data.iter().map(|&value| value as u64).collect(),
        Element::Unsigned(32 | 64) => proto.uint64_data.clone(),
        _ => proto.int32_data.iter().map(|&value| value as u64).collect(),
    };
    bits.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(element.bytes())).collect()
}

/// Unpacks elements of under 8 bits into one byte each. ONNX packs them from the lowest bit up.
fn unpacked(data: &[u8], element: Element, count: usize) -> Bytes {
    let bits = element.bits() as usize;
    let spare = 8 - element.bits();
    let unpack = |position: usize| {
        let at_top = data[position * bits / 8] >> (position * bits % 8) << spare;
        if element.is_unsigned() {
            at_top >> spare
        } else {
            (at_top.cast_signed() >> spare).cast_unsigned()
        }
    };
    (0..count).map(unpack).collect()
}
