//! A compiled module, and what can be told of it without running it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use trunnion_formats::metadata::{self, Metadata};
use trunnion_formats::stream::Expected;
use trunnion_hal::error;
use trunnion_vm as vm;

use crate::imports::KernelLines;
use crate::imports::weights::requests;
use crate::target::Requirements;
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
    /// Maps a file. The weights embedded in it are used in place where the device allows.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes), and the file must not change while the module, or
    /// anything made from it, is alive.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller promises that the file does not change.
        let bytes = unsafe { file::map(path, Expected::Module) }?;
        let label = path.display().to_string();
        Self::load(bytes, Some(&label)).map_err(|e| e.context(format_args!("cannot load {label}")))
    }

    /// Loads the contents of a file.
    ///
    /// # Safety
    ///
    /// A module holds native code, and is to be trusted like a library. Its kernels check no
    /// bounds, so the caller also vouches for the values of the inputs and weights that it will
    /// get: an index must be in range, and an input that it changes in place must not overlap
    /// another. Their types and shapes are checked.
    ///
    /// A program that updates a constant behind an optimisation barrier writes to its own bytes, or
    /// to those of its weights. They must then be in writable memory, and serve only one model.
    pub unsafe fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::load(bytes.into(), None)
    }

    fn load(bytes: Bytes, label: Option<&str>) -> Result<Self> {
        let program = vm::Module::load(bytes).map_err(|e| from_vm(&e, ErrorKind::InvalidData))?;
        let metadata = program.attributes().get(metadata::KEY).map(Metadata::parse).transpose()?;
        Ok(Self(Arc::new(Contents {
            label: label.map_or_else(|| format!("module {:?}", program.name()), str::to_owned),
            requirements: Requirements::of(&program),
            functions: signature::of_entry_points(&program, metadata.as_ref()),
            lines: OnceLock::new(),
            metadata,
            program,
        })))
    }

    /// Worked out once for all its models, as that takes a walk through the bytecode.
    pub(crate) fn kernel_lines(&self) -> &KernelLines {
        self.0.lines.get_or_init(|| KernelLines::of(&self.0.program))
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
        let mut uses = Vec::new();
        // The tables are the last three arguments of both, and the scope is the fifth.
        for import in ["io_parameters.load", "io_parameters.gather"] {
            for call in self.0.program.import_calls(import) {
                let buffers: Vec<_> = call.arguments.iter().map(constant_buffer).collect();
                let [_, _, _, _, scope, .., Some(keys), Some(names), Some(spans)] = buffers[..]
                else {
                    continue;
                };
                let scope = scope.map(crate::imports::text).unwrap_or_default();
                let requests = requests(keys, names, spans).unwrap_or_default();
                uses.extend(requests.into_iter().map(|request| ParameterUse {
                    scope: scope.to_string(),
                    len: request.parameter_offset.saturating_add(request.len as u64),
                    name: request.name,
                }));
            }
        }
        // Of the parts of one weight, the one that reaches furthest stays.
        uses.sort_unstable_by(|a, b| b.cmp(a));
        uses.dedup_by(|a, b| (&a.scope, &a.name) == (&b.scope, &b.name));
        uses.reverse();
        uses
    }

    /// The bytes of its constant data: executables and embedded weights.
    pub fn constant_len(&self) -> u64 {
        self.0.program.rodata().iter().map(|segment| segment.data.len() as u64).sum()
    }

    /// Reads all the weights that are embedded in it, and holds them against their checksums. Those of
    /// its bytecode and executables were checked when it was loaded.
    ///
    /// Fails with `Unsupported` if it was compiled to have no checksums.
    pub fn verify_weights(&self) -> Result<()> {
        let verified = match self.0.program.weight_checksums() {
            Some(checksums) => checksums.verify().map_err(Into::into),
            None => Err(error!(
                Unsupported,
                "it has no checksums; compile it with --iree-vm-emit-polyglot-zip=true"
            )),
        };
        verified.map_err(|error| error.context(format_args!("cannot verify {}", self.0.label)))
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

/// The constant data that an import is always given, if it is.
pub(crate) fn constant_buffer(argument: &Option<vm::Value>) -> Option<&vm::Buffer> {
    argument.as_ref()?.downcast_ref()
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.0.label).finish()
    }
}
