//! Runs one test body on every device.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::visibility;

/// The devices that each test runs on.
pub const DEVICES: &[&str] =
    &["local-sync", "local-task", "cuda", "amdgpu", "hip", "level-zero", "vulkan"];

/// The devices that every machine has, and that CI therefore requires. `cargo xtask test` requires
/// each software GPU in a separate run.
const CPU_DEVICES: [&str; 2] = ["local-sync", "local-task"];

const REQUIRE: &str = "TRUNNION_REQUIRE_DEVICES";

type Open<D> = dyn Fn(&'static str) -> Result<D, String> + Send + Sync;

/// Creates a test for each device, in a test target that has `harness = false`. A test is a
/// [`Trial`] of `libtest-mimic`.
///
/// ```no_run
/// # fn open(name: &str) -> Result<String, String> { Ok(name.into()) }
/// use trunnion_testkit::{Devices, run_tests};
///
/// fn main() -> std::process::ExitCode {
///     let devices = Devices::new(open);
///     let mut tests = Vec::new();
///     tests.extend(devices.tests("has_a_name", |device| assert!(!device.is_empty())));
///     run_tests(tests)
/// }
/// ```
pub struct Devices<D> {
    open: Arc<Open<D>>,
    required: Vec<String>,
}

impl<D: 'static> Devices<D> {
    /// Each test calls `open` with a name from [`DEVICES`]. `open` returns the argument for the
    /// test's body, or the reason that the device is absent.
    #[track_caller]
    pub fn new<E: Display>(
        open: impl Fn(&'static str) -> Result<D, E> + Send + Sync + 'static,
    ) -> Self {
        let open = move |name| {
            if visibility::is_hidden(name) {
                return Err(format!("set {REQUIRE}={name} to test this machine's GPU"));
            }
            open(name).map_err(|error| error.to_string())
        };
        Self { open: Arc::new(open), required: required_by_environment() }
    }

    /// Returns a test named `DEVICE::name` for each of [`DEVICES`]. `body` fails by panicking.
    pub fn tests(&self, name: &str, body: impl Fn(D) + Send + Sync + 'static) -> Vec<Trial> {
        self.tests_on(DEVICES, name, body)
    }

    /// Returns a test named `DEVICE::name` for each of `devices`. The test of an absent device is
    /// ignored with the reason, or fails if the device is required.
    pub fn tests_on(
        &self,
        devices: &[&'static str],
        name: &str,
        body: impl Fn(D) + Send + Sync + 'static,
    ) -> Vec<Trial> {
        let body = Arc::new(body);
        let test = |&device: &&'static str| {
            let open = self.open.clone();
            let body = body.clone();
            let required = self.required.iter().any(|name| name == device);
            Trial::ignorable_test(format!("{device}::{name}"), move || match open(device) {
                Ok(opened) => {
                    body(opened);
                    Ok(Completion::Completed)
                }
                Err(reason) if required => Err(format!("{device} is required: {reason}").into()),
                Err(reason) => Ok(Completion::ignored_with(reason)),
            })
        };
        devices.iter().map(test).collect()
    }
}

/// The devices that `TRUNNION_REQUIRE_DEVICES` and `CI` require.
#[track_caller]
pub(crate) fn required_by_environment() -> Vec<String> {
    let in_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
    required(in_ci, &std::env::var(REQUIRE).unwrap_or_default())
}

#[track_caller]
fn required(in_ci: bool, list: &str) -> Vec<String> {
    let named = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    if let Some(unknown) = named.clone().find(|name| !DEVICES.contains(name)) {
        panic!("{REQUIRE} names {unknown:?}; the devices are {}", DEVICES.join(", "));
    }
    named.chain(CPU_DEVICES.into_iter().filter(|_| in_ci)).map(str::to_owned).collect()
}

/// Runs the `tests` that the command line selects, and returns the exit code for `main`.
///
/// This first restarts the program with the machine's GPUs [hidden](crate::gpu_hiding_variables),
/// so the part of `main` that comes before this call may run twice.
pub fn run_tests(tests: impl IntoIterator<Item = Trial>) -> ExitCode {
    visibility::restart_with_gpus_hidden();
    libtest_mimic::run(&Arguments::from_args(), tests.into_iter().collect()).exit_code()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many tests pass, are ignored and fail, on a machine that has only `local-sync`.
    fn outcomes(in_ci: bool, list: &str, body: fn(())) -> (u64, u64, u64) {
        let open = |name| if name == "local-sync" { Ok(()) } else { Err("absent".to_owned()) };
        let devices = Devices { open: Arc::new(open), required: required(in_ci, list) };
        let scratch = crate::temp_dir();
        let logfile = Some(scratch.path().join("log").display().to_string());
        let arguments = Arguments { logfile, test_threads: Some(1), ..Arguments::default() };
        let end = libtest_mimic::run(&arguments, devices.tests_on(&DEVICES[..3], "body", body));
        (end.num_passed, end.num_ignored, end.num_failed)
    }

    #[test]
    fn an_absent_device_is_ignored_unless_required() {
        assert_eq!(outcomes(false, "", drop), (1, 2, 0));
        assert_eq!(outcomes(true, "", drop), (1, 1, 1));
        assert_eq!(outcomes(false, "cuda", drop), (1, 1, 1));
        assert_eq!(outcomes(true, "cuda", drop), (1, 0, 2));
    }

    #[test]
    fn a_panic_fails_the_test() {
        assert_eq!(outcomes(false, "", |()| panic!("wrong")), (0, 2, 1));
    }

    #[test]
    #[should_panic(expected = "names \"cdua\"")]
    fn a_misspelt_requirement_is_rejected() {
        required(false, "cdua");
    }
}
