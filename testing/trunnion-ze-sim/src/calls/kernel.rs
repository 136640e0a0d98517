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
    /// Who has set which argument since the last launch.
    setters: Vec<Option<Thread>>,
    /// The threads, and their arguments, that another has overwritten before they were launched.
    overwritten: Vec<(Thread, usize)>,
}
object!(Kernel, _ze_kernel_handle_t, "kernel");

fn this_thread() -> Thread {
    // SAFETY: it has no precondition.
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
            self[allocation].len <= chip::MAX_ALLOCATION || module.source.takes_large_buffers,
            "a kernel has an allocation past the limit, and was not built for one"
        );
    }

    pub fn argument(
        &self,
        kernel: Handle<Kernel>,
        place: u32,
        len: usize,
        value: &In<c_void>,
    ) -> Value {
        let Signature { name, parameters, .. } = self.signature(kernel);
        let parameter = parameters.get(place as usize);
        let parameter =
            parameter.unwrap_or_else(|| violation!("{name:?} has no parameter {place}"));
        let sized = |size: u64| {
            require!(
                len as u64 == size,
                "parameter {place} of {name:?} has {size} bytes, not {len}"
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
        // An empty buffer may lie at an allocation's end.
        let allocation = self.allocation_at(address).or_else(|| self.allocation_at(address - 1));
        let Some(it) = allocation else {
            violation!("{address:#x} is in no allocation, and kernels take no other memory")
        };
        self.require_usable_by(kernel, it);
        Span { start: address & !crate::memory::DEVICE_BITS, len: 0, allocation }
    }

    /// Takes the kernel's state as it is now.
    pub fn launch(&mut self, kernel: Handle<Kernel>, grid: Grid) -> Launch {
        let (it, module) = (&self[kernel], self.module_of(kernel));
        let Signature { name, entry, .. } = self.signature(kernel);
        require!(
            it.overwritten.iter().all(|&(thread, _)| thread != this_thread()),
            "another thread set an argument of {name:?} between this thread's and its append"
        );
        let argument = |(place, value): (usize, &Option<Value>)| {
            value.clone().unwrap_or_else(|| violation!("argument {place} of {name:?} is not set"))
        };
        let arguments: Vec<_> = it.arguments.iter().enumerate().map(argument).collect();
        let dynamic = arguments.iter().map(|value| match *value {
            Value::WorkgroupMemory(len) => len as u64,
            _ => 0,
        });
        let memory = dynamic.fold(entry.workgroup_memory, u64::saturating_add);
        let limit = module.device.chip().workgroup_memory.into();
        require!(memory <= limit, "{name:?} has {memory} bytes of workgroup memory, of {limit}");
        let launch = Launch {
            kernel,
            device: module.device,
            program: module.program.clone(),
            ordinal: it.ordinal,
            arguments,
            workgroup: it.workgroup.unwrap_or_else(|| violation!("{name:?} has no group size")),
            grid,
            indirect_access: it.indirect_access,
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
    desc.plain(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    let (name, kernels) =
        (desc.field(|desc| desc.pKernelName).text(), &driver[module].program.kernels);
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
    let (Signature { entry, parameters, .. }, chip) =
        (driver.signature(kernel), driver.module_of(kernel).device.chip());
    let [x, y, z] = entry.workgroup_size.unwrap_or_default();
    let subgroup_size = entry.subgroup_size.unwrap_or(16);
    let properties = ze_kernel_properties_t {
        numKernelArgs: parameters.len() as u32,
        requiredGroupSizeX: x,
        requiredGroupSizeY: y,
        requiredGroupSizeZ: z,
        requiredSubgroupSize: entry.subgroup_size.unwrap_or(0),
        maxSubgroupSize: subgroup_size,
        maxNumSubgroups: chip.max_threads / subgroup_size,
        localMemSize: entry.workgroup_memory as u32,
        ..Default::default()
    };
    let mut chain = out.fill(ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES, properties);
    if chip::is_current() {
        chain.fill(ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES, || {
            ze_kernel_max_group_size_properties_ext_t {
                maxGroupSize: chip.max_threads,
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
    let (size, limit) = ([x, y, z], driver.module_of(kernel).device.chip().max_threads);
    let threads = x.saturating_mul(y).saturating_mul(z);
    require!((1..=limit).contains(&threads), "a workgroup has {threads} threads, of {limit}");
    let required = driver.signature(kernel).entry.workgroup_size.unwrap_or(size);
    require!(size == required, "the group size is {size:?}, and the kernel requires {required:?}");
    driver[kernel].workgroup = Some(size);
    Ok(())
}

pub fn zeKernelSetArgumentValue(
    driver: &mut Driver,
    kernel: Handle<Kernel>,
    place: u32,
    len: usize,
    value: In<c_void>,
) -> Result {
    let value = driver.argument(kernel, place, len, &value);
    let (kernel, place, thread) = (&mut driver[kernel], place as usize, this_thread());
    kernel.arguments[place] = Some(value);
    kernel.overwritten.retain(|&entry| entry != (thread, place));
    let other = kernel.setters[place].replace(thread).filter(|&other| other != thread);
    kernel.overwritten.extend(other.map(|other| (other, place)));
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
        "the count depends on a group size, which is not set"
    );
    out.set(chip::MAX_COOPERATIVE_GROUPS);
    Ok(())
}
