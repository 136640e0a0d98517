//! Coverage-guided fuzzing of the parsers, with libFuzzer.

use std::fs;
use std::num::NonZero;
use std::process::Command;

use crate::{Result, cargo, root, run};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// The coverage instrumentation that libFuzzer needs, in flags that a stable compiler accepts.
/// Debug assertions are on, so that an arithmetic overflow panics.
const RUSTFLAGS: &str = "-Copt-level=2 -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

const LIMITS: [&str; 3] = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=65536"];

/// Fuzzes each of `parsers` for `seconds`. An empty list means all parsers.
pub fn search(parsers: &[String], seconds: NonZero<u32>) -> Result {
    // The corpus keeps the inputs that reach new code, so that the next run continues from them.
    let directory = root().join("target/fuzz");
    let corpus = directory.join("corpus");
    run(cargo("run --quiet --locked --package trunnion-fuzz --bin fuzz-seeds").arg(&corpus))?;
    let mut known = Vec::new();
    for entry in fs::read_dir(&corpus)? {
        known.push(entry?.file_name().to_string_lossy().into_owned());
    }
    known.sort();
    if let Some(name) = parsers.iter().find(|name| !known.contains(name)) {
        return Err(format!("unknown parser {name}; the parsers are {}", known.join(", ")).into());
    }

    let mut build = cargo("build --quiet --locked --package trunnion-fuzz --no-default-features");
    // With an explicit --target, Cargo does not apply RUSTFLAGS to build scripts.
    build.args(["--features=guided", "--target", TRIPLE, "--target-dir"]).arg(&directory);
    run(build.env("RUSTFLAGS", RUSTFLAGS))?;

    let mut broken = Vec::new();
    for name in known.iter().filter(|name| parsers.is_empty() || parsers.contains(name)) {
        let mut fuzzer = Command::new(directory.join(TRIPLE).join("debug/fuzz-guided"));
        fuzzer.env("TRUNNION_FUZZ", name).arg(corpus.join(name)).args(LIMITS);
        fuzzer.arg(format!("-artifact_prefix={}/{name}-", directory.display()));
        let output = fuzzer.arg(format!("-max_total_time={seconds}")).output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            let summary = log.lines().rfind(|line| line.contains("DONE")).unwrap_or_default();
            println!("{name:<10} {summary}");
        } else {
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with('#')).collect();
            eprintln!("{name}:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
            broken.push(name.as_str());
        }
    }
    if !broken.is_empty() {
        let advice = "after fixing the bug, add the input to testing/trunnion-fuzz/found/NAME";
        return Err(format!("an input broke {}; {advice}", broken.join(", ")).into());
    }
    Ok(())
}
