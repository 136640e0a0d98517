//! Tensors on a device.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::{Array, TensorType, npy};
use trunnion_hal::{ensure, error};
use trunnion_vm as vm;

use crate::imports::{HalBuffer, View};
use crate::isolation::{Intake, Memory, Operand};
use crate::{
    BINDING_ALIGNMENT, Buffer, Device, Element, ElementType, Error, ErrorKind, MemoryKind, Result,
    ValueType,
};

/// A dense, row-major tensor in a device's memory. Clones share its bytes.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) view: Arc<View>,
    pub(crate) is_donated: bool,
}

impl Tensor {
    /// Copies `elements` to a device. There must be as many as the shape holds.
    pub fn from_slice<T: Element>(
        device: &Device,
        shape: &[usize],
        elements: &[T],
    ) -> Result<Self> {
        Self::from_bytes(device, T::TYPE, shape, bytemuck::cast_slice(elements))
    }

    /// Copies little-endian elements of any type to a device. Those narrower than a byte are packed
    /// from the lowest bit up.
    pub fn from_bytes(
        device: &Device,
        element_type: ElementType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<Self> {
        check_len(TensorType { element_type, shape }, bytes.len())?;
        Self::from_buffer(device.upload(bytes)?, element_type, shape)
    }

    /// Sees a buffer as a tensor, with no copy. The buffer must be exactly as long as the tensor, and
    /// start at a multiple of [`BINDING_ALIGNMENT`].
    pub fn from_buffer(buffer: Buffer, element_type: ElementType, shape: &[usize]) -> Result<Self> {
        check_len(TensorType { element_type, shape }, buffer.len())?;
        ensure!(
            is_bindable(&buffer),
            InvalidArgument,
            "a tensor's buffer must start at a multiple of {BINDING_ALIGNMENT} bytes"
        );
        Ok(Self::new(Arc::new(View::dense(buffer, element_type, shape))))
    }

    /// Copies the one array in the contents of a `.npy` or `.npz` file to a device.
    pub fn from_npy(device: &Device, file: impl Into<Bytes>) -> Result<Self> {
        let mut arrays = npy::Reader::new(file.into())?;
        let array = arrays.next().ok_or_else(|| error!(InvalidData, "the file has no array"))??;
        ensure!(arrays.next().is_none(), InvalidData, "the file has more than one array");
        Self::from_bytes(device, array.element_type(), array.shape(), array.data())
    }

    /// The type of each element.
    pub fn element_type(&self) -> ElementType {
        self.view.element_type
    }

    /// The dimensions, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    /// Its memory, which can be written to give the tensor new values.
    pub fn buffer(&self) -> &Buffer {
        self.view.buffer.for_reading()
    }

    /// Reads the elements, waiting for the work that writes them. An integer may be read as any
    /// other of its width, and a boolean as a byte.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            self.element_type().is_compatible_with(T::TYPE),
            InvalidArgument,
            "a {} tensor cannot be read as {}",
            self.view.tensor_type(),
            T::TYPE
        );
        self.view.read()
    }

    /// Reads the elements' bytes, waiting for the work that writes them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.view.read()
    }

    /// Reads the tensor as the contents of a `.npy` file.
    pub fn to_npy(&self) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        npy::write(&self.view.to_array()?, &mut file)
            .map_err(|cause| Error::from_source(ErrorKind::Unsupported, cause))?;
        Ok(file)
    }

    /// Copies the tensor to a device, which may be its own. The bytes pass through the host only if
    /// `device` cannot read the memory of the tensor's device.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        let copy = device.allocate(MemoryKind::Device, self.buffer().len())?;
        self.buffer().copy_to(&copy)?;
        Ok(self.with_buffer(copy))
    }

    /// Lets the calls that get this handle, or a clone of it, overwrite or keep its memory. A
    /// function that updates the tensor, such as a cache, then does so without a copy.
    ///
    /// After such a call, the values that any handle to this memory shows are unspecified. Use the
    /// call's results instead.
    ///
    /// ```no_run
    /// # fn step(step: &trunnion::Function, token: trunnion::Tensor, mut cache: trunnion::Tensor)
    /// # -> trunnion::Result<()> {
    /// cache = step.call(&[token, cache.donate()])?.remove(1);
    /// # Ok(()) }
    /// ```
    #[must_use = "only the returned handle is donated"]
    pub fn donate(self) -> Self {
        Self { is_donated: true, ..self }
    }

    fn new(view: Arc<View>) -> Self {
        Self { view, is_donated: false }
    }

    pub(crate) fn with_buffer(&self, buffer: Buffer) -> Self {
        Self::new(self.view.with_buffer(HalBuffer::new(buffer)))
    }

    /// Checks a view that a module returned for an output of the type `declared`.
    #[inline]
    pub(crate) fn from_result(view: Arc<View>, declared: Option<&ValueType>) -> Result<Self> {
        let buffer = view.buffer.for_reading();
        // Elements without a width take no bytes that could be read.
        let has_width = view.element_type.bit_width() != 0;
        let len = if has_width { view.tensor_type().byte_len()? } else { buffer.len() };
        ensure!(
            len <= buffer.len(),
            InvalidData,
            "the module returned a {} tensor, which takes {len} bytes, in a buffer of {} bytes; a \
             compiler flag such as --iree-input-demote-f64-to-f32 may have narrowed its elements",
            view.tensor_type(),
            buffer.len()
        );
        let label = declared.and_then(|declared| declared.unsigned_label(view.element_type));
        // A copy-on-write buffer would keep the caller's original alive.
        if len == buffer.len() && label.is_none() && !view.buffer.is_copy_on_write() {
            return Ok(Self::new(view));
        }
        let element_type = label.unwrap_or(view.element_type);
        let exact = View::dense(buffer.slice(0, len)?, element_type, &view.shape);
        Ok(Self::new(Arc::new(View { encoding: view.encoding, ..exact })))
    }
}

impl Operand for Tensor {
    #[inline]
    fn visit(&self, visitor: &mut impl FnMut(Memory<'_>)) {
        visitor(Memory::Tensor(self));
    }

    #[inline]
    fn visit_tensors(&mut self, visitor: &mut impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        visitor(self)
    }

    #[inline]
    fn to_vm(&self, intake: &mut Intake<'_>) -> Result<vm::Value> {
        intake.tensor(self)
    }

    #[inline]
    fn from_vm(value: vm::Value, declared: &ValueType) -> Result<Self> {
        let found = value.type_name();
        let view = match value {
            vm::Value::Ref(Some(object)) => object.downcast().ok(),
            _ => None,
        };
        let view = view.ok_or_else(|| {
            error!(InvalidArgument, "it is {found}, not a tensor; use `call_values`")
        })?;
        Self::from_result(view, Some(declared))
    }
}

impl View {
    fn read<T: Element>(&self) -> Result<Vec<T>> {
        let len = self.tensor_type().byte_len()?;
        let count = len.div_ceil(size_of::<T>());
        let mut elements = bytemuck::try_zeroed_vec(count)
            .map_err(|()| error!(OutOfMemory, "the host cannot allocate {len} bytes"))?;
        self.buffer.for_reading().read(0, &mut bytemuck::cast_slice_mut(&mut elements)[..len])?;
        Ok(elements)
    }

    pub(crate) fn to_array(&self) -> Result<Array> {
        Ok(Array::new(self.element_type, &self.shape[..], self.read::<u8>()?)?)
    }
}

pub(crate) fn is_bindable(buffer: &Buffer) -> bool {
    buffer.is_empty() || buffer.is_aligned_to(BINDING_ALIGNMENT)
}

fn check_len(tensor_type: TensorType<'_>, given: usize) -> Result<()> {
    let needed =
        tensor_type.byte_len().map_err(|e| Error::from_source(ErrorKind::InvalidArgument, e))?;
    ensure!(
        given == needed,
        InvalidArgument,
        "a {tensor_type} tensor takes {needed} bytes, but {given} were given"
    );
    Ok(())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensor_type = self.view.tensor_type();
        f.debug_tuple("Tensor").field(&format_args!("{tensor_type}")).field(self.buffer()).finish()
    }
}
