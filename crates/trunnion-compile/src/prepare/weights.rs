//! The weights that stay outside a module.

use bytes::Bytes;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Result;
use crate::error::error;
use crate::mlir::Element;

/// A smaller tensor may be a list of sizes, scales or the like, which the compiler must know.
const MIN_ELEMENTS: i64 = 17;
/// The same for integers, which are often shapes and indices.
const MIN_INTEGER_ELEMENTS: i64 = 4097;

struct Weight {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    data: Bytes,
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
        data: &Bytes,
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
        let views = self
            .0
            .iter()
            .map(|it| Ok((&it.name, TensorView::new(it.dtype, it.shape.clone(), &it.data)?)));
        (views.collect::<std::result::Result<Vec<_>, _>>())
            .and_then(|views| safetensors::serialize(views, None))
            .map_err(|cause| error!(Unsupported, "cannot store the weights: {cause}"))
    }
}
