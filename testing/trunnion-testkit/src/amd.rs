//! Kernels for AMD's chips, and what a test may ask of the simulated one, which
//! `docs/testing-amd.md` describes.

use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{cache, cached_folder, conda, or_panic, try_stdout_of};

/// The packages that compile and link kernels for AMD's chips.
pub const CLANG: [&str; 2] = ["clang-22=22.1.5", "lld=22.1.6"];

/// The name of the simulator's one thread, as `/proc/self/task/*/comm` has it.
pub const SIMULATOR_THREAD: &str = "amd-sim";

/// The chip that tests compile for: `TRUNNION_AMD_CHIP`, or else gfx1100.
pub fn chip() -> &'static str {
    static CHIP: LazyLock<String> = LazyLock::new(|| {
        let named = std::env::var("TRUNNION_AMD_CHIP").ok().filter(|chip| !chip.is_empty());
        named.unwrap_or_else(|| "gfx1100".into())
    });
    &CHIP
}

/// The compiler's flag for a real GPU's chip, which no [`Target`](crate::Target) names.
pub(crate) fn flag_for_other_chip() -> Option<&'static str> {
    static FLAG: LazyLock<String> = LazyLock::new(|| format!("--iree-rocm-target={}", chip()));
    (!matches!(chip(), "gfx1100" | "gfx942")).then(|| FLAG.as_str())
}

/// Compiles and links `source` into a cached shared object. It is C, unless the `flags` have `-x`.
/// With `-mcpu=CHIP` among them it is a code object for that chip, and else a library for the host.
#[track_caller]
pub fn clang(source: &str, flags: &[&str]) -> PathBuf {
    let folder = cached_folder("clang", &[&CLANG, flags, &[source]].concat(), |folder| {
        let tools = conda(&CLANG)?.join("bin");
        std::fs::write(folder.join("source.c"), source).map_err(cache::at(folder))?;
        let mut compile = Command::new(tools.join("clang-22"));
        if flags.iter().any(|flag| flag.starts_with("-mcpu=gfx")) {
            compile.args(["--target=amdgcn-amd-amdhsa", "-nogpulib"]);
        }
        try_stdout_of(compile.args(flags).args(["-fPIC", "-c", "source.c"]).current_dir(folder))?;
        let mut link = Command::new(tools.join("ld.lld"));
        try_stdout_of(link.args(["-shared", "source.o", "-o", "linked"]).current_dir(folder))
            .map(drop)
    });
    or_panic(folder).join("linked")
}

/// Whether the simulator is loaded into this process.
pub fn is_simulated() -> bool {
    read_counter().is_some()
}

/// One of the simulator's counters, such as `device_bytes`, for the whole process. `None` without
/// the simulator.
#[track_caller]
pub fn counter(name: &str) -> Option<u64> {
    let (read, text) = (read_counter()?, CString::new(name).expect("a name without NUL"));
    // SAFETY: the name is a C string.
    let value = unsafe { read(text.as_ptr()) };
    Some(u64::try_from(value).unwrap_or_else(|_| panic!("the simulator has no counter {name}")))
}

type ReadCounter = unsafe extern "C" fn(*const c_char) -> i64;

fn read_counter() -> Option<ReadCounter> {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<ReadCounter>;
    }
    // SAFETY: a null library means all that are loaded, and the simulator's symbol has this type.
    unsafe { dlsym(std::ptr::null_mut(), c"trunnion_amd_sim_counter".as_ptr()) }
}
