//! Handling of input and output files that goes beyond what `iree-run-module` does.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::fixture::{Fixture, Outcome};

#[test]
fn the_arrays_of_an_npz_are_read_in_order() {
    let fixture = Fixture::new();
    for inputs in ["--input=*both.npz", "--input=@both.npz --input=+both.npz"] {
        let printed = fixture.run(&format!("--function=add {inputs}")).quiet_stdout();
        assert!(printed.ends_with("2x2xf32=[11 22][33 44]\n"), "{printed}");
    }
}

#[test]
fn saved_numbers_can_be_read_again() {
    let fixture = Fixture::new();
    let inputs = "--input=-1 --input=i64=2 --input=0.5 --input=1e300";
    fixture
        .run(&format!("--function=numbers {inputs}{}", " --output=+n.npy".repeat(4)))
        .quiet_stdout();
    assert_eq!(
        fixture.run("--function=numbers --input=*n.npy").quiet_stdout(),
        "EXEC @numbers\nresult[0]: i32=-1\nresult[1]: i64=2\nresult[2]: f32=0.5\nresult[3]: f64=1e+300\n"
    );
}

#[test]
fn a_raw_file_that_is_too_long_gets_a_warning() {
    let outcome = Fixture::new().run("--function=view --input=4xf32=@both.bin");
    let outcome =
        outcome.assert_exit(0, &["warning: only 16 of the 32 bytes of both.bin were read"]);
    assert!(outcome.stdout.ends_with("4xf32=1 2 3 4\n"));
}

#[test]
fn a_result_is_saved_even_if_it_is_not_the_expected_one() {
    let fixture = Fixture::new();
    fixture
        .run("--function=bytes --output=@out.bin --expected_output=&3xi8")
        .assert_exit(1, &["not match"]);
    assert_eq!(fixture.read("out.bin"), [1, 2, 3]);
}

#[test]
fn no_file_changes_unless_all_can_be_written() {
    let fixture = Fixture::new();
    let before = fixture.files();
    for first in ["@a.npy", "+a.npy", "@new.npy"] {
        let outputs = format!("--output={first} --output=@/dev/full");
        fixture
            .run(&format!("--function=pair --input=2xi32 --input=f32 {outputs}"))
            .assert_exit(1, &["full"]);
        assert!(fixture.files() == before, "{first}");
    }
}

#[test]
fn a_write_that_stops_halfway_leaves_the_old_file() {
    let fixture = Fixture::new();
    let before = fixture.files();
    for output in ["@a.npy", "+a.npy"] {
        let mut limited = Command::new("sh");
        limited.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"]);
        limited.arg(fixture.command("").get_program());
        let line = format!("run values.vmfb --function=view --input=99999xf32 --output={output}");
        Outcome::of(&mut fixture.command_for(limited, &line))
            .assert_exit(1, &["a.npy", "File too large"]);
        assert!(fixture.files() == before, "{output}");
    }
}

#[test]
fn a_replaced_file_keeps_its_links_and_mode() {
    let fixture = Fixture::new();
    let mode = |name| fs::metadata(fixture.path(name)).unwrap().permissions().mode() & 0o777;
    fs::set_permissions(fixture.path("a.bin"), Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("link", "a.bin"), ("dangling", "new.bin")] {
        symlink(target, fixture.path(link)).unwrap();
        fixture.run(&format!("--function=bytes --output=@{link}")).quiet_stdout();
        assert!(fixture.path(link).is_symlink());
        assert_eq!(fixture.read(target), [1, 2, 3]);
    }
    assert_eq!((mode("a.bin"), mode("new.bin")), (0o640, mode("both.bin")));
}

#[test]
fn stdout_may_be_named_as_a_file() {
    let fixture = Fixture::new();
    let line = "run values.vmfb --device=cpu --function=bytes --output=@/dev/stdout";
    let expected = "EXEC @bytes\n\x01\x02\x03";
    assert_eq!(fixture.trunnion(line).quiet_stdout(), expected);
    Outcome::of(fixture.command(line).stdout(File::create(fixture.path("log")).unwrap()))
        .quiet_stdout();
    assert_eq!(fixture.read("log"), expected.as_bytes());
}

#[test]
fn a_path_may_hold_any_bytes() {
    const DIRECTORY: &[u8] = b"caf\xE9 rate=0.1";
    let fixture = Fixture::new();
    let inside =
        |before: &str, name: &str| [before.as_bytes(), DIRECTORY, b"/", name.as_bytes()].concat();
    let os = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    fs::create_dir(fixture.path(os(DIRECTORY))).unwrap();
    for name in ["weighted.vmfb", "w.safetensors", "b.safetensors", "a.bin"] {
        fs::rename(fixture.path(name), fixture.path(os(&inside("", name)))).unwrap();
    }
    let flags = [
        inside("--module=", "weighted.vmfb"),
        inside("--parameters=model=", "w.safetensors"),
        inside("--parameters=", "b.safetensors"),
        inside("--input=4xf32=@", "a.bin"),
        inside("--output=+", "out.npy"),
    ];
    Outcome::of(fixture.command("run --device=cpu").args(flags.iter().map(|flag| os(flag))))
        .quiet_stdout();
    // A flagfile's path may hold any bytes too, but its contents must be text.
    let run_flagfile = |contents: &[u8]| {
        fixture.write(os(&inside("", "flags")), contents);
        let mut run = fixture.command("run --device=cpu");
        Outcome::of(run.arg(os(&inside("--flagfile=", "flags"))))
    };
    run_flagfile(&flags.join(&b'\n')).assert_exit(2, &["flags:1:", "not valid text"]);
    run_flagfile(b"--module=values.vmfb\n--function=nothing").quiet_stdout();
    Outcome::of(fixture.command("run --device=cpu").args(flags.iter().map(|flag| os(flag))))
        .quiet_stdout();

    let mut check = fixture.command("run values.vmfb --device=cpu --function=view");
    check
        .args([os(&inside("--input=@", "out.npy")), os(&inside("--expected_output=+", "out.npy"))]);
    assert!(Outcome::of(&mut check).quiet_stdout().contains("[SUCCESS]"));
    let mut print = fixture.command("run values.vmfb --device=cpu --function=fenced");
    let squares = Outcome::of(print.arg(os(&inside("--input=@", "out.npy")))).quiet_stdout();
    assert!(squares.ends_with("4xf32=10201 41616 95481 173056\n"), "{squares}");

    Outcome::of(fixture.command("inspect").arg(os(&inside("", "weighted.vmfb")))).quiet_stdout();
    Outcome::of(fixture.command("run").arg(os(&inside("", "gone"))))
        .assert_exit(1, &["caf\u{FFFD} rate"]);
}
