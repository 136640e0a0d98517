//! A compiled module, and what can be told of it without running it.

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use trunnion_formats::metadata::{self, Metadata};
use trunnion_formats::stream::Expected;
use trunnion_hal::error;
use trunnion_vm as vm;

use crate::file::Pages;
use crate::imports::KernelLines;
use crate::target::Requirements;
use crate::weight_reads::WeightReads;
use crate::{ErrorKind, Result, Signature, Target, file, from_vm, listed, signature};

/// A `.vmfb` file from `iree-compile`, verified and ready to become a [`Model`](crate::Model) on any
/// device that it was compiled for. Clones share it.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub(crate) program: vm::Module,
    pub(crate) requirements: Requirements,
    /// What messages call it: its file, or else its name.
    pub(crate) label: String,
    /// Absent unless `trunnion compile` made the module.
    pub(crate) metadata: Option<Metadata>,
    functions: Vec<Signature>,
    lines: OnceLock<KernelLines>,
    weight_reads: OnceLock<WeightReads>,
    /// The memory that the file was read or copied into, unless it is mapped or the caller's.
    pub(crate) private_copy: Option<Pages>,
    /// Whether the embedded weights have matched their checksums.
    pub(crate) is_verified: AtomicBool,
}

/// A weight that a module reads from [`Parameters`](crate::Parameters).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ParameterUse {
    /// The scope under which the weights must be given. It may be empty.
    pub scope: String,
    /// Its name in that scope.
    pub name: String,
    /// How many bytes it must have.
    pub len: u64,
}

impl Module {
    /// Reads a file into memory, and checks its embedded weights against their checksums. The module
    /// does not depend on the file afterwards.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub unsafe fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_contents(file::Contents::Read(file::read(path, Expected::Module)?), Some(path))
    }

    /// As [`read`](Self::read), from a copy of a file's contents.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub unsafe fn from_slice(bytes: &[u8]) -> Result<Self> {
        Self::from_contents(file::Contents::Read(Pages::copy_of(&[bytes])?), None)
    }

    /// Maps a file. The weights embedded in it are used in place where the device allows.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes), and the file must not change while the module, or
    /// anything made from it, is alive.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller promises that the file does not change.
        Self::from_contents(unsafe { file::map(path, Expected::Module) }?, Some(path))
    }

    /// Loads the contents of a file, without copying them.
    ///
    /// # Safety
    ///
    /// A module holds native code, and is to be trusted like a library. Unless `Compiler` built
    /// it from ONNX, its kernels check no bounds, so the caller also vouches for the values of the
    /// inputs and weights that it will get: an index must be in range, and two raw buffers that it
    /// writes must not overlap. Their types and shapes are checked.
    ///
    /// A program that updates a constant behind an optimisation barrier writes to its own bytes, or
    /// to those of its weights. They must then be in writable memory, and serve only one model.
    pub unsafe fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::load(bytes.into(), None, None)
    }

    fn from_contents(contents: file::Contents, path: Option<&Path>) -> Result<Self> {
        let bytes = contents.bytes();
        let private_copy = match contents {
            file::Contents::Read(pages) => Some(pages),
            file::Contents::Mapped(_) => None,
        };
        let label = path.map(|path| path.display().to_string());
        let module =
            Self::load(bytes, label.as_deref(), private_copy).map_err(|error| match label {
                Some(label) => error.context(format_args!("cannot load {label}")),
                None => error,
            })?;
        if module.0.private_copy.is_some() {
            module.compare_checksums()?;
        }
        Ok(module)
    }

    fn load(bytes: Bytes, label: Option<&str>, private_copy: Option<Pages>) -> Result<Self> {
        let program = vm::Module::load(bytes).map_err(|e| from_vm(e, ErrorKind::InvalidData))?;
        let metadata = program.attributes().get(metadata::KEY).map(Metadata::parse).transpose()?;
        Ok(Self(Arc::new(Contents {
            label: label.map_or_else(|| format!("module {:?}", program.name()), str::to_owned),
            requirements: Requirements::of(&program),
            functions: signature::of_entry_points(&program, metadata.as_ref()),
            lines: OnceLock::new(),
            metadata,
            weight_reads: OnceLock::new(),
            private_copy,
            is_verified: AtomicBool::new(false),
            program,
        })))
    }

    /// Worked out once for all its models, as that takes a walk through the bytecode.
    pub(crate) fn kernel_lines(&self) -> &KernelLines {
        self.0.lines.get_or_init(|| KernelLines::of(&self.0.program))
    }

    pub(crate) fn weight_reads(&self) -> &WeightReads {
        self.0.weight_reads.get_or_init(|| WeightReads::of(&self.0.program))
    }

    /// The name that it has in its source, which is usually `module`.
    pub fn name(&self) -> &str {
        self.0.program.name()
    }

    /// Its entry points.
    pub fn functions(&self) -> &[Signature] {
        &self.0.functions
    }

    /// What it was compiled for, in order of preference. Empty if it needs no device.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.requirements.targets()
    }

    /// The weights that it reads, by scope and name. Those whose names it computes are not listed.
    pub fn parameters(&self) -> Vec<ParameterUse> {
        self.weight_reads().uses().collect()
    }

    /// The bytes of its constant data: executables and embedded weights.
    pub fn constant_len(&self) -> u64 {
        self.0.program.rodata().iter().map(|segment| segment.data.len() as u64).sum()
    }

    /// The entry point with this name, so that a wrong one can be told before a long load.
    pub fn function(&self, name: &str) -> Result<&Signature> {
        self.functions().iter().find(|function| function.name() == name).ok_or_else(|| {
            let (label, exports) = (&self.0.label, listed(self.functions()));
            error!(NotFound, "function {name:?} not found in {label}; it exports: {exports}")
        })
    }

    /// The entry point of a module that has only one.
    pub fn only_function(&self) -> Result<&Signature> {
        let is_twin = |function: &Signature| signature::is_fenced_twin(&function.export);
        let mut functions = self.functions().iter().filter(|function| !is_twin(function));
        match (functions.next(), functions.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(error!(NotFound, "{} exports no function", self.0.label)),
            _ => Err(error!(
                InvalidArgument,
                "{} has several functions, so name one of: {}",
                self.0.label,
                listed(self.functions())
            )),
        }
    }
}

/// Whether a call is made by the module's initializer, and so only while a model is being built.
pub(crate) fn is_in_init(program: &vm::Module, call: &vm::ImportCall) -> bool {
    call.caller.strip_prefix(program.name()) == Some(".__init")
}

/// The constant data that an import is always given, if it is.
pub(crate) fn constant_buffer(argument: &Option<vm::Value>) -> Option<&vm::Buffer> {
    argument.as_ref()?.downcast_ref()
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.0.label).finish()
    }
}
