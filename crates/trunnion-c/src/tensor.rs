//! Tensors.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use trunnion::Result;

use crate::device::Device;
use crate::error::{Error, free, guard};
use crate::pointers::{array, copy, give, invalid, required, slice};

/// A dense, row-major tensor in a device's memory.
pub struct Tensor(pub(crate) trunnion::Tensor);

/// The type of a tensor's elements. The numbers are those of iree_hal_element_type_t, whose other
/// types work too. Integers of one width stand for each other, and most models use signless ones.
pub type ElementType = u32;

/// A truth value, held in one byte as 0 or 1.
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

/// What a tensor is.
#[repr(C)]
pub struct TensorInfo {
    /// The type of each element.
    pub element_type: ElementType,
    /// The dimensions, outermost first. They last as long as the tensor.
    pub shape: *const usize,
    /// How many dimensions there are.
    pub rank: usize,
    /// How many bytes the elements take.
    pub size: usize,
}

/// Copies elements to a device. `size` counts their bytes, and must be what the shape holds.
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
    give(tensor, "tensor", || {
        let (device, element_type) = (&required(device, "device")?.inner, known(element_type)?);
        // SAFETY: the caller vouches for the pointers.
        let (shape, data) =
            unsafe { (slice(shape, rank, "shape")?, slice(data.cast(), size, "data")?) };
        trunnion::Tensor::from_bytes(device, element_type, shape, data).map(Tensor)
    })
}

fn known(raw: ElementType) -> Result<trunnion::ElementType> {
    let given = trunnion::ElementType::from_raw(raw);
    match given.to_string().parse() == Ok(given) {
        true => Ok(given),
        false => Err(invalid(format_args!("{raw:#x} is no element type, such as TRUNNION_F32"))),
    }
}

/// Copies the one array in the contents of a .npy or .npz file to a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_from_npy(
    device: Option<&Device>,
    data: *const c_void,
    size: usize,
    tensor: Option<&mut MaybeUninit<Option<Box<Tensor>>>>,
) -> Option<Box<Error>> {
    give(tensor, "tensor", || {
        let device = &required(device, "device")?.inner;
        // SAFETY: the caller vouches for the pointer.
        let file = copy(unsafe { slice(data.cast(), size, "data") }?)?;
        trunnion::Tensor::from_npy(device, file).map(Tensor)
    })
}

/// Tells a tensor's type, shape and size.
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

/// Copies all of a tensor's elements to `data`, which has exactly their `size`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_read(
    tensor: Option<&Tensor>,
    data: *mut c_void,
    size: usize,
) -> Option<Box<Error>> {
    guard(|| {
        let buffer = required(tensor, "tensor")?.buffer_of(size)?;
        let mut data = array(data.cast::<u8>(), size, "data")?;
        // SAFETY: the caller vouches for the pointer. The bytes are written before they are lent, as
        // C need not have done.
        let data = unsafe {
            data.cast::<u8>().write_bytes(0, size);
            data.as_mut()
        };
        buffer.read(0, data)
    })
}

/// Gives all of a tensor's elements new values. A call whose inputs have not moved is the cheapest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_tensor_write(
    tensor: Option<&Tensor>,
    data: *const c_void,
    size: usize,
) -> Option<Box<Error>> {
    guard(|| {
        let buffer = required(tensor, "tensor")?.buffer_of(size)?;
        // SAFETY: the caller vouches for the pointer.
        buffer.write(0, unsafe { slice(data.cast(), size, "data") }?)
    })
}

/// Frees a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_tensor_free(tensor: Option<Box<Tensor>>) {
    free(tensor);
}

impl Tensor {
    /// An output's buffer may be longer than this.
    fn size(&self) -> Result<usize> {
        let size = self.0.element_type().byte_len(self.0.shape());
        size.ok_or_else(|| invalid(format_args!("{:?} has no size", self.0)))
    }

    fn buffer_of(&self, size: usize) -> Result<&trunnion::Buffer> {
        match self.size()? {
            own if own == size => Ok(self.0.buffer()),
            own => Err(invalid(format_args!("the tensor has {own} bytes, but `size` is {size}"))),
        }
    }
}
