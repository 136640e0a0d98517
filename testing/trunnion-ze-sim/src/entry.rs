//! The tables through which the loader calls the driver.

use std::any::type_name;
use std::ffi::c_void;

use trunnion_sys::level_zero::*;

use crate::argument::Argument;
use crate::calls;
use crate::state::{Driver, Result};
use crate::violation::PLACE;
use crate::{chip, hooks, layers};

/// What a driver of API 1.3 lacks.
const NEWER: [&str; 6] = [
    "zeInitDrivers",
    "zeDriverGetDefaultContext",
    "zeCommandListHostSynchronize",
    "zeCommandListImmediateAppendCommandListsExp",
    "zeCommandListGetNextCommandIdExp",
    "zeCommandListUpdateMutableCommandsExp",
];

/// A function in [`calls`], which can be given its signature in C.
pub trait Call<Arguments> {
    type InC;

    fn in_c(self) -> Self::InC;
}

macro_rules! arity {
    ($($value:ident $type:ident)*) => {
        impl<F, $($type: Argument),*> Call<($($type,)*)> for F
        where
            F: Fn(&mut Driver, $($type),*) -> Result + Copy,
        {
            type InC = unsafe extern "C" fn($($type::Raw),*) -> ze_result_t;

            fn in_c(self) -> Self::InC {
                unsafe extern "C" fn entry<F, $($type: Argument),*>(
                    $($value: $type::Raw),*
                ) -> ze_result_t
                where
                    F: Fn(&mut Driver, $($type),*) -> Result + Copy,
                {
                    const { assert!(size_of::<F>() == 0) };
                    // SAFETY: `in_c` was given a value of this type, which is `Copy` and empty.
                    let function: F = unsafe { std::mem::zeroed() };
                    // SAFETY: the caller vouches for its pointers.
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

fn enter(name: &'static str, call: impl FnOnce(&mut Driver) -> Result) -> ze_result_t {
    if layers::is_pretending() {
        return ZE_RESULT_SUCCESS;
    }
    PLACE.set(name);
    let result = layers::below(|| hooks::counted(&mut Driver::lock(), name, call));
    result.err().unwrap_or(ZE_RESULT_SUCCESS)
}

/// It alone returns something other than a result.
impl Call<()> for calls::DefaultContext {
    type InC = unsafe extern "C" fn(ze_driver_handle_t) -> ze_context_handle_t;

    fn in_c(self) -> Self::InC {
        calls::default_context
    }
}

/// Exports each table's getter, given the place of each function in it.
macro_rules! tables {
    ($($getter:ident { $($place:literal $function:ident)* })*) => {
        use trunnion_sys::level_zero::{Api, ze_api_version_t, ze_result_t};

        use $crate::calls::*;
        use $crate::entry::Call;

        pub const FUNCTIONS: &[&str] = &[$($(stringify!($function),)*)*];

        /// By way of the product's table, the compiler checks each signature against the header's.
        fn api() -> Api {
            Api { $($($function: $function.in_c(),)*)* }
        }

        $(
            /// # Safety
            ///
            /// `table` has the layout that the loader's header gives it.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $getter(
                _: ze_api_version_t,
                table: *mut *const std::ffi::c_void,
            ) -> ze_result_t {
                let functions = [$(($place, stringify!($function), api().$function as _)),*];
                // SAFETY: the places are the header's.
                unsafe { $crate::entry::publish(table, &functions) }
            }
        )*
    };
}
pub(crate) use tables;

/// # Safety
///
/// `table` has each of the places.
pub unsafe fn publish(
    table: *mut *const c_void,
    functions: &[(usize, &str, *const c_void)],
) -> ze_result_t {
    for &(place, name, function) in functions {
        if chip::is_current() || !NEWER.contains(&name) {
            // SAFETY: the caller vouches for the place.
            unsafe { table.add(place).write(function) };
        }
    }
    ZE_RESULT_SUCCESS
}
