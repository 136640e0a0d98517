//! Runs the conformance suite on one of this machine's real GPUs, and prints a report.

mod results;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use trunnion_testkit::{has_software_gpu, temp_dir};

use self::results::Results;
use crate::{Result, cargo, images, root};

/// The lines of the report, each a name and a value.
type Facts = Vec<(String, String)>;

/// The suite's program, and the variables that it runs with.
struct Suite {
    program: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

/// Tests the first device of `driver`. All `args` but `--software` go to the test harness.
pub fn run_on(driver: &str, args: &[String]) -> Result {
    let (software_flags, args): (Vec<_>, Vec<_>) =
        args.iter().map(String::as_str).partition(|&arg| arg == "--software");
    let variables = vec![("TRUNNION_REQUIRE_DEVICES", driver.into())];
    let mut suite = Suite { program: build("dev")?, variables };

    let (description, opened) = suite.ask("--describe", driver);
    let Some(architecture) = value_of(&description, "architecture") else {
        let reason = opened.err().unwrap_or_default();
        return Err(format!("{driver} has no device: {reason}").into());
    };
    let is_software = value_of(&description, "class") == Some("Software") || has_software_gpu();
    if is_software && software_flags.is_empty() {
        return Err(
            "this is a software GPU, so the results would not describe any hardware; check \
                    the vendor's driver and use a shell without the variables of \
                    `cargo xtask env`, or pass --software"
                .into(),
        );
    }
    eprintln!("on {} ({architecture})", value_of(&description, "device").unwrap_or_default());

    let mut report = describe_host(driver, is_software, &args);
    report.extend(description.iter().cloned());
    if value_of(&description, "driver version").is_none() {
        report.push(("driver version".into(), "unknown".into()));
    }
    let outcome = opened
        .map_err(Into::into)
        .and_then(|()| suite.test_and_time(driver, architecture, is_software, &args, &mut report));
    report.extend(outcome.as_ref().err().map(|error| ("error".into(), error.to_string())));
    println!("\n```");
    for (name, value) in report {
        println!("{name:<16}{}", value.replace('\n', &format!("\n{:16}", "")));
    }
    println!("```");
    outcome
}

impl Suite {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(self.variables.iter().cloned()).stderr(Stdio::inherit());
        command
    }

    /// Runs one of the suite's measurements. Returns the lines that it printed before it ended, and
    /// the reason if it failed.
    fn ask(&self, mode: &str, driver: &str) -> (Facts, std::result::Result<(), String>) {
        let output = match self.command().args([mode, driver]).output() {
            Ok(output) => output,
            Err(error) => return (Vec::new(), Err(format!("cannot start the suite: {error}"))),
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let pairs = text.lines().filter_map(|line| line.split_once(": "));
        let (mut errors, facts): (Facts, Facts) = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .partition(|(name, _)| name == "error");
        let reason = || format!("the suite's {mode} failed ({})", output.status);
        let failure = || errors.pop().map_or_else(reason, |(_, message)| message);
        (facts, output.status.success().then_some(()).ok_or_else(failure))
    }

    /// Adds the results of the tests and the times of replays to `report`. Replays are timed even
    /// if tests fail.
    fn test_and_time(
        &mut self,
        driver: &str,
        architecture: &str,
        is_software: bool,
        args: &[&str],
        report: &mut Facts,
    ) -> Result {
        let directory = temp_dir();
        if matches!(driver, "amdgpu" | "hip") {
            // AMD code runs only on the architecture that it was built for, so build it for this
            // GPU.
            let base = architecture.split_once(':').map_or(architecture, |(base, _modes)| base);
            images::build_for_amd(base, directory.path())?;
            self.variables.push(("TRUNNION_AMD_CHIP", base.into()));
            self.variables.push(("TRUNNION_AMD_IMAGES", directory.path().into()));
        }
        let results = Results::collect(|| self.command(), &format!("{driver}::"), args)?;
        report.extend(results.summary());

        // A software GPU's times describe no hardware, so they are not worth a second build.
        if !is_software {
            self.program = build("release")?;
        }
        let (times, timed) = self.ask("--time-replays", driver);
        report.extend(times);
        timed?;
        if results.is_success() { Ok(()) } else { Err("the conformance suite failed".into()) }
    }
}

/// Builds the suite with a Cargo profile, and returns the program's path.
fn build(profile: &str) -> Result<PathBuf> {
    // With `--workspace`, the libraries are those that the other tasks build.
    let line = "test --locked --workspace --test conformance --no-run";
    let mut build = cargo(&format!("{line} --message-format=json-render-diagnostics"));
    let output = build.args(["--profile", profile]).stderr(Stdio::inherit()).output()?;
    let messages = String::from_utf8_lossy(&output.stdout);
    let ours = messages.lines().filter(|message| message.contains(r#""name":"conformance""#));
    let mut paths = ours.filter_map(|it| it.split_once(r#""executable":""#)?.1.split('"').next());
    let path = paths.next().filter(|_| output.status.success());
    Ok(path.ok_or("the conformance suite cannot be built")?.into())
}

fn value_of<'a>(facts: &'a Facts, name: &str) -> Option<&'a str> {
    facts.iter().find(|(it, _)| it == name).map(|(_, value)| &**value)
}

fn describe_host(driver: &str, is_software: bool, args: &[&str]) -> Facts {
    let mut git = Command::new("git");
    let commit = git.args(["describe", "--always", "--dirty"]).current_dir(root()).output().ok();
    let commit = commit.filter(|output| output.status.success());
    let commit =
        commit.map(|output| format!(" ({})", String::from_utf8_lossy(&output.stdout).trim()));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut facts = vec![
        ("trunnion", format!("{}{}", env!("CARGO_PKG_VERSION"), commit.unwrap_or_default())),
        ("host", format!("Linux {} on {}", kernel.trim(), std::env::consts::ARCH)),
        ("driver", format!("{driver}{}", if is_software { ", on a software GPU" } else { "" })),
    ];
    facts.extend((!args.is_empty()).then(|| ("flags", args.join(" "))));
    facts.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
