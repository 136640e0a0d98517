//! What a module was compiled for, and whether a device can run that.
//!
//! A module states its targets in full only in the message with which it fails when it finds no
//! device. It does not check the processor's features itself, and would die of an illegal
//! instruction.

use std::collections::BTreeSet;
use std::fmt;

use trunnion_hal::{ensure, error};
use trunnion_vm as vm;

use crate::imports::{answers_to, compiled_as, text};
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
    /// The chip, such as `sm_80` or `x86-64-v3`, if the module says.
    pub architecture: Option<String>,
    /// The CPU features that the code uses, such as `avx2`.
    pub features: Vec<String>,
    /// The threads of a subgroup, if the code is SPIR-V that may work across them.
    pub subgroup_size: Option<u32>,
}

impl Target {
    /// Whether the module would take a device of this driver for this target.
    pub(crate) fn names_driver(&self, driver: &str) -> bool {
        answers_to(&format!("{}*", self.device), driver)
    }

    fn check_processor(&self, device: &Device) -> Result<()> {
        let lacks = |feature: &&String| device.has_feature(feature) == Some(false);
        let info = device.info();
        let missing: Vec<_> = self.features.iter().filter(lacks).collect();
        ensure!(
            missing.is_empty(),
            Unsupported,
            "its code for {self} needs CPU features that this processor ({}) lacks: {}; compile it \
             with --iree-llvmcpu-target-cpu=host here, or with =generic anywhere",
            info.description,
            listed(missing)
        );
        ensure!(
            !self.architecture.iter().any(|architecture| lacks(&architecture)),
            Unsupported,
            "its code is for {self}, but {} ({}) is {}; compile it for that",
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
        // The format of AMD code is its chip's name already.
        if let Some(architecture) = self.architecture.iter().find(|a| !self.format.starts_with(*a))
        {
            write!(f, ", {}", architecture.escape_debug())?;
        }
        f.write_str(")")
    }
}

/// What a module needs of each device that it places work on.
pub(crate) struct Requirements(Vec<Place>);

struct Place {
    /// Those that will do, best first.
    targets: Vec<Target>,
    /// How many of the devices that would do are passed over.
    ordinal: usize,
}

impl Requirements {
    pub(crate) fn of(program: &vm::Module) -> Self {
        let messages = program.failure_messages().filter(|text| text.starts_with("HAL device"));
        let places = messages
            .map(|text| Place { targets: parse(text), ordinal: ordinal(text).unwrap_or(0) });
        let mut devices: Vec<_> = places.filter(|place| !place.targets.is_empty()).collect();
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
                let (device, format) = (device.into(), text(format).into_owned());
                let (architecture, features, subgroup_size) = Default::default();
                let target = Target { device, format, architecture, features, subgroup_size };
                if !targets.contains(&target) {
                    targets.push(target);
                }
            }
            devices.extend((!targets.is_empty()).then_some(Place { targets, ordinal: 0 }));
        }
        Self(devices)
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().flat_map(|place| &place.targets)
    }

    pub(crate) fn has_several_devices(&self) -> bool {
        self.0.len() > 1 || self.0.iter().any(|place| place.ordinal > 0)
    }

    /// Whether some one kind of device would serve every place.
    pub(crate) fn one_device_may_do(&self) -> bool {
        let serves_all = |target: &Target| {
            let is_like = |other: &Target| other.device == target.device;
            self.0.iter().all(|place| place.ordinal == 0 && place.targets.iter().any(is_like))
        };
        self.0.is_empty() || self.targets().any(serves_all)
    }

    /// Refuses devices on which the module would not start, or would run code that it cannot.
    pub(crate) fn check(&self, devices: &[Device]) -> Result<()> {
        for Place { targets, ordinal } in &self.0 {
            // As the module does, which has no second try.
            let chosen = targets.iter().find_map(|target| {
                let fits = |device: &&Device| {
                    target.names_driver(device.info().driver)
                        && device.supports_format(&target.format)
                };
                Some((target, devices.iter().filter(fits).nth(*ordinal)?))
            });
            let Some((target, device)) = chosen else {
                let targets = listed(targets);
                let own = devices.iter().map(|device| device.info());
                let own =
                    listed(own.map(|info| {
                        format!("{} ({})", compiled_as(info.driver), info.architecture)
                    }));
                return Err(match (self.0.len(), ordinal.saturating_add(1)) {
                    (1, 1) => error!(
                        Unsupported,
                        "it was compiled for {targets}; use such a device, or compile it for {own}"
                    ),
                    (_, count) => error!(
                        Unsupported,
                        "it places work on {count} of {targets}; give it each device that it \
                         uses, or one device twice"
                    ),
                });
            };
            target.check_processor(device)?;
        }
        Ok(())
    }
}

/// The `N` of a device that was compiled for as `cuda[N]`.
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
                let mut places = executable.match_indices(key).map(|(at, _)| at);
                let at = places.find(|&at| executable[..at].ends_with([' ', '{', '<']))?;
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

/// The compiler builds for the least of the sizes that a target offers.
fn subgroup_size(executable: &str) -> Option<u32> {
    if !executable.contains("\"vulkan-spirv") || executable.contains(" subgroup = none") {
        return None;
    }
    let (choices, _) = executable.split_once("subgroup_size_choices = [")?.1.split_once(']')?;
    choices.split(',').filter_map(|size| size.trim().parse().ok()).min()
}

/// The features that a list such as `+avx2,+pku,-pku` leaves on. For `host`, the compiler lists
/// those of the processor's model first, and then what it really has.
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
