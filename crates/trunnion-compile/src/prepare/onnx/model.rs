//! An ONNX file, and its external data files.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use prost::Message;

use super::proto::{Entry, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSet};
use crate::error::{ensure, error};
use crate::{Error, Result};

pub struct Model {
    graph: GraphProto,
    pub(super) opsets: Vec<OperatorSet>,
    functions: Vec<FunctionProto>,
    directory: PathBuf,
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let contents = Bytes::from(std::fs::read(path).map_err(|cause| error!(Io, "{cause}"))?);
        ensure!(
            !contents.starts_with(b"version https://git-lfs"),
            InvalidData,
            "the file is a Git LFS pointer; fetch the model itself with `git lfs pull`"
        );
        let not_onnx = |cause: &dyn std::fmt::Display| {
            error!(InvalidData, "the file is damaged, or is not an ONNX model: {cause}")
        };
        let model = ModelProto::decode(contents).map_err(|cause| not_onnx(&cause))?;
        Ok(Self {
            graph: model.graph.ok_or_else(|| not_onnx(&"the model has no graph"))?,
            opsets: model.opset_import,
            functions: model.functions,
            directory: path.parent().unwrap_or(path).into(),
        })
    }

    pub fn graph(&self) -> &GraphProto {
        &self.graph
    }

    /// Returns the model-local function that a node calls, if any.
    pub(super) fn function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        let key = (&node.domain, &node.op_type, &node.overload);
        self.functions.iter().find(|f| (&f.domain, &f.name, &f.overload) == key)
    }

    /// Locates the `length` bytes of a tensor that is stored in another file.
    pub(super) fn external_data(&self, entries: &[Entry], length: usize) -> Result<ExternalData> {
        let length = length as u64;
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key, default| {
            entry(key).map_or(Ok(default), |text| text.parse::<u64>()).map_err(|cause| {
                error!(InvalidData, "the external data's {key} is not a number: {cause}")
            })
        };
        let location = Path::new(
            entry("location")
                .ok_or_else(|| error!(InvalidData, "the external data has no location"))?,
        );
        ensure!(
            location
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            InvalidData,
            "the data file {location:?} is outside the model's directory"
        );
        let offset = number("offset", 0)?;
        let stated = number("length", length)?;
        ensure!(
            stated == length || stated == 0,
            InvalidData,
            "the tensor needs {length} bytes, but the length of its external data is {stated}"
        );

        let path = self.directory.join(location);
        let metadata = std::fs::metadata(&path).map_err(|cause| cannot_read(&path, cause))?;
        let available = metadata.len().saturating_sub(offset);
        ensure!(length <= available, InvalidData, "the data file {} is too short", path.display());
        Ok(ExternalData { path, offset, version: version_of(&metadata) })
    }
}

/// A tensor's place in a data file. The file is not kept open, because a model may have one file
/// for each tensor.
pub(super) struct ExternalData {
    path: PathBuf,
    offset: u64,
    version: Version,
}

/// A file's inode, length and modification time.
type Version = (u64, u64, Option<SystemTime>);

fn version_of(metadata: &Metadata) -> Version {
    (metadata.ino(), metadata.len(), metadata.modified().ok())
}

impl ExternalData {
    /// Reads a range of the tensor's bytes. Fails if the file has changed, because the module would
    /// then mix two models.
    pub(super) fn read(&self, range: Range<usize>) -> Result<Bytes> {
        let read = || {
            let file = File::open(&self.path)?;
            let mut data = vec![0; range.len()];
            let outcome = file.read_exact_at(&mut data, self.offset + range.start as u64);
            if version_of(&file.metadata()?) != self.version {
                return Err(io::Error::other("the file changed during the compilation"));
            }
            outcome.map(|()| data.into())
        };
        read().map_err(|cause| cannot_read(&self.path, cause))
    }
}

fn cannot_read(path: &Path, cause: io::Error) -> Error {
    error!(Io, "cannot read the data file {}: {cause}", path.display())
}
