//! `hal.buffer_view.*`. A buffer view is the VM's representation of a tensor.

use std::io::Write;
use std::sync::Arc;

use smallvec::SmallVec;
use trunnion_formats::{TensorType, text::print_array};
use trunnion_hal::internal::Recycle;
use trunnion_vm::{self as vm, FunctionTable, NativeResult, Object, Variadic};

use super::buffers::span;
use super::{HalBuffer, ImportState, require, text};
use crate::{Buffer, ElementType};

const OPAQUE_ENCODING: u32 = 0;
const DENSE_ROW_MAJOR: u32 = 1;

/// Stores common ranks without allocating, because every call creates a view for each copy-on-write
/// input.
type Shape = SmallVec<[usize; 8]>;

pub(crate) struct View {
    pub(crate) buffer: Arc<HalBuffer>,
    pub(crate) element_type: ElementType,
    pub(crate) encoding: u32,
    pub(crate) shape: Shape,
}

impl Object for View {
    const TYPE_NAME: &'static str = "hal.buffer_view";

    fn release(self: Arc<Self>) {
        // Dropping the view could free the `HalBuffer`'s heap block, so hold a reference and
        // recycle that block too.
        let buffer = self.buffer.clone();
        self.recycle();
        buffer.recycle();
    }
}

trunnion_hal::recycle!(View);

impl View {
    pub(crate) fn dense(buffer: Buffer, element_type: ElementType, shape: &[usize]) -> Self {
        let buffer = HalBuffer::shared(buffer);
        Self { buffer, element_type, encoding: DENSE_ROW_MAJOR, shape: shape.into() }
    }

    /// Returns a view with the same element type, encoding and shape over `buffer`.
    #[inline]
    pub(crate) fn with_buffer(&self, buffer: HalBuffer) -> Arc<Self> {
        let shape = Shape::from_slice(&self.shape);
        Self { buffer: buffer.into_arc(), shape, ..*self }.into_arc()
    }

    pub(crate) fn tensor_type(&self) -> TensorType<'_> {
        TensorType { element_type: self.element_type, shape: &self.shape }
    }
}

pub(super) fn define(table: &mut FunctionTable<ImportState>) {
    table
        .define("buffer_view.create", create)
        .define("buffer_view.assert", assert)
        .define("buffer_view.buffer", |_: &ImportState, view: &View| Ok(view.buffer.clone()))
        .define("buffer_view.element_type", |_: &ImportState, view: &View| {
            Ok(view.element_type.to_raw())
        })
        .define("buffer_view.encoding_type", |_: &ImportState, view: &View| Ok(view.encoding))
        .define("buffer_view.rank", |_: &ImportState, view: &View| Ok(view.shape.len() as u32))
        .define("buffer_view.dim", dimension)
        .define("buffer_view.trace", trace);
}

fn shape(dimensions: Variadic<'_, u64>) -> vm::Result<Shape> {
    let mut shape = Shape::new();
    for dimension in dimensions {
        shape.push(dimension? as usize);
    }
    Ok(shape)
}

fn create(
    _: &ImportState,
    source: Arc<HalBuffer>,
    offset: u64,
    len: u64,
    element_type: u32,
    encoding: u32,
    dimensions: Variadic<'_, u64>,
) -> NativeResult<Arc<View>> {
    let whole = source.for_reading();
    let buffer = if span(whole, offset, len)?.len() == whole.len() {
        source
    } else {
        // A subspan would keep pointing at the original after a later copy-on-write, so any copy is
        // made now.
        HalBuffer::shared(span(source.for_writing()?, offset, len)?)
    };
    let element_type = ElementType::from_raw(element_type);
    Ok(View { buffer, element_type, encoding, shape: shape(dimensions)? }.into_arc())
}

fn assert(
    _: &ImportState,
    view: &View,
    name: &vm::Buffer,
    element_type: u32,
    encoding: u32,
    dimensions: Variadic<'_, u64>,
) -> NativeResult {
    let element_type = ElementType::from_raw(element_type);
    let is_same =
        |(wanted, &given): (vm::Result<u64>, &usize)| wanted.is_ok_and(|it| it == given as u64);
    let has_shape =
        dimensions.len() == view.shape.len() && dimensions.clone().zip(&view.shape).all(is_same);
    require!(
        view.element_type.is_compatible_with(element_type) && has_shape,
        InvalidArgument,
        "{} must be {}, but is {}",
        text(name).escape_debug(),
        TensorType { element_type, shape: &shape(dimensions)? },
        view.tensor_type()
    );
    require!(
        view.encoding == encoding || view.encoding == OPAQUE_ENCODING,
        InvalidArgument,
        "{} must have the encoding {encoding}, but has {}",
        text(name).escape_debug(),
        view.encoding
    );
    Ok(())
}

/// Compiled code reads an input's dynamic dimensions before it checks the rank, so an index that is
/// out of range means that the caller passed a tensor of the wrong rank.
fn dimension(_: &ImportState, view: &View, index: u32) -> NativeResult<u64> {
    require!(
        (index as usize) < view.shape.len(),
        InvalidArgument,
        "a {} tensor was given where one with at least {} dimensions is needed",
        view.tensor_type(),
        u64::from(index) + 1
    );
    Ok(view.shape[index as usize] as u64)
}

/// Prints the tensors that a module was compiled to trace.
fn trace(_: &ImportState, key: &vm::Buffer, views: Variadic<'_, &View>) -> NativeResult {
    // Failing to print a trace must not fail the call.
    let mut stderr = std::io::BufWriter::new(std::io::stderr().lock());
    let _ = writeln!(stderr, "=== {} ===", text(key).escape_debug());
    for view in views {
        let _ = writeln!(stderr, "{}", print_array(&view?.to_array()?, usize::MAX));
    }
    let _ = writeln!(stderr);
    Ok(())
}
