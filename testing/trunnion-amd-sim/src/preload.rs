//! The symbols that override libc's and libdrm's.
//!
//! Every program started from a shell with `LD_PRELOAD` gets these symbols, so they only forward
//! calls until a call names an AMD device. `open` and `ioctl` are variadic in C, but on x86-64
//! their arguments are passed as for the fixed signatures here.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use libc::{DIR, FILE};

use crate::memory::backing::DEVICE_FILE;
use crate::{clock, kfd, machine, topology};

/// The descriptor that the latest `open` of `/dev/kfd` returned.
static KFD: AtomicI32 = AtomicI32::new(-1);

/// Looks up the real definition of a symbol that this library overrides.
macro_rules! next_symbol {
    ($name:literal as $type:ty) => {
        std::mem::transmute::<*mut c_void, $type>(libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()))
    };
}

/// # Safety
///
/// `path` must be null, or a C string that is valid for `'a`.
unsafe fn str_or_empty<'a>(path: *const c_char) -> &'a str {
    // SAFETY: the caller guarantees that a non-null `path` is a C string.
    if path.is_null() { "" } else { unsafe { CStr::from_ptr(path) }.to_str().unwrap_or_default() }
}

fn fail<T>(errno: c_int, result: T) -> T {
    // SAFETY: `__errno_location` returns a valid pointer to this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: `open` requires its caller to pass a C string as `path`.
    unsafe {
        match str_or_empty(path) {
            "/dev/kfd" => {
                let descriptor = DEVICE_FILE.open();
                KFD.store(descriptor, Relaxed);
                descriptor
            }
            name if name.starts_with("/dev/dri/renderD") => DEVICE_FILE.open(),
            // Avoid `dlsym`, because an allocator may open files while it initializes.
            _ => libc::openat(libc::AT_FDCWD, path, flags, mode),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: `fopen` requires its caller to pass C strings, and `Open` is `fopen`'s type.
    // `fmemopen` owns the buffer that it allocates.
    unsafe {
        let Some(inner) = str_or_empty(path).strip_prefix(topology::ROOT) else {
            type Open = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE;
            return next_symbol!(c"fopen" as Open)(path, mode);
        };
        let Some(contents) = topology::file(inner) else {
            return fail(libc::ENOENT, std::ptr::null_mut());
        };
        let file = libc::fmemopen(std::ptr::null_mut(), contents.len() + 1, c"w+".as_ptr());
        if !file.is_null() {
            libc::fwrite(contents.as_ptr().cast(), 1, contents.len(), file);
            libc::rewind(file);
        }
        file
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: `opendir` requires its caller to pass a C string, and `real` has `opendir`'s type.
    unsafe {
        let real = next_symbol!(c"opendir" as unsafe extern "C" fn(*const c_char) -> *mut DIR);
        if str_or_empty(path).strip_prefix(topology::ROOT) != Some("nodes") {
            return real(path);
        }
        let directory = CString::new(topology::nodes_directory().into_os_string().into_vec());
        real(directory.unwrap_or_default().as_ptr())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, arguments: *mut c_void) -> c_int {
    // SAFETY: `ioctl` requires its caller to pass the `arguments` that `request` specifies.
    unsafe {
        if descriptor < 0 || descriptor != KFD.load(Relaxed) || (request >> 8) as u8 != b'K' {
            return libc::syscall(libc::SYS_ioctl, descriptor, request, arguments) as c_int;
        }
        kfd::ioctl(request as u8, arguments).map_or_else(|errno| fail(errno, -1), |()| 0)
    }
}

#[unsafe(export_name = "drmOpenRender")]
extern "C" fn open_render_node(_minor: c_int) -> c_int {
    DEVICE_FILE.open()
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize(
    _descriptor: c_int,
    major: &mut u32,
    minor: &mut u32,
    device: &mut usize,
) -> c_int {
    (*major, *minor, *device) = (3, 57, 1);
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_deinitialize(_device: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(_device: usize) -> c_int {
    DEVICE_FILE.open()
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(_device: usize) -> *const c_char {
    c"Simulated AMD GPU".as_ptr()
}

/// Fills in `amdgpu_gpu_info` as far as its last field that ROCr reads, `gpu_counter_freq`.
#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_query_gpu_info(_device: usize, info: *mut [u32; 19]) -> c_int {
    let mut words = [0; 19];
    // RDNA 3's family ID. Only ROCr's image support reads it. Images are not simulated, but that
    // code still needs a valid family.
    words[3] = 145;
    words[18] = (clock::TICKS_PER_SECOND / 1000) as u32;
    // SAFETY: the caller passes an `amdgpu_gpu_info`, which is longer than 19 words.
    unsafe { info.write(words) };
    0
}

/// Returns the value of a counter, or -1 for an unknown name. The test kit calls this function.
#[unsafe(no_mangle)]
unsafe extern "C" fn trunnion_amd_sim_counter(name: *const c_char) -> i64 {
    // SAFETY: the caller passes a C string.
    machine::lock().counter(unsafe { str_or_empty(name) }).map_or(-1, |value| value as i64)
}
