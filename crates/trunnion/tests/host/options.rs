//! `DeviceOptions` reaches the device through every way of opening one.

use trunnion::{Device, DeviceOptions, ErrorKind, Model};
use trunnion_testkit::Target;

use crate::{DOUBLE, module};

#[test]
fn the_thread_count_applies_however_the_device_is_opened() {
    let options = DeviceOptions::new().threads(5).move_workers(true);
    let module = module(DOUBLE, Target::Cpu, &[]);
    let model = Model::builder(module.clone()).device_options(options.clone()).build().unwrap();
    for device in [
        &Device::open_with("cpu", &options).unwrap(),
        &Device::open_group_with(&["local-task"], &options).unwrap()[0],
        &module.best_device_with(&options).unwrap(),
        model.device(),
    ] {
        assert_eq!(device.info().concurrency, 5);
    }
}

#[test]
fn a_driver_ignores_the_options_of_other_drivers() {
    let options = DeviceOptions::new().threads(0).cuda_rewrite(false);
    assert_eq!(Device::open_with("local-sync", &options).unwrap().info().concurrency, 1);
    assert_eq!(Device::open_with("cpu", &options).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn an_invalid_thread_count_fails_device_selection() {
    // `local-sync` ignores the option, but selection must not fall back to it.
    let options = DeviceOptions::new().threads(0);
    let module = module(DOUBLE, Target::Cpu, &[]);
    assert_eq!(module.best_device_with(&options).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let error = Model::builder(module).device_options(options).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}
