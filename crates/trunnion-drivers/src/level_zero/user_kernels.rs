//! Loads user kernels, from Kernel SPIR-V or from native binaries.

use std::ffi::CString;
use std::ptr::null_mut;

use trunnion_formats::intel;
use trunnion_formats::spirv::{self, Capability, EntryPoint};
use trunnion_hal::backend::{Address, Global, Interface, Parameter, ParameterKind};
use trunnion_hal::internal::DescribeKernel;
use trunnion_hal::{ErrorKind, KernelInfo, Result, ensure, error};

use super::calls::call;
use super::context::Member;
use super::executable::{Executable, cannot_run, check_supported};
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::module::{self, Module};

/// # Safety
///
/// The image must be valid SPIR-V, whose kernels are sound.
pub(super) unsafe fn load_spirv(
    member: &Member,
    image: &[u8],
    constants: &[u32],
) -> Result<Executable> {
    let (words, spirv_info) = read_spirv(&member.gpu, image, constants)?;
    // SAFETY: the caller guarantees that the SPIR-V is valid, and specialization preserves that.
    describe(
        member,
        unsafe { module::compile(member, &words, !spirv_info.globals.is_empty()) }?,
        &spirv_info,
    )
}

/// # Safety
///
/// The image must be a valid native binary, whose kernels are sound.
pub(super) unsafe fn load_native(
    member: &Member,
    image: &[u8],
    constants: &[u32],
) -> Result<Executable> {
    let spirv_info = read_native(image, constants)?;
    // SAFETY: the caller guarantees that the binary is valid.
    describe(member, unsafe { module::load(member, image) }?, &spirv_info)
}

/// Specializes Kernel SPIR-V and checks it against the GPU. Returns its words and its description.
pub(super) fn read_spirv(
    gpu: &Gpu,
    image: &[u8],
    constants: &[u32],
) -> Result<(Vec<u32>, spirv::Module)> {
    let words = trunnion_rewrite::spirv::specialize(&spirv::words(image)?, constants)?;
    let spirv_info = spirv::Module::inspect(&words)?;
    ensure!(
        spirv_info.capabilities.contains(&Capability::Kernel),
        Unsupported,
        "{}: the SPIR-V has shaders, as for Vulkan, but Level Zero takes kernels, as for OpenCL",
        cannot_run(gpu)
    );
    check_supported(gpu, &spirv_info)?;
    Ok((words, spirv_info))
}

/// Describes the kernels of a native binary.
pub(super) fn read_native(image: &[u8], constants: &[u32]) -> Result<spirv::Module> {
    ensure!(
        constants.is_empty(),
        InvalidArgument,
        "a native binary takes no constants; load its SPIR-V to specialise it"
    );
    // Level Zero reports only the number of a kernel's parameters, and checks no argument, so the
    // types must come from the embedded SPIR-V.
    let source = intel::embedded_spirv(image)?.ok_or_else(|| {
        error!(
            Unsupported,
            "the native binary lacks the SPIR-V that describes its kernels' parameters; build it \
             with ocloc, and without -exclude_ir"
        )
    })?;
    Ok(spirv::Module::inspect(&spirv::words(source)?)?)
}

fn describe(member: &Member, module: Module, spirv_info: &spirv::Module) -> Result<Executable> {
    let mut executable = Executable { modules: vec![module], ..Executable::default() };
    let module = &executable.modules[0];
    for entry in &spirv_info.entry_points {
        let (kernel, interface) = kernel(member, module, entry)
            .map_err(|error| error.context(format_args!("kernel {:?}", entry.name)))?;
        executable.kernels.push(kernel);
        executable.infos.push(KernelInfo::with_interface(entry.name.clone(), interface));
    }
    for name in &spirv_info.globals {
        executable.globals.extend(global(module, name)?);
    }
    Ok(executable)
}

fn kernel(member: &Member, module: &Module, entry: &EntryPoint) -> Result<(Kernel, Interface)> {
    let spirv::Interface::Kernel { parameters: declared } = &entry.interface else {
        return Err(error!(Unsupported, "the entry point is a shader, not a kernel"));
    };
    let gpu = &member.gpu;
    let mut parameters = Vec::new();
    let mut kernel = Kernel::new(member, module, &entry.name, declared.len())?;
    for (index, &parameter) in declared.iter().enumerate() {
        let (kind, len) = match parameter {
            spirv::Parameter::Buffer => (ParameterKind::BUFFER, Parameter::ADDRESS_LEN),
            spirv::Parameter::Value { size, kind } => (kind, size as usize),
            spirv::Parameter::WorkgroupMemory => {
                ensure!(
                    kernel.shared_parameter.replace(index as u32).is_none(),
                    Unsupported,
                    "the kernel has several parameters in local memory, but a launch provides \
                     only one range; use one parameter, and divide it in the kernel"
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
        supports_cooperative_launch: gpu.queue_group.supports_cooperative_launch,
    };
    Ok((kernel, interface))
}

/// Looks up a global variable. Returns `None` if the compiler kept no symbol for it.
fn global(module: &Module, name: &str) -> Result<Option<Global>> {
    let Ok(symbol) = CString::new(name) else { return Ok(None) };
    let api = module.handle.api();
    let mut len = 0;
    let mut start = null_mut();
    // SAFETY: the module is alive, and the call writes only its output arguments.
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
