//! Tensors, and access to their elements.

use std::fmt::Display;
use std::rc::Rc;

use super::builder::{Ssa, joined};
use super::constant::encode;
use super::scalar::Source;
use super::statement::expressions;
use super::{Builder, Constant, ConstantData, Definition, Element, Instruction, Scalar, TensorRef};
use crate::Result;
use crate::error::{ensure, error};

/// The maximum number of values that the host reads from one tensor. Such tensors hold sizes, axes
/// and similar parameters.
const MAX_READ: i64 = 4096;

/// A tensor in the function under construction. Its rank is always known.
#[derive(Clone)]
pub struct Tensor<'a> {
    pub b: &'a Builder,
    pub element: Element,
    /// Host values of type `index`.
    pub shape: Vec<Scalar<'a>>,
    pub(super) data: Data<'a>,
}

#[derive(Clone)]
pub(super) enum Data<'a> {
    Device(Ssa),
    /// The shape is static.
    Constant(ConstantData),
    /// Host values in row-major order, such as a shape. The shape is static.
    Host(Rc<[Scalar<'a>]>),
}

impl Builder {
    /// Returns a constant tensor. `data` holds [`Element::bytes`] bytes for each element.
    pub fn constant(&self, element: Element, shape: &[i64], data: ConstantData) -> Tensor<'_> {
        Tensor { b: self, element, shape: self.indices(shape), data: Data::Constant(data) }
    }

    /// Returns a one-dimensional tensor of host values.
    pub fn vector<'a>(&'a self, element: Element, values: &[Scalar<'a>]) -> Tensor<'a> {
        let data = Data::Host(values.iter().map(|value| value.cast(element)).collect());
        Tensor { b: self, element, shape: self.indices(&[values.len() as i64]), data }
    }

    pub(super) fn on_device<'a>(
        &'a self,
        element: Element,
        shape: &[Scalar<'a>],
        value: Ssa,
    ) -> Tensor<'a> {
        Tensor { b: self, element, shape: shape.to_vec(), data: Data::Device(value) }
    }

    /// Returns a tensor whose elements are undefined.
    pub(super) fn empty<'a>(&'a self, element: Element, shape: &[Scalar<'a>]) -> Tensor<'a> {
        let sizes = dynamic_sizes(shape);
        let kind = tensor_type(element.stored(), shape);
        let value = self.statement(format_args!("tensor.empty({sizes}) : {kind}"));
        self.on_device(element, shape, value)
    }
}

pub(super) fn tensor_type(element: Element, shape: &[Scalar<'_>]) -> String {
    format!("tensor<{}{}>", dimensions(shape), element.scalar_type())
}

/// Formats the dimensions of a tensor type, such as `?x4x`.
pub(super) fn dimensions(shape: &[Scalar<'_>]) -> String {
    shape.iter().map(|dimension| format!("{dimension}x")).collect()
}

pub(super) fn dynamic_sizes(shape: &[Scalar<'_>]) -> String {
    joined(shape.iter().filter(|size| size.known().is_none()).map(|size| size.ssa()))
}

/// Formats a list of constant literals and SSA values, as MLIR's slices and reshapes take it.
pub(super) fn mixed_list(values: &[Scalar<'_>]) -> String {
    joined(
        values
            .iter()
            .map(|value| value.known().map_or_else(|| value.ssa().to_string(), |n| n.to_string())),
    )
}

pub(super) fn is_empty(shape: &[Scalar<'_>]) -> bool {
    shape.iter().any(|size| size.is(0))
}

impl Builder {
    /// Returns the row-major position of the element at `index`.
    pub fn ravel<'a>(&'a self, index: &[Scalar<'a>], shape: &[Scalar<'a>]) -> Scalar<'a> {
        index.iter().zip(shape).fold(self.index(0), |position, (&i, &size)| position * size + i)
    }

    /// Returns the index of the element at a row-major position.
    pub fn unravel<'a>(
        &'a self,
        mut position: Scalar<'a>,
        shape: &[Scalar<'a>],
    ) -> Vec<Scalar<'a>> {
        let mut index = shape.to_vec();
        for (axis, &size) in shape.iter().enumerate().rev() {
            index[axis] = if axis == 0 { position } else { position % size };
            if axis > 0 {
                position = position / size;
            }
        }
        index
    }
}

impl<'a> Tensor<'a> {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn size(&self) -> Scalar<'a> {
        self.b.product(&self.shape)
    }

    /// Returns the dimensions, or an error if the rank is not `N`.
    pub fn dimensions<const N: usize>(&self) -> Result<[Scalar<'a>; N]> {
        let rank = self.rank();
        self.shape[..]
            .try_into()
            .map_err(|_| error!(InvalidData, "an operand has {rank} dimensions, not {N}"))
    }

    pub fn require_rank_at_least(&self, least: usize) -> Result<()> {
        let rank = self.rank();
        ensure!(
            rank >= least,
            InvalidData,
            "an operand has {rank} dimensions, but needs at least {least}"
        );
        Ok(())
    }

    /// Returns the shape with the dimension at `axis` replaced by `size`.
    pub fn shape_with(&self, axis: usize, size: Scalar<'a>) -> Vec<Scalar<'a>> {
        let mut shape = self.shape.clone();
        shape[axis] = size;
        shape
    }

    pub(super) fn mlir_type(&self) -> String {
        tensor_type(self.element.stored(), &self.shape)
    }

    /// The elements of a tensor that was made from bytes.
    pub fn constant_data(&self) -> Option<&ConstantData> {
        if let Data::Constant(data) = &self.data { Some(data) } else { None }
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.data, Data::Device(_))
    }

    /// Returns this tensor with its dimensions simplified by the equalities that earlier checks
    /// have proved.
    pub fn resolved(&self) -> Self {
        self.with_shape(&self.shape.iter().map(|size| size.resolved()).collect::<Vec<_>>())
    }

    /// Returns this tensor with `shape`, whose expressions must have the same values as the current
    /// dimensions.
    pub(super) fn with_shape(&self, shape: &[Scalar<'a>]) -> Self {
        let changed = Self { shape: shape.to_vec(), ..self.clone() };
        let from = self.mlir_type();
        let to = changed.mlir_type();
        if from == to {
            return changed;
        }
        self.same_elements(shape, |value| format!("tensor.cast {value} : {from} to {to}"))
    }

    /// Emits an operation that keeps this tensor's elements in their order. `operation` gets the
    /// tensor's MLIR value.
    pub(super) fn same_elements(
        &self,
        shape: &[Scalar<'a>],
        operation: impl FnOnce(Ssa) -> String,
    ) -> Self {
        let source = self.reference();
        let text = operation(source.value);
        self.b.defined_as(Definition::Reshape(source), || self.rearranged(shape, text))
    }

    /// Emits an operation that only moves this tensor's elements, and returns its result.
    pub(super) fn rearranged(&self, shape: &[Scalar<'a>], operation: impl Display) -> Self {
        let value = self.b.statement(operation);
        self.b.mark_varying(value, self.is_on_device() && self.varies());
        self.b.on_device(self.element, shape, value)
    }

    /// Returns the MLIR value, and emits the operations that compute it if necessary.
    pub(super) fn ssa(&self) -> Ssa {
        let b = self.b;
        match &self.data {
            Data::Device(value) => *value,
            _ if is_empty(&self.shape) => b.empty(self.element, &self.shape).ssa(),
            Data::Constant(data) => self.emit_constant(data.clone()),
            Data::Host(values) => match encode(values) {
                Some(data) => self.emit_constant(ConstantData::new(data, self.element.bytes())),
                // A kernel with the values as its arguments needs no transfer from the host.
                None => {
                    let choose = |index: &[Scalar<'a>]| b.ravel(index, &self.shape).choose(values);
                    b.generate_on_device(self.element, &self.shape, choose).ssa()
                }
            },
        }
    }

    fn emit_constant(&self, data: ConstantData) -> Ssa {
        let attribute = self.b.constant_attribute(&data);
        let value =
            self.b.statement(format_args!("arith.constant {attribute} : {}", self.mlir_type()));
        let result =
            TensorRef { value, element: self.element.stored(), shape: expressions(&self.shape) };
        self.b.define(result, Definition::Constant(Constant::Embedded(data)));
        value
    }

    /// Returns the MLIR value for a kernel that reads this tensor at arbitrary indices. Without the
    /// barrier, the compiler may fuse the tensor's producer into that kernel, which then needs the
    /// whole tensor on its stack.
    pub(super) fn unfused(&self) -> Ssa {
        if self.is_on_device() && !self.shape.is_empty() {
            self.behind_barrier()
        } else {
            self.ssa()
        }
    }

    /// Returns the MLIR value behind a barrier that the compiler does not fuse across.
    pub(super) fn behind_barrier(&self) -> Ssa {
        let kind = self.mlir_type();
        let sizes = dynamic_sizes(&self.shape);
        let sizes = if sizes.is_empty() { sizes } else { format!("{{{sizes}}}") };
        let barrier = |value| {
            format!("iree_tensor_ext.compute_barrier.start {value} : {kind}{sizes} -> {kind}")
        };
        self.same_elements(&self.shape, barrier).ssa()
    }

    /// Returns this tensor after the host has waited for the work that computes it.
    pub(super) fn awaited(&self) -> Self {
        let kind = self.mlir_type();
        let sizes = dynamic_sizes(&self.shape);
        let barrier = format!("util.optimization_barrier {} : {kind}", self.ssa());
        let ready = self.rearranged(&self.shape, barrier);
        if sizes.is_empty() {
            return ready;
        }
        // The barrier hides the dynamic sizes from the compiler.
        let tie = format!("flow.tensor.tie_shape {} : {kind}{{{sizes}}}", ready.ssa());
        ready.rearranged(&self.shape, tie)
    }

    fn host_element(&self, position: usize) -> Option<Scalar<'a>> {
        match &self.data {
            Data::Device(_) => None,
            Data::Constant(data) => {
                self.b.decode(self.element, data.element(position, self.element.bytes())?)
            }
            Data::Host(values) => values.get(position).copied(),
        }
    }

    /// Whether the host computes some element from the dynamic dimensions.
    pub fn has_sizes(&self) -> bool {
        let Data::Host(values) = &self.data else { return false };
        values.iter().any(|value| value.bits().is_none())
    }

    /// Returns the elements if they are all host values.
    fn host_values(&self) -> Option<Vec<Scalar<'a>>> {
        (0..self.size().known()? as usize).map(|position| self.host_element(position)).collect()
    }

    /// The least and the greatest element of a constant tensor of integers.
    pub fn constant_range(&self) -> Option<[Scalar<'a>; 2]> {
        let values =
            (0..self.size().known()? as usize).map(|position| self.host_element(position)?.known());
        let (least, greatest) =
            values.into_iter().try_fold((i64::MAX, i64::MIN), |(least, greatest), value| {
                Some((least.min(value?), greatest.max(value?)))
            })?;
        (least <= greatest)
            .then(|| [least, greatest].map(|end| self.b.integer(Element::I64, end.into())))
    }

    /// Returns the only element, if the tensor has exactly one and it is a host value.
    pub fn host_value(&self) -> Option<Scalar<'a>> {
        self.host_element(0).filter(|_| self.shape.iter().all(|size| size.is(1)))
    }

    /// Loads an element inside a kernel. The index must be within the shape.
    pub fn at(&self, index: &[Scalar<'a>]) -> Scalar<'a> {
        let b = self.b;
        if is_empty(&self.shape) {
            return b.zero(self.element);
        }
        let is_fixed = index.iter().all(|i| i.is_on_host());
        let is_known = !self.is_on_device() && index.iter().all(|i| i.known().is_some());
        let position = is_known.then(|| b.ravel(index, &self.shape).known()).flatten();
        if let Some(value) = self.host_value().or_else(|| self.host_element(position? as usize)) {
            return value;
        }
        let tensor = b.on_device(self.element, &self.shape, self.unfused()).reference();
        let index: Vec<_> = index.iter().map(|i| i.to_index()).collect();
        let names = joined(index.iter().map(|i| i.ssa()));
        let load = format!("tensor.extract {}[{names}] : {}", tensor.value, self.mlir_type());
        let result = b.kernel_operation(1, load)[0];
        let index = index.iter().map(|i| i.term()).collect();
        b.record(Instruction::Extract { result, tensor, index });
        let value = b.scalar(self.element.stored(), Source::Kernel(result));
        b.mark_varying(value.ssa(), !is_fixed && (self.is_on_device() || self.varies()));
        value.cast(self.element)
    }

    /// Loads the element at `index` clamped to the shape. The tensor must not be empty.
    pub fn at_clamped(&self, index: &[Scalar<'a>]) -> Scalar<'a> {
        let clamped = index.iter().zip(&self.shape).map(|(i, &size)| i.clamp(0, size - 1));
        self.at(&clamped.collect::<Vec<_>>())
    }

    /// Loads an element, or returns `outside` if the index is not within the shape. The tensor must
    /// not be empty.
    pub fn at_or(&self, index: &[Scalar<'a>], outside: Scalar<'a>) -> Scalar<'a> {
        self.contains(index).select(self.at_clamped(index).cast(outside.element), outside)
    }

    pub fn contains(&self, index: &[Scalar<'a>]) -> Scalar<'a> {
        self.b.all(index.iter().zip(&self.shape).map(|(i, &size)| i.is_within(size)))
    }

    /// Returns the elements of an integer or boolean tensor as host indices. If the tensor is on
    /// the device, the compiled function waits for the device at this point.
    pub fn read(&self) -> Result<Vec<Scalar<'a>>> {
        ensure!(
            !self.element.is_float(),
            InvalidData,
            "an operand has the element type {}, but must hold integers",
            self.element
        );
        let count = self.size().known().filter(|&count| count <= MAX_READ).ok_or_else(|| {
            error!(
                Unsupported,
                "a list of sizes or axes must have a fixed length of at most {MAX_READ}"
            )
        })?;
        let on_host = self.host_values().and_then(|values| {
            values
                .into_iter()
                .map(|value| value.host_cast(Element::Index))
                .collect::<Option<Vec<_>>>()
        });
        if let Some(values) = on_host {
            return Ok(values);
        }
        let b = self.b;
        let flat = self.flatten();
        let wide = if self.element.bits() < 32 { flat.cast(Element::I32) } else { flat };
        let tensor = wide.ssa();
        let tensor_type = wide.mlir_type();
        let (least, greatest) = self.element.integer_range();
        let range = i64::try_from(greatest)
            .map_or((i64::MIN, i64::MAX), |greatest| (least as i64, greatest));
        b.finish_section();
        let read = |position| {
            let position = b.host_constant(position);
            let value = b.host_operation(format_args!(
                "tensor.extract {tensor}[{position}] : {tensor_type}"
            ));
            let name = if wide.element.is_unsigned() { "index_castui" } else { "index_cast" };
            let kind = wide.element.scalar_type();
            b.variable(
                b.host_operation(format_args!("arith.{name} {value} : {kind} to index")),
                range,
            )
        };
        Ok((0..count).map(read).collect())
    }

    /// Like [`read`](Self::read), for a tensor that must have exactly one element.
    pub fn read_one(&self) -> Result<Scalar<'a>> {
        Ok(self.scalar()?.read()?[0])
    }

    /// Checks that the tensor has exactly one element, and reshapes it to rank 0.
    pub fn scalar(&self) -> Result<Self> {
        self.b.require(self.size().eq(1), "an operand must have exactly one element")?;
        Ok(self.reshape(&[]))
    }
}

impl Scalar<'_> {
    pub(super) fn is_on_host(self) -> bool {
        !matches!(self.source, Source::Kernel(_))
    }
}
