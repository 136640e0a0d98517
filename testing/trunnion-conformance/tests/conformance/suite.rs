//! Registers each test function as a test on every device.

use std::any::type_name;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use trunnion_testkit::{DEVICES, Devices, Trial, in_own_process, run_tests, vulkan};

use crate::rig::Rig;

/// A test that runs this long fails by name, instead of deadlocking the run. The limit leaves time
/// to install the compiler.
const HANG: Duration = Duration::from_secs(900);

pub trait Body: Fn(&Rig) + Copy + Send + Sync + 'static {}
impl<F: Fn(&Rig) + Copy + Send + Sync + 'static> Body for F {}

pub struct Suite {
    devices: Devices<Rig>,
    trials: Vec<Trial>,
}

impl Suite {
    pub fn new() -> Self {
        Self { devices: Devices::new(Rig::open), trials: Vec::new() }
    }

    pub fn add(&mut self, body: impl Body) {
        self.trials.extend(self.devices.tests(name_of(body), move |rig| watched(body, rig)));
    }

    /// Runs `body` in its own process, for a test that counts across the whole process, or whose
    /// fault leaves the vendor's library unusable in that process.
    pub fn add_alone(&mut self, body: impl Body) {
        self.add_alone_on(DEVICES, body);
    }

    pub fn add_alone_on(&mut self, devices: &[&'static str], body: impl Body) {
        let name = name_of(body);
        self.trials.extend(self.devices.tests_on(devices, name, move |rig| {
            // Turn off the Level Zero loader's event checker, which never frees its record of a
            // command.
            let mut variables = vec![("ZEL_ENABLE_EVENTS_CHECKER", None)];
            // Vulkan's validation layer would spend minutes on calls that other tests already
            // check.
            variables.extend(name.starts_with("counting::").then_some((vulkan::LAYERS, None)));
            in_own_process(&format!("{}::{name}", rig.name), &variables, || watched(body, rig));
        }));
    }

    pub fn run(self) -> ExitCode {
        run_tests(self.trials)
    }
}

/// Returns the function's path without the crate's name.
fn name_of<F>(_: F) -> &'static str {
    type_name::<F>().split_once("::").unwrap().1
}

fn watched(body: impl Body, rig: Rig) {
    let (running, ended) = mpsc::channel::<()>();
    let trial = thread::spawn(move || {
        let _running = running;
        body(&rig);
        drop(rig);
    });
    assert_ne!(ended.recv_timeout(HANG), Err(RecvTimeoutError::Timeout), "the trial hangs");
    trial.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}
