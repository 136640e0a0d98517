//! Modules and their build logs.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use trunnion_formats::spirv;

use super::object;
use super::prelude::*;
use crate::gpu::GpuModel;
use crate::instrument::specialize;
use crate::layers;
use crate::memory::{Allocation, DEVICE_BITS};
use crate::native::Source;
use crate::program::{self, Program};

const LARGE_BUFFERS: &str = "-ze-opt-greater-than-4GB-buffer-required";

static SPIRV_BUILDS: AtomicU64 = AtomicU64::new(0);

pub fn spirv_builds() -> u64 {
    SPIRV_BUILDS.load(Relaxed)
}

pub struct Module {
    pub device: Handle<Device>,
    pub source: Source,
    pub program: Arc<Program>,
    globals: Vec<Handle<Allocation>>,
}
object!(Module, _ze_module_handle_t, "module");

pub struct BuildLog(String);
object!(BuildLog, _ze_module_build_log_handle_t, "build log");

pub fn zeModuleCreate(
    driver: &mut Driver,
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_module_desc_t>,
    out: Handles<Module>,
    log: Handles<BuildLog>,
) -> Result {
    driver.require_member(context, device);
    let built = driver.unlocked(|| {
        let source = source(&desc, device.gpu())?;
        match program::build(&source.words, device.gpu()) {
            Ok(program) => Ok(Module { device, source, program, globals: Vec::new() }),
            Err(log) => Err((ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log)),
        }
    });
    if !log.is_null() {
        let text = built.as_ref().err().map(|(_, text)| text.clone()).unwrap_or_default();
        let handle = driver.insert(Some(context.0), BuildLog(text)).raw();
        if built.is_err() {
            driver.unlocked(|| {
                layers::register_build_log(context.raw(), device.raw(), desc.get(), handle)
            });
        }
        log.set(handle);
    }
    let module = built.map_err(|(result, _)| result)?;
    out.set(driver.insert(Some(context.0), module).raw());
    Ok(())
}

fn source(
    desc: &In<ze_module_desc_t>,
    gpu: &GpuModel,
) -> std::result::Result<Source, (u32, String)> {
    let &ze_module_desc_t { format, inputSize, .. } =
        desc.without_extensions(ZE_STRUCTURE_TYPE_MODULE_DESC);
    let bytes = desc.field(|desc| desc.pInputModule).slice(inputSize).to_vec();
    if format == ZE_MODULE_FORMAT_NATIVE {
        let message = "the binary is corrupt, or was built for another device or driver";
        return Source::from_native(&bytes, gpu)
            .ok_or((ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, message.into()));
    }
    SPIRV_BUILDS.fetch_add(1, Relaxed);
    let words =
        spirv::words(&bytes).and_then(|words| spirv::Module::inspect(&words).map(|_| words));
    let words = words.map_err(|error| (ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, error.to_string()))?;
    let constants = desc.field(|desc| desc.pConstants);
    let value = |number, len| {
        let count = constants.optional()?.numConstants as usize;
        let index =
            constants.field(|it| it.pConstantIds).slice(count).iter().position(|&n| n == number)?;
        let values = constants.field(|it| it.pConstantValues.cast_const().wrapping_add(index));
        Some(values.field(|&value| value).bytes(len))
    };
    let flags = desc.field(|desc| desc.pBuildFlags).text();
    let supports_large_buffers = flags.split_whitespace().any(|flag| flag == LARGE_BUFFERS);
    Ok(Source { device_id: gpu.id, supports_large_buffers, words: specialize(&words, value) })
}

pub fn zeModuleDestroy(driver: &mut Driver, module: Handle<Module>) -> Result {
    for global in std::mem::take(&mut driver[module].globals) {
        driver.remove_allocation(global);
    }
    driver.remove(module);
    Ok(())
}

/// Implements a two-call query, in which the first call asks for the size and the second for the
/// bytes.
fn write_sized<T>(len: &Out<usize>, out: &Out<T>, bytes: impl ExactSizeIterator<Item = T>) {
    let size = bytes.len();
    if !out.is_null() {
        require!(*len.read().get() >= size, "the output buffer is too small for {size} bytes");
        out.set_all(bytes);
    }
    len.set(size);
}

pub fn zeModuleBuildLogGetString(
    driver: &mut Driver,
    log: Handle<BuildLog>,
    len: Out<usize>,
    out: Out<c_char>,
) -> Result {
    write_sized(&len, &out, format!("{}\0", driver[log].0).bytes().map(|byte| byte as c_char));
    Ok(())
}

pub fn zeModuleBuildLogDestroy(driver: &mut Driver, log: Handle<BuildLog>) -> Result {
    driver.remove(log);
    Ok(())
}

pub fn zeModuleGetNativeBinary(
    driver: &mut Driver,
    module: Handle<Module>,
    len: Out<usize>,
    out: Out<u8>,
) -> Result {
    write_sized(&len, &out, driver[module].source.to_native().into_iter());
    Ok(())
}

pub fn zeModuleGetKernelNames(
    driver: &mut Driver,
    module: Handle<Module>,
    count: Out<u32>,
    names: Out<*const c_char>,
) -> Result {
    names.list(&count, driver[module].program.kernels.iter().map(|it| it.name.as_ptr()).collect());
    Ok(())
}

pub fn zeModuleGetGlobalPointer(
    driver: &mut Driver,
    module: Handle<Module>,
    name: In<c_char>,
    size: Out<usize>,
    out: Out<*mut c_void>,
) -> Result {
    let name = CString::new(name.text()).expect("the name came from a C string");
    let found = driver[module].program.native.global(&name);
    let (start, len) = found.ok_or(ZE_RESULT_ERROR_INVALID_GLOBAL_NAME)?;
    let address = start | DEVICE_BITS;
    if driver.allocation_at(address).is_none() {
        let kind = ZE_MEMORY_TYPE_DEVICE;
        let device = Some(driver[module].device);
        let global =
            Allocation { address, len, kind, device, resident_on: Vec::new(), pages: None };
        let global = driver.add_allocation(module.0, global);
        driver[module].globals.push(global);
    }
    size.set_if_not_null(len as usize);
    out.set_if_not_null(address as _);
    Ok(())
}
