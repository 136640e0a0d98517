//! Checks SPIR-V against a simulated GPU's limits, and builds it with the OpenCL runtime.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use trunnion_formats::spirv::{Capability, EntryPoint, Interface, Module, Parameter};

use crate::gpu::{self, GpuModel};
use crate::instrument::{has_stack_calls, instrument};
use crate::{memory, opencl};

pub struct Program {
    pub kernels: Vec<Signature>,
    pub native: opencl::Program,
    pub makes_pointers: bool,
    pub may_point_at_variables: bool,
    /// Whether the kernels need a hidden buffer of arguments, as those with stack calls do.
    pub needs_implicit_arguments: bool,
}

pub struct Signature {
    pub name: CString,
    pub entry: EntryPoint,
    pub parameters: Vec<Parameter>,
}

/// Builds a module for one of the GPUs. The error is the build log.
pub fn build(words: &[u32], gpu: &GpuModel) -> Result<Arc<Program>, String> {
    /// Tests load the same kernels many times, and the OpenCL runtime is slow to build each.
    static BUILT: LazyLock<Mutex<HashMap<Vec<u32>, Arc<Program>>>> = LazyLock::new(Mutex::default);

    let module = Module::inspect(words).map_err(|error| error.to_string())?;
    if module.capabilities.contains(&Capability::Shader) {
        return Err("the module is a shader, and only kernels can be built".into());
    }
    if module.capabilities.contains(&Capability::Float64) && !gpu.has_f64 {
        return Err("this device has no 64-bit floats".into());
    }
    let kernels = module.entry_points.into_iter().map(|entry| signature(entry, gpu));
    let kernels: Vec<_> = kernels.collect::<Result<_, _>>()?;

    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(program) = built.get(words) {
        return Ok(program.clone());
    }
    memory::map_tables();
    let instrumented = instrument(words);
    let native = opencl::Program::build(&instrumented.words, kernels.iter().map(|k| &*k.name))?;
    let program = Arc::new(Program {
        kernels,
        native,
        makes_pointers: instrumented.makes_pointers,
        may_point_at_variables: instrumented.may_point_at_variables,
        needs_implicit_arguments: has_stack_calls(words),
    });
    // Modules cannot share a program that has globals, because each needs its own variables.
    if !instrumented.has_globals {
        built.insert(words.into(), program.clone());
    }
    Ok(program)
}

fn signature(entry: EntryPoint, gpu: &GpuModel) -> Result<Signature, String> {
    let Interface::Kernel { parameters } = entry.interface.clone() else {
        return Err(format!("{} is a shader", entry.name));
    };
    let size = |parameter: &Parameter| match *parameter {
        Parameter::Value { size, .. } => size,
        _ => 8,
    };
    let requirement = if entry.subgroup_size.is_some_and(|size| !gpu.subgroup_sizes.contains(&size))
    {
        "a subgroup size that this device lacks"
    } else if entry.workgroup_memory > gpu.workgroup_memory.into() {
        "more workgroup memory than this device has"
    } else if parameters.iter().map(size).sum::<u64>() > gpu::MAX_ARGUMENT_BYTES {
        "more bytes of arguments than this device supports"
    } else {
        let name = CString::new(&*entry.name).expect("a SPIR-V string ends at its first NUL");
        return Ok(Signature { name, entry, parameters });
    };
    Err(format!("{} needs {requirement}", entry.name))
}
