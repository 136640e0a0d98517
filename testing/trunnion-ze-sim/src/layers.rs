//! Makes the loader's validation layer safe to use from many threads, and makes its findings fatal.
//!
//! The validation layer is not thread-safe, reports a rejected call only through the call's result,
//! and prints its warnings to `std::cerr`. The loader's tracing layer sits above it and runs
//! callbacks before and after each call. This module uses those callbacks to hold a lock around the
//! validation layer, and to check the result and the captured output.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, null_mut};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use libloading::Library;
use trunnion_sys::level_zero::*;

use crate::slots::FUNCTIONS;
use crate::violation::{CURRENT_OPERATION, require, violation};

/// Serializes the threads that are inside the validation layer.
static LAYER_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    // `ManuallyDrop` keeps this thread-local free of a destructor, so that it remains usable when
    // the application frees objects during thread exit.
    static LAYER_GUARD: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> =
        const { Cell::new(None) };
    static IS_INJECTING: Cell<bool> = const { Cell::new(false) };
    static HAS_REACHED_DRIVER: Cell<bool> = const { Cell::new(false) };
}

fn lock_layer() {
    LAYER_GUARD
        .set(Some(ManuallyDrop::new(LAYER_LOCK.lock().unwrap_or_else(PoisonError::into_inner))));
}

/// Releases the lock if this thread holds it, and returns whether it did.
fn unlock_layer() -> bool {
    LAYER_GUARD.take().map(ManuallyDrop::into_inner).is_some()
}

/// Runs the driver's part of a call with the lock released, so that other threads can pass through
/// the validation layer while this call blocks.
pub fn with_layer_unlocked<T>(work: impl FnOnce() -> T) -> T {
    let was_locked = unlock_layer();
    let result = work();
    HAS_REACHED_DRIVER.set(true);
    if was_locked {
        lock_layer();
    }
    result
}

/// Whether the current call comes from [`inject_calls`], in which case the driver must succeed
/// without doing anything.
pub fn is_injecting() -> bool {
    IS_INJECTING.get()
}

/// Passes calls that the application did not make through the validation layer, to update the
/// layer's records. The tracing layer ignores these nested calls.
fn inject_calls(calls: impl FnOnce(&Api) -> ze_result_t) {
    static API: LazyLock<Api> =
        LazyLock::new(|| Api::load().unwrap_or_else(|error| violation!("{error}")));
    lock_layer();
    IS_INJECTING.set(true);
    require!(calls(&API) == ZE_RESULT_SUCCESS, "the loader rejected a call from the driver");
    IS_INJECTING.set(false);
    unlock_layer();
}

/// Registers the default context with the validation layer. The layer rejects any handle whose
/// creation it has not seen, and does not track `zeDriverGetDefaultContext`.
pub fn register_context(driver: ze_driver_handle_t, mut context: ze_context_handle_t) {
    let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
    // SAFETY: `desc` and `context` outlive the call, and the device list may be null because its
    // count is 0.
    inject_calls(|api| unsafe {
        (api.zeContextCreateEx)(driver, &desc, 0, null_mut(), &mut context)
    });
}

/// Registers the log of a failed build with the validation layer, which tracks only the logs of
/// successful builds.
pub fn register_build_log(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_module_desc_t,
    mut log: ze_module_build_log_handle_t,
) {
    let mut module = ptr::dangling_mut();
    // SAFETY: `desc`, `module` and `log` outlive the calls. The dangling module handle is never
    // dereferenced, because the driver ignores injected calls.
    inject_calls(|api| unsafe {
        (api.zeModuleCreate)(context, device, desc, &mut module, &mut log)
            | (api.zeModuleDestroy)(module)
    });
}

/// Looks up a symbol in the loader, or in the C++ library that the loader links to.
///
/// # Safety
///
/// `T` must be the symbol's type.
unsafe fn symbol<T: Copy>(name: &str) -> T {
    static LOADER: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: the loader is already loaded, since it loaded this driver, so no initializer
        // runs.
        unsafe { Library::new("libze_loader.so.1") }.unwrap_or_else(|error| violation!("{error}"))
    });
    // SAFETY: the caller guarantees that `T` is the symbol's type, and the library is never
    // unloaded.
    *unsafe { LOADER.get(name) }.unwrap_or_else(|_| violation!("the loader has no {name}"))
}

type Pointer = *mut c_void;
type Callback = extern "C" fn(Pointer, ze_result_t, Pointer, Pointer);

/// Installs the tracing callbacks, if the validation layer is enabled. The loader must have
/// finished initializing.
pub fn install_tracer() {
    #[repr(C)]
    struct TracerDescription(u32, Pointer, Pointer);
    type Create = unsafe extern "C" fn(&TracerDescription, &mut Pointer) -> ze_result_t;
    type Register = unsafe extern "C" fn(Pointer, u32, Callback) -> ze_result_t;
    type Enable = unsafe extern "C" fn(Pointer, u8) -> ze_result_t;
    const TRACER_DESCRIPTION: u32 = 1;

    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if std::env::var_os("ZE_ENABLE_VALIDATION_LAYER").is_none_or(|value| value != "1") {
            return;
        }
        let check = |result| require!(result == 0, "the validation layer needs the tracing layer");
        let mut tracer = null_mut();
        let unused = ptr::dangling_mut();
        // SAFETY: the function types match the loader's headers. Each callback takes a pointer to
        // the call's parameters, the result, and two pointers to the tracer's own data.
        unsafe {
            let description = TracerDescription(TRACER_DESCRIPTION, null_mut(), unused);
            check(symbol::<Create>("zelTracerCreate")(&description, &mut tracer));
            for function in FUNCTIONS {
                let name = format!("zelTracer{}RegisterCallback", &function["ze".len()..]);
                check(symbol::<Register>(&name)(tracer, 0, before_call));
                check(symbol::<Register>(&name)(tracer, 1, after_call));
            }
            CERR.get_or_init(CerrCapture::capture);
            check(symbol::<Enable>("zelTracerSetEnabled")(tracer, 1));
        }
    });
}

extern "C" fn before_call(_: Pointer, _: ze_result_t, _: Pointer, _: Pointer) {
    lock_layer();
    HAS_REACHED_DRIVER.set(false);
    CURRENT_OPERATION.set("a call");
}

extern "C" fn after_call(_: Pointer, result: ze_result_t, _: Pointer, _: Pointer) {
    // `UNSUPPORTED_FEATURE` is not a rejection: the layer returns it when an old driver lacks the
    // function.
    let is_rejection = ![ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE].contains(&result);
    require!(
        HAS_REACHED_DRIVER.get() || !is_rejection,
        "the validation layer rejected the call with {result:#x}; RUST_BACKTRACE=1 shows which call"
    );
    let output = CERR.get().map(CerrCapture::read).unwrap_or_default();
    require!(output.is_empty(), "the validation layer says: {output}");
    unlock_layer();
}

/// Checks the table that the validation layer's leak checker prints at exit. The checker counts
/// only calls that succeed, so an injected failure to destroy looks like a leak. It also misses
/// `zeContextCreateEx`, so its line for contexts is ignored.
pub fn check_leak_report(has_failed_to_destroy: bool) {
    let output = CERR.get().map(CerrCapture::read).unwrap_or_default();
    let is_leak = |line: &str| line.contains("LEAK") && !line.contains("zeContextDestroy");
    require!(
        has_failed_to_destroy || !output.lines().any(is_leak),
        "the validation layer says: {output}"
    );
}

static CERR: OnceLock<CerrCapture> = OnceLock::new();

/// A `std::stringbuf` to which `std::cerr` has been redirected.
struct CerrCapture {
    buffer: usize,
    sgetn: unsafe extern "C" fn(usize, *mut u8, isize) -> isize,
}

impl CerrCapture {
    fn capture() -> Self {
        const CONSTRUCT: &str = "_ZNSt7__cxx1115basic_stringbufIcSt11char_traitsIcESaIcEEC1Ev";
        const RDBUF: &str = "_ZNSt9basic_iosIcSt11char_traitsIcEE5rdbufEPSt15basic_streambufIcS1_E";
        const SGETN: &str = "_ZNSt15basic_streambufIcSt11char_traitsIcEE5sgetnEPcl";
        let buffer = Box::into_raw(Box::new([0u64; 32])) as usize;
        // SAFETY: the function types match libstdc++'s. A `stringbuf` takes 104 bytes, which fit in
        // the leaked `buffer`, and the `basic_ios` of an `ostream` directly follows its vtable
        // pointer.
        unsafe {
            symbol::<unsafe extern "C" fn(usize)>(CONSTRUCT)(buffer);
            let stream = symbol::<usize>("_ZSt4cerr") + size_of::<usize>();
            symbol::<unsafe extern "C" fn(usize, usize) -> usize>(RDBUF)(stream, buffer);
            Self { buffer, sgetn: symbol(SGETN) }
        }
    }

    /// Returns the text that has been written since the previous call.
    fn read(&self) -> String {
        let mut all = Vec::new();
        let mut part = [0; 64];
        loop {
            // SAFETY: the `stringbuf` is never freed, and `part` has room for the requested length.
            // The `stringbuf` is written only under the layer lock or at exit.
            match unsafe { (self.sgetn)(self.buffer, part.as_mut_ptr(), part.len() as isize) } {
                0 => return String::from_utf8_lossy(&all).into_owned(),
                len => all.extend(&part[..len as usize]),
            }
        }
    }
}
