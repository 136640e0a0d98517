//! Runs each case in a process of its own, since a broken rule ends the process or loses the GPU.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, amd, run_tests};

const CASE_VARIABLE: &str = "TRUNNION_AMD_SIM_CASE";

/// The variables that give each buffer an allocation of its own in the kernel driver.
pub const OWN_PAGES: &[(&str, &str)] = &[("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1")];

/// How a case's process is expected to end.
#[derive(Clone, Copy)]
pub enum Expectation {
    /// The simulator logs this phrase, and aborts.
    Fatal(&'static str),
    /// The simulator logs this phrase, and the process succeeds. The case itself checks what ROCr
    /// reports.
    Reported(&'static str),
    /// The process succeeds, and the simulator logs nothing. The case itself checks the results.
    Clean,
    Segfault,
}

#[derive(Default)]
pub struct Suite {
    tests: Vec<Trial>,
    /// The environment variables of the cases that are added from now on.
    pub variables: &'static [(&'static str, &'static str)],
}

/// Returns a function's name, prefixed with its module.
fn name_of<F>(_: &F) -> &'static str {
    std::any::type_name::<F>().trim_start_matches("devices::")
}

impl Suite {
    /// Adds a test that runs in this process. The test is ignored unless the simulator is
    /// preloaded.
    pub fn test(&mut self, name: String, body: impl FnOnce() + Send + 'static) {
        self.tests.push(Trial::ignorable_test(name, move || {
            if !amd::is_simulated() {
                return Ok(Completion::ignored_with("needs `cargo xtask env amdgpu`"));
            }
            body();
            Ok(Completion::Completed)
        }));
    }

    /// Adds a case that must pass without any message from the simulator.
    pub fn case<F: Fn()>(&mut self, body: F) {
        self.named_case(name_of(&body), body);
    }

    pub fn named_case(&mut self, name: &str, body: impl Fn()) {
        let child = self.child(name, body);
        self.test(format!("amdgpu::simulator::{name}"), move || expect(child, Expectation::Clean));
    }

    /// Adds a test of a rule. `body(false)` obeys the rule and must pass, and `body(true)` breaks
    /// the rule and must end as `expectation` says.
    pub fn rule<F: Fn(bool)>(&mut self, body: F, expectation: Expectation) {
        let name = name_of(&body);
        let obeying = self.child(&format!("{name} kept"), || body(false));
        let breaking = self.child(&format!("{name} broken"), || body(true));
        self.test(format!("amdgpu::simulator::{name}"), move || {
            expect(obeying, Expectation::Clean);
            expect(breaking, expectation);
        });
    }

    /// Returns the command that runs `body` in a child process. In that child process, this method
    /// runs `body` and exits.
    pub fn child(&self, name: &str, body: impl Fn()) -> Command {
        if std::env::var(CASE_VARIABLE).is_ok_and(|case| case == name) {
            // Expected aborts should leave no core dumps.
            // SAFETY: the pointer refers to a valid `rlimit`.
            unsafe {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
            };
            body();
            std::process::exit(0);
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(CASE_VARIABLE, name).envs(self.variables.iter().copied());
        command
    }

    pub fn run(self) -> ExitCode {
        assert!(std::env::var_os(CASE_VARIABLE).is_none(), "there is no such case");
        run_tests(self.tests)
    }
}

pub fn expect(mut child: Command, expectation: Expectation) {
    let output = child.output().unwrap();
    let status = output.status;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let logged =
        |start, phrase| stderr.lines().any(|line| line.starts_with(start) && line.contains(phrase));
    let is_as_expected = match expectation {
        Expectation::Fatal(phrase) => {
            status.signal() == Some(libc::SIGABRT) && logged("amd-sim: fatal", phrase)
        }
        Expectation::Reported(phrase) => status.success() && logged("amd-sim: ", phrase),
        Expectation::Clean => status.success() && !logged("amd-sim: ", ""),
        Expectation::Segfault => status.signal() == Some(libc::SIGSEGV),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(is_as_expected, "{child:?} ended with {status}\n{stdout}{stderr}");
}
