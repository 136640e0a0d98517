//! A native kernel, and its launch.

use std::ffi::CString;
use std::ptr::{self, null_mut};
use std::sync::Mutex;

use trunnion_hal::backend::{
    Address, Dispatch, Grid, KernelArg, LaunchConfig, Operand, ParameterKind,
};
use trunnion_hal::{Result, ensure, error};
use trunnion_sys::level_zero::*;

use super::allocator::pointer;
use super::calls::{Owned, call, check, create, ze_struct};
use super::context::Member;
use super::executable::Executable;
use super::lock;
use super::module::Module;

/// The driver rejects a size of 0 for a parameter in workgroup memory.
const MIN_SHARED_MEMORY: u32 = 4;

pub(super) struct Kernel {
    handle: Owned<_ze_kernel_handle_t>,
    /// The workgroup size that the kernel requires, if any.
    pub(super) workgroup_size: Option<[u32; 3]>,
    /// The index of the parameter that receives a launch's dynamic shared memory.
    pub(super) shared_parameter: Option<u32>,
    pub(super) max_threads: u32,
    pub(super) subgroup_size: u32,
    pub(super) static_shared_memory: u32,
    /// Arguments are also state of the kernel handle, so this lock is held from setting them until
    /// the launch is appended.
    settings: Mutex<Settings>,
}

/// The values last set on the kernel handle, kept to skip redundant calls.
#[derive(Default)]
struct Settings {
    workgroup_size: Option<[u32; 3]>,
    indirect_access: Option<ze_kernel_indirect_access_flags_t>,
}

pub(super) enum Value<'a> {
    Buffer(Operand),
    Bytes(&'a [u8]),
    Null,
}

/// Calls `visit` with the parameter index and value of each argument of a dispatch.
pub(super) fn arguments(
    dispatch: &Dispatch,
    mut visit: impl FnMut(u32, Value<'_>) -> Result<()>,
) -> Result<()> {
    if dispatch.launch_config().is_none() {
        let bindings = dispatch.bindings.iter().copied().map(Value::Buffer);
        let constants = dispatch.constants.iter().map(bytemuck::bytes_of).map(Value::Bytes);
        return (0..).zip(bindings.chain(constants)).try_for_each(|(at, value)| visit(at, value));
    }
    dispatch.arguments().try_for_each(|(parameter, passed)| {
        let value = match (passed, parameter.kind) {
            (KernelArg::Buffer(operand), _) => Value::Buffer(operand),
            (KernelArg::Value(_), ParameterKind::Buffer { .. }) => Value::Null,
            (KernelArg::Value(bytes), _) => Value::Bytes(bytes),
        };
        visit(parameter.offset as u32, value)
    })
}

impl Kernel {
    /// Creates a kernel, which must be dropped before its module.
    pub(super) fn new(
        member: &Member,
        module: &Module,
        name: &str,
        parameter_count: usize,
    ) -> Result<Self> {
        let name = CString::new(name)
            .map_err(|_| error!(InvalidData, "the kernel name contains a NUL"))?;
        let desc =
            ze_struct!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        let mut properties =
            ze_struct!(ze_kernel_properties_t, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
        // SAFETY: the module is alive, and the HAL keeps a kernel for as long as work uses it.
        let handle = unsafe {
            create!(member.native, zeKernelCreate(module.handle.raw(), &desc), zeKernelDestroy)
        };
        let handle = handle.map_err(|error| module.explain(error))?;
        // SAFETY: the call writes one struct.
        unsafe { call!(member.api(), zeKernelGetProperties(handle.raw(), &mut properties)) }?;
        ensure!(
            properties.numKernelArgs as usize == parameter_count,
            InvalidData,
            "the driver reports {} parameters, but the SPIR-V declares {parameter_count}",
            properties.numKernelArgs
        );
        let size = [
            properties.requiredGroupSizeX,
            properties.requiredGroupSizeY,
            properties.requiredGroupSizeZ,
        ];
        let device_limit = member.gpu.info.max_workgroup_threads;
        Ok(Self {
            handle,
            workgroup_size: Some(size).filter(|size| !size.contains(&0)),
            shared_parameter: None,
            max_threads: match properties.maxNumSubgroups.saturating_mul(properties.maxSubgroupSize)
            {
                0 => device_limit,
                limit => limit.min(device_limit),
            },
            subgroup_size: properties.maxSubgroupSize,
            static_shared_memory: properties.localMemSize,
            settings: Mutex::default(),
        })
    }

    pub(super) fn of(dispatch: &Dispatch) -> Result<&Self> {
        Executable::kernel(dispatch.executable(), dispatch.ordinal)
    }

    fn set_launch_config(
        &self,
        settings: &mut Settings,
        config: Option<&LaunchConfig>,
    ) -> Result<()> {
        let api = self.handle.api();
        let kernel = self.handle.raw();
        let size = config.map(|config| config.workgroup_size).or(self.workgroup_size);
        if let Some([x, y, z]) = size.filter(|_| size != settings.workgroup_size) {
            settings.workgroup_size = None;
            // SAFETY: the caller holds the `settings` lock, so no other thread uses the handle.
            unsafe { call!(api, zeKernelSetGroupSize(kernel, x, y, z)) }?;
            settings.workgroup_size = size;
        }
        if let Some((index, config)) = self.shared_parameter.zip(config) {
            let len = config.shared_memory.max(MIN_SHARED_MEMORY) as usize;
            // SAFETY: the caller holds the `settings` lock, and a parameter in workgroup memory
            // takes a size and no value.
            unsafe { call!(api, zeKernelSetArgumentValue(kernel, index, len, ptr::null())) }?;
        }
        Ok(())
    }

    pub(super) fn occupancy(&self, config: &LaunchConfig) -> Result<u32> {
        let api = self.handle.api();
        let kernel = self.handle.raw();
        let mut count = 0;
        let mut settings = lock(&self.settings);
        self.set_launch_config(&mut settings, Some(config))?;
        // SAFETY: the call writes one number.
        unsafe { call!(api, zeKernelSuggestMaxCooperativeGroupCount(kernel, &mut count)) }?;
        Ok(count)
    }

    /// Appends a dispatch of this kernel. The dispatch signals `event` unless `event` is null.
    ///
    /// # Safety
    ///
    /// The list must be open. The list, the event and the operands must belong to this kernel's
    /// device.
    pub(super) unsafe fn append(
        &self,
        list: ze_command_list_handle_t,
        dispatch: &Dispatch,
        table: &[Address],
        indirect_access: ze_kernel_indirect_access_flags_t,
        event: ze_event_handle_t,
    ) -> Result<()> {
        let api = self.handle.api();
        let kernel = self.handle.raw();
        let mut settings = lock(&self.settings);
        self.set_launch_config(&mut settings, dispatch.launch_config())?;
        if settings.indirect_access != Some(indirect_access) {
            // SAFETY: the `settings` lock is held, so no other thread uses the handle.
            unsafe { call!(api, zeKernelSetIndirectAccess(kernel, indirect_access)) }?;
            settings.indirect_access = Some(indirect_access);
        }
        arguments(dispatch, |index, value| {
            let address;
            let (len, start) = match value {
                Value::Buffer(operand) => {
                    address = operand.address(table);
                    (size_of::<Address>(), (&raw const address).cast())
                }
                Value::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Value::Null => (size_of::<Address>(), ptr::null()),
            };
            // SAFETY: the `settings` lock is held, and the HAL has checked the value against its
            // parameter.
            unsafe { call!(api, zeKernelSetArgumentValue(kernel, index, len, start)) }
        })?;

        let fixed;
        let (name, launch, grid) = match dispatch.grid {
            Grid::Indirect(counts) => (
                "zeCommandListAppendLaunchKernelIndirect",
                api.zeCommandListAppendLaunchKernelIndirect,
                pointer(counts.address(table)).cast_const().cast(),
            ),
            Grid::Fixed([x, y, z]) => {
                fixed = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
                if dispatch.launch_config().is_some_and(|config| config.is_cooperative) {
                    (
                        "zeCommandListAppendLaunchCooperativeKernel",
                        api.zeCommandListAppendLaunchCooperativeKernel,
                        &raw const fixed,
                    )
                } else {
                    (
                        "zeCommandListAppendLaunchKernel",
                        api.zeCommandListAppendLaunchKernel,
                        &raw const fixed,
                    )
                }
            }
        };
        // SAFETY: the `settings` lock is held, every argument is set, and the caller guarantees
        // that the list, event and operands are valid.
        check(name, unsafe { launch(list, kernel, grid, event, 0, null_mut()) })
    }
}
