//! Tensors.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use trunnion::Result;

use crate::device::Device;
use crate::error::{Error, free, guard};
use crate::pointers::{array, invalid, required, return_object, slice, try_copy};

/// A dense, row-major tensor in a device's memory.
pub struct Tensor(pub(crate) trunnion::Tensor);

/// The type of a tensor's elements. The values are those of iree_hal_element_type_t, whose other
/// types also work. Integer types of the same width are interchangeable, and most models use the
/// signless types.
pub type ElementType = u32;

/// A boolean, stored in one byte as 0 or 1.
pub const TRUNNION_BOOL: ElementType = 0x1300_0008;
/// A signless 8-bit integer.
pub const TRUNNION_I8: ElementType = 0x1000_0008;
/// A signless 16-bit integer.
pub const TRUNNION_I16: ElementType = 0x1000_0010;
/// A signless 32-bit integer.
pub const TRUNNION_I32: ElementType = 0x1000_0020;
/// A signless 64-bit integer.
pub const TRUNNION_I64: ElementType = 0x1000_0040;
/// A signed 8-bit integer.
pub const TRUNNION_SI8: ElementType = 0x1100_0008;
/// A signed 16-bit integer.
pub const TRUNNION_SI16: ElementType = 0x1100_0010;
/// A signed 32-bit integer.
pub const TRUNNION_SI32: ElementType = 0x1100_0020;
/// A signed 64-bit integer.
pub const TRUNNION_SI64: ElementType = 0x1100_0040;
/// An unsigned 8-bit integer.
pub const TRUNNION_UI8: ElementType = 0x1200_0008;
/// An unsigned 16-bit integer.
pub const TRUNNION_UI16: ElementType = 0x1200_0010;
/// An unsigned 32-bit integer.
pub const TRUNNION_UI32: ElementType = 0x1200_0020;
/// An unsigned 64-bit integer.
pub const TRUNNION_UI64: ElementType = 0x1200_0040;
/// An IEEE 754 float of 16 bits.
pub const TRUNNION_F16: ElementType = 0x2100_0010;
/// An IEEE 754 float of 32 bits.
pub const TRUNNION_F32: ElementType = 0x2100_0020;
/// An IEEE 754 float of 64 bits.
pub const TRUNNION_F64: ElementType = 0x2100_0040;
/// A bfloat16.
pub const TRUNNION_BF16: ElementType = 0x2200_0010;
/// Two floats, the real part first.
pub const TRUNNION_COMPLEX64: ElementType = 0x2300_0040;
/// Two doubles, the real part first.
pub const TRUNNION_COMPLEX128: ElementType = 0x2300_0080;

/// Describes a tensor's type and shape.
#[repr(C)]
pub struct TensorInfo {
    /// The type of each element.
    pub element_type: ElementType,
    /// The dimensions, outermost first. Valid until the tensor is freed.
    pub shape: *const usize,
    /// The number of dimensions.
    pub rank: usize,
    /// The total size of the elements in bytes.
    pub size: usize,
}

/// Creates a tensor on a device from a copy of `data`. `size` is in bytes, and must match the shape
/// and the element type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_new(
    device: Option<&Device>,
    element_type: ElementType,
    shape: *const usize,
    rank: usize,
    data: *const c_void,
    size: usize,
    tensor: Option<&mut MaybeUninit<Option<Box<Tensor>>>>,
) -> Option<Box<Error>> {
    return_object(tensor, "tensor", || {
        let device = &required(device, "device")?.inner;
        let element_type = checked_element_type(element_type)?;
        // SAFETY: the caller guarantees that `shape` is null or has `rank` entries.
        let shape = unsafe { slice(shape, rank, "shape") }?;
        // SAFETY: the caller guarantees that `data` is null or has `size` bytes.
        let data = unsafe { slice(data.cast(), size, "data") }?;
        trunnion::Tensor::from_bytes(device, element_type, shape, data).map(Tensor)
    })
}

fn checked_element_type(raw: ElementType) -> Result<trunnion::ElementType> {
    let element_type = trunnion::ElementType::from_raw(raw);
    // Only a valid type has a name that parses back to the same type.
    if element_type.to_string().parse() == Ok(element_type) {
        Ok(element_type)
    } else {
        Err(invalid(format_args!(
            "{raw:#x} is not an element type; use a constant such as TRUNNION_F32"
        )))
    }
}

/// Creates a tensor on a device from the contents of a .npy file, or of a .npz file with one array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_from_npy(
    device: Option<&Device>,
    data: *const c_void,
    size: usize,
    tensor: Option<&mut MaybeUninit<Option<Box<Tensor>>>>,
) -> Option<Box<Error>> {
    return_object(tensor, "tensor", || {
        let device = &required(device, "device")?.inner;
        // SAFETY: the caller guarantees that `data` is null or has `size` bytes.
        let file = try_copy(unsafe { slice(data.cast(), size, "data") }?)?;
        trunnion::Tensor::from_npy(device, file).map(Tensor)
    })
}

/// Gets a tensor's element type, shape and size.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_tensor_get_info(
    tensor: Option<&Tensor>,
    info: Option<&mut MaybeUninit<TensorInfo>>,
) -> Option<Box<Error>> {
    guard(|| {
        let tensor = required(tensor, "tensor")?;
        required(info, "info")?.write(TensorInfo {
            element_type: tensor.0.element_type().to_raw(),
            shape: tensor.0.shape().as_ptr(),
            rank: tensor.0.shape().len(),
            size: tensor.size()?,
        });
        Ok(())
    })
}

/// Copies all of a tensor's elements to `data`. `size` must equal the tensor's size in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_read(
    tensor: Option<&Tensor>,
    data: *mut c_void,
    size: usize,
) -> Option<Box<Error>> {
    guard(|| {
        let buffer = required(tensor, "tensor")?.checked_buffer(size)?;
        let mut data = array(data.cast::<u8>(), size, "data")?;
        // SAFETY: the caller guarantees that `data` is writable for `size` bytes. The bytes may be
        // uninitialised, so they are zeroed before the reference is made.
        let data = unsafe {
            data.cast::<u8>().write_bytes(0, size);
            data.as_mut()
        };
        buffer.read(0, data)
    })
}

/// Overwrites all of a tensor's elements. `size` must equal the tensor's size in bytes. Reusing
/// input tensors this way makes calls cheapest, because the inputs keep their addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_write(
    tensor: Option<&Tensor>,
    data: *const c_void,
    size: usize,
) -> Option<Box<Error>> {
    guard(|| {
        let buffer = required(tensor, "tensor")?.checked_buffer(size)?;
        // SAFETY: the caller guarantees that `data` is null or has `size` bytes.
        buffer.write(0, unsafe { slice(data.cast(), size, "data") }?)
    })
}

/// Frees a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_tensor_free(tensor: Option<Box<Tensor>>) {
    free(tensor);
}

impl Tensor {
    /// Returns the size of the elements in bytes. An output's buffer may be longer.
    fn size(&self) -> Result<usize> {
        let size = self.0.element_type().byte_len(self.0.shape());
        size.ok_or_else(|| {
            invalid(format_args!("cannot compute the size in bytes of {:?}", self.0))
        })
    }

    /// Returns the tensor's buffer, after checking that the caller's `size` is the tensor's size.
    fn checked_buffer(&self, size: usize) -> Result<&trunnion::Buffer> {
        let actual = self.size()?;
        if actual != size {
            return Err(invalid(format_args!(
                "the tensor has {actual} bytes, but `size` is {size}"
            )));
        }
        Ok(self.0.buffer())
    }
}
