//! Files of inputs and outputs, where we do more than the peer.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::scene::{Outcome, Scene};

#[test]
fn an_npz_gives_its_arrays_in_order() {
    let scene = Scene::new();
    for inputs in ["--input=*both.npz", "--input=@both.npz --input=+both.npz"] {
        let printed = scene.run(&format!("--function=add {inputs}")).quiet();
        assert!(printed.ends_with("2x2xf32=[11 22][33 44]\n"), "{printed}");
    }
}

#[test]
fn saved_numbers_can_be_read_again() {
    let scene = Scene::new();
    let inputs = "--input=-1 --input=i64=2 --input=0.5 --input=1e300";
    scene.run(&format!("--function=numbers {inputs}{}", " --output=+n.npy".repeat(4))).quiet();
    assert_eq!(
        scene.run("--function=numbers --input=*n.npy").quiet(),
        "EXEC @numbers\nresult[0]: i32=-1\nresult[1]: i64=2\nresult[2]: f32=0.5\nresult[3]: f64=1e+300\n"
    );
}

#[test]
fn a_raw_file_that_is_too_long_gets_a_warning() {
    let outcome = Scene::new().run("--function=view --input=4xf32=@both.bin");
    let outcome = outcome.says(0, &["warning: only 16 of the 32 bytes of both.bin were read"]);
    assert!(outcome.stdout.ends_with("4xf32=1 2 3 4\n"));
}

#[test]
fn a_result_is_saved_even_if_it_is_not_the_expected_one() {
    let scene = Scene::new();
    scene.run("--function=bytes --output=@out.bin --expected_output=&3xi8").says(1, &["not match"]);
    assert_eq!(scene.read("out.bin"), [1, 2, 3]);
}

#[test]
fn no_file_changes_unless_all_can_be_written() {
    let scene = Scene::new();
    let before = scene.files();
    for first in ["@a.npy", "+a.npy", "@new.npy"] {
        let outputs = format!("--output={first} --output=@/dev/full");
        scene
            .run(&format!("--function=pair --input=2xi32 --input=f32 {outputs}"))
            .says(1, &["full"]);
        assert!(scene.files() == before, "{first}");
    }
}

#[test]
fn a_write_that_stops_halfway_leaves_the_old_file() {
    let scene = Scene::new();
    let before = scene.files();
    for output in ["@a.npy", "+a.npy"] {
        let mut limited = Command::new("sh");
        limited.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"]);
        limited.arg(scene.command("").get_program());
        let line = format!("run values.vmfb --function=view --input=99999xf32 --output={output}");
        Outcome::of(&mut scene.within(limited, &line)).says(1, &["a.npy", "File too large"]);
        assert!(scene.files() == before, "{output}");
    }
}

#[test]
fn a_replaced_file_keeps_its_links_and_mode() {
    let scene = Scene::new();
    let mode = |name| fs::metadata(scene.path(name)).unwrap().permissions().mode() & 0o777;
    fs::set_permissions(scene.path("a.bin"), Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("link", "a.bin"), ("dangling", "new.bin")] {
        symlink(target, scene.path(link)).unwrap();
        scene.run(&format!("--function=bytes --output=@{link}")).quiet();
        assert!(scene.path(link).is_symlink());
        assert_eq!(scene.read(target), [1, 2, 3]);
    }
    assert_eq!((mode("a.bin"), mode("new.bin")), (0o640, mode("both.bin")));
}

#[test]
fn stdout_may_be_named_as_a_file() {
    let scene = Scene::new();
    let line = "run values.vmfb --device=cpu --function=bytes --output=@/dev/stdout";
    let expected = "EXEC @bytes\n\x01\x02\x03";
    assert_eq!(scene.trunnion(line).quiet(), expected);
    Outcome::of(scene.command(line).stdout(File::create(scene.path("log")).unwrap())).quiet();
    assert_eq!(scene.read("log"), expected.as_bytes());
}

#[test]
fn a_path_may_hold_any_bytes() {
    const FOLDER: &[u8] = b"caf\xE9 rate=0.1";
    let scene = Scene::new();
    let inside =
        |before: &str, name: &str| [before.as_bytes(), FOLDER, b"/", name.as_bytes()].concat();
    let os = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    fs::create_dir(scene.path(os(FOLDER))).unwrap();
    for name in ["weighted.vmfb", "w.safetensors", "b.safetensors", "a.bin"] {
        fs::rename(scene.path(name), scene.path(os(&inside("", name)))).unwrap();
    }
    let flags = [
        inside("--module=", "weighted.vmfb"),
        inside("--parameters=model=", "w.safetensors"),
        inside("--parameters=", "b.safetensors"),
        inside("--input=4xf32=@", "a.bin"),
        inside("--output=+", "out.npy"),
    ];
    Outcome::of(scene.command("run --device=cpu").args(flags.iter().map(|flag| os(flag)))).quiet();
    // A flagfile's path may hold any bytes too, but its contents must be text.
    let run_flagfile = |contents: &[u8]| {
        scene.write(os(&inside("", "flags")), contents);
        let mut run = scene.command("run --device=cpu");
        Outcome::of(run.arg(os(&inside("--flagfile=", "flags"))))
    };
    run_flagfile(&flags.join(&b'\n')).says(2, &["flags:1:", "not valid text"]);
    run_flagfile(b"--module=values.vmfb\n--function=nothing").quiet();
    Outcome::of(scene.command("run --device=cpu").args(flags.iter().map(|flag| os(flag)))).quiet();

    let mut check = scene.command("run values.vmfb --device=cpu --function=view");
    check
        .args([os(&inside("--input=@", "out.npy")), os(&inside("--expected_output=+", "out.npy"))]);
    assert!(Outcome::of(&mut check).quiet().contains("[SUCCESS]"));
    let mut print = scene.command("run values.vmfb --device=cpu --function=fenced");
    let squares = Outcome::of(print.arg(os(&inside("--input=@", "out.npy")))).quiet();
    assert!(squares.ends_with("4xf32=10201 41616 95481 173056\n"), "{squares}");

    Outcome::of(scene.command("inspect").arg(os(&inside("", "weighted.vmfb")))).quiet();
    Outcome::of(scene.command("run").arg(os(&inside("", "gone")))).says(1, &["caf\u{FFFD} rate"]);
}
