//! The dispatch tables through which the Level Zero loader calls the driver.

use std::any::type_name;
use std::ffi::c_void;

use trunnion_sys::level_zero::*;

use crate::argument::Argument;
use crate::calls;
use crate::state::{Driver, Result};
use crate::violation::CURRENT_OPERATION;
use crate::{gpu, hooks, layers};

/// The functions that a driver of API version 1.3 lacks.
const NEWER_FUNCTIONS: [&str; 6] = [
    "zeInitDrivers",
    "zeDriverGetDefaultContext",
    "zeCommandListHostSynchronize",
    "zeCommandListImmediateAppendCommandListsExp",
    "zeCommandListGetNextCommandIdExp",
    "zeCommandListUpdateMutableCommandsExp",
];

/// A function in [`calls`] that can be wrapped as an `extern "C"` entry point.
pub trait Call<Arguments> {
    type EntryPoint;

    fn entry_point(self) -> Self::EntryPoint;
}

macro_rules! arity {
    ($($value:ident $type:ident)*) => {
        impl<F, $($type: Argument),*> Call<($($type,)*)> for F
        where
            F: Fn(&mut Driver, $($type),*) -> Result + Copy,
        {
            type EntryPoint = unsafe extern "C" fn($($type::Raw),*) -> ze_result_t;

            fn entry_point(self) -> Self::EntryPoint {
                unsafe extern "C" fn entry<F, $($type: Argument),*>(
                    $($value: $type::Raw),*
                ) -> ze_result_t
                where
                    F: Fn(&mut Driver, $($type),*) -> Result + Copy,
                {
                    const { assert!(size_of::<F>() == 0) };
                    // SAFETY: `F` is zero-sized and `Copy`, and `entry_point` received a value of
                    // `F`, so creating another value is equivalent to copying the received value.
                    let function: F = unsafe { std::mem::zeroed() };
                    // SAFETY: the application guarantees that its pointers are null or valid.
                    $(let $value = unsafe { $type::new($value) };)*
                    let name = type_name::<F>().rsplit(':').next().unwrap_or_default();
                    enter(name, |driver| function(driver, $($value),*))
                }
                entry::<F, $($type),*>
            }
        }
    };
}
arity!(a A);
arity!(a A b B);
arity!(a A b B c C);
arity!(a A b B c C d D);
arity!(a A b B c C d D e E);
arity!(a A b B c C d D e E g G);
arity!(a A b B c C d D e E g G h H);
arity!(a A b B c C d D e E g G h H i I);

/// Runs a driver function under the state lock, with call counting and fault injection.
fn enter(name: &'static str, call: impl FnOnce(&mut Driver) -> Result) -> ze_result_t {
    if layers::is_injecting() {
        return ZE_RESULT_SUCCESS;
    }
    CURRENT_OPERATION.set(name);
    let result = layers::with_layer_unlocked(|| hooks::counted(&mut Driver::lock(), name, call));
    result.err().unwrap_or(ZE_RESULT_SUCCESS)
}

/// `zeDriverGetDefaultContext` is the only function that does not return a `ze_result_t`.
impl Call<()> for calls::DefaultContext {
    type EntryPoint = unsafe extern "C" fn(ze_driver_handle_t) -> ze_context_handle_t;

    fn entry_point(self) -> Self::EntryPoint {
        calls::default_context
    }
}

/// Exports the getter of each dispatch table, given the index of each function in the table.
macro_rules! tables {
    ($($getter:ident { $($index:literal $function:ident)* })*) => {
        use trunnion_sys::level_zero::{Api, ze_api_version_t, ze_result_t};

        use $crate::calls::*;
        use $crate::entry::Call;

        pub const FUNCTIONS: &[&str] = &[$($(stringify!($function),)*)*];

        /// Building trunnion's own `Api` table makes the compiler check each function's signature
        /// against the bindings generated from the header.
        fn api() -> Api {
            Api { $($($function: $function.entry_point(),)*)* }
        }

        $(
            /// # Safety
            ///
            /// `table` must point to a writable table with the layout in the loader's header.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $getter(
                _: ze_api_version_t,
                table: *mut *const std::ffi::c_void,
            ) -> ze_result_t {
                let functions = [$(($index, stringify!($function), api().$function as _)),*];
                // SAFETY: the indices were generated from the loader's header, so they are within
                // the table.
                unsafe { $crate::entry::publish(table, &functions) }
            }
        )*
    };
}
pub(crate) use tables;

/// Writes each function that the simulated driver version supports into a dispatch table.
///
/// # Safety
///
/// `table` must be valid for writes at every index in `functions`.
pub unsafe fn publish(
    table: *mut *const c_void,
    functions: &[(usize, &str, *const c_void)],
) -> ze_result_t {
    for &(index, name, function) in functions {
        if gpu::is_current() || !NEWER_FUNCTIONS.contains(&name) {
            // SAFETY: the caller guarantees that `table` is valid for writes at `index`.
            unsafe { table.add(index).write(function) };
        }
    }
    ZE_RESULT_SUCCESS
}
