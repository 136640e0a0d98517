//! The weights that stay outside a module.

use std::borrow::Cow;
use std::cell::OnceCell;

use safetensors::{Dtype, View};

use crate::error::error;
use crate::mlir::{ConstantData, Element};
use crate::{Error, Result};

/// A smaller tensor may be a list of sizes, scales or the like, which the compiler must know.
const MIN_ELEMENTS: i64 = 17;
/// The same for integers, which are often shapes and indices.
const MIN_INTEGER_ELEMENTS: i64 = 4097;

struct Weight {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    data: ConstantData,
}

/// A weight that is read when it is serialized. [`View::data`] cannot return an error, so the first
/// failed read is stored in `failure`.
struct Serialized<'a> {
    weight: &'a Weight,
    failure: &'a OnceCell<Error>,
}

impl View for Serialized<'_> {
    fn dtype(&self) -> Dtype {
        self.weight.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.weight.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let bytes = self.weight.data.bytes().map_err(|error| drop(self.failure.set(error)));
        Vec::from(bytes.unwrap_or_default()).into()
    }

    fn data_len(&self) -> usize {
        self.weight.data.len()
    }
}

#[derive(Default)]
pub(crate) struct SeparateWeights(Vec<Weight>);

impl SeparateWeights {
    /// Takes a tensor of the model's top-level graph, unless it has to be part of the module. A
    /// tensor that `is_learned` is taken at any size, so that other weights can replace it.
    pub(super) fn take(
        &mut self,
        name: &str,
        element: Element,
        shape: &[i64],
        data: &ConstantData,
        is_learned: bool,
    ) -> bool {
        let (dtype, least) = match element {
            Element::F16 => (Dtype::F16, MIN_ELEMENTS),
            Element::Bf16 => (Dtype::BF16, MIN_ELEMENTS),
            Element::F32 => (Dtype::F32, MIN_ELEMENTS),
            Element::F64 => (Dtype::F64, MIN_ELEMENTS),
            Element::Signed(8) => (Dtype::I8, MIN_ELEMENTS),
            Element::U8 => (Dtype::U8, MIN_ELEMENTS),
            Element::I32 => (Dtype::I32, MIN_INTEGER_ELEMENTS),
            Element::I64 => (Dtype::I64, MIN_INTEGER_ELEMENTS),
            _ => return false,
        };
        let least = if is_learned && least == MIN_ELEMENTS { 1 } else { least };
        // IREE's compiler prints a parameter's name without escapes, and then cannot read it back.
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        let is_new = name != "__metadata__" && self.0.iter().all(|weight| weight.name != name);
        let is_taken =
            shape.iter().product::<i64>() >= least && name.bytes().all(is_plain) && is_new;
        if is_taken {
            let shape = shape.iter().map(|&size| size as usize).collect();
            self.0.push(Weight { name: name.into(), dtype, shape, data: data.clone() });
        }
        is_taken
    }

    pub(crate) fn to_safetensors(&self) -> Result<Vec<u8>> {
        let failure = OnceCell::new();
        let views =
            self.0.iter().map(|weight| (&weight.name, Serialized { weight, failure: &failure }));
        let file = safetensors::serialize(views, None)
            .map_err(|cause| error!(Unsupported, "cannot store the weights: {cause}"));
        failure.into_inner().map_or(file, Err)
    }
}
