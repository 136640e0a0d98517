//! Files of external weights.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::parameters::Index;
use trunnion_formats::stream::Expected;

use crate::file::{self, Deferred, Weights};
use crate::{Error, Result};

/// The weights in an `.irpa`, `.safetensors` or `.gguf` file. Pass them to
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
    pub(crate) index: Arc<Index>,
    pub(crate) label: Arc<str>,
    /// Present if the weights are still in their file.
    pub(crate) file: Option<Arc<Deferred>>,
}

impl Parameters {
    /// Opens a file and reads its index. The format is detected from the file's contents.
    ///
    /// [`build`](crate::ModelBuilder::build) later reads each weight directly into the memory where
    /// the model will use it, and fails if the file has been modified since this call. Once built,
    /// the model does not depend on the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let label = path.display().to_string();
        match Weights::open(path)? {
            Weights::Read(pages) => Self::parse(&pages.bytes(), &label),
            Weights::Deferred(file) => Self::new(file.index(), &label, Some(Arc::new(file))),
        }
    }

    /// Maps a file into memory. The format is detected from the file's contents.
    ///
    /// # Safety
    ///
    /// The file must not change while the weights, or any model that uses them, are alive.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller guarantees that the file does not change while it is mapped.
        let bytes = unsafe { file::map(path, Expected::Parameters) }?.bytes();
        Self::parse(&bytes, &path.display().to_string())
    }

    /// Parses the contents of a weights file, without copying them.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::parse(&bytes.into(), "the weights in memory")
    }

    fn parse(bytes: &Bytes, label: &str) -> Result<Self> {
        Self::new(Index::parse(bytes).map_err(Error::from), label, None)
    }

    fn new(index: Result<Index>, label: &str, file: Option<Arc<Deferred>>) -> Result<Self> {
        let index = index.map_err(|error| error.context(format_args!("cannot load {label}")))?;
        Ok(Self { index: Arc::new(index), label: label.into(), file })
    }

    /// Returns the name of each weight, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.index.entries().iter().map(|entry| entry.name.as_str())
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Parameters").field(&self.label).finish()
    }
}
