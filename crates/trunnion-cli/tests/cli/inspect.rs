//! `inspect` and `devices`.

use std::fs;

use trunnion::Driver;
use trunnion_testkit::{Target, compile};

use crate::fixture::Fixture;

#[test]
fn a_small_module_is_shown_whole() {
    let fixture = Fixture::new();
    let printed = fixture.trunnion("inspect weighted.vmfb").quiet_stdout();
    let (first, rest) = printed.split_once('\n').unwrap();
    assert!(first.starts_with("module      module, with "), "{first}");
    let expected = "\
functions   main(4xf32) -> 4xf32
targets     local (embedded-elf-x86_64, x86-64-v3)
scopes      --parameters=FILE: 1 parameter, 16 B
            --parameters=model=FILE: 1 parameter, 16 B
parameters  b, 16 B
            model::w, 16 B
";
    assert_eq!(rest, expected);

    let all = fixture.trunnion("inspect --all --module=values.vmfb").quiet_stdout();
    for part in ["fenced(4xf32) -> 4xf32, fenced\n", "-> (i32, i64, f32, f64)\n", " avx2,"] {
        assert!(all.contains(part), "{part} in {all}");
    }
}

#[test]
fn a_large_module_fits_on_a_screen() {
    const COUNT: usize = 40;
    let long = "long".repeat(40);
    let function = |n| {
        format!(
            r#"util.global private @w{n} = #flow.parameter.named<"scope{n}"::"\1B{long}"> : tensor<4xf32>
            util.func public @f{n}_{long}() -> tensor<4xf32> {{
              %w = util.global.load @w{n} : tensor<4xf32>
              util.return %w : tensor<4xf32>
            }}
            "#
        )
    };
    let fixture = Fixture::new();
    let module = compile(&(0..COUNT).map(function).collect::<String>(), Target::Cpu, &[]);
    fs::copy(module, fixture.path("large.vmfb")).unwrap();

    let brief = fixture.trunnion("inspect large.vmfb").quiet_stdout();
    assert!(brief.lines().count() < 24 && brief.lines().all(|line| line.len() <= 100), "{brief}");
    assert!(brief.contains("and 32 more") && brief.ends_with("--all shows what was left out\n"));
    let all = fixture.trunnion("inspect large.vmfb --all").quiet_stdout();
    assert_eq!(all.matches(&long).count(), 2 * COUNT);
    assert!(!all.contains('\x1b') && !all.contains("left out"));
}

#[test]
fn each_driver_has_its_devices_or_a_reason() {
    let printed = Fixture::new().trunnion("devices").quiet_stdout();
    let mut lines = printed.lines();
    for driver in Driver::all() {
        let rows = match driver.devices() {
            Ok(devices) => devices.into_iter().map(|d| (d.name, d.description)).collect(),
            Err(reason) => vec![(driver.name().to_owned(), format!("none: {reason}"))],
        };
        for (name, text) in rows {
            let line = lines.next().unwrap();
            assert!(line.starts_with(&format!("{name} ")) && line.contains(&text), "{line}");
        }
    }
    assert!(lines.next().is_none() && printed.contains("local-sync"), "{printed}");
}
