//! Files as people have them give the same result as clean ones.

use std::fs;

use trunnion_testkit::{Target, compile, run_python};

use crate::scene::{Outcome, Scene};

/// Adds to a scene the files that a script leaves.
pub fn scene_with(script: &str) -> Scene {
    let (scene, folder) = (Scene::new(), run_python(script));
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), scene.path(entry.file_name())).unwrap();
    }
    scene
}

#[test]
fn any_way_to_save_an_array_gives_the_same_result() {
    let scene = scene_with(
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
        assert_eq!(scene.run(&format!("{add} --input=@{name}")).quiet(), doubled, "{name}");
    }
    let mut piped = std::process::Command::new("sh");
    piped.args(["-c", "cat packed.npz | \"$@\"", "sh"]).arg(scene.command("").get_program());
    let line = format!("run values.vmfb --device=cpu {add} --input=@/dev/stdin");
    assert_eq!(Outcome::of(&mut scene.within(piped, &line)).quiet(), doubled);
}

#[test]
fn signless_and_signed_integers_are_interchangeable() {
    let source = "
        func.func @signless(%a: tensor<3xi32>) -> tensor<3xi32> { return %a : tensor<3xi32> }
        func.func @signed(%a: tensor<3xsi32>) -> tensor<3xsi32> { return %a : tensor<3xsi32> }";
    let scene = Scene::new();
    fs::copy(compile(source, Target::Cpu, &[]), scene.path("same.vmfb")).unwrap();
    let values = ["3xi32=1 -2 3", "3xsi32=1 -2 3", "@ints.npy"];
    for function in ["signless", "signed"] {
        let call = format!("run same.vmfb --device=local-sync --function={function}");
        for (input, expected) in values.iter().flat_map(|input| values.map(|it| (input, it))) {
            scene.trunnion(&format!("{call} --input={input} --expected_output={expected}")).quiet();
        }
    }
    for input in values {
        scene.run(&format!("--function=pair --input={input} --input=f32")).quiet();
    }
    scene.run("--function=pair --input=3xi64 --input=f32").says(1, &["3xi64", "3xi32"]);
}

#[test]
fn weights_may_lie_at_any_alignment_and_in_several_files() {
    let scene = scene_with(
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
        assert!(scene.trunnion(&line).quiet().ends_with("4xf32=102 204 306 408\n"));
    }
}

#[test]
fn damaged_weights_in_a_module_are_found_by_default() {
    let scene = Scene::new();
    let mut module = include_bytes!("../../../../models/digits/digits.vmfb").to_vec();
    scene.write("whole.vmfb", &module);
    let name = module.windows(10).position(|window| window == b"_const.bin").unwrap();
    module[name + 1000] ^= 1;
    scene.write("damaged.vmfb", module);
    for command in ["inspect", "run --device=cpu --input=1x64xf32"] {
        scene.trunnion(&format!("{command} --module=whole.vmfb --verify_weights")).quiet();
        for flag in ["", " --verify_weights", " --module_mode=preload"] {
            let outcome = scene.trunnion(&format!("{command} --module=damaged.vmfb{flag}"));
            outcome.says(1, &["damaged.vmfb", "checksum of its weights"]);
        }
    }
    scene.trunnion("inspect damaged.vmfb --verify_weights=false").quiet();
    for command in ["bench", "check"] {
        scene.trunnion(&format!("{command} damaged.vmfb")).says(1, &["checksum of its weights"]);
    }
}
