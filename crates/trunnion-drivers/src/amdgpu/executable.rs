//! Checks code against the GPUs, and loads it on all of them.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use bytes::Bytes;
use trunnion_formats::amd::{self, CodeObject, Export};
use trunnion_hal::backend::{Address, Loaded};
use trunnion_hal::{KernelInfo, Result, ensure, error};
use trunnion_sys::hsa::*;

use super::hsa::{Hsa, Owned, call, query};
use super::memory::PAGE_LEN;
use super::topology::Gpu;

/// On every chip.
const MAX_THREADS: u32 = 1024;
/// Our own limit, far past any compiler's.
const MAX_KERNARG_LEN: usize = 1 << 16;

/// An executable, loaded on some GPUs.
pub(super) struct Code {
    pub(super) kernels: Vec<Kernel>,
    infos: Vec<KernelInfo>,
    pub(super) image: Bytes,
    _modules: Vec<Module>,
}

pub(super) struct Kernel {
    pub(super) metadata: amd::Kernel,
    /// The address of its descriptor on each GPU.
    pub(super) objects: Vec<Address>,
}

// The fields drop in this order: each points into the next.
struct Module {
    executable: Owned<hsa_executable_t>,
    _reader: Owned<hsa_code_object_reader_t>,
    _bytes: Bytes,
}

/// One device's hold on code that a group shares.
pub(super) struct Executable(pub(super) Arc<Code>);

impl Loaded for Executable {
    fn kernels(&self) -> &[KernelInfo] {
        &self.0.infos
    }
}

impl Code {
    /// # Safety
    ///
    /// HSA's loader trusts the image.
    pub(super) unsafe fn load(hsa: &Arc<Hsa>, gpus: &[Gpu], image: &Bytes) -> Result<Self> {
        let amd::Executable { modules, exports, .. } = amd::Executable::read(image)?;
        for gpu in gpus {
            modules.iter().try_for_each(|module| check_chip(gpu, module))?;
            exports.iter().try_for_each(|export| check_fits(gpu, &export.kernel))?;
        }
        let load = |(index, module): (usize, &CodeObject<'_>)| {
            // SAFETY: the caller's promise is the same.
            let loaded = unsafe { Module::load(hsa, gpus, image.slice_ref(module.bytes)) };
            loaded.map_err(|error| error.context(format_args!("module {index}")))
        };
        let modules = modules.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
        let (mut kernels, mut infos) = (Vec::new(), Vec::new());
        for Export { module, kernel, .. } in exports {
            let objects = gpus.iter().map(|gpu| modules[module].find(hsa, gpu, &kernel.symbol));
            let objects = objects.collect::<Result<_>>().map_err(|error| {
                error.context(format_args!("kernel {:?} of module {module}", kernel.name))
            })?;
            let (constants, bindings) = (kernel.constant_count(), kernel.binding_count());
            infos.push(KernelInfo::new(kernel.name.clone(), constants, bindings));
            kernels.push(Kernel { metadata: kernel, objects });
        }
        Ok(Self { kernels, infos, image: image.clone(), _modules: modules })
    }
}

fn check_chip(gpu: &Gpu, module: &CodeObject<'_>) -> Result<()> {
    ensure!(
        gpu.runs(&module.isa),
        Unsupported,
        "the code is for {}, which {} cannot run; compile it for that GPU",
        module.isa,
        gpu.label()
    );
    Ok(())
}

fn check_fits(gpu: &Gpu, kernel: &amd::Kernel) -> Result<()> {
    let threads: u32 = kernel.block.unwrap_or_default().iter().product();
    for (what, needed, limit) in [
        ("threads in a workgroup", threads as usize, MAX_THREADS as usize),
        ("bytes of shared memory", kernel.shared_memory as usize, gpu.pools.shared_memory_len),
        ("bytes of arguments", kernel.kernarg_len, MAX_KERNARG_LEN),
        ("bytes of alignment for its arguments", kernel.kernarg_alignment, PAGE_LEN),
    ] {
        ensure!(
            needed <= limit,
            Unsupported,
            "kernel {:?} needs {needed} {what}, and the limit of {} is {limit}",
            kernel.name,
            gpu.label()
        );
    }
    Ok(())
}

impl Module {
    /// # Safety
    ///
    /// HSA's loader trusts the bytes, whose headers must at least stay inside them.
    unsafe fn load(hsa: &Arc<Hsa>, gpus: &[Gpu], bytes: Bytes) -> Result<Self> {
        let (mut reader, mut executable) =
            (hsa_code_object_reader_t { handle: 0 }, hsa_executable_t { handle: 0 });
        let (start, no_options) = (bytes.as_ptr().cast(), ptr::null());
        let rounding = HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT;
        // SAFETY: each handle is written by its call and destroyed once, before what it points into.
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

    fn find(&self, hsa: &Hsa, gpu: &Gpu, name: &str) -> Result<Address> {
        let name = CString::new(name).map_err(|_| error!(InvalidData, "its symbol has a NUL"))?;
        let (executable, mut symbol) =
            (self.executable.raw(), hsa_executable_symbol_t { handle: 0 });
        // SAFETY: the first call writes one handle, and the second a `u64`, or nothing if the symbol
        // is a variable's.
        let object =
            unsafe {
                call!(hsa.hsa_executable_get_symbol_by_name(
                    executable,
                    name.as_ptr(),
                    &gpu.agent,
                    &mut symbol
                ))?;
                query!(hsa.hsa_executable_symbol_get_info(
                    symbol,
                    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT
                ))
            }?;
        ensure!(object != 0, InvalidData, "its symbol is no kernel's descriptor");
        Ok(object)
    }
}
