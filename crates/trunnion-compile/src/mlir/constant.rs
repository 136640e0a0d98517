//! Constant tensors, as bytes and as MLIR attributes.

use bytes::Bytes;

use super::tensor::tensor_type;
use super::{
    Builder, Constant, ConstantData, Definition, Element, MIN_DEFERRED_LEN, Scalar, Tensor,
};
use crate::Result;
use crate::deferred::Deferred;
use crate::ir::quote;

/// The scope that IREE's own tools give to a model's weights.
const PARAMETER_SCOPE: &str = "model";

/// A larger constant is written as a resource at the end of the file, so that the compiler's error
/// messages do not quote its data.
const MAX_INLINE_BYTES: usize = 1024;

/// The start of the attribute that refers to a resource. The resource's number follows.
pub const RESOURCE_PREFIX: &str = "dense_resource<constant";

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

    /// Returns the MLIR attribute for a tensor with this data.
    pub fn constant_attribute(&self, data: &ConstantData) -> String {
        if data.len() <= MAX_INLINE_BYTES
            && let Ok(bytes) = data.bytes()
        {
            return format!("dense<\"0x{}\">", const_hex::encode(bytes));
        }
        let mut resources = self.resources.borrow_mut();
        let known = resources.iter().position(|other| other.id() == data.id());
        let index = known.unwrap_or_else(|| {
            resources.push(data.clone());
            resources.len() - 1
        });
        format!("{RESOURCE_PREFIX}{index}>")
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

    /// Appends the data of the resources that a module's text refers to. If `defers_large` is set,
    /// returns the large ones instead.
    pub fn write_resources(&self, text: &mut String, defers_large: bool) -> Result<Deferred> {
        let resources = self.resources.borrow();
        let mentions = text.split(RESOURCE_PREFIX).skip(1);
        let numbers = mentions.filter_map(|rest| rest.split('>').next()?.parse::<usize>().ok());
        let (deferred, used): (Deferred, Deferred) = numbers
            .filter_map(|index| Some((index, resources.get(index)?.clone())))
            .partition(|(_, data)| defers_large && data.len() >= MIN_DEFERRED_LEN);
        text.reserve(used.values().map(|data| 2 * data.len() + 64).sum());
        *text += "{-# dialect_resources: { builtin: {\n";
        for (position, (index, data)) in used.into_iter().enumerate() {
            // The first four bytes are the alignment, 64.
            *text +=
                &format!("{}constant{index}: \"0x40000000", if position == 0 { "" } else { "," });
            *text += &const_hex::encode(data.bytes()?);
            *text += "\"\n";
        }
        *text += "} } #-}\n";
        Ok(deferred)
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
