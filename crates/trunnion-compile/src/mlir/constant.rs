//! Constant tensors, as bytes and as MLIR attributes.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::tensor::tensor_type;
use super::{Builder, Constant, Definition, Element, Scalar, Tensor};
use crate::ir::quote;

/// The scope that IREE's own tools give to a model's weights.
const PARAMETER_SCOPE: &str = "model";

/// A larger constant is written as a resource at the end of the file, so that the compiler's error
/// messages do not quote its data.
const MAX_INLINE_BYTES: usize = 1024;

impl Builder {
    /// Returns the constant with this bit pattern, or `None` for an 8-bit float, which only kernels
    /// convert.
    pub(super) fn decode(&self, element: Element, bits: u64) -> Option<Scalar<'_>> {
        let value = match element {
            Element::Bool => return Some(self.boolean(bits != 0)),
            Element::F16 => half::f16::from_bits(bits as u16).into(),
            Element::Bf16 => half::bf16::from_bits(bits as u16).into(),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::F64 => f64::from_bits(bits),
            _ => return element.is_integer().then(|| self.integer(element, bits.into())),
        };
        Some(self.float(element, value))
    }

    /// Returns the element at row-major position `at` in little-endian data.
    pub(super) fn decode_at(&self, element: Element, data: &[u8], at: usize) -> Option<Scalar<'_>> {
        let mut bits = [0; 8];
        bits[..element.bytes()].copy_from_slice(data.chunks_exact(element.bytes()).nth(at)?);
        self.decode(element, u64::from_le_bytes(bits))
    }

    /// Returns the MLIR attribute for a tensor with this data.
    pub fn constant_attribute(&self, data: &Bytes) -> String {
        if data.len() <= MAX_INLINE_BYTES {
            format!("dense<\"0x{}\">", const_hex::encode(data))
        } else {
            let mut resources = self.resources.borrow_mut();
            let known = resources.iter().position(|other| std::ptr::eq(&other[..], &data[..]));
            let index = known.unwrap_or_else(|| {
                resources.push(data.clone());
                resources.len() - 1
            });
            format!("dense_resource<constant{index}>")
        }
    }

    /// Returns a weight that is read from a parameter file when the module is loaded.
    pub fn parameter(&self, name: &str, element: Element, shape: &[i64]) -> Tensor<'_> {
        let shape = self.indices(shape);
        let kind = tensor_type(element, &shape);
        let symbol = format!("@weight{}", self.new_ssa().0);
        *self.globals.borrow_mut() += &format!(
            "util.global private {symbol} = \
             #flow.parameter.named<\"{PARAMETER_SCOPE}\"::{}> : {kind}\n",
            quote(name)
        );
        let value = self.statement(format_args!("util.global.load {symbol} : {kind}"));
        self.mark_varying(value, true);
        let weight = self.on_device(element, &shape, value);
        self.define(weight.reference(), Definition::Constant(Constant::Parameter(symbol)));
        weight
    }

    /// Appends the data of the large constants that a module's text refers to.
    pub(super) fn write_resources(&self, text: &mut String) {
        let resources = self.resources.borrow();
        let mentions = text.split("dense_resource<constant").skip(1);
        let used: BTreeSet<usize> =
            mentions.filter_map(|rest| rest.split('>').next()?.parse().ok()).collect();
        let used: Vec<_> =
            used.into_iter().filter_map(|index| Some((index, resources.get(index)?))).collect();
        text.reserve(used.iter().map(|(_, data)| 2 * data.len() + 64).sum());
        *text += "{-# dialect_resources: { builtin: {\n";
        for (position, (index, data)) in used.into_iter().enumerate() {
            // The first four bytes are the alignment, 64.
            *text +=
                &format!("{}constant{index}: \"0x40000000", if position == 0 { "" } else { "," });
            *text += &const_hex::encode(data);
            *text += "\"\n";
        }
        *text += "} } #-}\n";
    }
}

/// Returns the scalars as little-endian bytes, or `None` if any scalar is not a constant.
pub(super) fn encode(scalars: &[Scalar<'_>]) -> Option<Bytes> {
    let mut data = Vec::new();
    for scalar in scalars {
        data.extend(&scalar.bits()?.to_le_bytes()[..scalar.element.bytes()]);
    }
    Some(data.into())
}
