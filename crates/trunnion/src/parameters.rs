//! Files of external weights.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::parameters::{Index, shard_names};
use trunnion_formats::stream::Expected;

use crate::file::{self, Deferred, Weights};
use crate::{Error, Result};

/// The weights in an `.irpa`, `.safetensors` or `.gguf` file, or in several shards. Pass them to
/// [`ModelBuilder::parameters`](crate::ModelBuilder::parameters). Clones share the same data.
///
/// On the CPU, a weight from [`map`](Self::map) or [`from_bytes`](Self::from_bytes) is used in
/// place if its address is a multiple of [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT), and is
/// copied otherwise.
///
/// # Examples
///
/// ```
/// use trunnion::{Model, Module, Parameters};
///
/// # let module = unsafe { Module::read("models/digits/digits.vmfb") }?;
/// # let header = br#"{"bias":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
/// # let safetensors = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 16]].concat();
/// let weights = Parameters::from_bytes(safetensors)?; // Or `Parameters::read(path)`.
/// assert!(weights.names().eq(["bias"]));
///
/// let model = Model::builder(module).parameters("model", weights).build()?;
/// # Ok::<(), trunnion::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameters {
    pub(crate) shards: Vec<Shard>,
}

/// One file of weights.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) index: Arc<Index>,
    pub(crate) label: Arc<str>,
    /// Present if the weights are still in their file.
    pub(crate) file: Option<Arc<Deferred>>,
}

impl Parameters {
    /// Opens a file and reads its index. The format is detected from the file's contents. A file
    /// named `*.json` stands for [its shards](Self::files).
    ///
    /// [`build`](crate::ModelBuilder::build) later reads each weight directly into the memory where
    /// the model will use it, and fails if the file has been modified since this call. Once built,
    /// the model does not depend on the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_each(path.as_ref(), |path, label| match Weights::open(path)? {
            Weights::Read(pages) => Shard::parse(&pages.bytes(), label),
            Weights::Deferred(file) => Shard::new(file.index(), label, Some(Arc::new(file))),
        })
    }

    /// Maps a file into memory. The format is detected from the file's contents. A file named
    /// `*.json` stands for [its shards](Self::files).
    ///
    /// # Safety
    ///
    /// The files must not change while the weights, or any model that uses them, are alive.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_each(path.as_ref(), |path, label| {
            // SAFETY: the caller guarantees that the file does not change while it is mapped.
            Shard::parse(&unsafe { file::map(path, Expected::Parameters) }?.bytes(), label)
        })
    }

    /// Parses the contents of a weights file, without copying them.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Ok(Self { shards: vec![Shard::parse(&bytes.into(), "the weights in memory")?] })
    }

    /// Returns the files that hold the weights of `path`. Those are the shards if `path` is named
    /// `*.json`, like `model.safetensors.index.json`, and otherwise `path` itself.
    pub fn files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let path = path.as_ref();
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return Ok(vec![path.into()]);
        }
        let index = std::fs::read(path).map_err(|cause| file::cannot_read(path, cause))?;
        let names = shard_names(&index).map_err(|error| {
            Error::from(error).context(format_args!("cannot load {}", path.display()))
        })?;
        Ok(names.iter().map(|name| path.with_file_name(name)).collect())
    }

    fn open_each(path: &Path, open: impl Fn(&Path, &str) -> Result<Shard>) -> Result<Self> {
        let files = Self::files(path)?;
        let shards = files.iter().map(|path| open(path, &path.display().to_string()));
        Ok(Self { shards: shards.collect::<Result<_>>()? })
    }

    /// Returns the name of each weight, in order within each file.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.shards.iter().flat_map(|shard| shard.index.entries()).map(|entry| entry.name.as_str())
    }
}

impl Shard {
    fn parse(bytes: &Bytes, label: &str) -> Result<Self> {
        Self::new(Index::parse(bytes).map_err(Error::from), label, None)
    }

    fn new(index: Result<Index>, label: &str, file: Option<Arc<Deferred>>) -> Result<Self> {
        let index = index.map_err(|error| error.context(format_args!("cannot load {label}")))?;
        Ok(Self { index: Arc::new(index), label: label.into(), file })
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Parameters");
        self.shards.iter().fold(&mut tuple, |tuple, shard| tuple.field(&shard.label)).finish()
    }
}
