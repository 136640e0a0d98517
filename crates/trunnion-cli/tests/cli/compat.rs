//! Compatibility with scripts that were written for IREE's tools.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;
use trunnion_testkit::{Target, compile, stdout_of, tool};

use crate::fixture::{Fixture, Outcome};

const ADD: &str = "--module=values.vmfb --device=local-sync --function=add --input=*both.npy";
const TOOLS: [(&str, &str); 2] = [("iree-run-module", "run"), ("iree-benchmark-module", "bench")];

#[test]
fn every_iree_flag_is_supported_ignored_or_rejected_by_name() {
    let fixture = Fixture::new();
    let docs = include_str!("../../../../docs/cli.md");
    for (program, command) in TOOLS {
        let theirs = Outcome::of(tool(program).arg("--help")).stdout;
        let flags = theirs.lines().filter_map(|line| {
            let flag = line.strip_prefix("# --").or(line.strip_prefix("--"));
            let flag = flag.or(line.split_once("[--").map(|(_, flag)| flag))?;
            flag.split(|c: char| !c.is_alphanumeric() && c != '_').next()
        });
        let flags: BTreeSet<_> = flags.filter(|flag| !flag.is_empty()).collect();
        assert!(flags.len() > 70, "{flags:?}");
        for flag in flags {
            let outcome = fixture.trunnion(&format!("{command} --{flag}=1 --module=missing"));
            let stderr = outcome.stderr;
            assert!(!stderr.contains("unexpected argument"), "{command} --{flag}: {stderr}");
            if stderr.contains(&format!("--{flag} is not supported: ")) {
                assert_eq!(outcome.status, Some(2));
                assert!(docs.contains(&format!("`--{flag}`")), "the docs lack --{flag}");
            }
        }
    }
}

#[test]
fn irees_default_flags_work_as_a_flagfile() {
    let fixture = Fixture::new();
    for (program, command) in TOOLS {
        let help = Outcome::of(tool(program).arg("--help")).stdout;
        let defaults: Vec<_> = help.lines().filter(|line| line.starts_with("--")).collect();
        fixture.write("defaults", defaults.join("\n"));
        let quickly = if command == "bench" { " --benchmark_dry_run" } else { "" };
        let outcome = fixture.trunnion(&format!("{command} --flagfile=defaults {ADD}{quickly}"));
        let outcome = outcome.assert_exit(0, &["note: ", "--task_worker_spin_us"]);
        assert_eq!(outcome.stderr.lines().count(), 1);
    }
}

#[test]
fn tuning_flags_are_ignored_and_rejected_flags_come_with_advice() {
    let fixture = Fixture::new();
    let tuned =
        fixture.trunnion(&format!("run {ADD} --task_worker_spin_us=5 --device_allocator=caching"));
    let note = "note: ignoring flags that only tune IREE's runtime: --device_allocator, \
                --task_worker_spin_us\n";
    assert_eq!(
        tuned.assert_exit(0, &[note]).stdout,
        fixture.trunnion(&format!("run {ADD}")).quiet_stdout()
    );
    let rejected = fixture.trunnion(&format!("run {ADD} --executable_plugin=a.so"));
    assert_eq!(
        rejected.assert_exit(2, &["--executable_plugin is not supported", "link"]).stdout,
        ""
    );
}

#[test]
fn a_link_named_after_an_iree_tool_behaves_like_that_tool() {
    let fixture = Fixture::new();
    let through = |name: &str, flags: &str| {
        symlink(fixture.command("").get_program(), fixture.path(name)).unwrap();
        Outcome::of(&mut fixture.command_for(Command::new(fixture.path(name)), flags))
    };
    let theirs = stdout_of(&mut fixture.command_for(tool("iree-run-module"), ADD));
    assert_eq!(through("iree-run-module", ADD).quiet_stdout(), theirs);
    let report = through("iree-benchmark-module", &format!("{ADD} --benchmark_min_time=1x"));
    assert!(report.quiet_stdout().contains("\nBM_add/process_time/real_time "));
    through("iree-check-module", "--module=counter.vmfb").assert_exit(1, &["no check ran"]);
}

#[test]
fn listed_devices_can_be_opened() {
    let fixture = Fixture::new();
    let theirs = stdout_of(tool("iree-run-module").arg("--list_devices=local-sync"));
    assert_eq!(fixture.trunnion("run --list_devices=local-sync").quiet_stdout(), theirs);
    let all = fixture.trunnion("bench --list_devices").quiet_stdout();
    assert!(all.contains("local-task://\n"), "{all}");
    all.lines().for_each(|name| drop(trunnion::Device::open(name).unwrap()));
    assert!(fixture.trunnion("run --list_drivers").quiet_stdout().contains("\n      local-sync: "));
    fixture.trunnion("run --dump_devices=tpu").assert_exit(1, &["\"tpu\"", "local-task"]);
}

#[test]
fn the_topology_flags_choose_the_threads() {
    let fixture = Fixture::new();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let first: String = allowed.chars().take_while(char::is_ascii_digit).collect();
    for (flags, threads) in [
        ("group_count=7 --task_topology_max_group_count=2", " 7 threads"),
        ("group_count=0 --task_topology_max_group_count=1", " 1 thread,"),
        (&format!("cpu_ids={first}"), " 1 thread,"),
    ] {
        let line = format!("run --dump_devices=local-task --task_topology_{flags}");
        let printed =
            Outcome::of(fixture.command(&line).env_remove("TRUNNION_CPU_THREADS")).quiet_stdout();
        assert!(printed.contains(threads), "{flags}: {printed}");
    }
    fixture.run(&format!("--task_topology_cpu_ids={first},1023")).assert_exit(1, &["1023"]);
}

#[test]
fn statistics_count_what_the_call_did() {
    let fixture = Fixture::new();
    let phrases = ["Device: local-sync\n", " 1 executables loaded\n"];
    fixture.trunnion(&format!("run {ADD} --print_statistics")).assert_exit(0, &phrases);
    fixture
        .trunnion(&format!("run {ADD} --print_statistics=true --print_statistics=false"))
        .quiet_stdout();
    let bench = format!("bench {ADD} --benchmark_min_time=3x");
    for (line, count) in [
        (format!("run {ADD} --print_device_statistics"), " count=1 "),
        (format!("{bench} --print_device_statistics"), " count=3 "),
        (format!("{bench} --dispatch_statistics"), " count=1 "),
    ] {
        fixture.trunnion(&line).assert_exit(0, &["\n  add_dispatch_0", count]);
    }
}

/// Returns the stdout of `trunnion bench` and of `iree-benchmark-module` for the same flags.
fn both(fixture: &Fixture, flags: &str) -> [String; 2] {
    let theirs = stdout_of(&mut fixture.command_for(tool("iree-benchmark-module"), flags));
    [fixture.trunnion(&format!("bench {flags}")).quiet_stdout(), theirs]
}

/// Splits each line of a report into words, and replaces each measured value with `#`. Iteration
/// counts are kept.
fn without_figures(report: &str) -> Vec<Vec<&str>> {
    let is_counted = |word: &str| word.parse::<u32>().is_ok();
    let is_figure = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    let lines = report.lines().map(|line| {
        let words = line.split([' ', ',', '=']).filter(|word| !word.is_empty()).enumerate();
        let count_at = if line.starts_with('"') { 1 } else { 5 };
        let is_kept = |at, word| !is_figure(word) || at == count_at && is_counted(word);
        words.map(|(at, word)| if is_kept(at, word) { word } else { "#" }).collect()
    });
    lines.collect()
}

#[test]
fn tables_have_the_same_layout_as_irees() {
    let fixture = Fixture::new();
    let fenced = "--module=values.vmfb --device=local-task --function=fenced --input=4xf32";
    for flags in [
        format!("{ADD} --benchmark_min_time=3x"),
        format!("{ADD} --benchmark_min_time=3x --benchmark_repetitions=2 --time_unit=ns"),
        format!("{ADD} --benchmark_min_time=3x --benchmark_repetitions=3 --benchmark_format=csv"),
        format!("{ADD} --benchmark_min_time=10x --batch_size=4"),
        format!("{ADD} --benchmark_dry_run --benchmark_min_time=3x"),
        format!("{ADD} --benchmark_min_time=1x --benchmark_repetitions=2 --benchmark_report_aggregates_only"),
        format!("{ADD} --benchmark_min_time=1x --enable_output_processing"),
        format!("{fenced} --benchmark_min_time=7x --batch_size=5 --batch_concurrency=2"),
        "--module=values.vmfb --device=local-sync --benchmark_list_tests".into(),
        "--module=values.vmfb --device=local-sync --benchmark_min_time=2x --benchmark_filter=-by.es"
            .into(),
    ] {
        let [ours, theirs] = both(&fixture, &flags);
        assert_eq!(without_figures(&ours), without_figures(&theirs), "{flags}");
    }
}

#[test]
fn json_has_the_same_fields_as_irees() {
    let fixture = Fixture::new();
    let flags = format!(
        "{ADD} --benchmark_min_time=5x --benchmark_repetitions=2 --benchmark_format=json \
         --benchmark_context=commit=abc --benchmark_out=out.json --benchmark_display_aggregates_only"
    );
    let [ours, theirs] =
        both(&fixture, &flags).map(|text| serde_json::from_str::<Value>(&text).unwrap());
    let without_timings = |report: &Value| {
        let mut rows = report["benchmarks"].as_array().unwrap().clone();
        for (row, key) in (0..rows.len()).flat_map(|row| MEASURED.map(|key| (row, key))) {
            assert!(rows[row][key].take().is_f64());
        }
        (rows, report["context"]["commit"].clone())
    };
    const MEASURED: [&str; 3] = ["real_time", "cpu_time", "items_per_second"];
    assert_eq!(without_timings(&ours), without_timings(&theirs));

    let saved: Value = serde_json::from_slice(&fixture.read("out.json")).unwrap();
    let time = |row: usize| saved["benchmarks"][row]["real_time"].as_f64().unwrap();
    assert_eq!(saved["benchmarks"][2], ours["benchmarks"][0]);
    assert!((time(0).midpoint(time(1)) / time(2) - 1.0).abs() < 1e-9, "{saved}");
}

#[test]
fn a_benchmark_makes_the_calls_that_it_reports() {
    let fixture = Fixture::new();
    let counter = "bench counter.vmfb --device=local-sync --enable_output_processing";
    let printed =
        fixture.trunnion(&format!("{counter} --benchmark_min_time=5x --benchmark_repetitions=3"));
    assert!(printed.quiet_stdout().ends_with("result[0]: i32=15\n"));
    let wrong = fixture.trunnion(&format!("{counter} --benchmark_dry_run --expected_output=2"));
    wrong.assert_exit(1, &["do not match"]);

    let timed = format!("bench {ADD} --benchmark_min_time=0.02s --benchmark_format=json");
    let report: Value = serde_json::from_str(&fixture.trunnion(&timed).quiet_stdout()).unwrap();
    let figure = |key: &str| report["benchmarks"][0][key].as_f64().unwrap();
    assert!(figure("iterations") * figure("real_time") >= 19.99, "{report}");
    fixture.trunnion(&format!("{timed} --json")).assert_exit(2, &["--json"]);
    fixture
        .trunnion(&format!("{timed} --benchmark_filter=sub"))
        .assert_exit(1, &["matches no benchmark"]);
}

#[test]
fn a_dispatch_benchmark_receives_the_batch_size() {
    let source = r#"
        util.func public @repeat(%count: i32)
            attributes {iree.abi.stub, iree.reflection = {iree.benchmark = "dispatch"}} {
          %four = arith.constant 4 : i32
          %status = arith.subi %count, %four : i32
          util.status.check_ok %status, "another count"
          util.return
        }"#;
    let fixture = Fixture::new();
    fs::copy(compile(source, Target::Cpu, &[]), fixture.path("dispatch.vmfb")).unwrap();
    let flags = "--module=dispatch.vmfb --device=local-sync --benchmark_min_time=8x";
    let [ours, theirs] = both(&fixture, &format!("{flags} --batch_size=4"));
    assert_eq!(without_figures(&ours), without_figures(&theirs));
    fixture.trunnion(&format!("bench {flags}")).assert_exit(1, &["another count"]);
}
