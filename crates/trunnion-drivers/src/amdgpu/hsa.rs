//! An initialised HSA runtime, with helpers for errors, queries and the ownership of objects.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use trunnion_hal::{Error, ErrorKind, Result, ensure};
use trunnion_sys::hsa::*;

use super::fault;
use super::queue_pool::QueuePool;

/// Calls a function of the API table, and turns a failure into an error that names the function.
macro_rules! call {
    ($hsa:ident.$function:ident($($argument:expr),* $(,)?)) => {
        $crate::amdgpu::hsa::check(
            &$hsa.api,
            stringify!($function),
            ($hsa.api.$function)($($argument),*),
        )
    };
}
pub(super) use call;

/// Reads an attribute with a `get_info` function. The caller must use the attribute's real type.
macro_rules! query {
    ($hsa:ident.$function:ident($($argument:expr),*)) => {
        $crate::amdgpu::hsa::read_attribute(|value| {
            $crate::amdgpu::hsa::call!($hsa.$function($($argument,)* value))
        })
    };
}
pub(super) use query;

/// Collects the items that an `iterate` function visits.
macro_rules! list {
    ($hsa:ident.$function:ident($($argument:expr)?)) => {
        $crate::amdgpu::hsa::collect_items(|visit, items| {
            $crate::amdgpu::hsa::call!($hsa.$function($($argument,)? Some(visit), items))
        })
    };
}
pub(super) use list;

/// One reference to the HSA runtime, which counts calls of `hsa_init`. Every HSA object holds this
/// value, so the runtime shuts down last.
pub(super) struct Hsa {
    pub(super) api: Api,
    pub(super) queues: QueuePool,
}

impl Hsa {
    /// # Safety
    ///
    /// The table's functions must behave as AMD's do.
    pub(super) unsafe fn start(api: Api) -> Result<Arc<Self>> {
        fault::check_process()?;
        // SAFETY: `hsa_init` takes no arguments, and is reference-counted.
        check(&api, "hsa_init", unsafe { (api.hsa_init)() }).map_err(|error| {
            let advice = "is there an AMD GPU, and may this user open /dev/kfd?";
            error.with_message(format_args!("{error}; {advice}")).with_kind(ErrorKind::Unavailable)
        })?;
        let hsa = Self { api, queues: QueuePool::default() };
        hsa.validate()?;
        // SAFETY: the handler is passed no data that could dangle. That matters because it stays
        // registered for as long as any code in the process keeps HSA initialised.
        unsafe {
            call!(hsa.hsa_amd_register_system_event_handler(Some(fault::on_event), ptr::null_mut()))
        }?;
        Ok(Arc::new(hsa))
    }

    fn validate(&self) -> Result<()> {
        // SAFETY: each attribute has the type that it is read as.
        let (version, endianness, model): (u16, u32, u32) = unsafe {
            (
                query!(self.hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR))?,
                query!(self.hsa_system_get_info(HSA_SYSTEM_INFO_ENDIANNESS))?,
                query!(self.hsa_system_get_info(HSA_SYSTEM_INFO_MACHINE_MODEL))?,
            )
        };
        ensure!(
            version == 1,
            Unsupported,
            "HSA has version {version}, and only version 1 is supported"
        );
        ensure!(endianness == HSA_ENDIANNESS_LITTLE, Unsupported, "HSA is not little-endian");
        ensure!(model == HSA_MACHINE_MODEL_LARGE, Unsupported, "HSA's addresses are not 64 bits");
        Ok(())
    }

    /// Wraps `raw` so that dropping the result calls `destroy`.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy(raw)` once, on any thread.
    pub(super) unsafe fn own<T: Copy>(self: &Arc<Self>, raw: T, destroy: Destroy<T>) -> Owned<T> {
        Owned { raw, destroy, _hsa: self.clone() }
    }

    /// Creates a signal. Without `wakes_host` only a GPU waits for the signal, which is then
    /// cheaper and does not count against the limit on interrupt signals.
    pub(super) fn signal(self: &Arc<Self>, value: i64, wakes_host: bool) -> Result<Signal> {
        let mut signal = hsa_signal_t { handle: 0 };
        let attributes = if wakes_host { 0 } else { HSA_AMD_SIGNAL_AMD_GPU_ONLY.into() };
        // SAFETY: the call writes one handle, which `hsa_signal_destroy` takes.
        unsafe {
            call!(self.hsa_amd_signal_create(value, 0, ptr::null(), attributes, &mut signal))?;
            Ok(self.own(signal, self.api.hsa_signal_destroy))
        }
    }
}

impl Drop for Hsa {
    fn drop(&mut self) {
        // After a memory fault, `hsa_queue_destroy` hangs in some releases of ROCm 6, and HSA must
        // not shut down while a queue exists.
        if fault::check_process().is_err() && self.queues.leak() {
            return;
        }
        self.queues.destroy(&self.api);
        // SAFETY: this balances the one `hsa_init` in `start`, and every object that held `self`
        // has been destroyed.
        unsafe { (self.api.hsa_shut_down)() };
    }
}

type Destroy<T> = unsafe extern "C" fn(T) -> hsa_status_t;

/// An HSA object that is destroyed when dropped.
pub(super) struct Owned<T: Copy> {
    raw: T,
    destroy: Destroy<T>,
    _hsa: Arc<Hsa>,
}

pub(super) type Signal = Owned<hsa_signal_t>;

// SAFETY: HSA's objects are not tied to a thread.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: a shared reference only exposes a copy of the handle.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy> Owned<T> {
    pub(super) fn raw(&self) -> T {
        self.raw
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `own` guaranteed that this call is sound. The status is ignored,
        // because the call fails only for an invalid handle.
        unsafe { (self.destroy)(self.raw) };
    }
}

pub(super) fn read_attribute<T: Pod>(write: impl FnOnce(*mut c_void) -> Result<()>) -> Result<T> {
    let mut value = T::zeroed();
    write((&raw mut value).cast())?;
    Ok(value)
}

type Visit<T> = unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t;

pub(super) fn collect_items<T>(
    iterate: impl FnOnce(Visit<T>, *mut c_void) -> Result<()>,
) -> Result<Vec<T>> {
    unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
        // SAFETY: `items` points to the vector below, which nothing else uses during the iteration.
        unsafe { &mut *items.cast::<Vec<T>>() }.push(item);
        HSA_STATUS_SUCCESS
    }
    let mut items = Vec::new();
    iterate(push::<T>, (&raw mut items).cast())?;
    Ok(items)
}

pub(super) fn check(api: &Api, function: &str, status: hsa_status_t) -> Result<()> {
    let kind = match status {
        HSA_STATUS_SUCCESS => return Ok(()),
        // HSA returns `INVALID_ALLOCATION` for a size that exceeds the whole pool.
        HSA_STATUS_ERROR_OUT_OF_RESOURCES | HSA_STATUS_ERROR_INVALID_ALLOCATION => {
            ErrorKind::OutOfMemory
        }
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT
        | HSA_STATUS_ERROR_INVALID_SYMBOL_NAME
        | HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED
        | HSA_STATUS_ERROR_VARIABLE_UNDEFINED => ErrorKind::InvalidData,
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS | HSA_STATUS_ERROR_INVALID_ISA_NAME => {
            ErrorKind::Unsupported
        }
        _ => ErrorKind::Failed,
    };
    Err(Error::new(kind, format_args!("{function} failed with {}", describe(api, status)))
        .with_vendor_status(status))
}

#[cold]
pub(super) fn describe(api: &Api, status: hsa_status_t) -> String {
    let mut text = ptr::null();
    // SAFETY: the call writes one pointer to a static string, and works before `hsa_init`.
    let text = unsafe {
        let is_known = (api.hsa_status_string)(status, &mut text) == HSA_STATUS_SUCCESS;
        (is_known && !text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
    };
    match text.as_deref().map(|text| text.trim_end_matches('.')) {
        Some(text) => {
            text.split_once(": ").map_or(text.into(), |(name, why)| format!("{name} ({why})"))
        }
        None => format!("status {status:#x}"),
    }
}
