//! Picks the best device that can run some modules.

use trunnion_hal::{ensure, error};

use crate::{
    Device, DeviceClass, DeviceInfo, DeviceOptions, Driver, Error, Module, Result, Target, listed,
};

impl Module {
    /// Opens the device that a [`Model`](crate::Model) of it takes if it is given none: the best
    /// that is present and can run it.
    pub fn best_device(&self) -> Result<Device> {
        self.best_device_with(&DeviceOptions::new())
    }

    /// As [`best_device`](Self::best_device), with options.
    pub fn best_device_with(&self, options: &DeviceOptions) -> Result<Device> {
        best_device(std::slice::from_ref(self), options)
    }

    /// Whether the module places work on more than one device.
    pub fn uses_several_devices(&self) -> bool {
        self.0.requirements.has_several_devices()
    }
}

/// Refuses devices that cannot run one of `modules`.
pub(crate) fn check(modules: &[Module], devices: &[Device]) -> Result<()> {
    modules.iter().try_for_each(|Module(module)| {
        module.requirements.check(devices).map_err(|error| {
            error.context(format_args!("{} cannot run on {}", module.label, names(devices)))
        })
    })
}

pub(crate) fn names(devices: &[Device]) -> String {
    listed(devices.iter().map(|device| &device.info().name))
}

pub(crate) fn best_device(modules: &[Module], options: &DeviceOptions) -> Result<Device> {
    let targets = || modules.iter().flat_map(Module::targets);
    if targets().next().is_none()
        && let Ok(cpu) = Device::open_with("cpu", options)
    {
        return Ok(cpu);
    }
    for Module(module) in modules {
        ensure!(
            module.requirements.one_device_may_do(),
            InvalidArgument,
            "{} places work on several devices ({}), so each of them must be given",
            module.label,
            listed(module.requirements.targets())
        );
    }
    // Starting a vendor's library is slow, so only the drivers that could serve are asked.
    let could_serve = |driver: &Driver| {
        let fits = |t: &Target| t.names_driver(driver.name()) && (driver.0.runs_format)(&t.format);
        modules.iter().all(|module| module.targets().next().is_none() || module.targets().any(fits))
    };
    let mut lesser = Vec::new();
    let mut reasons = Vec::new();
    let mut skip = |reason: Error| {
        tracing::debug!("skipping a device: {reason}");
        reasons.push(reason);
    };
    for driver in Driver::all().filter(could_serve) {
        let devices =
            driver.devices_with(options).map_err(|error| skip(error.context(driver.name())));
        for info in devices.unwrap_or_default() {
            // No later driver can do better than a discrete GPU, so none is started.
            if info.class != DeviceClass::DiscreteGpu {
                lesser.push(info);
                continue;
            }
            match open_for(modules, &info, options) {
                Ok(device) => return Ok(device),
                Err(error) => skip(error),
            }
        }
    }
    lesser.sort_by_key(|info| info.class);
    // The CPU's drivers share one processor, so they would fail for the same reason.
    lesser.dedup_by(|a, b| (a.class, b.class) == (DeviceClass::Cpu, DeviceClass::Cpu));
    for info in lesser {
        match open_for(modules, &info, options) {
            Ok(device) => return Ok(device),
            Err(error) => skip(error),
        }
    }
    let mut reasons: String = reasons.iter().map(|reason| format!("\n  {reason}")).collect();
    if reasons.is_empty() {
        let drivers = listed(Driver::all().map(|driver| driver.name()));
        reasons = format!("\n  none of this build's drivers ({drivers}) runs that");
    }
    Err(error!(
        Unavailable,
        "no device here can run {}, compiled for {}; compile it for a device that is present{reasons}",
        listed(modules.iter().map(|module| &module.0.label)),
        listed(targets())
    ))
}

fn open_for(modules: &[Module], info: &DeviceInfo, options: &DeviceOptions) -> Result<Device> {
    ensure!(
        info.class != DeviceClass::Software,
        Unavailable,
        "{} ({}) is a GPU in software, which is used only when it is named",
        info.name,
        info.description
    );
    let device = Device::open_with(&info.name, options)?;
    check(modules, std::slice::from_ref(&device)).map(|()| device)
}

/// The subgroup size that the modules' code for a device assumes, unless they disagree.
pub(crate) fn subgroup_size(modules: &[Module], device: &Device) -> Option<u32> {
    let targets = modules.iter().flat_map(Module::targets);
    let usable = targets.filter(|target| device.supports_format(&target.format));
    let mut sizes = usable.filter_map(|target| target.subgroup_size);
    sizes.next().filter(|&first| sizes.all(|size| size == first))
}
