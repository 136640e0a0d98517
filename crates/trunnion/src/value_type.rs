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

/// The type of an input or output. It prints as `i32` or `1x?xf32`, or as `object` where the module
/// says no more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    kind: ValueKind,
    element_type: Option<ElementType>,
    shape: Option<Vec<Option<usize>>>,
    text: String,
}

impl ValueType {
    /// How a value of this type is passed.
    pub fn kind(&self) -> ValueKind {
        self.kind
    }

    /// Whether the module says that it is a tensor.
    pub fn is_tensor(&self) -> bool {
        self.object_name() == Some(View::TYPE_NAME)
    }

    /// The type of a tensor's elements, or of a number, if the module says. A tensor of a
    /// [compatible](ElementType::is_compatible_with) type is accepted too.
    pub fn element_type(&self) -> Option<ElementType> {
        self.element_type
    }

    /// A tensor's dimensions, outermost first, if the module says. One that is `None` may differ
    /// from call to call.
    pub fn shape(&self) -> Option<&[Option<usize>]> {
        self.shape.as_deref()
    }

    /// The VM's name for the object that is passed, where the module tells.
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

    /// Reads a type as MLIR writes it, such as `tensor<?x4xf32>`.
    pub(crate) fn declared(kind: ValueKind, text: &str) -> Self {
        let Some(tensor) = text.strip_prefix("tensor<").and_then(|t| t.strip_suffix('>')) else {
            let element_type = element_type(text);
            return Self { kind, element_type, shape: None, text: text.into() };
        };
        let (mut shape, mut rest) = (Vec::new(), tensor);
        while let Some((size, after)) = rest.split_once('x')
            && (size == "?" || size.parse::<usize>().is_ok())
        {
            shape.push(size.parse().ok());
            rest = after;
        }
        // `f32` alone would read as a number, not as a tensor with no dimensions.
        let text = if shape.is_empty() { text } else { tensor }.into();
        let shape = (!rest.starts_with('*')).then_some(shape);
        Self { kind, element_type: element_type(rest), shape, text }
    }

    /// Adds what the source declared. The width of the elements stays as the code has it, because a
    /// compiler flag may have narrowed them.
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

    /// The type that a result with elements of type `actual` must be given, if that is another.
    /// Kernels compute with signless integers, so a module may not label a result as unsigned.
    #[inline]
    pub(crate) fn unsigned_label(&self, actual: ElementType) -> Option<ElementType> {
        let declared = self.element_type.filter(|&it| it != actual && is_unsigned(it))?;
        unsigned_form(actual).filter(|_| actual.bit_width() <= declared.bit_width())
    }
}

/// The unsigned integer type that is as wide as the integer type `element`.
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
    fn a_declared_type_gives_its_elements_and_its_shape() {
        let read = |text| {
            let read = ValueType::declared(ValueKind::Object, text);
            (read.to_string(), read.is_tensor(), read.element_type, read.shape)
        };
        let (float, complex) = (Some(ElementType::F32), Some(ElementType::COMPLEX64));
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
