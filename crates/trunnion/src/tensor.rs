//! Tensors on a device.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::{Array, TensorType, npy};
use trunnion_hal::{ensure, error};
use trunnion_vm as vm;

use crate::imports::{HalBuffer, View};
use crate::intake::Intake;
use crate::{BINDING_ALIGNMENT, Buffer, Device, Element, ElementType, Error, ErrorKind, Result};

/// A dense, row-major tensor in a device's memory. Clones share its bytes.
#[derive(Clone)]
pub struct Tensor(pub(crate) Arc<View>);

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
        Ok(Self(Arc::new(View::dense(buffer, element_type, shape))))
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
        self.0.element_type
    }

    /// The dimensions, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its memory, which can be written to give the tensor new values.
    pub fn buffer(&self) -> &Buffer {
        &self.0.buffer.0
    }

    /// Reads the elements, waiting for the work that writes them. An integer may be read as any
    /// other of its width, and a boolean as a byte.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            self.element_type().is_compatible_with(T::TYPE),
            InvalidArgument,
            "a {} tensor cannot be read as {}",
            self.0.tensor_type(),
            T::TYPE
        );
        self.0.read()
    }

    /// Reads the elements' bytes, waiting for the work that writes them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.read()
    }

    /// Reads the tensor as the contents of a `.npy` file.
    pub fn to_npy(&self) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        npy::write(&self.0.to_array()?, &mut file)
            .map_err(|cause| Error::new(ErrorKind::Unsupported, cause))?;
        Ok(file)
    }

    /// A copy on a device, which may be its own.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        Ok(self.with_buffer(device.upload(&self.buffer().to_vec()?)?))
    }

    fn with_buffer(&self, buffer: Buffer) -> Self {
        let buffer = Arc::new(HalBuffer(buffer));
        Self(Arc::new(View { buffer, shape: self.0.shape.clone(), ..*self.0 }))
    }

    pub(crate) fn to_vm(&self, intake: &mut Intake<'_>) -> Result<vm::Value> {
        // An output can be a part of a larger buffer, at any offset.
        let copy = intake.stand_in(self.buffer(), !is_bindable(self.buffer()))?;
        Ok(copy.map_or_else(|| self.clone(), |copy| self.with_buffer(copy)).0.into())
    }
}

impl View {
    fn read<T: Element>(&self) -> Result<Vec<T>> {
        let len = self.tensor_type().byte_len()?;
        let count = len.div_ceil(size_of::<T>());
        let mut elements = bytemuck::try_zeroed_vec(count)
            .map_err(|()| error!(OutOfMemory, "the host cannot allocate {len} bytes"))?;
        self.buffer.0.read(0, &mut bytemuck::cast_slice_mut(&mut elements)[..len])?;
        Ok(elements)
    }

    pub(crate) fn to_array(&self) -> Result<Array> {
        Ok(Array::new(self.element_type, &self.shape[..], self.read::<u8>()?)?)
    }
}

fn is_bindable(buffer: &Buffer) -> bool {
    buffer.is_empty() || buffer.is_aligned_to(BINDING_ALIGNMENT)
}

fn check_len(tensor_type: TensorType<'_>, given: usize) -> Result<()> {
    let needed = tensor_type.byte_len().map_err(|e| Error::new(ErrorKind::InvalidArgument, e))?;
    ensure!(
        given == needed,
        InvalidArgument,
        "a {tensor_type} tensor takes {needed} bytes, but {given} were given"
    );
    Ok(())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensor_type = self.0.tensor_type();
        f.debug_tuple("Tensor").field(&format_args!("{tensor_type}")).field(self.buffer()).finish()
    }
}
