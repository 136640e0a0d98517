//! The targets that a module was compiled for, and whether a device can run them.
//!
//! The only complete record of a module's targets is the error message that the module raises when
//! it finds no device, so that message is parsed here. A module does not check CPU features itself,
//! and would crash with an illegal instruction on a processor that lacks one.

use std::collections::BTreeSet;
use std::fmt;

use trunnion_hal::{ensure, error};
use trunnion_vm as vm;

use crate::imports::{compiled_as, matches_driver, text};
use crate::module::constant_buffer;
use crate::{Device, Result, listed};

/// One kind of device that a module was compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The compiler's name for the device, such as `cuda`, or `local` for the CPU.
    pub device: String,
    /// The format of the executables, such as `cuda-nvptx-fb`.
    pub format: String,
    /// The architecture, such as `sm_80` or `x86-64-v3`, if the module records one.
    pub architecture: Option<String>,
    /// The CPU features that the code uses, such as `avx2`.
    pub features: Vec<String>,
    /// The number of threads in a subgroup, if the code is SPIR-V that may use subgroup operations.
    pub subgroup_size: Option<u32>,
}

impl Target {
    /// Returns whether the module would accept a device of `driver` for this target.
    pub(crate) fn accepts_driver(&self, driver: &str) -> bool {
        matches_driver(&format!("{}*", self.device), driver)
    }

    fn check_processor(&self, device: &Device) -> Result<()> {
        let lacks = |feature: &&String| device.has_feature(feature) == Some(false);
        let info = device.info();
        let missing: Vec<_> = self.features.iter().filter(lacks).collect();
        ensure!(
            missing.is_empty(),
            Unsupported,
            "the code for {self} needs CPU features that this processor ({}) lacks: {}; compile \
             the module with --iree-llvmcpu-target-cpu=host here, or with =generic anywhere",
            info.description,
            listed(missing)
        );
        ensure!(
            !self.architecture.iter().any(|architecture| lacks(&architecture)),
            Unsupported,
            "the code is for {self}, but {} ({}) is {}; compile the module for that architecture",
            info.name,
            info.description,
            info.architecture
        );
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.device.escape_debug(), self.format.escape_debug())?;
        // An AMD format name already starts with the architecture.
        if let Some(architecture) = self.architecture.iter().find(|a| !self.format.starts_with(*a))
        {
            write!(f, ", {}", architecture.escape_debug())?;
        }
        f.write_str(")")
    }
}

/// A module's requirements for each device that it places work on.
pub(crate) struct Requirements(Vec<DeviceRequirement>);

struct DeviceRequirement {
    /// The acceptable targets, in order of preference.
    targets: Vec<Target>,
    /// The index of the required device among the devices that match a target.
    ordinal: usize,
}

impl Requirements {
    pub(crate) fn of(program: &vm::Module) -> Self {
        let messages = program.failure_messages().filter(|text| text.starts_with("HAL device"));
        let requirements = messages.map(|text| DeviceRequirement {
            targets: parse(text),
            ordinal: ordinal(text).unwrap_or(0),
        });
        let mut devices: Vec<_> =
            requirements.filter(|required| !required.targets.is_empty()).collect();
        if devices.is_empty() {
            let mut targets = Vec::new();
            let loaders =
                [("hal.executable.create", 2, "*"), ("hal_loader.executable.load", 0, "local")];
            let calls = loaders.into_iter().flat_map(|(import, format_at, device)| {
                program.import_calls(import).into_iter().map(move |call| (call, format_at, device))
            });
            for (call, format_at, device) in calls {
                let Some(format) = call.arguments.get(format_at).and_then(constant_buffer) else {
                    continue;
                };
                let target = Target {
                    device: device.into(),
                    format: text(format).into_owned(),
                    architecture: None,
                    features: Vec::new(),
                    subgroup_size: None,
                };
                if !targets.contains(&target) {
                    targets.push(target);
                }
            }
            devices
                .extend((!targets.is_empty()).then_some(DeviceRequirement { targets, ordinal: 0 }));
        }
        Self(devices)
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().flat_map(|required| &required.targets)
    }

    pub(crate) fn has_several_devices(&self) -> bool {
        self.0.len() > 1 || self.0.iter().any(|required| required.ordinal > 0)
    }

    /// Returns whether a single device of some kind could meet every requirement.
    pub(crate) fn can_use_single_device(&self) -> bool {
        let meets_all = |target: &Target| {
            let is_like = |other: &Target| other.device == target.device;
            self.0
                .iter()
                .all(|required| required.ordinal == 0 && required.targets.iter().any(is_like))
        };
        self.0.is_empty() || self.targets().any(meets_all)
    }

    /// Fails if the module would not start on `devices`, or would run code that they do not
    /// support.
    pub(crate) fn check(&self, devices: &[Device]) -> Result<()> {
        for DeviceRequirement { targets, ordinal } in &self.0 {
            // This mirrors the module, which takes the first match and never tries another.
            let chosen = targets.iter().find_map(|target| {
                let fits = |device: &&Device| {
                    target.accepts_driver(device.info().driver)
                        && device.supports_format(&target.format)
                };
                Some((target, devices.iter().filter(fits).nth(*ordinal)?))
            });
            let Some((target, device)) = chosen else {
                let targets = listed(targets);
                let infos = devices.iter().map(|device| device.info());
                let available =
                    listed(infos.map(|info| {
                        format!("{} ({})", compiled_as(info.driver), info.architecture)
                    }));
                return Err(match (self.0.len(), ordinal.saturating_add(1)) {
                    (1, 1) => error!(
                        Unsupported,
                        "the module was compiled for {targets}; use such a device, or compile it \
                         for {available}"
                    ),
                    (_, count) => error!(
                        Unsupported,
                        "the module places work on {count} of {targets}; give it each device that \
                         it uses, or one device twice"
                    ),
                });
            };
            target.check_processor(device)?;
        }
        Ok(())
    }
}

/// Parses the `N` of a device that was specified to the compiler as `cuda[N]`.
fn ordinal(message: &str) -> Option<usize> {
    let settings = message.split("#hal.executable.target<").next()?;
    settings.split_once("ordinal = ")?.1.split_once(' ')?.0.parse().ok()
}

/// Finds each `#hal.executable.target<"backend", "format", {...}>` within each
/// `#hal.device.target<"device", ...>`.
fn parse(message: &str) -> Vec<Target> {
    let quoted = |text: &str, index: usize| text.split('"').nth(2 * index + 1).map(str::to_owned);
    let mut targets = Vec::new();
    for device in message.split("#hal.device.target<").skip(1) {
        for executable in device.split("#hal.executable.target<").skip(1) {
            let setting = |key: &str| {
                let mut offsets = executable.match_indices(key).map(|(at, _)| at);
                let at = offsets.find(|&at| executable[..at].ends_with([' ', '{', '<']))?;
                quoted(&executable[at..], 0).filter(|value| !value.is_empty())
            };
            let features = setting("cpu_features = \"").unwrap_or_default();
            targets.push(Target {
                device: quoted(device, 0).unwrap_or_default(),
                format: quoted(executable, 1).unwrap_or_default(),
                architecture: setting("cpu = \"").or_else(|| setting("arch = \"")),
                features: enabled(&features),
                subgroup_size: subgroup_size(executable),
            });
        }
    }
    targets
}

/// The compiler generates code for the smallest subgroup size that a target offers.
fn subgroup_size(executable: &str) -> Option<u32> {
    if !executable.contains("\"vulkan-spirv") || executable.contains(" subgroup = none") {
        return None;
    }
    let (choices, _) = executable.split_once("subgroup_size_choices = [")?.1.split_once(']')?;
    choices.split(',').filter_map(|size| size.trim().parse().ok()).min()
}

/// Returns the features that end up enabled by a list such as `+avx2,+pku,-pku`. Later entries win,
/// because for `host` the compiler lists the CPU model's features first, then the detected ones.
fn enabled(list: &str) -> Vec<String> {
    let mut features = BTreeSet::new();
    for (sign, name) in list.split(',').filter_map(|item| item.split_at_checked(1)) {
        match sign {
            "+" => features.insert(name),
            _ => features.remove(name),
        };
    }
    features.into_iter().map(str::to_owned).collect()
}
