//! One test body on every device.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};

/// The devices that each test runs on.
pub const DEVICES: &[&str] =
    &["local-sync", "local-task", "cuda", "amdgpu", "hip", "level-zero", "vulkan"];

/// Those that need neither hardware nor a set-up. `cargo xtask test` requires each other software
/// device in a run of its own.
const SOFTWARE: [&str; 2] = ["local-sync", "local-task"];

const REQUIRE: &str = "TRUNNION_REQUIRE_DEVICES";

type Open<D> = dyn Fn(&'static str) -> Result<D, String> + Send + Sync;

/// Makes trials for a test target that has `harness = false`.
///
/// ```no_run
/// # fn open(name: &str) -> Result<String, String> { Ok(name.into()) }
/// use trunnion_testkit::{Devices, run_trials};
///
/// fn main() -> std::process::ExitCode {
///     let devices = Devices::new(open);
///     let mut trials = Vec::new();
///     trials.extend(devices.trials("has_a_name", |device| assert!(!device.is_empty())));
///     run_trials(trials)
/// }
/// ```
pub struct Devices<D> {
    open: Arc<Open<D>>,
    required: Vec<String>,
}

impl<D: 'static> Devices<D> {
    /// `open` is called in each trial with a name from [`DEVICES`], and gives what the body gets,
    /// or the reason that the device is absent.
    #[track_caller]
    pub fn new<E: Display>(
        open: impl Fn(&'static str) -> Result<D, E> + Send + Sync + 'static,
    ) -> Self {
        let in_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
        Self {
            open: Arc::new(move |name| open(name).map_err(|error| error.to_string())),
            required: required(in_ci, &std::env::var(REQUIRE).unwrap_or_default()),
        }
    }

    /// A trial named `DEVICE::name` for each of [`DEVICES`]. `body` fails by panicking.
    pub fn trials(&self, name: &str, body: impl Fn(D) + Send + Sync + 'static) -> Vec<Trial> {
        self.trials_on(DEVICES, name, body)
    }

    /// The same for only some devices. Where one is absent, its trial is ignored with the reason,
    /// or fails if the device is required.
    pub fn trials_on(
        &self,
        devices: &[&'static str],
        name: &str,
        body: impl Fn(D) + Send + Sync + 'static,
    ) -> Vec<Trial> {
        let body = Arc::new(body);
        let trial = |&device: &&'static str| {
            let (open, body) = (self.open.clone(), body.clone());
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
        devices.iter().map(trial).collect()
    }
}

#[track_caller]
fn required(in_ci: bool, list: &str) -> Vec<String> {
    let named = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    if let Some(unknown) = named.clone().find(|name| !DEVICES.contains(name)) {
        panic!("{REQUIRE} names {unknown:?}; the devices are {}", DEVICES.join(", "));
    }
    named.chain(SOFTWARE.into_iter().filter(|_| in_ci)).map(str::to_owned).collect()
}

/// Runs `trials` as the command line asks. Return the result from `main`.
pub fn run_trials(trials: impl IntoIterator<Item = Trial>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().collect()).exit_code()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many trials pass, are ignored and fail, on a machine that has only `local-sync`.
    fn outcomes(in_ci: bool, list: &str, body: fn(())) -> (u64, u64, u64) {
        let open = |name| if name == "local-sync" { Ok(()) } else { Err("absent".to_owned()) };
        let devices = Devices { open: Arc::new(open), required: required(in_ci, list) };
        let scratch = crate::temp_dir();
        let logfile = Some(scratch.path().join("log").display().to_string());
        let arguments = Arguments { logfile, test_threads: Some(1), ..Arguments::default() };
        let end = libtest_mimic::run(&arguments, devices.trials_on(&DEVICES[..3], "body", body));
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
    fn a_panic_fails_the_trial() {
        assert_eq!(outcomes(false, "", |()| panic!("wrong")), (0, 2, 1));
    }

    #[test]
    #[should_panic(expected = "names \"cdua\"")]
    fn a_misspelt_requirement_is_refused() {
        required(false, "cdua");
    }
}
