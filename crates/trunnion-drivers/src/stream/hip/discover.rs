//! Finds the devices, and asks each what it is.

use std::ffi::c_char;
use std::sync::LazyLock;

use trunnion_formats::amd::Isa;
use trunnion_hal::internal::DescribeDevice;
use trunnion_hal::{DeviceClass, DeviceInfo, ErrorKind, Result, ensure, error};
use trunnion_sys::LoadError;
use trunnion_sys::hip::*;

use super::NAME;
use super::status::call;
use crate::stream::vendor::Limits;

/// AMD's library, loaded when first asked for.
pub(super) fn library() -> Result<Api> {
    static LIBRARY: LazyLock<std::result::Result<Api, LoadError>> = LazyLock::new(Api::load);
    LIBRARY
        .clone()
        .map_err(|error| error!(Unavailable, "HIP needs ROCm 6 or 7: {error}").with_source(error))
}

pub(super) struct Chip {
    pub(super) ordinal: i32,
    pub(super) info: DeviceInfo,
    pub(super) limits: Limits,
    pub(super) isa: Isa,
}

/// At least one chip.
pub(super) fn chips(api: &Api) -> Result<Vec<Chip>> {
    let list = || {
        let mut count = 0;
        // With no GPU, HIP's first call may fail as any error, and only later ones tell why.
        // SAFETY: the second call writes one integer.
        unsafe {
            (api.hipInit)(0);
            call!(api.hipGetDeviceCount(&mut count))?;
        }
        ensure!(count > 0, Unavailable, "HIP has no device");
        (0..count).map(|ordinal| describe(api, ordinal)).collect()
    };
    list().map_err(|error| error.with_kind(ErrorKind::Unavailable))
}

fn describe(api: &Api, ordinal: i32) -> Result<Chip> {
    // SAFETY: the struct holds only numbers, and the call fills in the one of that release.
    let chip = unsafe {
        let mut chip: hipDeviceProp_tR0600 = std::mem::zeroed();
        call!(api.hipGetDevicePropertiesR0600(&mut chip, ordinal))?;
        chip
    };
    let count = |value: i32| u32::try_from(value).unwrap_or(0);
    let (name, target) = (format!("{NAME}:{ordinal}"), text(&chip.gcnArchName));
    let isa = Isa::parse(&target)
        .ok_or_else(|| error!(Unsupported, "{name} has the unknown architecture {target:?}"))?;
    let class = match chip.integrated {
        0 => DeviceClass::DiscreteGpu,
        _ => DeviceClass::IntegratedGpu,
    };
    let mut info = DeviceInfo::new(NAME, name, class);
    info.description = text(&chip.name);
    info.architecture = isa.chip().into();
    info.memory = chip.totalGlobalMem as u64;
    info.concurrency = count(chip.multiProcessorCount).max(1);
    info.max_grid = chip.maxGridSize.map(count);
    info.max_workgroup_size = chip.maxThreadsDim.map(count);
    info.max_workgroup_threads = count(chip.maxThreadsPerBlock);
    info.max_shared_memory = chip.sharedMemPerBlock.try_into().unwrap_or(u32::MAX);
    info.binding_alignment = 1;
    let limits = Limits {
        supports_cooperative_launch: chip.cooperativeLaunch != 0,
        // Where its pages cannot move, HIP's managed memory is the host's own.
        shares_managed_memory: true,
        // They move only on a few chips, and only with `HSA_XNACK=1`.
        pins_shared_memory: true,
    };
    Ok(Chip { ordinal, info, limits, isa })
}

fn text(field: &[c_char]) -> String {
    let bytes = bytemuck::cast_slice::<_, u8>(field).split(|&byte| byte == 0).next();
    String::from_utf8_lossy(bytes.unwrap_or_default()).into()
}
