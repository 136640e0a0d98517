//! `bench`. No test here depends on how long a call takes.

use trunnion_testkit::{Target, compile};

use crate::fixture::Fixture;

const ADD: &str =
    "bench values.vmfb --device=local-sync --function=add --input=*both.npy --time=0.01";

#[test]
fn json_statistics_are_consistently_ordered() {
    let printed = Fixture::new().trunnion(&format!("{ADD} --json --output=")).quiet_stdout();
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let us = |name: &str| report[format!("{name}_us")].as_f64().unwrap();
    assert!(
        [f64::MIN_POSITIVE, us("min"), us("median"), us("p99"), us("max")].is_sorted(),
        "{report}"
    );
    assert!([us("min"), us("mean"), us("max")].is_sorted(), "{report}");
    assert_eq!((&report["function"], &report["device"]), (&"add".into(), &"local-sync".into()));
    assert!(report["calls"].as_u64().unwrap() >= 1);
}

#[test]
fn the_table_names_the_function_and_each_statistic() {
    let printed = Fixture::new().trunnion(ADD).quiet_stdout();
    let first_words: Vec<_> = printed.lines().filter_map(|l| l.split_whitespace().next()).collect();
    assert_eq!(first_words, ["add", "median", "mean", "p99", "min", "max"]);
    assert!(printed.starts_with("add on local-sync ("), "{printed}");
}

#[test]
fn a_wrong_result_prints_no_timings() {
    let fixture = Fixture::new();
    fixture.trunnion(&format!("{ADD} --expected_output=2x2xf32=11 22 33 44")).quiet_stdout();
    let failed = fixture.trunnion(&format!("{ADD} --json --expected_output=2x2xf32=11"));
    assert_eq!(failed.assert_exit(1, &["[FAILED] result[0]: element at index 1"]).stdout, "");
}

#[test]
fn the_first_call_is_the_one_that_is_checked_and_saved() {
    let fixture = Fixture::new();
    let line = "bench counter.vmfb --time=0.001 --json --expected_output=1";
    fixture.trunnion(&format!("{line} --output=@count")).assert_exit(0, &["the last did not"]);
    assert_eq!(fixture.read("count"), 1i32.to_le_bytes());
    let printed =
        fixture.trunnion(&format!("{line} --output=-")).assert_exit(0, &["i32=1\n"]).stdout;
    assert!(serde_json::from_str::<serde_json::Value>(&printed).is_ok(), "{printed}");
}

#[test]
fn overwritten_inputs_are_restored_before_each_call() {
    let source = "
        func.func @main(%a: tensor<1x1xf32> {iree.abi.output = 0 : index}, %sum: tensor<1x1xf32>)
            -> (tensor<1x1xf32>, tensor<1x1xf32>) {
          %double = arith.addf %a, %a : tensor<1x1xf32>
          %new = linalg.matmul ins(%double, %double : tensor<1x1xf32>, tensor<1x1xf32>)
                               outs(%sum : tensor<1x1xf32>) -> tensor<1x1xf32>
          return %double, %new : tensor<1x1xf32>, tensor<1x1xf32>
        }";
    let fixture = Fixture::new();
    fixture.write("m.vmfb", std::fs::read(compile(source, Target::Cpu, &[])).unwrap());
    // The last call is compared too, and a mismatch there would print a warning.
    let line = "bench m.vmfb --device=local-sync --time=0.001 --input=1x1xf32=3 --input=1x1xf32=1 \
                --expected_output=1x1xf32=6 --expected_output=1x1xf32=37";
    fixture.trunnion(line).quiet_stdout();
}
