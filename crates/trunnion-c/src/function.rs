//! Calling a model.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use crate::error::{Error, free, guard};
use crate::model::Model;
use crate::pointers::{array, c_string, give, invalid, required, slice, text};
use crate::tensor::Tensor;

/// An entry point of a model. Calls to one model take turns.
pub struct Function {
    inner: trunnion::Function,
    signature: CString,
}

/// What a function takes and gives.
#[repr(C)]
pub struct FunctionInfo {
    /// Its name and types, such as "main(1x64xf32) -> 1x10xf32". It lasts as long as the function.
    pub signature: *const c_char,
    /// How many inputs it takes.
    pub input_count: usize,
    /// How many outputs it gives.
    pub output_count: usize,
}

/// Finds the entry point with this name, or the only one if `name` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_model_function(
    model: Option<&Model>,
    name: *const c_char,
    function: Option<&mut MaybeUninit<Option<Box<Function>>>>,
) -> Option<Box<Error>> {
    give(function, "function", || {
        let Model(model) = required(model, "model")?;
        // SAFETY: the caller vouches for the pointer.
        let name = unsafe { text(name, "name") }?;
        let inner = name.map_or_else(|| model.only_function(), |name| model.function(name))?;
        Ok(Function { signature: c_string(inner.signature()), inner })
    })
}

/// Tells what a function takes and gives.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_function_get_info(
    function: Option<&Function>,
    info: Option<&mut MaybeUninit<FunctionInfo>>,
) -> Option<Box<Error>> {
    guard(|| {
        let Function { inner, signature } = required(function, "function")?;
        required(info, "info")?.write(FunctionInfo {
            signature: signature.as_ptr(),
            input_count: inner.signature().inputs().len(),
            output_count: inner.signature().outputs().len(),
        });
        Ok(())
    })
}

/// Runs a function from tensors to tensors, and waits for its work. It fills `outputs`, which may be
/// the array of inputs, with new tensors on the model's device.
///
/// It changes no input, unless the program declares that it writes one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_function_call(
    function: Option<&Function>,
    inputs: *const *mut Tensor,
    input_count: usize,
    outputs: *mut *mut Tensor,
    output_count: usize,
) -> Option<Box<Error>> {
    // SAFETY: the caller vouches for the pointers, and null donates nothing.
    unsafe {
        trunnion_function_call_donating(
            function,
            inputs,
            ptr::null(),
            input_count,
            outputs,
            output_count,
        )
    }
}

/// As `trunnion_function_call`, but the call may overwrite or keep the memory of each input whose
/// entry in `donated` is true. A function that updates a cache then does so without a copy.
///
/// `donated` has `input_count` entries, or is null. A donated tensor's values are unspecified
/// afterwards, and the tensor must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trunnion_function_call_donating(
    function: Option<&Function>,
    inputs: *const *mut Tensor,
    donated: *const bool,
    input_count: usize,
    outputs: *mut *mut Tensor,
    output_count: usize,
) -> Option<Box<Error>> {
    guard(|| {
        // SAFETY: the caller vouches for the pointers.
        let inputs = unsafe { clones(inputs, donated, input_count) };
        let places = outputs.cast::<MaybeUninit<Option<Box<Tensor>>>>();
        // SAFETY: the same, and the inputs' array is no longer borrowed.
        let places = unsafe { array(places, output_count, "outputs")?.as_mut() };
        places.fill_with(|| MaybeUninit::new(None));

        let function = &required(function, "function")?.inner;
        let (signature, count) = (function.signature(), function.signature().outputs().len());
        if count != output_count {
            return Err(invalid(format_args!(
                "{signature} gives {count} outputs, but `output_count` is {output_count}"
            )));
        }
        for (place, output) in places.iter_mut().zip(function.call(&inputs?)?) {
            place.write(Some(Box::new(Tensor(output))));
        }
        Ok(())
    })
}

/// # Safety
///
/// Each array is null or has `len` items, and each pointer in `inputs` is null or valid.
unsafe fn clones(
    inputs: *const *mut Tensor,
    donated: *const bool,
    len: usize,
) -> trunnion::Result<Vec<trunnion::Tensor>> {
    // SAFETY: the caller guarantees that `inputs` is null or has `len` valid or null pointers.
    let inputs = unsafe { slice(inputs.cast::<Option<&Tensor>>(), len, "inputs") }?;
    let donated_len = if donated.is_null() { 0 } else { len };
    // SAFETY: the caller guarantees `len` entries. They are read as bytes, so any value is valid.
    let donated = unsafe { slice(donated.cast::<u8>(), donated_len, "donated") }?;
    let clone = |(index, &input): (usize, &Option<&Tensor>)| {
        let tensor = required(input, format_args!("inputs[{index}]"))?.0.clone();
        Ok(if donated.get(index).is_some_and(|&flag| flag != 0) { tensor.donate() } else { tensor })
    };
    inputs.iter().enumerate().map(clone).collect()
}

/// Frees a function.
#[unsafe(no_mangle)]
pub extern "C" fn trunnion_function_free(function: Option<Box<Function>>) {
    free(function);
}
