//! Registers each test function as a test on every device.

use std::any::type_name;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use trunnion_testkit::{DEVICES, Devices, Trial, in_own_process, run_tests, vulkan};

use crate::fixture::Fixture;

/// A test that runs this long fails by name, instead of deadlocking the run. The limit leaves time
/// to install the compiler.
const HANG_TIMEOUT: Duration = Duration::from_secs(900);

pub trait TestBody: Fn(&Fixture) + Copy + Send + Sync + 'static {}
impl<F: Fn(&Fixture) + Copy + Send + Sync + 'static> TestBody for F {}

pub struct Suite {
    devices: Devices<Fixture>,
    tests: Vec<Trial>,
}

impl Suite {
    pub fn new() -> Self {
        Self { devices: Devices::new(Fixture::open), tests: Vec::new() }
    }

    pub fn add(&mut self, body: impl TestBody) {
        self.tests.extend(
            self.devices.tests(name_of(body), move |fixture| run_with_watchdog(body, fixture)),
        );
    }

    /// Runs `body` in its own process, for a test that counts across the whole process, or whose
    /// fault leaves the vendor's library unusable in that process.
    pub fn add_isolated(&mut self, body: impl TestBody) {
        self.add_isolated_on(DEVICES, body);
    }

    pub fn add_isolated_on(&mut self, devices: &[&'static str], body: impl TestBody) {
        let name = name_of(body);
        self.tests.extend(self.devices.tests_on(devices, name, move |fixture| {
            // Turn off the Level Zero loader's event checker, which never frees its record of a
            // command.
            let mut variables = vec![("ZEL_ENABLE_EVENTS_CHECKER", None)];
            // Vulkan's validation layer would spend minutes on calls that other tests already
            // check.
            variables.extend(name.starts_with("counting::").then_some((vulkan::LAYERS, None)));
            in_own_process(&format!("{}::{name}", fixture.name), &variables, || {
                run_with_watchdog(body, fixture)
            });
        }));
    }

    pub fn run(self) -> ExitCode {
        run_tests(self.tests)
    }
}

/// Returns the function's path without the crate's name.
fn name_of<F>(_: F) -> &'static str {
    type_name::<F>().split_once("::").unwrap().1
}

fn run_with_watchdog(body: impl TestBody, fixture: Fixture) {
    let (running, ended) = mpsc::channel::<()>();
    let runner = thread::spawn(move || {
        let _running = running;
        body(&fixture);
        drop(fixture);
    });
    assert_ne!(ended.recv_timeout(HANG_TIMEOUT), Err(RecvTimeoutError::Timeout), "the test hangs");
    runner.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}
