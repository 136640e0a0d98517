//! Loads users' own kernels: Kernel SPIR-V, and native binaries.

use std::ffi::CString;
use std::ptr::null_mut;

use trunnion_formats::intel;
use trunnion_formats::spirv::{self, Capability, EntryPoint};
use trunnion_hal::backend::{Address, Global, Interface, Parameter, ParameterKind};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{ErrorKind, KernelInfo, Result, ensure, error};

use super::calls::call;
use super::context::Member;
use super::executable::{Executable, cannot_run, check_fits};
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::module::{self, Module};

/// # Safety
///
/// The caller vouches for the code.
pub(super) unsafe fn load_spirv(
    member: &Member,
    image: &[u8],
    constants: &[u32],
) -> Result<Executable> {
    let (words, about) = read_spirv(&member.gpu, image, constants)?;
    // SAFETY: the caller vouches for the code.
    describe(member, unsafe { module::compile(member, &words, !about.globals.is_empty()) }?, &about)
}

/// # Safety
///
/// The caller vouches for the code.
pub(super) unsafe fn load_native(
    member: &Member,
    image: &[u8],
    constants: &[u32],
) -> Result<Executable> {
    let about = read_native(image, constants)?;
    // SAFETY: the caller vouches for the code.
    describe(member, unsafe { module::load(member, image) }?, &about)
}

/// Specializes Kernel SPIR-V and checks it against the GPU. Returns its words and its description.
pub(super) fn read_spirv(
    gpu: &Gpu,
    image: &[u8],
    constants: &[u32],
) -> Result<(Vec<u32>, spirv::Module)> {
    let words = trunnion_rewrite::spirv::specialize(&spirv::words(image)?, constants)?;
    let about = spirv::Module::inspect(&words)?;
    ensure!(
        about.capabilities.contains(&Capability::Kernel),
        Unsupported,
        "{}: its SPIR-V has shaders, as for Vulkan, and Level Zero takes kernels, as for OpenCL",
        cannot_run(gpu)
    );
    check_fits(gpu, &about)?;
    Ok((words, about))
}

/// Describes the kernels of a native binary.
pub(super) fn read_native(image: &[u8], constants: &[u32]) -> Result<spirv::Module> {
    ensure!(
        constants.is_empty(),
        InvalidArgument,
        "a native binary takes no constants; load its SPIR-V to specialise it"
    );
    // Level Zero tells nothing of a kernel's parameters but their number, and checks no argument.
    let source = intel::embedded_spirv(image)?.ok_or_else(|| {
        error!(
            Unsupported,
            "the native binary lacks the SPIR-V that tells its kernels' parameters; make it \
             with ocloc, and without -exclude_ir"
        )
    })?;
    Ok(spirv::Module::inspect(&spirv::words(source)?)?)
}

fn describe(member: &Member, module: Module, about: &spirv::Module) -> Result<Executable> {
    let mut executable = Executable { modules: vec![module], ..Executable::default() };
    let module = &executable.modules[0];
    for entry in &about.entry_points {
        let (kernel, interface) = kernel(member, module, entry)
            .map_err(|error| error.context(format_args!("kernel {:?}", entry.name)))?;
        executable.kernels.push(kernel);
        executable.infos.push(KernelInfo::with_interface(entry.name.clone(), interface));
    }
    for name in &about.globals {
        executable.globals.extend(global(module, name)?);
    }
    Ok(executable)
}

fn kernel(member: &Member, module: &Module, entry: &EntryPoint) -> Result<(Kernel, Interface)> {
    let spirv::Interface::Kernel { parameters: declared } = &entry.interface else {
        return Err(error!(Unsupported, "it is a shader"));
    };
    let (gpu, mut parameters) = (&member.gpu, Vec::new());
    let mut kernel = Kernel::new(member, module, &entry.name, declared.len())?;
    for (index, &parameter) in declared.iter().enumerate() {
        let (kind, len) = match parameter {
            spirv::Parameter::Buffer => (ParameterKind::BUFFER, Parameter::ADDRESS_LEN),
            spirv::Parameter::Value { size, kind } => (kind, size as usize),
            spirv::Parameter::WorkgroupMemory => {
                ensure!(
                    kernel.shared_parameter.replace(index as u32).is_none(),
                    Unsupported,
                    "it has several parameters in local memory, and a launch gives one range of \
                     that; take one, and divide it"
                );
                continue;
            }
            spirv::Parameter::Opaque => {
                return Err(error!(
                    Unsupported,
                    "parameter {index} is an image, a sampler, a pipe or a queue, and only buffers \
                     and values can be passed"
                ));
            }
        };
        parameters.push(Parameter { kind, offset: index, len });
    }
    let room = gpu.info.max_shared_memory.saturating_sub(kernel.static_shared_memory);
    let interface = Interface {
        parameters,
        workgroup_size: kernel.workgroup_size,
        max_threads: Some(kernel.max_threads),
        max_shared_memory: kernel.shared_parameter.map_or(0, |_| room),
        supports_cooperative_launch: gpu.engines.supports_cooperative_launch,
    };
    Ok((kernel, interface))
}

/// `None` if the compiler kept no symbol for it.
fn global(module: &Module, name: &str) -> Result<Option<Global>> {
    let Ok(symbol) = CString::new(name) else { return Ok(None) };
    let (api, mut len, mut start) = (module.handle.api(), 0, null_mut());
    // SAFETY: the module is alive, and the call writes only what it is given.
    let found = unsafe {
        call!(
            api,
            zeModuleGetGlobalPointer(module.handle.raw(), symbol.as_ptr(), &mut len, &mut start)
        )
    };
    let address = start.expose_provenance() as Address;
    match found {
        Err(error) if error.kind() == ErrorKind::Failed => Ok(None),
        found => found.map(|()| Some(Global { name: name.into(), address, len })),
    }
}
