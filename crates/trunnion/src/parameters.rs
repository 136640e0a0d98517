//! Files of weights, and the scopes under which a model finds them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::parameters::{Contents, Index};
use trunnion_formats::stream::Expected;
use trunnion_hal::{ensure, error};

use crate::{Error, Result, file, listed};

/// As in `embed_tokens`, `word_embeddings`, GGUF's `token_embd` and GPT-2's `wte`.
const EMBEDDINGS: [&str; 3] = ["embed", "embd", "wte"];

/// The weights in an `.irpa`, `.safetensors` or `.gguf` file. Clones share them.
///
/// A device that can read the host's memory at full speed uses each weight where it lies, if that is
/// at a multiple of [`BINDING_ALIGNMENT`](crate::BINDING_ALIGNMENT). Otherwise it is copied.
#[derive(Clone)]
pub struct Parameters {
    index: Arc<Index>,
    label: Arc<str>,
}

impl Parameters {
    /// Maps a file, whose format is told from its content.
    ///
    /// # Safety
    ///
    /// The file must not change while the weights, or anything made from them, are alive.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller promises that the file does not change.
        let bytes = unsafe { file::map(path, Expected::Parameters) }?;
        let this = Self::index(&bytes, &path.display().to_string())?;
        this.embeddings().into_iter().for_each(|table| file::expect_sparse_reads(table));
        Ok(this)
    }

    /// Takes the contents of a file.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::index(&bytes.into(), "the weights in memory")
    }

    fn index(bytes: &Bytes, label: &str) -> Result<Self> {
        let index = Index::parse(bytes)
            .map_err(|error| Error::from(error).context(format_args!("cannot load {label}")))?;
        Ok(Self { index: Arc::new(index), label: label.into() })
    }

    /// The largest weight that is named as a table of embeddings. It can be half of a model, and a call
    /// reads only a row for each token.
    fn embeddings(&self) -> Option<&Bytes> {
        let tables = self.index.entries().iter().filter_map(|entry| match &entry.contents {
            Contents::Data(bytes) if EMBEDDINGS.iter().any(|it| entry.name.contains(it)) => {
                Some(bytes)
            }
            _ => None,
        });
        tables.max_by_key(|bytes| bytes.len())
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

/// The weights that a model was given, by scope.
#[derive(Debug, Default)]
pub(crate) struct Scopes(Vec<(String, Parameters)>);

impl Scopes {
    pub(crate) fn add(&mut self, scope: String, parameters: Parameters) {
        self.0.push((scope, parameters));
    }

    /// The weight of this name, which has at least `len` bytes.
    pub(crate) fn find(&self, scope: &str, name: &str, len: u64) -> Result<&Contents> {
        let files = || self.0.iter().filter(|(given, _)| given == scope).map(|(_, file)| file);
        ensure!(
            files().next().is_some(),
            NotFound,
            "the module needs weights in the scope {scope:?}, such as {name:?}; the scopes given \
             are: {}. Give its weights file under that scope (--parameters={}FILE)",
            listed(self.0.iter().map(|(scope, file)| format!("{scope:?} ({})", file.label))),
            if scope.is_empty() { String::new() } else { format!("{}=", scope.escape_debug()) }
        );
        let mut found = files().filter_map(|file| Some((file, file.index.get(name)?)));
        let (file, entry) = found.next().ok_or_else(|| {
            error!(
                NotFound,
                "the module needs the weight {name:?} in the scope {scope:?}, which is not in {}; \
                 there are: {}",
                listed(files().map(|file| &file.label)),
                listed(files().flat_map(Parameters::names).map(|name| format!("{name:?}")))
            )
        })?;
        if let Some((other, _)) = found.next() {
            return Err(error!(
                InvalidArgument,
                "the weight {name:?} is in both {} and {}; give only one of them",
                file.label,
                other.label
            ));
        }
        ensure!(
            entry.contents.byte_len() >= len,
            InvalidData,
            "the module reads {len} bytes of the weight {name:?}, which has {} in {}; were these \
             weights made for another model, or with another element type?",
            entry.contents.byte_len(),
            file.label
        );
        Ok(&entry.contents)
    }
}
