//! The type of an input or an output.

use std::fmt;

use trunnion_vm::{self as vm, Object};

use crate::ElementType;
use crate::imports::{Fence, HalBuffer, View};
use crate::value::kind_of;

/// How a [`Value`](crate::Value) is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueKind {
    /// A 32-bit integer, or a narrower one.
    I32,
    /// A 64-bit integer.
    I64,
    /// A 32-bit float.
    F32,
    /// A 64-bit float.
    F64,
    /// Anything else: usually a tensor.
    Object,
}

/// The type of an input or output. Displays as `i32` or `1x?xf32`, or as `object` if the module
/// records nothing more specific.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    kind: ValueKind,
    element_type: Option<ElementType>,
    shape: Option<Vec<Option<usize>>>,
    /// Empty, or as long as the shape.
    dimension_names: Vec<Option<String>>,
    text: String,
}

impl ValueType {
    /// Returns how a value of this type is passed.
    pub fn kind(&self) -> ValueKind {
        self.kind
    }

    /// Returns whether the module declares this type to be a tensor.
    pub fn is_tensor(&self) -> bool {
        self.object_name() == Some(View::TYPE_NAME)
    }

    /// Returns a tensor's element type or a scalar's type, if the module records it. A call also
    /// accepts a tensor of a [compatible](ElementType::is_compatible_with) element type.
    pub fn element_type(&self) -> Option<ElementType> {
        self.element_type
    }

    /// Returns a tensor's dimensions, outermost first, if the module records them. A dynamic
    /// dimension is `None`.
    pub fn shape(&self) -> Option<&[Option<usize>]> {
        self.shape.as_deref()
    }

    /// Returns the name that the source model gives to a dynamic dimension, such as `batch`.
    pub fn dimension_name(&self, axis: usize) -> Option<&str> {
        let is_dynamic = self.shape()?.get(axis)?.is_none();
        self.dimension_names.get(axis)?.as_deref().filter(|_| is_dynamic)
    }

    /// Returns the name of the VM object type that is passed, if the module records it.
    pub(crate) fn object_name(&self) -> Option<&'static str> {
        match self.text.split_once('<').map_or(&*self.text, |(name, _)| name) {
            "tensor" | "!hal.buffer_view" => Some(View::TYPE_NAME),
            "!hal.buffer" => Some(HalBuffer::TYPE_NAME),
            "!hal.fence" => Some(Fence::TYPE_NAME),
            "!util.buffer" => Some(vm::Buffer::TYPE_NAME),
            "!util.list" => Some(vm::List::TYPE_NAME),
            _ => self.shape.is_some().then_some(View::TYPE_NAME),
        }
    }

    pub(crate) fn of(value: vm::ValueType) -> Self {
        match kind_of(value) {
            ValueKind::Object => Self::declared(ValueKind::Object, "object"),
            kind => Self::declared(kind, &value.to_string()),
        }
    }

    /// Parses a type in MLIR syntax, such as `tensor<?x4xf32>`.
    pub(crate) fn declared(kind: ValueKind, text: &str) -> Self {
        let Some(tensor) = text.strip_prefix("tensor<").and_then(|t| t.strip_suffix('>')) else {
            let element_type = element_type(text);
            return Self {
                kind,
                element_type,
                shape: None,
                dimension_names: Vec::new(),
                text: text.into(),
            };
        };
        let mut shape = Vec::new();
        let mut rest = tensor;
        while let Some((size, after)) = rest.split_once('x')
            && (size == "?" || size.parse::<usize>().is_ok())
        {
            shape.push(size.parse().ok());
            rest = after;
        }
        // A rank-0 tensor keeps its `tensor<...>`, because `f32` alone would look like a scalar.
        let text = if shape.is_empty() { text } else { tensor }.into();
        let shape = (!rest.starts_with('*')).then_some(shape);
        Self { kind, element_type: element_type(rest), shape, dimension_names: Vec::new(), text }
    }

    /// Records the source model's names of the dimensions, unless the source has another rank.
    pub(crate) fn name_dimensions(&mut self, names: &[Option<String>]) {
        if self.shape().is_some_and(|shape| shape.len() == names.len()) {
            self.dimension_names = names.into();
        }
    }

    /// Adds details from the type that the source model declared. The element width of the compiled
    /// code is kept, because a compiler flag may have narrowed the elements.
    pub(crate) fn refine(&mut self, source_type: &str) {
        let source = Self::declared(self.kind, source_type);
        match self.element_type {
            None if source.is_tensor() && self.shape.is_none() => *self = source,
            Some(own) if source.element_type.is_some_and(is_unsigned) => {
                if let Some(unsigned) = unsigned_form(own) {
                    self.text = self.text.replace(&own.to_string(), &unsigned.to_string());
                    self.element_type = Some(unsigned);
                }
            }
            _ => {}
        }
    }

    /// Returns the unsigned type with which to relabel a result whose elements have type `actual`,
    /// or `None` if no change is needed. Kernels compute with signless integers, so a module may
    /// fail to label a result that the source declared as unsigned.
    #[inline]
    pub(crate) fn unsigned_label(&self, actual: ElementType) -> Option<ElementType> {
        let declared = self.element_type.filter(|&it| it != actual && is_unsigned(it))?;
        unsigned_form(actual).filter(|_| actual.bit_width() <= declared.bit_width())
    }
}

/// Returns the unsigned integer type that is as wide as the integer type `element`.
fn unsigned_form(element: ElementType) -> Option<ElementType> {
    use ElementType as T;
    let all = [T::UI2, T::UI4, T::UI8, T::UI16, T::UI32, T::UI64];
    all.into_iter().find(|unsigned| element != T::BOOL && unsigned.is_compatible_with(element))
}

fn is_unsigned(element: ElementType) -> bool {
    unsigned_form(element) == Some(element)
}

fn element_type(name: &str) -> Option<ElementType> {
    match name {
        "complex<f32>" => Some(ElementType::COMPLEX64),
        "complex<f64>" => Some(ElementType::COMPLEX128),
        _ => name.parse().ok(),
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.escape_debug().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declared_type_is_parsed_into_an_element_type_and_a_shape() {
        let read = |text| {
            let read = ValueType::declared(ValueKind::Object, text);
            (read.to_string(), read.is_tensor(), read.element_type, read.shape)
        };
        let float = Some(ElementType::F32);
        let complex = Some(ElementType::COMPLEX64);
        for (text, printed, is_tensor, element_type, shape) in [
            ("tensor<?x4xf32>", "?x4xf32", true, float, Some(vec![None, Some(4)])),
            ("tensor<f32>", "tensor<f32>", true, float, Some(vec![])),
            ("tensor<0xcomplex<f32>>", "0xcomplex<f32>", true, complex, Some(vec![Some(0)])),
            ("tensor<2xindex>", "2xindex", true, None, Some(vec![Some(2)])),
            ("tensor<*xf32>", "tensor<*xf32>", true, None, None),
            ("!hal.buffer_view", "!hal.buffer_view", true, None, None),
            ("!util.list<tensor<4xf32>>", "!util.list<tensor<4xf32>>", false, None, None),
            ("f32", "f32", false, float, None),
        ] {
            assert_eq!(read(text), (printed.into(), is_tensor, element_type, shape), "{text}");
        }
    }
}
