//! Identifies everything that a compiled ONNX model depends on.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blake3::Hash;
use trunnion_compile::{BUILD_ID, Options, Tools, files};
use trunnion_hal::disk_cache::DiskCache;

use super::from_compile;
use crate::{Result, file};

/// Returns the key of the module that compiling `source` with `options` produces. The model's
/// location is not part of the key. `cache` keeps the answers that are slow to find.
pub(super) fn of(source: &Path, options: &Options, cache: &DiskCache) -> Result<Vec<u8>> {
    let model = file::digest(source)?;
    let data = data_files(source, model, cache)?.into_iter().map(|it| source.with_file_name(it));
    // A missing file is left to the compiler, which knows whether the file is needed.
    let digest = |path: PathBuf| path.is_file().then(|| file::digest(&path)).transpose();
    let others = data.chain(files::named_in(&options.flags)).map(digest);
    let others = others.collect::<Result<Vec<_>>>()?;

    let Options { target, kernels, precision, shapes, flags, tools, .. } = options;
    let choices = (target, kernels, precision, shapes, flags);
    let compilers = (BUILD_ID, compiler_version(tools, cache)?);
    Ok(format!("{:?}", (model, others, choices, compilers, host_processor())).into_bytes())
}

/// Returns the names of the external data files of the model whose hash is `model`.
fn data_files(source: &Path, model: Hash, cache: &DiskCache) -> Result<Vec<PathBuf>> {
    let entry = cache.entry(&[b"data files", BUILD_ID.as_bytes(), model.as_bytes()]);
    let names = match entry.read() {
        Some(names) => names,
        None => {
            let paths = files::external_data(source).map_err(from_compile)?;
            let names: Vec<_> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
            let names = names.join(&0);
            // If the file has just been replaced, the names belong to another model.
            if file::digest(source)? == model {
                entry.write(&names);
            }
            names
        }
    };
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

/// Starting IREE's compiler takes longer than loading a small model, so its version is cached for
/// as long as its file is unchanged.
fn compiler_version(tools: &Tools, cache: &DiskCache) -> Result<Vec<u8>> {
    let ask = || tools.compiler_version().map_err(from_compile);
    let Some(identity) = native_program_identity(&tools.compiler_path()) else { return ask() };
    let entry = cache.entry(&[b"compiler version", identity.as_bytes()]);
    entry.read().map_or_else(|| ask().inspect(|version| entry.write(version)), Ok)
}

/// Returns `None` for a script, which may start another program each time.
fn native_program_identity(path: &Path) -> Option<String> {
    let mut program = File::open(path).ok()?;
    let mut magic = [0; 4];
    program.read_exact(&mut magic).ok().filter(|()| magic == *b"\x7fELF")?;
    let file = program.metadata().ok()?;
    let changed = (file.ctime(), file.ctime_nsec(), file.modified().ok()?);
    Some(format!("{:?}", (path, file.dev(), file.ino(), file.len(), changed)))
}

/// Describes this machine's processor. Code for the CPU uses all of its features, and machines may
/// share a cache directory.
fn host_processor() -> Vec<String> {
    let Ok(file) = File::open("/proc/cpuinfo") else { return Vec::new() };
    let first =
        BufReader::new(file).lines().map_while(io::Result::ok).take_while(|it| !it.is_empty());
    first.filter(|line| ["model", "flags"].iter().any(|key| line.starts_with(key))).collect()
}
