//! Indexes a file of weights, without reading the weights themselves.

mod gguf;
mod irpa;
mod irpa_metadata;
mod safetensors;
mod shards;

use std::fmt;

use bytes::Bytes;
pub use shards::shard_names;

use crate::stream::HEAD_LEN;
use crate::{ElementType, Error, Result};

/// The kinds of file that hold weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An IREE parameter archive.
    Irpa,
    /// Hugging Face's safetensors.
    Safetensors,
    /// ggml's GGUF, version 2 or 3.
    Gguf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Irpa => "irpa",
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
        })
    }
}

impl Format {
    pub(crate) fn of(file: &[u8]) -> Result<Self> {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let found = match file {
            [b'I', b'R', b'P', b'A', ..] => return Ok(Self::Irpa),
            [b'G', b'G', b'U', b'F', ..] => return Ok(Self::Gguf),
            // safetensors has no magic number, only the 64-bit length of the JSON that follows. The
            // low bytes of that length can look like any of the cases below.
            [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\r' | b'\n', ..] => {
                return Ok(Self::Safetensors);
            }
            [] => "the file is empty",
            _ if text.starts_with(b"version https://git-lfs") => {
                "this is a Git LFS pointer to the weights, which `git lfs pull` fetches"
            }
            [0x80, 2..=5, ..] => {
                "this is a Python pickle, such as an old PyTorch checkpoint; save its tensors with \
                 safetensors.torch.save_file"
            }
            [b'P', b'K', 3, 4, ..] => {
                "this is a zip archive, such as a PyTorch checkpoint (a pickle) or an .npz; save \
                 its tensors with safetensors.torch.save_file or safetensors.numpy.save_file"
            }
            _ if text.starts_with(b"{") => {
                "this is JSON; if it is the index of a sharded model, give it as a file whose name \
                 ends in .json, or give each shard"
            }
            _ if text.starts_with(b"<") => "this is a web page, as a failed download leaves",
            _ => "the format is unknown",
        };
        Err(Error::new(format!("expected an .irpa, .safetensors or .gguf file, but {found}")))
    }
}

/// Where a parameter's bytes come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// A range of the file, which may have any alignment.
    Data(Bytes),
    /// A repeated pattern.
    Splat {
        /// 1, 2, 4, 8 or 16 bytes.
        pattern: Bytes,
        /// The length in bytes, a multiple of the pattern's. The file's size does not bound it.
        len: u64,
    },
}

impl Contents {
    /// The parameter's length in bytes.
    pub fn byte_len(&self) -> u64 {
        match self {
            Self::Data(data) => data.len() as u64,
            Self::Splat { len, .. } => *len,
        }
    }
}

/// One named parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key by which a module requests the parameter.
    pub name: String,
    /// The parameter's bytes.
    pub contents: Contents,
    /// `None` if the file records no type, which is allowed in `.irpa`, or if no [`ElementType`]
    /// matches.
    pub element_type: Option<ElementType>,
    /// The file's name for a type that no [`ElementType`] matches, such as GGUF's `Q4_0`.
    pub encoding: Option<String>,
    /// The dimensions, outermost first. An `.irpa` file need not record them.
    pub shape: Option<Vec<usize>>,
}

/// The parameters of one file.
#[derive(Clone, Debug)]
pub struct Index {
    format: Format,
    entries: Vec<Entry>,
}

impl Index {
    /// Indexes a whole file, detecting its format from its contents.
    pub fn parse(file: &Bytes) -> Result<Self> {
        Self::parse_head(file, file)
    }

    /// Indexes a file that is not in memory. `read_head(len)` returns its first `len` bytes.
    ///
    /// `placeholder` must have the file's length, and is never read. Each entry's data is a slice
    /// of `placeholder` at the same range as the parameter has in the file.
    pub fn read<E: From<Error>>(
        placeholder: &Bytes,
        mut read_head: impl FnMut(usize) -> std::result::Result<Bytes, E>,
    ) -> std::result::Result<Self, E> {
        let file_len = placeholder.len();
        let mut len = HEAD_LEN.min(file_len);
        loop {
            let error = match Self::parse_head(&read_head(len)?, placeholder) {
                Ok(index) => return Ok(index),
                Err(error) => error,
            };
            let past_head = error.missing.as_ref().filter(|missing| missing.start == len as u64);
            match past_head.map(|missing| missing.end) {
                Some(needed) if needed <= file_len as u64 => {
                    len = (needed as usize).max(4 * len).min(file_len);
                }
                Some(needed) if len < file_len => {
                    return Err(Error::new(format!(
                        "the file is cut short or damaged: it has {file_len} bytes, and its index \
                         needs {needed}"
                    ))
                    .into());
                }
                _ => return Err(error.into()),
            }
        }
    }

    /// Parses the index from `head`, the start of the file. `file` is only sliced, never read.
    fn parse_head(head: &[u8], file: &Bytes) -> Result<Self> {
        let format = Format::of(head)?;
        let entries = match format {
            Format::Irpa => irpa::entries(head, file),
            Format::Safetensors => safetensors::entries(head, file),
            Format::Gguf => gguf::entries(head, file),
        };
        let entries = entries.and_then(sort_by_name);
        let entries = entries.map_err(|error| error.within(format_args!("reading {format}")))?;
        Ok(Self { format, entries })
    }

    /// Returns the format of the file.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Returns every parameter, sorted by name.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Returns the parameter with this name.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        let found = self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name));
        found.ok().map(|index| &self.entries[index])
    }
}

fn sort_by_name(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    match entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(Error::new(format!(
            "two parameters are named {:?}; each needs a name of its own",
            pair[0].name
        ))),
        None => Ok(entries),
    }
}

/// Copies a name. Its length is limited, so that the copy cannot exhaust memory.
fn name(bytes: &[u8]) -> Result<String> {
    const MAX_LEN: usize = 4096;
    match str::from_utf8(&bytes[..bytes.len().min(MAX_LEN)]) {
        Ok(name) if bytes.len() <= MAX_LEN => Ok(name.into()),
        _ => Err(damaged(format_args!("a name is not UTF-8 of at most {MAX_LEN} bytes"))),
    }
}

fn damaged(cause: impl fmt::Display) -> Error {
    Error::new(format!("the file is damaged: {cause}"))
}

fn in_parameter(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("parameter {name:?}"))
}
