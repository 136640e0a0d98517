//! Oversized, deeply nested and infinite inputs are rejected within bounded memory and CPU time.

use std::fs;
use std::process::Command;

use trunnion_testkit::{Target, assemble, compile};

use crate::file_variants::fixture_with;
use crate::fixture::{Fixture, Outcome};

/// Runs the CLI with `/dev/zero` on stdin, and limits of 256 MiB of data, 1 MiB of stack and 20 s
/// of CPU time. A process that does not handle these limits dies from a signal.
fn capped(fixture: &Fixture, line: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -d 262144; ulimit -s 1024; ulimit -t 20; exec \"$@\" </dev/zero"]);
    shell.arg("sh").arg(fixture.command("").get_program());
    Outcome::of(&mut fixture.command_for(shell, &format!("{line} --device=local-sync")))
}

#[test]
fn an_infinite_file_is_rejected() {
    let fixture = Fixture::new();
    for (line, status, phrase) in [
        ("run /dev/zero", 1, "not a compiled module"),
        ("run -", 1, "not a compiled module"),
        ("run counter.vmfb --parameters=/dev/zero", 1, ".safetensors"),
        ("run values.vmfb --function=view --input=@/dev/zero", 1, "numpy.save"),
        ("run --flagfile=/dev/zero", 2, "limit of 4096 files and 64 MiB"),
    ] {
        capped(&fixture, line).assert_exit(status, &[phrase]);
    }
}

#[test]
fn exponential_flagfile_expansion_is_rejected() {
    let fixture = Fixture::new();
    for depth in 0..30 {
        fixture.write(depth.to_string(), format!("--flagfile={}\n", depth + 1).repeat(2));
    }
    fixture.write("30", "");
    capped(&fixture, "run counter.vmfb --flagfile=0").assert_exit(2, &["limit of 4096 files"]);
}

#[test]
fn oversized_and_deeply_nested_files_are_rejected() {
    let fixture = fixture_with(
        r"
        import io, struct, zipfile
        import numpy as np

        def npy(shape):
            file = io.BytesIO()
            np.lib.format.write_array_header_1_0(file, dict(descr='<f4', fortran_order=True, shape=shape))
            return file.getvalue()

        open('huge.npy', 'wb').write(npy((2**20, 2**20)))
        open('overflowing.npy', 'wb').write(npy((2**40, 2**40)))
        open('deep.npy', 'wb').write(npy((1,) * 65) + bytes(4))
        open('header.npy', 'wb').write(b'\x93NUMPY\x02\x00\xff\xff\xff\xff{')
        with zipfile.ZipFile('zeros.npz', 'w', zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            with archive.open('a.npy', 'w') as member:
                member.write(npy((75_000_000,)))
                for _ in range(300):
                    member.write(bytes(1_000_000))

        for name, descr, fortran_order in ('fortran.npy', '<f4', True), ('swapped.npy', '>f4', False):
            with open(name, 'wb') as file:
                header = dict(descr=descr, fortran_order=fortran_order, shape=(6000, 6000))
                np.lib.format.write_array_header_1_0(file, header)
                file.truncate(file.tell() + 4 * 6000 * 6000)
        open('wordy.npy', 'wb').write(b'\x93NUMPY\x02\x00' + struct.pack('<I', 2**21) + bytes(2**21))
        ranked = b'{\x22w\x22:{\x22shape\x22:[' + b'1,' * 100 + b'1]}}'
        open('ranked.safetensors', 'wb').write(struct.pack('<Q', len(ranked)) + ranked)
        with open('large.vmfb', 'wb') as file:
            file.write(b'PK\x03\x04')
            file.truncate(2**30)

        nested = b'{' + b'\x22__metadata__\x22:' + b'[' * 1_000_000
        open('nested.safetensors', 'wb').write(struct.pack('<Q', len(nested)) + nested)
        open('long.safetensors', 'wb').write(struct.pack('<Q', 2**32 - 1) + b'{}')
        open('many.gguf', 'wb').write(b'GGUF' + struct.pack('<IQQ', 3, 2**60, 0))
        start = b'GGUF' + struct.pack('<IQQQ', 3, 0, 1, 1) + b'k' + struct.pack('<I', 9)
        open('nested.gguf', 'wb').write(start + struct.pack('<IQ', 9, 1) * 1_000_000)
        open('long.gguf', 'wb').write(start + struct.pack('<IQ', 8, 2**62))
        ",
    );
    for (file, phrase) in [
        ("huge.npy", "cut short"),
        ("overflowing.npy", "too large"),
        ("deep.npy", "at most 64 dimensions"),
        ("header.npy", "cut short"),
        ("zeros.npz", "no memory"),
        ("fortran.npy", "no memory for the 144000000 bytes of a row-major"),
        ("swapped.npy", "no memory for the 144000000 bytes of a row-major"),
        ("wordy.npy", "the limit is 1048576"),
    ] {
        capped(&fixture, &format!("run values.vmfb --function=view --input=@{file}"))
            .assert_exit(1, &[phrase]);
    }
    for file in ["nested.safetensors", "long.safetensors", "many.gguf", "nested.gguf", "long.gguf"]
    {
        let format = format!("reading {}", file.split_once('.').unwrap().1);
        capped(&fixture, &format!("run counter.vmfb --parameters={file}"))
            .assert_exit(1, &[file, &format]);
    }
    capped(&fixture, "run counter.vmfb --parameters=ranked.safetensors")
        .assert_exit(1, &["at most 64"]);
    capped(&fixture, "bench large.vmfb").assert_exit(1, &["large.vmfb", "no memory"]);
    capped(&fixture, "run values.vmfb --function=view --input=100000000xf32")
        .assert_exit(1, &["no memory"]);
}

#[test]
fn infinite_recursion_is_stopped() {
    let source =
        "vm.module @m\nvm.export @f\nvm.func @f() -> () {\n^bb0:\nvm.call @f()\nvm.return\n}\n";
    let fixture = Fixture::new();
    fs::copy(assemble(source), fixture.path("endless.vmfb")).unwrap();
    capped(&fixture, "run endless.vmfb")
        .assert_exit(1, &["depth of nested calls", "the limit is 4096"]);
}

#[test]
fn a_module_that_asks_for_too_much_is_stopped() {
    let fixture = Fixture::new();
    let module = compile(include_str!("greedy.mlir"), Target::Cpu, &[]);
    fs::copy(module, fixture.path("greedy.vmfb")).unwrap();
    let call = |function: &str, size: i64| {
        capped(&fixture, &format!("run greedy.vmfb --function={function} --input={size} --output="))
    };
    for (function, size) in [("nest", 60), ("list", 1 << 20), ("grid", 65535)] {
        call(function, size).quiet_stdout();
    }
    for (function, size, phrase) in [
        ("nest", 200_000, "64"),
        ("list", (1 << 24) + 1, "the limit is 16777216"),
        ("bytes", (1 << 30) + 1, "the limit is 1073741824"),
        ("bytes", 1 << 29, "out of memory"),
        ("tensor", 1 << 29, "memory"),
        ("grid", 65536, "past the limit"),
        ("row", -1, "past the limit"),
    ] {
        call(function, size).assert_exit(1, &[phrase]);
    }
}
