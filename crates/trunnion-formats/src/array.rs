//! A tensor in host memory.

use std::fmt;

use bytes::Bytes;

use crate::element::element_count;
use crate::scalar::Scalar;
use crate::{Element, ElementType, Error, Result};

/// The highest rank that a tensor in a file may have, which is numpy's limit.
pub(crate) const MAX_RANK: usize = 64;

/// A dense, row-major, little-endian tensor in host memory. Its bytes may have any alignment.
///
/// Two arrays are equal when their types, shapes and bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    element_type: ElementType,
    shape: Vec<usize>,
    data: Bytes,
}

impl Array {
    /// Creates an array. Fails unless `data` has exactly the length that the type and shape
    /// require.
    pub fn new(
        element_type: ElementType,
        shape: impl Into<Vec<usize>>,
        data: impl Into<Bytes>,
    ) -> Result<Self> {
        let shape = shape.into();
        let data = data.into();
        let tensor_type = TensorType { element_type, shape: &shape };
        let needed = tensor_type.byte_len()?;
        let given = data.len();
        if given != needed {
            return Err(Error::new(format!(
                "a {tensor_type} tensor takes {needed} bytes, but {given} were given"
            )));
        }
        Ok(Self { element_type, shape, data })
    }

    /// Creates an array from a copy of `elements`, whose count must match the shape.
    pub fn from_slice<T: Element>(shape: impl Into<Vec<usize>>, elements: &[T]) -> Result<Self> {
        Self::new(T::TYPE, shape, Bytes::copy_from_slice(bytemuck::cast_slice(elements)))
    }

    /// The type of each element.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The dimensions, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The shape and the element type together, which print as `2x3xf32`.
    pub fn tensor_type(&self) -> TensorType<'_> {
        TensorType { element_type: self.element_type, shape: &self.shape }
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        element_count(&self.shape).expect("the constructor checked the count")
    }

    /// The elements' bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Returns the element at a row-major `index`, which must be less than the element count.
    pub(crate) fn element(&self, index: usize) -> Scalar {
        Scalar::load(self.element_type, &self.data, index)
    }
}

/// A shape and an element type, which print as `2x3xf32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorType<'a> {
    /// The type of each element.
    pub element_type: ElementType,
    /// The dimensions, outermost first.
    pub shape: &'a [usize],
}

impl TensorType<'_> {
    /// Returns the size of such a tensor in bytes. Fails if the elements have no size, or if the
    /// tensor is too large to address.
    pub fn byte_len(self) -> Result<usize> {
        self.element_type.byte_len(self.shape).ok_or_else(|| {
            Error::new(match self.element_type.bit_width() {
                0 => format!("the elements of a {self} tensor have no size"),
                _ => format!("a {self} tensor is too large to address"),
            })
        })
    }
}

impl fmt::Display for TensorType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.iter().try_for_each(|dimension| write!(f, "{dimension}x"))?;
        write!(f, "{}", self.element_type)
    }
}
