//! Builds SPIR-V for a chip.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use trunnion_formats::spirv::{Capability, EntryPoint, Interface, Module, Parameter};

use crate::chip::{self, Chip};
use crate::instrument::instrument;
use crate::{memory, opencl};

pub struct Program {
    pub kernels: Vec<Signature>,
    pub native: opencl::Program,
    pub makes_pointers: bool,
    pub may_point_at_variables: bool,
}

pub struct Signature {
    pub name: CString,
    pub entry: EntryPoint,
    pub parameters: Vec<Parameter>,
}

/// The error is the build's log.
pub fn build(words: &[u32], chip: &Chip) -> Result<Arc<Program>, String> {
    /// Tests load the same kernels again and again, and the runtime takes long over each.
    static BUILT: LazyLock<Mutex<HashMap<Vec<u32>, Arc<Program>>>> = LazyLock::new(Mutex::default);

    let module = Module::inspect(words).map_err(|error| error.to_string())?;
    if module.capabilities.contains(&Capability::Shader) {
        return Err("the module is a shader, and only kernels can be built".into());
    }
    if module.capabilities.contains(&Capability::Float64) && !chip.has_f64 {
        return Err("this device has no 64-bit floats".into());
    }
    let kernels = module.entry_points.into_iter().map(|entry| signature(entry, chip));
    let kernels: Vec<_> = kernels.collect::<Result<_, _>>()?;

    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(program) = built.get(words) {
        return Ok(program.clone());
    }
    memory::map_tables();
    let changed = instrument(words);
    let native = opencl::Program::build(&changed.words, kernels.iter().map(|k| &*k.name))?;
    let program = Arc::new(Program {
        kernels,
        native,
        makes_pointers: changed.makes_pointers,
        may_point_at_variables: changed.may_point_at_variables,
    });
    if !changed.has_globals {
        built.insert(words.into(), program.clone());
    }
    Ok(program)
}

fn signature(entry: EntryPoint, chip: &Chip) -> Result<Signature, String> {
    let Interface::Kernel { parameters } = entry.interface.clone() else {
        return Err(format!("{} is a shader", entry.name));
    };
    let size = |parameter: &Parameter| match *parameter {
        Parameter::Value { size, .. } => size,
        _ => 8,
    };
    let fault = if entry.subgroup_size.is_some_and(|size| !chip.subgroup_sizes.contains(&size)) {
        "a subgroup size that this device lacks"
    } else if entry.workgroup_memory > chip.workgroup_memory.into() {
        "more workgroup memory than this device has"
    } else if parameters.iter().map(size).sum::<u64>() > chip::MAX_ARGUMENT_BYTES {
        "more bytes of arguments than this device takes"
    } else {
        let name = CString::new(&*entry.name).expect("a string of SPIR-V ends at its first NUL");
        return Ok(Signature { name, entry, parameters });
    };
    Err(format!("{} needs {fault}", entry.name))
}
