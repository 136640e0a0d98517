//! Loads ONNX models through an on-disk cache of their modules.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use trunnion_compile::{self as compile, Options, Tools};
use trunnion_formats::source::conversion_advice;
use trunnion_hal::disk_cache::{Claim, DiskCache, Entry};
use trunnion_hal::internal::move_bytes;
use trunnion_hal::{ensure, error};

use super::{Compiler, Progress, cannot_compile, from_compile, key, print_warnings};
use crate::file::{self, Pages};
use crate::{DeviceOptions, Module, Result};

const LIMIT_VARIABLE: &str = "TRUNNION_MODEL_CACHE_MIB";
const DEFAULT_LIMIT: u64 = 10 << 30;

/// How often a caller checks whether another has finished compiling the same model.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// # Loading through the cache
impl Compiler {
    /// Sets the directory in which [`load`](Self::load) caches modules. An empty path disables the
    /// cache. The default is that of [`DeviceOptions::cache_dir`].
    pub fn cache_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(directory.into());
        self
    }

    /// Limits the total size of the cached modules. The least recently used are removed first.
    ///
    /// The default is `TRUNNION_MODEL_CACHE_MIB` mebibytes, or else 10 GiB.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    /// Loads an ONNX model. The first load compiles it and prints any warnings to stderr, and later
    /// loads read its module from a cache.
    ///
    /// A module is reused only for the same contents of the model and its external data, the same
    /// target and options, and the same versions of trunnion and of IREE's compiler. Any number of
    /// threads and processes may share the cache.
    ///
    /// ```no_run
    /// use trunnion::{Compiler, Model, Tensor};
    ///
    /// // SAFETY: the model and the user's cache directory are trusted.
    /// let module = unsafe { Compiler::new().load("model.onnx") }?;
    /// let model = Model::builder(module).build()?;
    /// let ids = Tensor::from_slice(model.device(), &[1, 3], &[101i64, 7592, 102])?;
    /// let outputs = model.function("main")?.call_named(&[("input_ids", ids)])?;
    /// # Ok::<(), trunnion::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The model becomes native code. So the model, the compiler and whoever can write to the cache
    /// directory must be as trusted as a shared library.
    pub unsafe fn load(&self, source: impl AsRef<Path>) -> Result<Module> {
        // SAFETY: the caller trusts the model, the compiler and the cache.
        let (module, warnings) = unsafe { self.load_with_warnings(source) }?;
        print_warnings(&warnings);
        Ok(module)
    }

    /// Like [`load`](Self::load), but returns the warnings instead of printing them.
    ///
    /// # Safety
    ///
    /// The requirements are those of [`load`](Self::load).
    pub unsafe fn load_with_warnings(
        &self,
        source: impl AsRef<Path>,
    ) -> Result<(Module, Vec<String>)> {
        let source = source.as_ref();
        let Contents { pages, len, warnings } =
            self.cached_or_compiled(source).map_err(|error| cannot_compile(source, error))?;
        let label = source.display().to_string();
        let module = Module::load(pages.bytes().slice(..len), Some(&label), Some(pages))?;
        // The bytes come straight from the compiler, or have matched the cache's checksum.
        module.0.is_verified.store(true, Relaxed);
        Ok((module, warnings))
    }

    fn cached_or_compiled(&self, source: &Path) -> Result<Contents> {
        if let Some(advice) = conversion_advice(source) {
            return Err(error!(Unsupported, "{advice}"));
        }
        ensure!(self.weights.is_none(), InvalidArgument, "a cached module has no separate weights");
        let mut options = self.options()?;
        let Some(cache) = self.open_cache()? else {
            let _progress = self.shows_progress.then(|| Progress::start(source, &mut options));
            return Contents::compile(source, &options);
        };
        let key = key::of(source, &options, &cache)?;
        let entry = cache.entry(&[&key]);
        if let Some(contents) = Contents::read(entry) {
            return Ok(contents);
        }

        let _progress = self.shows_progress.then(|| Progress::start(source, &mut options));
        let _claim = claim(entry, &options.tools)?;
        if let Some(contents) = Contents::read(entry) {
            return Ok(contents);
        }
        let contents = Contents::compile(source, &options)?;
        // If a file changed during the compilation, the module may not be the one that `key` names.
        if key::of(source, &options, &cache).is_ok_and(|now| now == key) {
            entry.write(contents.pages.as_ref());
        }
        Ok(contents)
    }

    fn open_cache(&self) -> Result<Option<DiskCache>> {
        let limit = self.cache_limit.map_or_else(default_limit, Ok)?;
        let options = self.cache_dir.iter().fold(DeviceOptions::new(), DeviceOptions::cache_dir);
        Ok(options.cache_directory().map(|directory| DiskCache::for_models(&directory, limit)))
    }
}

/// A module's bytes, which are the first `len` of `pages`.
struct Contents {
    pages: Pages,
    len: usize,
    warnings: Vec<String>,
}

impl Contents {
    fn read(entry: Entry<'_>) -> Option<Self> {
        let (pages, len) = entry.read_with(file::read_whole)?;
        Some(Self { pages, len, warnings: Vec::new() })
    }

    fn compile(source: &Path, options: &Options) -> Result<Self> {
        let compile::Compiled { module, warnings, .. } =
            compile::compile_onnx(source, options).map_err(from_compile)?;
        let len = module.len();
        let pages = Pages::filled(len, |all| {
            move_bytes(module, |at, chunk| all[at..][..chunk.len()].copy_from_slice(chunk));
        })?;
        Ok(Self { pages, len, warnings })
    }
}

/// Waits until no other thread or process is compiling the entry's module. Workers that start
/// together would otherwise each need the compiler's time and memory.
fn claim(entry: Entry<'_>, tools: &Tools) -> Result<Claim> {
    loop {
        if let Some(claim) = entry.try_claim() {
            return Ok(claim);
        }
        ensure!(!tools.is_cancelled(), Failed, "the compilation was cancelled");
        tools.report("waiting for another compilation of the same model");
        thread::sleep(POLL_INTERVAL);
    }
}

fn default_limit() -> Result<u64> {
    let text = env::var_os(LIMIT_VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(DEFAULT_LIMIT),
        number => number.parse().map(|mib: u64| mib.saturating_mul(1 << 20)).map_err(|_| {
            error!(InvalidArgument, "{LIMIT_VARIABLE} must be a number of mebibytes, not {text:?}")
        }),
    }
}
