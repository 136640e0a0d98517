//! Scripts that were written for IREE's tools.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;
use trunnion_testkit::{Target, compile, stdout_of, tool};

use crate::scene::{Outcome, Scene};

const ADD: &str = "--module=values.vmfb --device=local-sync --function=add --input=*both.npy";
const TOOLS: [(&str, &str); 2] = [("iree-run-module", "run"), ("iree-benchmark-module", "bench")];

#[test]
fn each_flag_of_the_peers_is_ours_or_noted_or_refused_by_name() {
    let (scene, docs) = (Scene::new(), include_str!("../../../../docs/cli.md"));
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
            let outcome = scene.trunnion(&format!("{command} --{flag}=1 --module=missing"));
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
fn the_peers_defaults_serve_as_a_flagfile() {
    let scene = Scene::new();
    for (program, command) in TOOLS {
        let help = Outcome::of(tool(program).arg("--help")).stdout;
        let defaults: Vec<_> = help.lines().filter(|line| line.starts_with("--")).collect();
        scene.write("defaults", defaults.join("\n"));
        let quickly = if command == "bench" { " --benchmark_dry_run" } else { "" };
        let outcome = scene.trunnion(&format!("{command} --flagfile=defaults {ADD}{quickly}"));
        let outcome = outcome.says(0, &["note: ", "--task_worker_spin_us"]);
        assert_eq!(outcome.stderr.lines().count(), 1);
    }
}

#[test]
fn tuning_changes_no_result_and_what_stays_out_says_what_would_do() {
    let scene = Scene::new();
    let tuned =
        scene.trunnion(&format!("run {ADD} --task_worker_spin_us=5 --device_allocator=caching"));
    let note = "note: ignoring what only tunes IREE's runtime: --device_allocator, --task_worker_spin_us\n";
    assert_eq!(tuned.says(0, &[note]).stdout, scene.trunnion(&format!("run {ADD}")).quiet());
    let refused = scene.trunnion(&format!("run {ADD} --executable_plugin=a.so"));
    assert_eq!(refused.says(2, &["--executable_plugin is not supported", "link"]).stdout, "");
}

#[test]
fn a_link_with_a_tools_name_stands_in_for_it() {
    let scene = Scene::new();
    let through = |name: &str, flags: &str| {
        symlink(scene.command("").get_program(), scene.path(name)).unwrap();
        Outcome::of(&mut scene.within(Command::new(scene.path(name)), flags))
    };
    let theirs = stdout_of(&mut scene.within(tool("iree-run-module"), ADD));
    assert_eq!(through("iree-run-module", ADD).quiet(), theirs);
    let report = through("iree-benchmark-module", &format!("{ADD} --benchmark_min_time=1x"));
    assert!(report.quiet().contains("\nBM_add/process_time/real_time "));
    through("iree-check-module", "--module=counter.vmfb").says(1, &["no check ran"]);
}

#[test]
fn listed_devices_can_be_opened() {
    let scene = Scene::new();
    let theirs = stdout_of(tool("iree-run-module").arg("--list_devices=local-sync"));
    assert_eq!(scene.trunnion("run --list_devices=local-sync").quiet(), theirs);
    let all = scene.trunnion("bench --list_devices").quiet();
    assert!(all.contains("local-task://\n"), "{all}");
    all.lines().for_each(|name| drop(trunnion::Device::open(name).unwrap()));
    assert!(scene.trunnion("run --list_drivers").quiet().contains("\n      local-sync: "));
    scene.trunnion("run --dump_devices=tpu").says(1, &["\"tpu\"", "local-task"]);
}

#[test]
fn the_topology_flags_choose_the_threads() {
    let scene = Scene::new();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let first: String = allowed.chars().take_while(char::is_ascii_digit).collect();
    for (flags, threads) in [
        ("group_count=7 --task_topology_max_group_count=2", " 7 threads"),
        ("group_count=0 --task_topology_max_group_count=1", " 1 thread,"),
        (&format!("cpu_ids={first}"), " 1 thread,"),
    ] {
        let line = format!("run --dump_devices=local-task --task_topology_{flags}");
        let printed = Outcome::of(scene.command(&line).env_remove("TRUNNION_CPU_THREADS")).quiet();
        assert!(printed.contains(threads), "{flags}: {printed}");
    }
    scene.run(&format!("--task_topology_cpu_ids={first},1023")).says(1, &["1023"]);
}

#[test]
fn statistics_count_what_the_call_did() {
    let scene = Scene::new();
    let phrases = ["Device: local-sync\n", " 1 executables loaded\n"];
    scene.trunnion(&format!("run {ADD} --print_statistics")).says(0, &phrases);
    scene.trunnion(&format!("run {ADD} --print_statistics=true --print_statistics=false")).quiet();
    let bench = format!("bench {ADD} --benchmark_min_time=3x");
    for (line, count) in [
        (format!("run {ADD} --print_device_statistics"), " count=1 "),
        (format!("{bench} --print_device_statistics"), " count=3 "),
        (format!("{bench} --dispatch_statistics"), " count=1 "),
    ] {
        scene.trunnion(&line).says(0, &["\n  add_dispatch_0", count]);
    }
}

/// What each of the two prints on stdout.
fn both(scene: &Scene, flags: &str) -> [String; 2] {
    let theirs = stdout_of(&mut scene.within(tool("iree-benchmark-module"), flags));
    [scene.trunnion(&format!("bench {flags}")).quiet(), theirs]
}

/// The words of each line, with `#` for a figure that was measured.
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
fn tables_are_laid_out_as_the_peers() {
    let scene = Scene::new();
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
        let [ours, theirs] = both(&scene, &flags);
        assert_eq!(without_figures(&ours), without_figures(&theirs), "{flags}");
    }
}

#[test]
fn json_has_the_peers_fields() {
    let scene = Scene::new();
    let flags = format!(
        "{ADD} --benchmark_min_time=5x --benchmark_repetitions=2 --benchmark_format=json \
         --benchmark_context=commit=abc --benchmark_out=out.json --benchmark_display_aggregates_only"
    );
    let [ours, theirs] =
        both(&scene, &flags).map(|text| serde_json::from_str::<Value>(&text).unwrap());
    let settled = |report: &Value| {
        let mut rows = report["benchmarks"].as_array().unwrap().clone();
        for (row, key) in (0..rows.len()).flat_map(|row| MEASURED.map(|key| (row, key))) {
            assert!(rows[row][key].take().is_f64());
        }
        (rows, report["context"]["commit"].clone())
    };
    const MEASURED: [&str; 3] = ["real_time", "cpu_time", "items_per_second"];
    assert_eq!(settled(&ours), settled(&theirs));

    let saved: Value = serde_json::from_slice(&scene.read("out.json")).unwrap();
    let time = |row: usize| saved["benchmarks"][row]["real_time"].as_f64().unwrap();
    assert_eq!(saved["benchmarks"][2], ours["benchmarks"][0]);
    assert!((time(0).midpoint(time(1)) / time(2) - 1.0).abs() < 1e-9, "{saved}");
}

#[test]
fn a_benchmark_makes_the_calls_that_it_reports() {
    let scene = Scene::new();
    let counter = "bench counter.vmfb --device=local-sync --enable_output_processing";
    let printed =
        scene.trunnion(&format!("{counter} --benchmark_min_time=5x --benchmark_repetitions=3"));
    assert!(printed.quiet().ends_with("result[0]: i32=15\n"));
    let wrong = scene.trunnion(&format!("{counter} --benchmark_dry_run --expected_output=2"));
    wrong.says(1, &["do not match"]);

    let timed = format!("bench {ADD} --benchmark_min_time=0.02s --benchmark_format=json");
    let report: Value = serde_json::from_str(&scene.trunnion(&timed).quiet()).unwrap();
    let figure = |key: &str| report["benchmarks"][0][key].as_f64().unwrap();
    assert!(figure("iterations") * figure("real_time") >= 19.99, "{report}");
    scene.trunnion(&format!("{timed} --json")).says(2, &["--json"]);
    scene.trunnion(&format!("{timed} --benchmark_filter=sub")).says(1, &["matches no benchmark"]);
}

#[test]
fn a_dispatchs_benchmark_is_given_the_size_of_the_batch() {
    let source = r#"
        util.func public @repeat(%count: i32)
            attributes {iree.abi.stub, iree.reflection = {iree.benchmark = "dispatch"}} {
          %four = arith.constant 4 : i32
          %status = arith.subi %count, %four : i32
          util.status.check_ok %status, "another count"
          util.return
        }"#;
    let scene = Scene::new();
    fs::copy(compile(source, Target::Cpu, &[]), scene.path("dispatch.vmfb")).unwrap();
    let flags = "--module=dispatch.vmfb --device=local-sync --benchmark_min_time=8x";
    let [ours, theirs] = both(&scene, &format!("{flags} --batch_size=4"));
    assert_eq!(without_figures(&ours), without_figures(&theirs));
    scene.trunnion(&format!("bench {flags}")).says(1, &["another count"]);
}
