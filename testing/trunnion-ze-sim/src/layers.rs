//! Makes the loader's validation layer usable, and its findings fatal.
//!
//! The layer is not thread-safe, refuses a call only by its result, and prints its warnings to
//! `std::cerr`. The loader's tracing layer lies above it, and calls back before and after each
//! call: there a lock is taken, and the result and the stream are read.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, null_mut};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use libloading::Library;
use trunnion_sys::level_zero::*;

use crate::slots::FUNCTIONS;
use crate::violation::{PLACE, require, violation};

/// Held by the one thread that is in the validation layer.
static TURN: Mutex<()> = Mutex::new(());

thread_local! {
    // It has no destructor, as callers may free things while their thread ends.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> = const { Cell::new(None) };
    static IS_PRETENDING: Cell<bool> = const { Cell::new(false) };
    static HAS_REACHED_DRIVER: Cell<bool> = const { Cell::new(false) };
}

fn take_turn() {
    HELD.set(Some(ManuallyDrop::new(TURN.lock().unwrap_or_else(PoisonError::into_inner))));
}

fn end_turn() -> bool {
    HELD.take().map(ManuallyDrop::into_inner).is_some()
}

/// Runs the driver's part of a call, during which other threads may pass through the layer.
pub fn below<T>(work: impl FnOnce() -> T) -> T {
    let had_turn = end_turn();
    let result = work();
    HAS_REACHED_DRIVER.set(true);
    if had_turn {
        take_turn();
    }
    result
}

/// Whether the call comes from [`pretend`], and is to succeed and do nothing.
pub fn is_pretending() -> bool {
    IS_PRETENDING.get()
}

/// Shows the layer calls that the caller did not make. The tracing layer passes over them.
fn pretend(calls: impl FnOnce(&Api) -> ze_result_t) {
    static API: LazyLock<Api> =
        LazyLock::new(|| Api::load().unwrap_or_else(|error| violation!("{error}")));
    take_turn();
    IS_PRETENDING.set(true);
    require!(calls(&API) == ZE_RESULT_SUCCESS, "the loader refuses a call from the driver");
    IS_PRETENDING.set(false);
    end_turn();
}

/// The layer refuses a handle that it has not seen made, and overlooks the default context.
pub fn introduce_context(driver: ze_driver_handle_t, mut context: ze_context_handle_t) {
    let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
    // SAFETY: the pointers are valid.
    pretend(|api| unsafe { (api.zeContextCreateEx)(driver, &desc, 0, null_mut(), &mut context) });
}

/// It also overlooks the log of a build that failed.
pub fn introduce_log(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_module_desc_t,
    mut log: ze_module_build_log_handle_t,
) {
    let mut module = ptr::dangling_mut();
    // SAFETY: the pointers are valid, and nothing reads through a handle.
    pretend(|api| unsafe {
        (api.zeModuleCreate)(context, device, desc, &mut module, &mut log)
            | (api.zeModuleDestroy)(module)
    });
}

/// A symbol of the loader, or of the C++ library that it uses.
///
/// # Safety
///
/// `T` is the symbol's type.
unsafe fn symbol<T: Copy>(name: &str) -> T {
    static LOADER: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: it is loaded already, since it loaded this driver.
        unsafe { Library::new("libze_loader.so.1") }.unwrap_or_else(|error| violation!("{error}"))
    });
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    *unsafe { LOADER.get(name) }.unwrap_or_else(|_| violation!("the loader has no {name}"))
}

type Pointer = *mut c_void;
type Callback = extern "C" fn(Pointer, ze_result_t, Pointer, Pointer);

/// Starts to watch the layer, if it is on. The loader must have finished starting.
pub fn watch() {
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
        let (mut tracer, unused) = (null_mut(), ptr::dangling_mut());
        // SAFETY: the types are those of the loader's headers. Each callback takes a pointer to
        // the parameters, the result, and two pointers to the tracer's own data.
        unsafe {
            let description = TracerDescription(TRACER_DESCRIPTION, null_mut(), unused);
            check(symbol::<Create>("zelTracerCreate")(&description, &mut tracer));
            for function in FUNCTIONS {
                let name = format!("zelTracer{}RegisterCallback", &function["ze".len()..]);
                check(symbol::<Register>(&name)(tracer, 0, before));
                check(symbol::<Register>(&name)(tracer, 1, after));
            }
            STREAM.get_or_init(Stream::capture);
            check(symbol::<Enable>("zelTracerSetEnabled")(tracer, 1));
        }
    });
}

extern "C" fn before(_: Pointer, _: ze_result_t, _: Pointer, _: Pointer) {
    take_turn();
    HAS_REACHED_DRIVER.set(false);
    PLACE.set("a call");
}

extern "C" fn after(_: Pointer, result: ze_result_t, _: Pointer, _: Pointer) {
    // That is how the layer says that an old driver lacks the function.
    let is_refusal = ![ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE].contains(&result);
    require!(
        HAS_REACHED_DRIVER.get() || !is_refusal,
        "the validation layer refused it with {result:#x}; RUST_BACKTRACE=1 shows which"
    );
    let words = STREAM.get().map(Stream::read).unwrap_or_default();
    require!(words.is_empty(), "the validation layer says: {words}");
    end_turn();
}

/// Reads the table that the layer's leak checker prints at exit. It counts only the calls that
/// succeed, and no context that is made for some devices.
pub fn check_last_words(has_failed_to_destroy: bool) {
    let words = STREAM.get().map(Stream::read).unwrap_or_default();
    let is_leak = |line: &str| line.contains("LEAK") && !line.contains("zeContextDestroy");
    require!(
        has_failed_to_destroy || !words.lines().any(is_leak),
        "the validation layer says: {words}"
    );
}

static STREAM: OnceLock<Stream> = OnceLock::new();

/// A `std::stringbuf` that `std::cerr` writes to.
struct Stream {
    buffer: usize,
    sgetn: unsafe extern "C" fn(usize, *mut u8, isize) -> isize,
}

impl Stream {
    fn capture() -> Self {
        const CONSTRUCT: &str = "_ZNSt7__cxx1115basic_stringbufIcSt11char_traitsIcESaIcEEC1Ev";
        const RDBUF: &str = "_ZNSt9basic_iosIcSt11char_traitsIcEE5rdbufEPSt15basic_streambufIcS1_E";
        const SGETN: &str = "_ZNSt15basic_streambufIcSt11char_traitsIcEE5sgetnEPcl";
        let buffer = Box::into_raw(Box::new([0u64; 32])) as usize;
        // SAFETY: the signatures are libstdc++'s. A `stringbuf` takes 104 bytes, and the
        // `basic_ios` of an `ostream` follows its pointer to a virtual table.
        unsafe {
            symbol::<unsafe extern "C" fn(usize)>(CONSTRUCT)(buffer);
            let stream = symbol::<usize>("_ZSt4cerr") + size_of::<usize>();
            symbol::<unsafe extern "C" fn(usize, usize) -> usize>(RDBUF)(stream, buffer);
            Self { buffer, sgetn: symbol(SGETN) }
        }
    }

    /// What has been written since the last time.
    fn read(&self) -> String {
        let (mut all, mut part) = (Vec::new(), [0; 64]);
        loop {
            // SAFETY: the buffer lives for ever, and is written only during a turn or at exit.
            match unsafe { (self.sgetn)(self.buffer, part.as_mut_ptr(), part.len() as isize) } {
                0 => return String::from_utf8_lossy(&all).into_owned(),
                len => all.extend(&part[..len as usize]),
            }
        }
    }
}
