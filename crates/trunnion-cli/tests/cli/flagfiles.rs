//! `--flagfile`.

use crate::fixture::Fixture;

const FLAGS: &str = "# A comment\n// and another\n\n--module=values.vmfb\n--device=local-sync\n\
    --function=add\n--input=@\u{e9}.npy\n--input=2x2xf32=10 20 30 40\n";
const SUM: &str = "EXEC @add\nresult[0]: hal.buffer_view\n2x2xf32=[11 22][33 44]\n";

#[test]
fn a_flagfile_may_come_from_any_editor() {
    let fixture = Fixture::new();
    fixture.write("\u{e9}.npy", fixture.read("a.npy"));
    let windows = FLAGS.replace('\n', "\r\n");
    let marked = format!("\u{FEFF}{windows}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let saved: [Vec<u8>; _] = [
        FLAGS.into(),
        FLAGS.trim_end().into(),
        FLAGS.replace('\n', "\r").into(),
        FLAGS.replace('\n', " \u{a0}\n\t").into(),
        FLAGS
            .replace("=add", " = \"add\"")
            .replace("=2x2xf32=10 20 30 40", "='2x2xf32=10 20 30 40'")
            .into(),
        format!("{windows}\x1a").into(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ];
    for contents in saved {
        fixture.write("flags", &contents);
        assert_eq!(fixture.trunnion("run --flagfile=flags").quiet_stdout(), SUM, "{contents:?}");
    }
}

#[test]
fn a_flagfile_in_another_encoding_is_rejected_with_the_cause() {
    let fixture = Fixture::new();
    let latin_1: Vec<u8> = FLAGS.chars().map(|c| c as u8).collect();
    let unmarked = |bytes: fn(u16) -> [u8; 2]| FLAGS.encode_utf16().flat_map(bytes).collect();
    for (contents, line) in [
        (latin_1, "flags:7:"),
        (unmarked(u16::to_le_bytes), "flags:1:"),
        (unmarked(u16::to_be_bytes), "flags:1:"),
    ] {
        fixture.write("flags", contents);
        fixture.trunnion("run --flagfile=flags").assert_exit(2, &[line, "not valid text", "UTF-8"]);
    }
}

#[test]
fn curly_quotes_are_part_of_the_value() {
    let fixture = Fixture::new();
    fixture.write("flags", "--function=\u{201C}add\u{201D}");
    fixture.run("--flagfile=flags").assert_exit(1, &["\u{201C}add\u{201D}"]);
}

#[test]
fn a_flagfile_expands_at_its_position_on_the_command_line() {
    let fixture = Fixture::new();
    fixture.write("one", "--input=1");
    fixture.write("outer", "--function=add\n--flagfile=one\n--input=2\n--flagfile=one");
    let printed = fixture.run("--input=0 --flagfile=outer --function=numbers").quiet_stdout();
    let numbers: Vec<_> = printed.lines().filter_map(|line| line.split('=').nth(1)).collect();
    assert_eq!(numbers, ["0", "1", "2", "1"]);
}

#[test]
fn an_include_cycle_is_rejected_under_any_path() {
    let fixture = Fixture::new();
    fixture.write("a", "# first\n--flagfile=b");
    fixture.write("b", "--flagfile=./a");
    fixture.run("--flagfile=a").assert_exit(2, &["a:2: b:1: the flagfile ./a includes itself"]);
}

#[test]
fn nesting_has_a_limit() {
    let fixture = Fixture::new();
    (0..32).for_each(|depth| fixture.write(depth.to_string(), format!("--flagfile={}", depth + 1)));
    fixture.write("32", "--function=nothing");
    assert_eq!(fixture.run("--flagfile=1").quiet_stdout(), "EXEC @nothing\n");
    fixture.run("--flagfile=0").assert_exit(2, &["more than 32 deep"]);
}

#[test]
fn an_invalid_line_is_reported_by_number() {
    let fixture = Fixture::new();
    for line in ["values.vmfb", "--inptu=1", "--function add", "--time=1"] {
        fixture.write("flags", format!("# fine\r\n\r\n{line}\r\n"));
        fixture.run("--flagfile=flags").assert_exit(2, &["flags:3:", "--flag=value"]);
    }
    assert!(
        fixture.run("--flagfile=values.vmfb").assert_exit(2, &["values.vmfb:1:"]).stderr.len()
            < 600
    );
    fixture
        .run("--flagfile=missing")
        .assert_exit(1, &["cannot read the flagfile missing", "No such file"]);
}
