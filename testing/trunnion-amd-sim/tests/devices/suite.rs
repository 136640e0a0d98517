//! Runs each case in a process of its own, since a broken rule ends the process or loses the GPU.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use trunnion_testkit::libtest_mimic::Completion;
use trunnion_testkit::{Trial, amd, run_trials};

const CASE: &str = "TRUNNION_AMD_SIM_CASE";

/// How a broken rule shows.
#[derive(Clone, Copy)]
pub enum Caught {
    /// The simulator says this, and aborts.
    Fatal(&'static str),
    /// The simulator says this, and tells ROCr. The case checks that.
    Reported(&'static str),
    /// The case checks what it sees.
    Seen,
    Segfault,
}

#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
    /// For the cases added from now on.
    pub variables: &'static [(&'static str, &'static str)],
}

/// A function's name, with its module's.
fn name_of<F>(_: &F) -> &'static str {
    std::any::type_name::<F>().trim_start_matches("devices::")
}

impl Suite {
    /// A trial that runs in this process, where the simulator is present.
    pub fn trial(&mut self, name: String, body: impl FnOnce() + Send + 'static) {
        self.trials.push(Trial::ignorable_test(name, move || {
            if !amd::is_simulated() {
                return Ok(Completion::ignored_with("it needs `cargo xtask env amdgpu`"));
            }
            body();
            Ok(Completion::Completed)
        }));
    }

    /// A case that must pass, with not a word from the simulator.
    pub fn case<F: Fn()>(&mut self, body: F) {
        self.named_case(name_of(&body), body);
    }

    pub fn named_case(&mut self, name: &str, body: impl Fn()) {
        let child = self.child(name, body);
        self.trial(format!("amdgpu::simulator::{name}"), move || expect(child, Caught::Seen));
    }

    /// A case that passes when it keeps a rule, and is caught when it is told to break it.
    pub fn rule<F: Fn(bool)>(&mut self, body: F, caught: Caught) {
        let name = name_of(&body);
        let kept = self.child(&format!("{name} kept"), || body(false));
        let broken = self.child(&format!("{name} broken"), || body(true));
        self.trial(format!("amdgpu::simulator::{name}"), move || {
            expect(kept, Caught::Seen);
            expect(broken, caught);
        });
    }

    /// The command that runs `body`. In the process of that command, this runs it.
    pub fn child(&self, name: &str, body: impl Fn()) -> Command {
        if std::env::var(CASE).is_ok_and(|case| case == name) {
            // SAFETY: the limit is a valid one.
            unsafe {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
            };
            body();
            std::process::exit(0);
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(CASE, name).envs(self.variables.iter().copied());
        command
    }

    pub fn run(self) -> ExitCode {
        assert!(std::env::var_os(CASE).is_none(), "there is no such case");
        run_trials(self.trials)
    }
}

pub fn expect(mut child: Command, caught: Caught) {
    let output = child.output().unwrap();
    let (status, said) = (output.status, String::from_utf8_lossy(&output.stderr));
    let says = |start, phrase| said.lines().any(|it| it.starts_with(start) && it.contains(phrase));
    let is_as_expected = match caught {
        Caught::Fatal(phrase) => {
            status.signal() == Some(libc::SIGABRT) && says("amd-sim: fatal", phrase)
        }
        Caught::Reported(phrase) => status.success() && says("amd-sim: ", phrase),
        Caught::Seen => status.success() && !says("amd-sim: ", ""),
        Caught::Segfault => status.signal() == Some(libc::SIGSEGV),
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(is_as_expected, "{child:?} ended with {status}\n{printed}{said}");
}
