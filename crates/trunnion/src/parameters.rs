//! Files of weights, and the scopes under which a model finds them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::parameters::Index;
use trunnion_formats::stream::Expected;

use crate::file::{self, Deferred, Weights};
use crate::{Error, Result};

/// The weights in an `.irpa`, `.safetensors` or `.gguf` file. Clones share them.
///
/// The CPU uses mapped weights, and those given as bytes, in place if they start at a multiple of
/// [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT). Otherwise they are copied.
#[derive(Clone)]
pub struct Parameters {
    pub(crate) index: Arc<Index>,
    pub(crate) label: Arc<str>,
    /// Present if the weights are still in their file.
    pub(crate) file: Option<Arc<Deferred>>,
}

impl Parameters {
    /// Opens a file to be read, and tells its format from its content.
    ///
    /// [`build`](crate::ModelBuilder::build) reads each weight straight into the memory where the
    /// model will use it, and fails if the file has been written since this call. The model then does
    /// not depend on the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let label = path.display().to_string();
        match Weights::open(path)? {
            Weights::Read(pages) => Self::parse(&pages.bytes(), &label),
            Weights::Deferred(file) => Self::new(file.index(), &label, Some(Arc::new(file))),
        }
    }

    /// Maps a file, whose format is told from its content.
    ///
    /// # Safety
    ///
    /// The file must not change while the weights, or anything made from them, are alive.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller promises that the file does not change.
        let bytes = unsafe { file::map(path, Expected::Parameters) }?.bytes();
        Self::parse(&bytes, &path.display().to_string())
    }

    /// Takes the contents of a file.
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

    /// The name of each weight, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.index.entries().iter().map(|entry| entry.name.as_str())
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Parameters").field(&self.label).finish()
    }
}
