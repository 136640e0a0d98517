//! `--list_drivers`, `--list_devices` and `--dump_devices`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::{Args, Command};
use trunnion::{DeviceOptions, Driver};

use crate::devices::describe;
use crate::values::split_at_equals;

/// Makes the module argument optional if `arguments` contain a listing flag, which needs no module.
pub fn make_module_optional(cli: Command, arguments: &[OsString]) -> Command {
    let is_listing_flag = |argument: &OsString| {
        let (flag, _) = split_at_equals(argument.as_bytes());
        matches!(flag, b"--list_drivers" | b"--list_devices" | b"--dump_devices")
    };
    let relax = |command: Command| command.mut_group("modules", |group| group.required(false));
    if arguments.iter().any(is_listing_flag) {
        cli.mut_subcommand("run", relax).mut_subcommand("bench", relax)
    } else {
        cli
    }
}

#[derive(Args)]
#[command(rename_all = "snake_case", next_help_heading = "As in IREE's tools")]
pub struct ListingFlags {
    /// List the drivers, and exit
    #[arg(long)]
    list_drivers: bool,
    /// List the device names, and exit
    #[arg(long, value_name = "DRIVER", require_equals = true)]
    list_devices: Option<Option<String>>,
    /// Describe each device, and exit
    #[arg(long, value_name = "DRIVER", require_equals = true)]
    dump_devices: Option<Option<String>>,
}

impl ListingFlags {
    pub fn is_given(&self) -> bool {
        self.list_drivers || self.list_devices.is_some() || self.dump_devices.is_some()
    }

    pub fn print(&self, options: &DeviceOptions, out: &mut dyn Write) -> Result<()> {
        if self.list_drivers {
            return Driver::all().try_for_each(|driver| {
                let state =
                    driver.devices_with(options).map(|devices| devices[0].description.clone());
                let state = state.unwrap_or_else(|reason| format!("no device: {reason}"));
                Ok(writeln!(out, "{:>16}: {state}", driver.name())?)
            });
        }
        let only = self.list_devices.iter().chain(&self.dump_devices).flatten().next();
        let only = only.map(|name| name.trim_end_matches("://")).filter(|name| !name.is_empty());
        let names: Vec<_> = Driver::all().map(|driver| driver.name()).collect();
        if let Some(name) = only {
            ensure!(
                names.contains(&name),
                "no driver is named {name:?}; there are: {}",
                names.join(", ")
            );
        }
        for driver in Driver::all().filter(|driver| only.is_none_or(|name| name == driver.name())) {
            let devices = match driver.devices_with(options) {
                Err(_) if only.is_none() => continue,
                devices => devices?,
            };
            for device in devices {
                match self.list_devices {
                    Some(_) => {
                        let (driver, index) = device.name.split_once(':').unzip();
                        let driver = driver.unwrap_or(&device.name);
                        writeln!(out, "{driver}://{}", index.unwrap_or_default())?;
                    }
                    None => describe(&device, out)?,
                }
            }
        }
        Ok(())
    }
}
