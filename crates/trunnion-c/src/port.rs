//! The names and types of a function's inputs and outputs.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use trunnion::ValueType;

use crate::error::{Error, guard};
use crate::function::Function;
use crate::pointers::{c_string, invalid, required, text};
use crate::tensor::ElementType;

/// Describes an input or an output. Its pointers are valid until the function is freed.
#[repr(C)]
pub struct PortInfo {
    /// The name in the source model, or null if the module records none.
    pub name: *const c_char,
    /// The type of each element, or 0 if the module records none.
    pub element_type: ElementType,
    /// The number of dimensions, or -1 if the module records no shape.
    pub rank: i64,
    /// The dimensions, outermost first. A dynamic dimension is -1.
    pub shape: *const i64,
    /// The name of each dynamic dimension, such as "batch". Null for any other dimension.
    pub dimension_names: *const *const c_char,
}

/// Owns the memory that a `PortInfo` points to.
pub(crate) struct Port {
    name: Option<CString>,
    element_type: ElementType,
    shape: Option<Vec<i64>>,
    name_pointers: Vec<*const c_char>,
    _dimension_names: Vec<Option<CString>>,
}

fn pointer_to(text: &Option<CString>) -> *const c_char {
    text.as_ref().map_or(ptr::null(), |text| text.as_ptr())
}

impl Port {
    pub(crate) fn all<'a>(
        types: &[ValueType],
        name_of: impl Fn(usize) -> Option<&'a str>,
    ) -> Vec<Self> {
        let port = |(index, port): (usize, &ValueType)| {
            let size = |size: &Option<usize>| size.map_or(-1, |size| size as i64);
            let axes = 0..port.shape().map_or(0, <[_]>::len);
            let names: Vec<_> = axes.map(|axis| port.dimension_name(axis).map(c_string)).collect();
            Self {
                name: name_of(index).map(c_string),
                element_type: port.element_type().map_or(0, trunnion::ElementType::to_raw),
                shape: port.shape().map(|shape| shape.iter().map(size).collect()),
                name_pointers: names.iter().map(pointer_to).collect(),
                _dimension_names: names,
            }
        };
        types.iter().enumerate().map(port).collect()
    }
}

fn describe(
    ports: &[Port],
    index: usize,
    info: Option<&mut MaybeUninit<PortInfo>>,
) -> trunnion::Result<()> {
    let port = ports.get(index).ok_or_else(|| {
        invalid(format_args!("`index` is {index}, but must be less than {}", ports.len()))
    })?;
    required(info, "info")?.write(PortInfo {
        name: pointer_to(&port.name),
        element_type: port.element_type,
        rank: port.shape.as_ref().map_or(-1, |shape| shape.len() as i64),
        shape: port.shape.as_ref().map_or(ptr::null(), Vec::as_ptr),
        dimension_names: port.name_pointers.as_ptr(),
    });
    Ok(())
}

/// Gets the name, the type and the shape of a function's input.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_function_get_input(
    function: Option<&Function>,
    index: usize,
    info: Option<&mut MaybeUninit<PortInfo>>,
) -> Option<Box<Error>> {
    guard(|| describe(&required(function, "function")?.inputs, index, info))
}

/// Gets the name, the type and the shape of a function's output.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_function_get_output(
    function: Option<&Function>,
    index: usize,
    info: Option<&mut MaybeUninit<PortInfo>>,
) -> Option<Box<Error>> {
    guard(|| describe(&required(function, "function")?.outputs, index, info))
}

/// Finds an input by name, and gets its position in the `inputs` of a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_function_find_input(
    function: Option<&Function>,
    name: *const c_char,
    index: Option<&mut MaybeUninit<usize>>,
) -> Option<Box<Error>> {
    guard(|| {
        // SAFETY: the caller guarantees that `name` is null or a C string.
        let name = required(unsafe { text(name, "name") }?, "name")?;
        let found = required(function, "function")?.inner.signature().input_index(name)?;
        required(index, "index")?.write(found);
        Ok(())
    })
}
