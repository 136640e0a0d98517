//! Turns test functions into trials on every device.

use std::any::type_name;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use trunnion_testkit::{DEVICES, Devices, Trial, in_own_process, run_tests, vulkan};

use crate::rig::Rig;

/// Turns a deadlock into a failure with a name. It leaves time to install the compiler.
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

    /// Runs `body` in a process of its own: to count all that the process does, or because a fault
    /// spoils the vendor's library for the whole process.
    pub fn add_alone(&mut self, body: impl Body) {
        self.add_alone_on(DEVICES, body);
    }

    pub fn add_alone_on(&mut self, devices: &[&'static str], body: impl Body) {
        let name = name_of(body);
        self.trials.extend(self.devices.tests_on(devices, name, move |rig| {
            // This check of Level Zero's loader keeps a record of every command for ever.
            let mut variables = vec![("ZEL_ENABLE_EVENTS_CHECKER", None)];
            // Vulkan's layer would spend minutes on repeats of calls that it checks in other trials.
            variables.extend(name.starts_with("counting::").then_some((vulkan::LAYERS, None)));
            in_own_process(&format!("{}::{name}", rig.name), &variables, || watched(body, rig));
        }));
    }

    pub fn run(self) -> ExitCode {
        run_tests(self.trials)
    }
}

/// The function's path, without the crate.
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
