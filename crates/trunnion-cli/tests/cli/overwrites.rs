//! An output never destroys a file that its own command needs.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use trunnion_testkit::run_python;

use crate::scene::{Outcome, Scene};

const WEIGHTED: &str = "weighted.vmfb --device=cpu --input=4xf32 --parameters=model=w.safetensors \
    --parameters=b.safetensors";

#[test]
fn no_output_replaces_the_module_or_the_weights_under_any_name() {
    let scene = Scene::new();
    symlink("weighted.vmfb", scene.path("symbolic")).unwrap();
    fs::hard_link(scene.path("w.safetensors"), scene.path("hard")).unwrap();
    let before = scene.files();
    for (file, role) in [
        ("weighted.vmfb", "module file"),
        ("symbolic", "module file"),
        ("./b.safetensors", "weights file"),
        ("hard", "weights file"),
    ] {
        for (command, flag) in [
            ("run", "--output=@"),
            ("run", "--output=+"),
            ("run", "--trace="),
            ("bench", "--output=@"),
            ("bench", "--benchmark_out="),
        ] {
            scene.trunnion(&format!("{command} {WEIGHTED} {flag}{file}")).says(1, &[file, role]);
        }
    }
    let mut from_stdin = scene.command("run - --function=bytes --output=@values.vmfb");
    from_stdin.stdin(File::open(scene.path("values.vmfb")).unwrap());
    Outcome::of(&mut from_stdin).says(1, &["module file"]);
    assert!(scene.files() == before);
}

#[test]
fn no_output_replaces_an_earlier_one() {
    let scene = Scene::new();
    let pair = |flags| scene.run(&format!("--function=pair --input=1xi32 --input=f32 {flags}"));
    for flags in [
        "--output=@out --output= --trace=./out",
        "--output=@out --output=@./out",
        "--output=+out --output=@out",
    ] {
        pair(flags).says(1, &["would replace what an earlier --output writes"]);
    }
    pair("--output=@/dev/null --output=@/dev/null").quiet();
}

#[test]
fn a_compiled_module_replaces_neither_its_source_nor_its_weights() {
    let model = run_python(
        "
        import numpy as np, onnx
        text = 'main (float[4] x) => (float[4] y) { y = Mul(x, w) }'
        model = onnx.helper.make_model(onnx.parser.parse_graph(text))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, 'f4'), 'w'))
        onnx.save(model, 'm.onnx', save_as_external_data=True, location='m.data', size_threshold=0)
        ",
    );
    let scene = Scene::new();
    for name in ["m.onnx", "m.data"] {
        fs::copy(model.path().join(name), scene.path(name)).unwrap();
    }
    fs::hard_link(scene.path("m.onnx"), scene.path("hard")).unwrap();
    let before = scene.files();
    for (flags, phrase) in [
        ("-o hard", "would replace its source"),
        ("-o m.data", "would replace m.data"),
        ("-o w.safetensors -- --iree-parameter-import=model=w.safetensors", "would replace w."),
    ] {
        scene.trunnion(&format!("compile m.onnx {flags}")).says(1, &[phrase]);
    }
    assert!(scene.files() == before);
}
