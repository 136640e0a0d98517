//! `--trace` and `--profile`. No test here depends on how long a call takes.

use serde_json::Value;

use crate::fixture::Fixture;

const ADD: &str = "values.vmfb --device=local-task --function=add --input=*both.npy";

/// Returns the events of a trace, after asserting that they follow the Trace Event Format.
fn events(file: &[u8]) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(file).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().clone();
    for event in &events {
        assert!(event["name"].is_string() && event["pid"].is_u64() && event["tid"].is_u64());
        let is_valid = match event["ph"].as_str().unwrap() {
            "M" => event["args"]["name"].is_string(),
            "X" => event["ts"].is_number() && event["dur"].is_number(),
            "i" => event["ts"].is_number() && event["s"] == "t",
            "C" => event["ts"].is_number() && event["args"]["bytes"].is_u64(),
            _ => false,
        };
        assert!(is_valid, "{event}");
    }
    // Two slices on one track must be either nested or disjoint.
    let slices = || events.iter().filter(|event| event["ph"] == "X");
    for (a, b) in slices().flat_map(|a| slices().map(move |b| (a, b))) {
        let ([a_start, a_end], [b_start, b_end]) = (extent(a), extent(b));
        let cross = a_start < b_start && b_start < a_end && a_end < b_end;
        assert!(!cross || a["tid"] != b["tid"], "{a} and {b}");
    }
    events
}

/// Returns the start and end of a slice, in nanoseconds.
fn extent(slice: &Value) -> [u64; 2] {
    let [ts, dur] = ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as u64);
    [ts, ts + dur]
}

fn in_category<'a>(events: &'a [Value], category: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["cat"] == category).collect()
}

#[test]
fn a_trace_uses_one_clock_and_does_not_change_stdout() {
    let fixture = Fixture::new();
    let printed = fixture.trunnion(&format!("run {ADD} --trace=t.json")).quiet_stdout();
    assert_eq!(printed, fixture.trunnion(&format!("run {ADD}")).quiet_stdout());
    let events = events(&fixture.read("t.json"));
    let (&[call], &[dispatch]) =
        (&in_category(&events, "call")[..], &in_category(&events, "dispatch")[..])
    else {
        panic!("{events:#?}");
    };
    assert_eq!(call["name"], "add");
    assert!(dispatch["name"].as_str().unwrap().starts_with("add_dispatch_0"), "{dispatch}");
    assert!(dispatch["args"]["source"].as_str().unwrap().contains(".mlir:"), "{dispatch}");
    let ([start, end], [first, last]) = (extent(call), extent(dispatch));
    assert!([start, first, last, end].is_sorted());

    // Two inputs and the result.
    for name in ["allocate", "free"] {
        let memory = in_category(&events, "memory");
        let sizes = memory.iter().filter(|it| it["name"] == name).map(|it| &it["args"]["bytes"]);
        assert_eq!(sizes.collect::<Vec<_>>(), [16; 3], "{name}");
    }
    assert!(events.iter().any(|event| event["name"] == "load model"));
}

#[test]
fn any_name_can_be_in_a_trace() {
    let source = r#"util.func public @"a\22b\5Cc\0A"() { util.return }"#;
    let fixture = Fixture::new();
    let module = trunnion_testkit::compile(source, trunnion_testkit::Target::Cpu, &[]);
    fixture.write("odd.vmfb", std::fs::read(module).unwrap());
    fixture.trunnion("run odd.vmfb --device=local-sync --trace=t.json").quiet_stdout();
    assert_eq!(in_category(&events(&fixture.read("t.json")), "call")[0]["name"], "a\"b\\c\n");
}

#[test]
fn a_trace_is_saved_only_if_the_call_started() {
    let fixture = Fixture::new();
    let rejected = fixture.trunnion(&format!("run {ADD} --trace=absent/t.json"));
    assert_eq!(rejected.assert_exit(1, &["cannot write the trace to absent/t.json"]).stdout, "");
    fixture
        .trunnion(&format!("run {ADD} --input=1 --trace=t.json"))
        .assert_exit(1, &["takes 2 inputs"]);
    assert!(!fixture.path("t.json").exists());
    fixture
        .trunnion(&format!("run {ADD} --expected_output=2x2xf32=0 --trace=t.json"))
        .assert_exit(1, &[]);
    assert_eq!(in_category(&events(&fixture.read("t.json")), "dispatch").len(), 1);
}

#[test]
fn a_profile_agrees_with_its_trace() {
    let fixture = Fixture::new();
    let line = format!("bench {ADD} --time=0.01 --json --profile --trace=t.json");
    let report: Value = serde_json::from_str(&fixture.trunnion(&line).quiet_stdout()).unwrap();
    let profile = &report["profile"];
    let events = events(&fixture.read("t.json"));
    for (category, mean) in [
        ("call", &profile["mean_us"]),
        ("dispatch", &profile["in_dispatches_us"]),
        ("dispatch", &profile["kernels"][0]["total_us"]),
    ] {
        let slices = in_category(&events, category);
        assert_eq!(profile["calls"], slices.len());
        let total: f64 = slices.iter().map(|slice| slice["dur"].as_f64().unwrap()).sum();
        assert!((total / slices.len() as f64 - mean.as_f64().unwrap()).abs() < 1e-3, "{profile}");
    }
    let share = |end: &str| profile[format!("share_between_{end}")].as_f64().unwrap();
    assert!([0.0, share("min"), share("max"), 1.0].is_sorted(), "{profile}");
}

#[test]
fn the_table_has_the_kernels_and_the_time_between_them() {
    let fixture = Fixture::new();
    let printed = fixture.trunnion(&format!("bench {ADD} --time=0.01 --profile")).quiet_stdout();
    for words in
        [["100.0%", "add_dispatch_0"], ["timed call", "between"], ["plain call", "between"]]
    {
        assert!(printed.lines().any(|line| words.iter().all(|w| line.contains(w))), "{printed}");
    }
    let line = "bench counter.vmfb --device=local-sync --time=0.001 --profile";
    assert!(fixture.trunnion(line).quiet_stdout().ends_with("no dispatch was timed\n"));
}
