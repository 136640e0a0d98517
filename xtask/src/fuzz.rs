//! Searches for input that breaks a parser, guided by coverage.

use std::fs;
use std::process::Command;

use crate::{Result, cargo, root, run};

const DEFAULT_SECONDS: &str = "60";
const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// What libFuzzer needs of the code, which a stable compiler can give. Overflows panic too.
const INSTRUMENTED: &str = "-Copt-level=2 -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

const LIMITS: [&str; 3] = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=65536"];

/// Takes the names of parsers, or none for all, and `--seconds=N` for each.
pub fn search(args: &[&str]) -> Result {
    let seconds = args.iter().rev().find_map(|arg| arg.strip_prefix("--seconds="));
    let seconds: std::num::NonZero<u32> = seconds.unwrap_or(DEFAULT_SECONDS).parse()?;
    // Inputs that reach new code are kept, so that the next search goes on from them.
    let folder = root().join("target/fuzz");
    let corpus = folder.join("corpus");
    run(cargo("run --quiet --locked --package trunnion-fuzz --bin fuzz-seeds").arg(&corpus))?;
    let mut known = Vec::new();
    for entry in fs::read_dir(&corpus)? {
        known.push(entry?.file_name().to_string_lossy().into_owned());
    }
    known.sort();
    let wanted: Vec<_> = args.iter().filter(|arg| !arg.starts_with("--seconds=")).collect();
    if let Some(name) = wanted.iter().find(|name| !known.iter().any(|known| known == **name)) {
        return Err(format!("{name} is none of {}", known.join(", ")).into());
    }

    let mut build = cargo("build --quiet --locked --package trunnion-fuzz --no-default-features");
    // With a target named, build scripts are not instrumented.
    build.args(["--features=guided", "--target", TRIPLE, "--target-dir"]).arg(&folder);
    run(build.env("RUSTFLAGS", INSTRUMENTED))?;

    let mut broken = Vec::new();
    for name in known.iter().filter(|name| wanted.is_empty() || wanted.contains(&&name.as_str())) {
        let mut fuzzer = Command::new(folder.join(TRIPLE).join("debug/fuzz-guided"));
        fuzzer.env("TRUNNION_FUZZ", name).arg(corpus.join(name)).args(LIMITS);
        fuzzer.arg(format!("-artifact_prefix={}/{name}-", folder.display()));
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
        let advice = "once it is fixed, keep the input in testing/trunnion-fuzz/found/NAME";
        return Err(format!("an input broke {}; {advice}", broken.join(", ")).into());
    }
    Ok(())
}
