//! Checks code objects against the GPUs of a group, and loads them on every GPU.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::amd::{self, Bundle, CodeObject, Export};
use trunnion_formats::kernel::Declaration;
use trunnion_hal::backend::{Address, BackendExecutable, Global, Interface};
use trunnion_hal::internal::{DescribeDevice, DescribeKernel, WorkgroupNeeds};
use trunnion_hal::{KernelInfo, Result, ensure, error};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, Owned, call, query};
use super::memory::PAGE_LEN;
use super::topology::Gpu;

/// A sanity limit of this driver, far above what any compiler emits.
const MAX_KERNARG_LEN: usize = 1 << 16;

/// An executable, loaded on some GPUs.
pub(super) struct Code {
    pub(super) kernels: Vec<Kernel>,
    infos: Vec<KernelInfo>,
    /// For each GPU, its instance of the global variables of a user's image.
    globals: Vec<Vec<Global>>,
    pub(super) image: Bytes,
    _modules: Vec<Module>,
}

pub(super) struct Kernel {
    pub(super) metadata: amd::Kernel,
    /// The address of the kernel descriptor on each GPU.
    pub(super) objects: Vec<Address>,
}

// The fields drop in declaration order, which matters because each points into the next.
struct Module {
    executable: Owned<hsa_executable_t>,
    _reader: Owned<hsa_code_object_reader_t>,
    _bytes: Bytes,
}

/// One device's reference to code that its whole group shares.
pub(super) struct Executable {
    pub(super) code: Arc<Code>,
    pub(super) member: usize,
}

impl BackendExecutable for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.code.infos
    }

    fn globals(&self) -> &[Global] {
        self.code.globals.get(self.member).map_or(&[], Vec::as_slice)
    }
}

impl Code {
    /// Runs the checks of [`load`](Self::load) that do not call HSA.
    pub(super) fn check(gpus: &[Gpu], image: &Bytes) -> Result<()> {
        let code = unbundle(gpus, image)?;
        let amd::Executable { modules, exports, .. } = amd::Executable::read(&code)?;
        check_all(gpus, &modules, &exports)
    }

    /// # Safety
    ///
    /// The image must hold valid code objects, because HSA's loader does not validate them.
    pub(super) unsafe fn load(hsa: &Arc<Hsa>, gpus: &[Gpu], image: &Bytes) -> Result<Self> {
        let code = &unbundle(gpus, image)?;
        let amd::Executable { modules, exports, .. } = amd::Executable::read(code)?;
        let library = match &modules[..] {
            [bare] if code.starts_with(bare.bytes) => Some(bare.library()?),
            _ => None,
        };
        check_all(gpus, &modules, &exports)?;
        let load = |(index, module): (usize, &CodeObject<'_>)| {
            // SAFETY: the caller guarantees that the image's code objects are valid.
            let loaded = unsafe { Module::load(hsa, gpus, code.slice_ref(module.bytes)) };
            loaded.map_err(|error| error.context(format_args!("module {index}")))
        };
        let modules = modules.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
        let mut kernels = Vec::new();
        let mut infos = Vec::new();
        for (ordinal, Export { module, kernel, origin, .. }) in exports.into_iter().enumerate() {
            let objects = gpus.iter().map(|gpu| modules[module].find(hsa, gpu, &kernel.symbol));
            let objects = objects.collect::<Result<_>>().map_err(|error| {
                error.context(format_args!("kernel {:?} of module {module}", kernel.name))
            })?;
            let constants = kernel.constant_count();
            let bindings = kernel.binding_count();
            infos.push(match &library {
                Some(library) => describe(gpus, &kernel, &library.kernels[ordinal]),
                None => {
                    KernelInfo::new(kernel.name.clone(), constants, bindings).with_source(&origin)
                }
            });
            kernels.push(Kernel { metadata: kernel, objects });
        }
        let names = library.map_or(Vec::new(), |library| library.globals);
        let globals_on = |gpu| names.iter().map(|name| modules[0].global(hsa, gpu, name)).collect();
        let globals = gpus.iter().map(globals_on).collect::<Result<_>>()?;
        Ok(Self { kernels, infos, globals, image: image.clone(), _modules: modules })
    }

    /// Whether the code has no global variables, so that all loads of its image can share it.
    pub(super) fn is_stateless(&self) -> bool {
        self.globals.iter().all(Vec::is_empty)
    }
}

/// For an offload bundle, returns the code object that all the GPUs can run. Returns any other
/// image unchanged.
fn unbundle(gpus: &[Gpu], image: &Bytes) -> Result<Bytes> {
    if !Bundle::has_magic(image) {
        return Ok(image.clone());
    }
    let bundle = Bundle::read(image)?;
    let best = bundle.best(|isa| gpus.iter().all(|gpu| gpu.runs(isa)));
    best.map(Bytes::copy_from_slice).ok_or_else(|| {
        let held: Vec<_> = bundle.targets().map(ToString::to_string).collect();
        let labels: Vec<_> = gpus.iter().map(Gpu::label).collect();
        error!(
            Unsupported,
            "the offload bundle holds code for [{}], and none for {}; add it with --offload-arch",
            held.join(", "),
            labels.join(" and ")
        )
    })
}

fn describe(gpus: &[Gpu], kernel: &amd::Kernel, declaration: &Declaration) -> KernelInfo {
    let shared_memory = gpus.iter().map(|gpu| gpu.info.max_shared_memory).min().unwrap_or(0);
    let interface = Interface {
        parameters: declaration.parameters.clone(),
        workgroup_size: declaration.workgroup_size,
        max_threads: Some(kernel.max_threads),
        max_shared_memory: shared_memory.saturating_sub(kernel.shared_memory),
        // Cooperative launches need a special queue, which the whole process shares.
        supports_cooperative_launch: false,
    };
    let name = kernel.name.clone();
    let constants = kernel.constant_count();
    match kernel.block {
        // `iree-compile` can emit bare code objects too, and their workgroup size is fixed.
        Some(_) => {
            KernelInfo::new(name, constants, kernel.binding_count()).also_launchable_with(interface)
        }
        None => KernelInfo::with_interface(name, interface),
    }
}

fn check_isa(gpu: &Gpu, module: &CodeObject<'_>) -> Result<()> {
    ensure!(
        gpu.runs(&module.isa),
        Unsupported,
        "the code is for {}, which {} cannot run; compile it for that GPU",
        module.isa,
        gpu.label()
    );
    Ok(())
}

fn check_all(gpus: &[Gpu], modules: &[CodeObject<'_>], exports: &[Export]) -> Result<()> {
    for gpu in gpus {
        modules.iter().try_for_each(|module| check_isa(gpu, module))?;
        for Export { kernel, .. } in exports {
            check_limits(gpu, kernel)
                .map_err(|error| error.context(format_args!("kernel {:?}", kernel.name)))?;
        }
    }
    Ok(())
}

fn check_limits(Gpu { info, .. }: &Gpu, kernel: &amd::Kernel) -> Result<()> {
    let shared_memory = kernel.shared_memory.into();
    info.check_workgroup(WorkgroupNeeds { size: kernel.block, shared_memory, max_threads: None })?;
    info.check_limit("bytes of arguments", kernel.kernarg_len as u64, MAX_KERNARG_LEN as u64)?;
    let alignment = kernel.kernarg_alignment as u64;
    info.check_limit("bytes of argument alignment", alignment, PAGE_LEN as u64)
}

impl Module {
    /// # Safety
    ///
    /// `bytes` must be a valid code object, because HSA's loader does not validate it. At the
    /// least, its headers must not point outside it.
    unsafe fn load(hsa: &Arc<Hsa>, gpus: &[Gpu], bytes: Bytes) -> Result<Self> {
        let mut reader = hsa_code_object_reader_t { handle: 0 };
        let mut executable = hsa_executable_t { handle: 0 };
        let start = bytes.as_ptr().cast();
        let no_options = ptr::null();
        let rounding = HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT;
        // SAFETY: each call writes its handle, which is destroyed once, before the object that it
        // points into.
        unsafe {
            call!(hsa.hsa_code_object_reader_create_from_memory(start, bytes.len(), &mut reader))?;
            let _reader = hsa.own(reader, hsa.api.hsa_code_object_reader_destroy);
            call!(hsa.hsa_executable_create_alt(
                HSA_PROFILE_FULL,
                rounding,
                no_options,
                &mut executable
            ))?;
            let owned = hsa.own(executable, hsa.api.hsa_executable_destroy);
            for gpu in gpus {
                call!(hsa.hsa_executable_load_agent_code_object(
                    executable,
                    gpu.agent,
                    reader,
                    no_options,
                    ptr::null_mut(),
                ))?;
            }
            call!(hsa.hsa_executable_freeze(executable, no_options))?;
            Ok(Self { executable: owned, _reader, _bytes: bytes })
        }
    }

    fn symbol(&self, hsa: &Hsa, gpu: &Gpu, name: &str) -> Result<hsa_executable_symbol_t> {
        let name = CString::new(name)
            .map_err(|_| error!(InvalidData, "the symbol name contains a NUL"))?;
        let executable = self.executable.raw();
        let mut symbol = hsa_executable_symbol_t { handle: 0 };
        // SAFETY: the call writes one handle.
        unsafe {
            call!(hsa.hsa_executable_get_symbol_by_name(
                executable,
                name.as_ptr(),
                &gpu.agent,
                &mut symbol
            ))
        }?;
        Ok(symbol)
    }

    fn find(&self, hsa: &Hsa, gpu: &Gpu, name: &str) -> Result<Address> {
        let symbol = self.symbol(hsa, gpu, name)?;
        let what = HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT;
        // SAFETY: the call writes a `u64`, or nothing if the symbol names a variable.
        let object = unsafe { query!(hsa.hsa_executable_symbol_get_info(symbol, what)) }?;
        ensure!(object != 0, InvalidData, "the symbol is not a kernel descriptor");
        Ok(object)
    }

    fn global(&self, hsa: &Hsa, gpu: &Gpu, name: &str) -> Result<Global> {
        let symbol = self.symbol(hsa, gpu, name);
        let symbol = symbol.map_err(|error| error.context(format_args!("global {name:?}")))?;
        let address = HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS;
        let len = HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE;
        // SAFETY: the address attribute is a `u64`, and the size attribute is a `u32`.
        let (address, len): (u64, u32) = unsafe {
            (
                query!(hsa.hsa_executable_symbol_get_info(symbol, address))?,
                query!(hsa.hsa_executable_symbol_get_info(symbol, len))?,
            )
        };
        Ok(Global { name: name.into(), address, len: len as usize })
    }
}
