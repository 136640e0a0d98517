//! Machines with several GPUs and CPUs.

use trunnion_drivers::DRIVERS;
use trunnion_hal::{Device, ErrorKind, MemoryKind};
use trunnion_testkit::amd;

use super::rig::*;
use super::spy;
use crate::cases::machines;

machines! {
    "CHIP,CHIP,CHIP": a_group_loads_an_executable_once_on_all_its_gpus,
    "CHIP,CHIP,CHIP": host_memory_is_that_of_the_nearest_cpu,
    "gfx1100,gfx942": mixed_architectures_open_separately_but_not_as_a_group,
    "none": a_machine_without_a_gpu_is_unavailable,
    "CHIP": hsa_runs_for_as_long_as_anything_uses_it,
}

fn a_group_loads_an_executable_once_on_all_its_gpus() {
    let devices: Vec<_> = backends(&[2, 0]).unwrap().into_iter().map(Device::new).collect();
    assert_eq!(
        devices.iter().map(|d| &*d.info().name).collect::<Vec<_>>(),
        ["amdgpu:2", "amdgpu:0"]
    );
    let calls = spy::listen();
    let mut rigs: Vec<_> = devices.into_iter().map(|d| Rig::new(d, amd::chip()).unwrap()).collect();
    let loads = calls.take().into_iter().filter(|(name, _)| name.ends_with("agent_code_object"));
    let [first, second] = &loads.map(|(_, args)| args).collect::<Vec<_>>()[..] else {
        panic!("the code was not loaded once for each GPU");
    };
    assert!(first[0] == second[0] && first[1] != second[1], "one executable, and two agents");
    while let Some(rig) = rigs.pop() {
        rig.assert_works();
    }

    let group = trunnion_drivers::open_group(&["amdgpu:1", "amdgpu:2"]).unwrap();
    group.into_iter().for_each(|device| Rig::new(device, amd::chip()).unwrap().assert_works());
    let past = trunnion_drivers::open_group(&["amdgpu:1", "amdgpu:3"]);
    assert_error(past, ErrorKind::Unavailable, &["only amdgpu:0, amdgpu:1, amdgpu:2"]);
}

/// The simulator assigns its GPUs to the two CPUs alternately.
fn host_memory_is_that_of_the_nearest_cpu() {
    let pool_of = |backend| {
        let device = Device::new(backend);
        let calls = spy::listen();
        let _buffer = device.allocate(MemoryKind::Host, 1).unwrap();
        let allocation = calls.take().into_iter().find(|(name, _)| name.ends_with("pool_allocate"));
        allocation.unwrap().1[0]
    };
    let pools: Vec<_> = backends(&[0, 1, 2]).unwrap().into_iter().map(pool_of).collect();
    assert!(pools[0] == pools[2] && pools[0] != pools[1], "{pools:x?}");
}

fn mixed_architectures_open_separately_but_not_as_a_group() {
    let together = trunnion_drivers::open_group(&["amdgpu:0", "amdgpu:1"]);
    let phrases = ["amdgpu:0 (gfx1100)", "amdgpu:1 (gfx942", "share no instruction set"];
    assert_error(together, ErrorKind::Unsupported, &phrases);
    let rigs = [("amdgpu:0", "gfx1100"), ("amdgpu:1", "gfx942")]
        .map(|(name, chip)| Rig::new(trunnion_drivers::open(name).unwrap(), chip).unwrap());
    rigs.iter().for_each(Rig::assert_works);
}

fn a_machine_without_a_gpu_is_unavailable() {
    let driver = DRIVERS.iter().find(|driver| driver.name == "amdgpu").unwrap();
    assert_error(driver.devices(), ErrorKind::Unavailable, &["GPU"]);
    assert_error(trunnion_drivers::open("amdgpu"), ErrorKind::Unavailable, &["GPU"]);
}

fn hsa_runs_for_as_long_as_anything_uses_it() {
    let is_running = || {
        let attribute = trunnion_sys::hsa::HSA_SYSTEM_INFO_VERSION_MAJOR;
        let mut version = 0u16;
        // SAFETY: the attribute is a `u16`, and the call fails unless HSA has been initialised.
        unsafe { (spy::REAL.hsa_system_get_info)(attribute, (&raw mut version).cast()) == 0 }
    };
    for _ in 0..2 {
        assert!(!is_running());
        let [rig, other] = [(); 2]
            .map(|()| Rig::new(trunnion_drivers::open("amdgpu").unwrap(), amd::chip()).unwrap());
        drop(other);
        let row = rig.row(7);
        drop(rig);
        assert!(is_running());
        assert_row(&row, 7);
    }
}
