//! Helpers for calling Level Zero: errors, enumeration, and the ownership of objects.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use trunnion_hal::{Error, ErrorKind, Result};
use trunnion_sys::level_zero::*;

use super::lock;

/// Calls a function of the API table, and turns a failure into an error that names the function.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::level_zero::calls::check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(super) use call;

/// Calls a function whose last argument receives a new handle in a [`NativeContext`], and returns
/// the handle as an [`Owned`].
macro_rules! create {
    ($native:expr, $function:ident($($argument:expr),*), $destroy:ident) => {{
        let mut raw = std::ptr::null_mut();
        $crate::level_zero::calls::call!($native.api, $function($($argument,)* &mut raw))
            .map(|()| $native.own(raw, stringify!($destroy), $native.api.$destroy))
    }};
}
pub(super) use create;

/// Builds a descriptor or properties struct with its `stype` and the given fields. Other fields are
/// zero.
macro_rules! ze_struct {
    ($type:ident, $stype:ident $(, $field:ident: $value:expr)* $(,)?) => {
        $type { stype: $stype, $($field: $value,)* ..Default::default() }
    };
}
pub(super) use ze_struct;

/// The timeout value that waits indefinitely.
pub(super) const NO_TIMEOUT: u64 = u64::MAX;

#[inline]
pub(super) fn check(function: &str, result: ze_result_t) -> Result<()> {
    if result == ZE_RESULT_SUCCESS { Ok(()) } else { Err(failure(function, result)) }
}

/// Returns whether a wait completed before its timeout.
pub(super) fn check_ready(function: &str, result: ze_result_t) -> Result<bool> {
    if result == ZE_RESULT_NOT_READY { Ok(false) } else { check(function, result).map(|()| true) }
}

#[cold]
fn failure(function: &str, result: ze_result_t) -> Error {
    macro_rules! classify {
        ($($kind:ident: $($name:ident)+;)*) => {
            match result {
                $($($name => (ErrorKind::$kind, stringify!($name)),)+)*
                _ => (ErrorKind::Failed, "the result"),
            }
        };
    }
    let (kind, name) = classify! {
        DeviceLost: ZE_RESULT_ERROR_DEVICE_LOST ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET;
        OutOfMemory: ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
        InvalidData: ZE_RESULT_ERROR_MODULE_BUILD_FAILURE ZE_RESULT_ERROR_MODULE_LINK_FAILURE
            ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED ZE_RESULT_ERROR_INVALID_KERNEL_NAME
            ZE_RESULT_ERROR_INVALID_NATIVE_BINARY;
        Unavailable: ZE_RESULT_ERROR_UNINITIALIZED ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE
            ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS ZE_RESULT_ERROR_NOT_AVAILABLE;
        Unsupported: ZE_RESULT_ERROR_UNSUPPORTED_FEATURE ZE_RESULT_ERROR_UNSUPPORTED_VERSION
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
        Failed: ZE_RESULT_ERROR_INVALID_ARGUMENT ZE_RESULT_ERROR_INVALID_NULL_HANDLE
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE ZE_RESULT_ERROR_UNKNOWN ZE_RESULT_NOT_READY
            ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE;
    };
    Error::new(kind, format_args!("{function} failed with {name} ({result:#x})"))
        .with_vendor_status(result)
}

/// Enumerates with Level Zero's two-call pattern: `get` first reports the count, and then fills in
/// items that start as copies of `blank`.
pub(super) fn list<T: Clone, Count: Copy + Default + TryInto<usize>>(
    blank: T,
    get: impl Fn(&mut Count, *mut T) -> Result<()>,
) -> Result<Vec<T>> {
    let mut count = Count::default();
    get(&mut count, null_mut())?;
    let mut items = vec![blank; count.try_into().unwrap_or(0)];
    if !items.is_empty() {
        get(&mut count, items.as_mut_ptr())?;
        items.truncate(count.try_into().unwrap_or(0));
    }
    Ok(items)
}

/// Converts a NUL-terminated character array to a string.
pub(super) fn text(characters: &[c_char]) -> String {
    let bytes: Vec<_> = characters.iter().map(|&c| c as u8).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).trim().into()
}

/// A handle to an object of the Level Zero driver.
pub(super) struct Handle<T>(pub(super) *mut T);

// SAFETY: Level Zero ties no object to a thread. Each call site states which other calls it must
// not overlap.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared reference only exposes the handle, and using the handle is `unsafe`.
unsafe impl<T> Sync for Handle<T> {}

/// The first error from destroying an object. `Drop` cannot return the error, so closing the
/// context reports it.
#[derive(Default)]
pub(super) struct DeferredError(Mutex<Option<Error>>);

impl DeferredError {
    pub(super) fn record(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            lock(&self.0).get_or_insert(error);
        }
    }

    pub(super) fn take(&self) -> Result<()> {
        lock(&self.0).take().map_or(Ok(()), Err)
    }
}

/// A Level Zero context. Every object created in the context holds this value, so the context is
/// destroyed last.
pub(super) struct NativeContext {
    pub(super) api: Api,
    pub(super) context: Handle<_ze_context_handle_t>,
    pub(super) is_owned: bool,
    pub(super) deferred_error: Arc<DeferredError>,
}

type Destroy<T> = unsafe extern "C" fn(*mut T) -> ze_result_t;

impl NativeContext {
    /// Wraps `raw` so that dropping the result calls `destroy`.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy(raw)` once, on any thread.
    pub(super) unsafe fn own<T>(
        self: &Arc<Self>,
        raw: *mut T,
        name: &'static str,
        destroy: Destroy<T>,
    ) -> Owned<T> {
        Owned { handle: Handle(raw), name, destroy, native: self.clone() }
    }
}

impl Drop for NativeContext {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: this value owns the context, and every object that was created in the context
            // has been destroyed.
            self.deferred_error
                .record(unsafe { call!(self.api, zeContextDestroy(self.context.0)) });
        }
    }
}

/// An object that is destroyed when dropped. Destruction does not wait, so no work may be using the
/// object then.
pub(super) struct Owned<T> {
    handle: Handle<T>,
    name: &'static str,
    destroy: Destroy<T>,
    native: Arc<NativeContext>,
}

impl<T> Owned<T> {
    pub(super) fn raw(&self) -> *mut T {
        self.handle.0
    }

    pub(super) fn api(&self) -> &Api {
        &self.native.api
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `own` guaranteed that this call is sound.
        self.native.deferred_error.record(check(self.name, unsafe { (self.destroy)(self.raw()) }));
    }
}
