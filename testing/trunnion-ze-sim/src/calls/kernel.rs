//! Kernels, and their arguments.

use std::ffi::c_void;

use trunnion_formats::spirv::Parameter;

use super::object;
use super::prelude::*;
use crate::command::{Grid, Launch, Value};
use crate::memory::{Allocation, Span};
use crate::program::Signature;

type Thread = libc::pthread_t;

pub struct Kernel {
    module: Handle<Module>,
    ordinal: usize,
    arguments: Vec<Option<Value>>,
    workgroup: Option<[u32; 3]>,
    indirect_access: ze_kernel_indirect_access_flags_t,
    /// For each argument, the thread that has set it since the last launch.
    setters: Vec<Option<Thread>>,
    /// The (thread, argument index) pairs whose value another thread overwrote before a launch.
    overwritten: Vec<(Thread, usize)>,
}
object!(Kernel, _ze_kernel_handle_t, "kernel");

fn this_thread() -> Thread {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

impl State {
    fn module_of(&self, kernel: Handle<Kernel>) -> &Module {
        &self[self[kernel].module]
    }

    fn signature(&self, kernel: Handle<Kernel>) -> &Signature {
        &self.module_of(kernel).program.kernels[self[kernel].ordinal]
    }

    pub fn require_usable_by(&self, kernel: Handle<Kernel>, allocation: Handle<Allocation>) {
        let module = self.module_of(kernel);
        self.require_reachable(self.context_of(kernel), module.device, allocation);
        require!(
            self[allocation].len <= gpu::MAX_ALLOCATION || module.source.supports_large_buffers,
            "a kernel uses an allocation over the size limit, but was not built for large buffers"
        );
    }

    /// Checks an argument against the kernel's parameter at `index`, and returns the argument's
    /// value.
    pub fn argument(
        &self,
        kernel: Handle<Kernel>,
        index: u32,
        len: usize,
        value: &In<c_void>,
    ) -> Value {
        let Signature { name, parameters, .. } = self.signature(kernel);
        let parameter = parameters.get(index as usize);
        let parameter =
            parameter.unwrap_or_else(|| violation!("{name:?} has no parameter {index}"));
        let sized = |size: u64| {
            require!(
                len as u64 == size,
                "parameter {index} of {name:?} has {size} bytes, not {len}"
            );
        };
        match *parameter {
            Parameter::Buffer => {
                sized(8);
                let bytes = if value.address() == 0 { vec![0; 8] } else { value.bytes(8) };
                Value::Pointer(self.pointer(kernel, u64::from_le_bytes(bytes.as_chunks().0[0])))
            }
            Parameter::Value { size, .. } => {
                sized(size);
                Value::Bytes(value.bytes(len))
            }
            Parameter::WorkgroupMemory => {
                require!(
                    value.address() == 0 && len > 0,
                    "workgroup memory takes a size and no value"
                );
                Value::WorkgroupMemory(len)
            }
            Parameter::Opaque => violation!("this driver has no images or samplers"),
        }
    }

    fn pointer(&self, kernel: Handle<Kernel>, address: u64) -> Span {
        if address == 0 {
            return Span { start: 0, len: 0, allocation: None };
        }
        // An empty buffer may point one past the end of an allocation.
        let allocation = self.allocation_at(address).or_else(|| self.allocation_at(address - 1));
        let Some(handle) = allocation else {
            violation!("{address:#x} is in no allocation, and kernels cannot use other memory")
        };
        self.require_usable_by(kernel, handle);
        Span { start: address & !crate::memory::DEVICE_BITS, len: 0, allocation }
    }

    /// Captures the kernel's current arguments and group size as a launch.
    pub fn launch(&mut self, kernel: Handle<Kernel>, grid: Grid) -> Launch {
        let settings = &self[kernel];
        let module = self.module_of(kernel);
        let Signature { name, entry, .. } = self.signature(kernel);
        require!(
            settings.overwritten.iter().all(|&(thread, _)| thread != this_thread()),
            "another thread set an argument of {name:?} after this thread did and before its append"
        );
        let argument = |(index, value): (usize, &Option<Value>)| {
            value.clone().unwrap_or_else(|| violation!("argument {index} of {name:?} is not set"))
        };
        let arguments: Vec<_> = settings.arguments.iter().enumerate().map(argument).collect();
        let dynamic = arguments.iter().map(|value| match *value {
            Value::WorkgroupMemory(len) => len as u64,
            _ => 0,
        });
        let memory = dynamic.fold(entry.workgroup_memory, u64::saturating_add);
        let limit = module.device.gpu().workgroup_memory.into();
        require!(
            memory <= limit,
            "{name:?} needs {memory} bytes of workgroup memory, but the limit is {limit}"
        );
        let launch = Launch {
            kernel,
            device: module.device,
            program: module.program.clone(),
            ordinal: settings.ordinal,
            arguments,
            workgroup: settings
                .workgroup
                .unwrap_or_else(|| violation!("{name:?} has no group size")),
            grid,
            indirect_access: settings.indirect_access,
        };
        self[kernel].setters.fill(None);
        launch
    }
}

pub fn zeKernelCreate(
    driver: &mut Driver,
    module: Handle<Module>,
    desc: In<ze_kernel_desc_t>,
    out: Handles<Kernel>,
) -> Result {
    desc.without_extensions(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    let name = desc.field(|desc| desc.pKernelName).text();
    let kernels = &driver[module].program.kernels;
    let ordinal = kernels.iter().position(|kernel| kernel.entry.name == name);
    let ordinal = ordinal.ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_NAME)?;
    let count = kernels[ordinal].parameters.len();
    let kernel = Kernel {
        module,
        ordinal,
        arguments: vec![None; count],
        workgroup: None,
        indirect_access: 0,
        setters: vec![None; count],
        overwritten: Vec::new(),
    };
    out.set(driver.insert(Some(module.0), kernel).raw());
    Ok(())
}

pub fn zeKernelDestroy(driver: &mut Driver, kernel: Handle<Kernel>) -> Result {
    driver.remove(kernel);
    Ok(())
}

pub fn zeKernelGetProperties(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    out: Out<ze_kernel_properties_t>,
) -> Result {
    let Signature { entry, parameters, .. } = driver.signature(kernel);
    let gpu = driver.module_of(kernel).device.gpu();
    let [x, y, z] = entry.workgroup_size.unwrap_or_default();
    let subgroup_size = entry.subgroup_size.unwrap_or(16);
    let properties = ze_kernel_properties_t {
        numKernelArgs: parameters.len() as u32,
        requiredGroupSizeX: x,
        requiredGroupSizeY: y,
        requiredGroupSizeZ: z,
        requiredSubgroupSize: entry.subgroup_size.unwrap_or(0),
        maxSubgroupSize: subgroup_size,
        maxNumSubgroups: gpu.max_threads / subgroup_size,
        localMemSize: entry.workgroup_memory as u32,
        ..Default::default()
    };
    let mut chain = out.fill(ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES, properties);
    if gpu::is_current() {
        chain.fill(ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES, || {
            ze_kernel_max_group_size_properties_ext_t {
                maxGroupSize: gpu.max_threads,
                ..Default::default()
            }
        });
    }
    drop(chain);
    Ok(())
}

pub fn zeKernelSetGroupSize(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    x: u32,
    y: u32,
    z: u32,
) -> Result {
    let size = [x, y, z];
    let limit = driver.module_of(kernel).device.gpu().max_threads;
    let threads = x.saturating_mul(y).saturating_mul(z);
    require!(
        (1..=limit).contains(&threads),
        "a workgroup has {threads} threads, but must have 1 to {limit}"
    );
    let required = driver.signature(kernel).entry.workgroup_size.unwrap_or(size);
    require!(size == required, "the group size is {size:?}, but the kernel requires {required:?}");
    driver[kernel].workgroup = Some(size);
    Ok(())
}

pub fn zeKernelSetArgumentValue(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    index: u32,
    len: usize,
    value: In<c_void>,
) -> Result {
    let value = driver.argument(kernel, index, len, &value);
    let kernel = &mut driver[kernel];
    let index = index as usize;
    let thread = this_thread();
    kernel.arguments[index] = Some(value);
    kernel.overwritten.retain(|&entry| entry != (thread, index));
    let other = kernel.setters[index].replace(thread).filter(|&other| other != thread);
    kernel.overwritten.extend(other.map(|other| (other, index)));
    Ok(())
}

pub fn zeKernelSetIndirectAccess(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    flags: u32,
) -> Result {
    driver[kernel].indirect_access = flags;
    Ok(())
}

pub fn zeKernelGetIndirectAccess(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    out: Out<u32>,
) -> Result {
    out.set(driver[kernel].indirect_access);
    Ok(())
}

pub fn zeKernelSuggestMaxCooperativeGroupCount(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    out: Out<u32>,
) -> Result {
    require!(
        driver[kernel].workgroup.is_some(),
        "the kernel's group size must be set before its cooperative group count is queried"
    );
    out.set(gpu::MAX_COOPERATIVE_GROUPS);
    Ok(())
}
