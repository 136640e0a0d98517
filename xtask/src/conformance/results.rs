//! Runs a test program, and finds the result of each test even if the program crashes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};

use super::Facts;
use crate::Result;

/// The status with which the harness reports failed tests.
const TESTS_FAILED: i32 = 101;

/// The report names at most this many failed tests. One fault can make every later test fail.
const MAX_NAMES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Skipped,
    Failed,
    Crashed(ExitStatus),
}

pub struct Results {
    outcomes: BTreeMap<String, Outcome>,
    /// How the run of all tests ended, and how many tests had no result then, if it crashed.
    crash: Option<(ExitStatus, usize)>,
}

impl Results {
    /// Runs the tests that `filter` and `args` select. The tests that a crash leaves without a
    /// result then run in a process each, which shows which of them crash.
    pub fn collect(program: impl Fn() -> Command, filter: &str, args: &[&str]) -> Result<Self> {
        let list = program().arg(filter).args(args).arg("--list").output()?;
        let list = String::from_utf8_lossy(&list.stdout);
        let names: Vec<_> = list.lines().filter_map(|line| line.strip_suffix(": test")).collect();
        if names.is_empty() {
            return Err("the flags are wrong, or select no test".into());
        }

        let (mut outcomes, status) = run(program().arg(filter).args(args))?;
        outcomes.retain(|name, _| names.contains(&&**name));
        let has_failed = outcomes.values().any(|&outcome| outcome == Outcome::Failed);
        let is_explained = status.success() || (status.code() == Some(TESTS_FAILED) && has_failed);
        let missing: Vec<_> = names.iter().filter(|&&name| !outcomes.contains_key(name)).collect();
        let crash = (!is_explained).then_some((status, missing.len()));
        for &name in missing {
            let (alone, status) = run(program().args(["--exact", name]))?;
            let outcome = match (status.code(), alone.get(name)) {
                (Some(0), Some(&outcome)) => outcome,
                (Some(TESTS_FAILED), _) => Outcome::Failed,
                _ => Outcome::Crashed(status),
            };
            outcomes.insert(name.into(), outcome);
        }
        Ok(Self { outcomes, crash })
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        self.outcomes.iter().filter_map(|(name, outcome)| match outcome {
            Outcome::Passed | Outcome::Skipped => None,
            Outcome::Failed => Some(name.clone()),
            Outcome::Crashed(status) => Some(format!("{name} ({status})")),
        })
    }

    pub fn is_success(&self) -> bool {
        self.crash.is_none() && self.failures().next().is_none()
    }

    pub fn summary(&self) -> Facts {
        let count = |wanted| self.outcomes.values().filter(|&&outcome| outcome == wanted).count();
        let [passed, skipped] = [Outcome::Passed, Outcome::Skipped].map(count);
        let failed = self.failures().count();
        let mut facts =
            vec![("tests", format!("{passed} passed, {failed} failed, {skipped} skipped"))];
        facts.extend(self.crash.map(|(status, left)| match left {
            0 => ("crash", format!("{status}, after the last test")),
            _ => ("crash", format!("{status}; the {left} tests that were left ran one by one")),
        }));
        if failed > 0 {
            let more = (failed > MAX_NAMES).then(|| format!("and {} more", failed - MAX_NAMES));
            let names: Vec<_> = self.failures().take(MAX_NAMES).chain(more).collect();
            facts.push(("failed", names.join("\n")));
        }
        facts.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

/// Runs the harness, prints its output as it arrives, and returns the results that it printed.
fn run(command: &mut Command) -> Result<(BTreeMap<String, Outcome>, ExitStatus)> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut outcomes = BTreeMap::new();
    // A vendor's library may print anything, so the output need not be UTF-8.
    for line in BufReader::new(child.stdout.take().ok_or("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        // The message of a failure comes later, and may quote the results of a child process.
        if let Some((name, outcome)) = parse(&line) {
            outcomes.entry(name.into()).or_insert(outcome);
        }
    }
    Ok((outcomes, child.wait()?))
}

fn parse(line: &str) -> Option<(&str, Outcome)> {
    let (name, result) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let outcome = match result.split(' ').next()? {
        "ok" => Outcome::Passed,
        "ignored" => Outcome::Skipped,
        "FAILED" => Outcome::Failed,
        _ => return None,
    };
    Some((name.trim_end(), outcome))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a harness whose tests do what their names say, and returns the summary's values.
    fn summary_of(tests: &str) -> (bool, Vec<String>) {
        const HARNESS: &str = r#"
            case "$*" in
                *--list) for name in $TESTS; do echo "$name: test"; done; exit ;;
                --exact*) TESTS=$2 ;;
            esac
            status=0
            for name in $TESTS; do
                printf 'test %s   ... ' $name
                case $name in
                    crashes) kill -KILL $$ ;;
                    fails) echo FAILED; echo "test fails ... ok"; status=101 ;;
                    skips) echo 'ignored (no device)' ;;
                    *) echo ok ;;
                esac
            done
            [ $name != spoils_exit ] || kill -KILL $$
            exit $status"#;
        let program = || {
            let mut shell = Command::new("sh");
            shell.args(["-c", HARNESS, "harness"]).env("TESTS", tests);
            shell
        };
        let results = Results::collect(program, "filter", &[]).unwrap();
        (results.is_success(), results.summary().into_iter().map(|(_, value)| value).collect())
    }

    #[test]
    fn results_are_counted_and_failures_are_named() {
        assert_eq!(summary_of("a skips b"), (true, vec!["2 passed, 0 failed, 1 skipped".into()]));
        let (is_success, summary) = summary_of("a fails");
        assert!(!is_success);
        assert_eq!(summary, ["1 passed, 1 failed, 0 skipped", "fails"]);
    }

    #[test]
    fn a_crash_is_traced_to_its_test_and_the_other_tests_still_run() {
        let (is_success, summary) = summary_of("a crashes fails b skips");
        let expected = [
            "2 passed, 2 failed, 1 skipped",
            "signal: 9 (SIGKILL); the 4 tests that were left ran one by one",
            "crashes (signal: 9 (SIGKILL))\nfails",
        ];
        assert!(!is_success);
        assert_eq!(summary, expected);
    }

    #[test]
    fn a_crash_at_exit_fails_a_run_whose_tests_passed() {
        let (is_success, summary) = summary_of("a spoils_exit");
        assert!(!is_success);
        assert_eq!(summary[1], "signal: 9 (SIGKILL), after the last test");
    }
}
