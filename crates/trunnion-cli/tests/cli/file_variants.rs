//! Files in the varied forms that real tools save produce the same results as canonical files.

use std::fs;

use trunnion_testkit::{Target, compile, run_python};

use crate::fixture::{Fixture, Outcome};

/// Creates a fixture that also contains the files that a Python script writes.
pub fn fixture_with(script: &str) -> Fixture {
    let fixture = Fixture::new();
    let directory = run_python(script);
    for entry in fs::read_dir(&directory).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), fixture.path(entry.file_name())).unwrap();
    }
    fixture
}

#[test]
fn any_way_to_save_an_array_gives_the_same_result() {
    let fixture = fixture_with(
        "
        import numpy as np
        a = np.array([[1, 2], [3, 4]], 'f4')
        np.save('fortran.npy', np.asfortranarray(a))
        np.save('big.npy', np.asfortranarray(a.astype('>f4')))
        np.savez_compressed('packed.npz', image=a)
        for major in 2, 3:
            with open(f'version{major}.npy', 'wb') as file:
                np.lib.format.write_array(file, a, version=(major, 0))
        with open('no suffix', 'wb') as file:
            np.save(file, a)
        ",
    );
    let add = "--function=add --input=@a.npy";
    let doubled = "EXEC @add\nresult[0]: hal.buffer_view\n2x2xf32=[2 4][6 8]\n";
    for name in
        ["fortran.npy", "big.npy", "packed.npz", "version2.npy", "version3.npy", "no suffix"]
    {
        assert_eq!(
            fixture.run(&format!("{add} --input=@{name}")).quiet_stdout(),
            doubled,
            "{name}"
        );
    }
    let mut piped = std::process::Command::new("sh");
    piped.args(["-c", "cat packed.npz | \"$@\"", "sh"]).arg(fixture.command("").get_program());
    let line = format!("run values.vmfb --device=cpu {add} --input=@/dev/stdin");
    assert_eq!(Outcome::of(&mut fixture.command_for(piped, &line)).quiet_stdout(), doubled);
}

#[test]
fn signless_and_signed_integers_are_interchangeable() {
    let source = "
        func.func @signless(%a: tensor<3xi32>) -> tensor<3xi32> { return %a : tensor<3xi32> }
        func.func @signed(%a: tensor<3xsi32>) -> tensor<3xsi32> { return %a : tensor<3xsi32> }";
    let fixture = Fixture::new();
    fs::copy(compile(source, Target::Cpu, &[]), fixture.path("same.vmfb")).unwrap();
    let values = ["3xi32=1 -2 3", "3xsi32=1 -2 3", "@ints.npy"];
    for function in ["signless", "signed"] {
        let call = format!("run same.vmfb --device=local-sync --function={function}");
        for (input, expected) in values.iter().flat_map(|input| values.map(|it| (input, it))) {
            fixture
                .trunnion(&format!("{call} --input={input} --expected_output={expected}"))
                .quiet_stdout();
        }
    }
    for input in values {
        fixture.run(&format!("--function=pair --input={input} --input=f32")).quiet_stdout();
    }
    fixture.run("--function=pair --input=3xi64 --input=f32").assert_exit(1, &["3xi64", "3xi32"]);
}

#[test]
fn weights_may_lie_at_any_alignment_and_in_several_files() {
    let fixture = fixture_with(
        r"
        import json, numpy as np, safetensors.numpy
        for shift in range(5):
            entry = dict(dtype='F32', shape=[4], data_offsets=[0, 16])
            header = json.dumps({'w': entry}).encode().ljust(120 + shift)
            data = np.array([1, 2, 3, 4], '<f4').tobytes()
            open(f'w{shift}', 'wb').write(len(header).to_bytes(8, 'little') + header + data)
        safetensors.numpy.save_file({'unused': np.ones(3)}, 'shard')
        ",
    );
    for shift in 0..5 {
        let line = format!(
            "run weighted.vmfb --device=cpu --input=4xf32=2 --parameters=model=shard \
             --parameters=model=w{shift} --parameters=b.safetensors"
        );
        assert!(fixture.trunnion(&line).quiet_stdout().ends_with("4xf32=102 204 306 408\n"));
    }
}

#[test]
fn damaged_weights_in_a_module_are_found_by_default() {
    let fixture = Fixture::new();
    let mut module = include_bytes!("../../../../models/digits/digits.vmfb").to_vec();
    fixture.write("whole.vmfb", &module);
    let name = module.windows(10).position(|window| window == b"_const.bin").unwrap();
    module[name + 1000] ^= 1;
    fixture.write("damaged.vmfb", module);
    for command in ["inspect", "run --device=cpu --input=1x64xf32"] {
        fixture.trunnion(&format!("{command} --module=whole.vmfb --verify_weights")).quiet_stdout();
        for flag in ["", " --verify_weights", " --module_mode=preload"] {
            let outcome = fixture.trunnion(&format!("{command} --module=damaged.vmfb{flag}"));
            outcome.assert_exit(1, &["damaged.vmfb", "checksum of its weights"]);
        }
    }
    fixture.trunnion("inspect damaged.vmfb --verify_weights=false").quiet_stdout();
    for command in ["bench", "check"] {
        fixture
            .trunnion(&format!("{command} damaged.vmfb"))
            .assert_exit(1, &["checksum of its weights"]);
    }
}
