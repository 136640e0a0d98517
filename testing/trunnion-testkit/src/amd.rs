//! Compiles kernels for AMD GPUs, and queries the simulated GPU, which `docs/testing-amd.md`
//! describes.

use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{cache, cached_dir, conda, or_panic, try_stdout_of};

/// The packages that compile and link kernels for AMD GPUs.
pub const CLANG: [&str; 2] = ["clang-22=22.1.5", "lld=22.1.6"];

/// The name of the simulator's only thread, as it appears in `/proc/self/task/*/comm`.
pub const SIMULATOR_THREAD: &str = "amd-sim";

/// The GPU architecture that tests compile for: `TRUNNION_AMD_CHIP`, or else gfx1100.
pub fn chip() -> &'static str {
    static CHIP: LazyLock<String> = LazyLock::new(|| {
        let named = std::env::var("TRUNNION_AMD_CHIP").ok().filter(|chip| !chip.is_empty());
        named.unwrap_or_else(|| "gfx1100".into())
    });
    &CHIP
}

/// The compiler flag that selects [`chip`], if no [`Target`](crate::Target) has that architecture.
/// This happens only on a real GPU.
pub(crate) fn flag_for_unlisted_architecture() -> Option<&'static str> {
    static FLAG: LazyLock<String> = LazyLock::new(|| format!("--iree-rocm-target={}", chip()));
    (!matches!(chip(), "gfx1100" | "gfx1201" | "gfx942")).then(|| FLAG.as_str())
}

/// Compiles and links `source` into a cached shared object. The source is C, unless `flags` has
/// `-x`. If `flags` has `-mcpu=gfx...`, the result is a code object for that GPU architecture.
/// Otherwise it is a library for the host.
#[track_caller]
pub fn clang(source: &str, flags: &[&str]) -> PathBuf {
    let directory = cached_dir("clang", &[&CLANG, flags, &[source]].concat(), |directory| {
        let tools = conda(&CLANG)?.join("bin");
        std::fs::write(directory.join("source.c"), source).map_err(cache::at(directory))?;
        let mut compile = Command::new(tools.join("clang-22"));
        if flags.iter().any(|flag| flag.starts_with("-mcpu=gfx")) {
            compile.args(["--target=amdgcn-amd-amdhsa", "-nogpulib"]);
        }
        try_stdout_of(
            compile.args(flags).args(["-fPIC", "-c", "source.c"]).current_dir(directory),
        )?;
        let mut link = Command::new(tools.join("ld.lld"));
        try_stdout_of(link.args(["-shared", "source.o", "-o", "linked"]).current_dir(directory))
            .map(drop)
    });
    or_panic(directory).join("linked")
}

/// Whether the simulator is loaded into this process.
pub fn is_simulated() -> bool {
    read_counter().is_some()
}

/// One of the simulator's counters, such as `device_bytes`, for the whole process. `None` without
/// the simulator.
#[track_caller]
pub fn counter(name: &str) -> Option<u64> {
    let read = read_counter()?;
    let text = CString::new(name).expect("a name without NUL");
    // SAFETY: `text` is NUL-terminated, and outlives the call.
    let value = unsafe { read(text.as_ptr()) };
    Some(u64::try_from(value).unwrap_or_else(|_| panic!("the simulator has no counter {name}")))
}

type ReadCounter = unsafe extern "C" fn(*const c_char) -> i64;

fn read_counter() -> Option<ReadCounter> {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<ReadCounter>;
    }
    // SAFETY: a null handle (`RTLD_DEFAULT`) searches all loaded libraries, and the simulator
    // defines this symbol with the signature of `ReadCounter`.
    unsafe { dlsym(std::ptr::null_mut(), c"trunnion_amd_sim_counter".as_ptr()) }
}
