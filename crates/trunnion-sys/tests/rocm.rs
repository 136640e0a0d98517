//! Which copy of ROCr is loaded on a machine with several. The copies are empty libraries, with
//! ROCr's name and the names of its functions.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunnion_sys::Symbol;
use trunnion_sys::hsa::Api;
use trunnion_testkit::{TempDir, in_own_process, stdout_of, temp_dir};

const NAME: &str = "libhsa-runtime64.so.1";
const PIP: &str = "venv/lib/python3.12/site-packages/_rocm_sdk_core/lib";

#[derive(Clone, Copy, PartialEq)]
enum Release {
    Current,
    /// Has every function that trunnion calls, but none that ROCm 6 added, as in Debian 12.
    Old,
    /// Lacks a function that trunnion calls.
    Incomplete,
    /// Calls a function that no library has, as HIP does over an older ROCr.
    Mismatched,
}
use Release::*;

fn install(directory: &Path, release: Release) {
    let names = RefCell::new(Vec::new());
    // SAFETY: the table is never called.
    let _ = unsafe {
        Api::from_symbols(|name| {
            names.borrow_mut().push(format!("void {name}(void) {{}}\n"));
            Some(Symbol::dangling())
        })
    };
    let mut source = names.into_inner()[usize::from(release == Incomplete)..].concat();
    if release != Old {
        source += "void hsa_amd_vmem_address_reserve(void) {}\n";
    }
    if release == Mismatched {
        source += "void absent(void); void call(void) { absent(); }\n";
    }
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("stub.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wl,-z,lazy", "stub.c", "-o", NAME]).current_dir(directory);
    stdout_of(cc.arg(format!("-Wl,-soname,{NAME}")));
}

/// Runs `body` in a process whose `ROCM_PATH` is `rocm`, whose `LD_LIBRARY_PATH` is `path`, and
/// whose virtual environment is `venv`, all in the directory that `body` receives.
fn on_machine(test: &str, copies: &[(&str, Release)], body: impl FnOnce(&Path)) {
    let inherited = std::env::var_os("TRUNNION_TEST_ROOT").map(PathBuf::from);
    let scratch: Option<TempDir> = inherited.is_none().then(temp_dir);
    let root = inherited.unwrap_or_else(|| {
        let root = scratch.as_ref().unwrap().path().canonicalize().unwrap();
        copies.iter().for_each(|&(directory, release)| install(&root.join(directory), release));
        root
    });
    let [rocm, path, venv] = ["rocm", "path", "venv"].map(|name| root.join(name));
    let variables = [
        ("TRUNNION_TEST_ROOT", Some(root.as_os_str())),
        ("ROCM_PATH", Some(rocm.as_os_str())),
        ("LD_LIBRARY_PATH", Some(path.as_os_str())),
        ("VIRTUAL_ENV", Some(venv.as_os_str())),
    ];
    in_own_process(test, &variables, || body(&root));
}

/// Loads ROCr, and asserts that the process then has no copy but the one in `directory`.
#[track_caller]
fn assert_loads(directory: PathBuf) {
    Api::load().unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let copies = maps.lines().filter(|line| line.ends_with(NAME));
    let mut copies: Vec<_> = copies.map(|line| &line[line.find('/').unwrap()..]).collect();
    copies.dedup();
    assert_eq!(copies, [directory.join(NAME).to_str().unwrap()]);
}

#[test]
fn a_loaded_copy_comes_first() {
    let copies = [("application", Current), ("rocm/lib", Current)];
    on_machine("a_loaded_copy_comes_first", &copies, |root| {
        // SAFETY: the library has no initializers.
        let _library = unsafe { libloading::Library::new(root.join("application").join(NAME)) };
        assert_loads(root.join("application"));
    });
}

#[test]
fn rocm_path_comes_before_the_library_path() {
    let copies = [("path", Current), ("rocm/lib", Current)];
    on_machine("rocm_path_comes_before_the_library_path", &copies, |root| {
        assert_loads(root.join("rocm/lib"));
    });
}

#[test]
fn the_library_path_comes_before_pip() {
    on_machine("the_library_path_comes_before_pip", &[("path", Current), (PIP, Current)], |root| {
        assert_loads(root.join("path"));
    });
}

#[test]
fn unfit_copies_are_skipped_and_unloaded() {
    let copies =
        [("rocm/lib", Mismatched), ("rocm/core/lib", Incomplete), ("path", Old), (PIP, Current)];
    on_machine("unfit_copies_are_skipped_and_unloaded", &copies, |root| {
        assert_loads(root.join(PIP));
    });
}

#[test]
fn the_newest_core_directory_is_used() {
    let copies = ["rocm/core-7.9/lib", "rocm/core-7.14/lib"].map(|it| (it, Current));
    on_machine("the_newest_core_directory_is_used", &copies, |root| {
        assert_loads(root.join("rocm/core-7.14/lib"));
    });
}
