//! `hal.devices.*`, `hal.device.query.*` and `hal.executable.*`.

use std::ops::Deref;
use std::sync::Arc;

use trunnion_formats::bindings::{self, ReadOnlyBindings};
use trunnion_vm::{self as vm, FunctionTable, NativeResult, Object, Variadic};

use super::{ImportState, require, text};
use crate::{Device, Executable, Image, Kernel};

pub(super) struct HalDevice {
    device: Device,
    allocator: Arc<Allocator>,
    /// The subgroup size that the modules' SPIR-V assumes. The executables do not record it.
    subgroup_size: Option<u32>,
}

pub(super) struct Allocator(pub(super) Device);

pub(super) struct HalExecutable {
    executable: Executable,
    kernels: Vec<(Kernel, ReadOnlyBindings)>,
}

impl Object for HalDevice {
    const TYPE_NAME: &'static str = "hal.device";
}

impl Object for Allocator {
    const TYPE_NAME: &'static str = "hal.allocator";
}

impl Object for HalExecutable {
    const TYPE_NAME: &'static str = "hal.executable";
}

impl HalDevice {
    pub(super) fn new(device: Device, subgroup_size: Option<u32>) -> Self {
        Self { allocator: Arc::new(Allocator(device.clone())), device, subgroup_size }
    }
}

impl Deref for HalDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl HalExecutable {
    #[inline]
    pub(super) fn kernel(&self, ordinal: u64) -> NativeResult<&(Kernel, ReadOnlyBindings)> {
        let count = self.kernels.len();
        require!(
            ordinal < count as u64,
            InvalidData,
            "kernel {ordinal} not found; the executable has {count} kernels"
        );
        Ok(&self.kernels[ordinal as usize])
    }
}

pub(super) fn define(table: &mut FunctionTable<ImportState>) {
    table
        .define("devices.count", |state: &ImportState| Ok(state.devices.len() as u32))
        .define("devices.get", |state: &ImportState, index: u32| {
            Ok(state.devices.get(index as usize).cloned())
        })
        .define("device.allocator", |_: &ImportState, device: &HalDevice| {
            Ok(device.allocator.clone())
        })
        .define("device.query.i64", query)
        .define("allocator.select", select)
        .define("executable.create", create_executable)
        .define("executable.lookup.function", find_kernel);
}

pub(super) fn find_kernel(
    _: &ImportState,
    code: &HalExecutable,
    name: &vm::Buffer,
) -> NativeResult<u64> {
    Ok(code.executable.kernel(&text(name))?.ordinal() as u64)
}

/// Returns whether the key is known, and its value.
pub(super) fn query(
    _: &ImportState,
    device: &HalDevice,
    category: &vm::Buffer,
    key: &vm::Buffer,
) -> NativeResult<(bool, i64)> {
    let info = device.info();
    let value = match (&*text(category), &*text(key)) {
        ("hal.device.id", pattern) => Some(matches_driver(pattern, info.driver).into()),
        ("hal.device.architecture", pattern) => {
            Some(matches_architecture(pattern, &info.architecture).into())
        }
        ("hal.executable.format", format) => Some(device.supports_format(format).into()),
        ("hal.device", "concurrency") => Some(1),
        ("hal.dispatch", "concurrency") => Some(info.concurrency.into()),
        ("hal.cpu", feature) => device.has_feature(feature).map(i64::from),
        (category, key) => device.0.query(category, key),
    };
    Ok((value.is_some(), value.unwrap_or(0)))
}

/// A pattern may omit the feature suffixes of an AMD architecture, as in `gfx942:sramecc+:xnack-`.
fn matches_architecture(pattern: &str, architecture: &str) -> bool {
    let base = architecture.split_once(':').map_or(architecture, |(base, _)| base);
    matches_pattern(pattern, base) || matches_pattern(pattern, architecture)
}

/// Returns the compiler's name for the kind of device whose code `driver` runs.
pub(crate) fn compiled_as(driver: &str) -> &str {
    trunnion_drivers::Driver::named(driver).and_then(|it| it.compiled_as).unwrap_or(driver)
}

/// Returns whether a device of `driver` matches the pattern with which a module requests a device.
pub(crate) fn matches_driver(pattern: &str, driver: &str) -> bool {
    [driver, compiled_as(driver)].iter().any(|name| matches_pattern(pattern, name))
}

/// Matches `name` against a glob pattern, in which `*` is any text and `?` is any character.
fn matches_pattern(pattern: &str, name: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    // `fits[len]` is whether the pattern so far matches the first `len` characters of the name.
    let mut fits = vec![false; name.len() + 1];
    fits[0] = true;
    for wanted in pattern.chars() {
        if wanted == '*' {
            (1..fits.len()).for_each(|len| fits[len] |= fits[len - 1]);
            continue;
        }
        for len in (1..fits.len()).rev() {
            fits[len] = fits[len - 1] && (wanted == '?' || wanted == name[len - 1]);
        }
        fits[0] = false;
    }
    fits[name.len()]
}

/// Selects the allocator for a buffer that several devices use. The buffer is allocated on the
/// first device, and the others reach it through [`super::cross_device`].
fn select(
    _: &ImportState,
    _memory_types: u32,
    _usage: u32,
    _flags: u64,
    mut candidates: Variadic<'_, (Arc<HalDevice>, u64)>,
) -> NativeResult<(Arc<HalDevice>, u64)> {
    Ok(candidates.next().ok_or("there is no device to select from")??)
}

pub(super) fn create_executable(
    state: &ImportState,
    device: &HalDevice,
    _affinity: u64,
    _format: &vm::Buffer,
    image: &vm::Buffer,
    constants: Option<&vm::Buffer>,
) -> NativeResult<Arc<HalExecutable>> {
    let constants = constants.map(|bytes| bytemuck::pod_collect_to_vec::<u8, u32>(&bytes.read()));
    let image = image.slice(0, image.len() as u64)?;
    let mut code = Image::from(&image).with_constants(&constants.unwrap_or_default());
    if let Some(size) = device.subgroup_size {
        code = code.with_subgroup_size(size);
    }
    // SAFETY: the caller that loaded the module guarantees that its code is trusted.
    let executable = unsafe { device.load(code) }?;
    state.modules.iter().for_each(|module| module.kernel_lines().mark(&image, &executable));
    // A binding counts as written unless the image shows that it is read-only.
    let read_only = bindings::read_only(&image).unwrap_or_else(|error| {
        tracing::debug!("assuming that an executable writes all its bindings: {error}");
        Vec::new()
    });
    let kernels = (0..executable.kernels().len()).map(|ordinal| {
        Ok((executable.kernel_at(ordinal)?, read_only.get(ordinal).copied().unwrap_or_default()))
    });
    let kernels = kernels.collect::<crate::Result<_>>()?;
    state.report_loaded(image.len());
    Ok(Arc::new(HalExecutable { executable, kernels }))
}

#[cfg(test)]
mod tests {
    use super::{matches_architecture, matches_pattern};

    #[test]
    fn an_architecture_matches_with_or_without_its_feature_suffixes() {
        let matches = |pattern| matches_architecture(pattern, "gfx942:sramecc+:xnack-");
        assert!(["gfx942", "gfx94?", "gfx942*xnack-"].into_iter().all(matches));
        assert!(!["gfx94", "gfx11*", "*xnack+"].into_iter().any(matches));
    }

    #[test]
    fn patterns_match_as_in_a_shell() {
        for pattern in ["local-task", "local*", "*", "**task", "l*l-*k", "local-????"] {
            assert!(matches_pattern(pattern, "local-task"), "{pattern}");
        }
        for pattern in ["", "local", "local-task?", "*sync", "cuda*", "?"] {
            assert!(!matches_pattern(pattern, "local-task"), "{pattern}");
        }
    }
}
