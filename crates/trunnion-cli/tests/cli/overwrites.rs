//! An output never destroys a file that its own command needs.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use trunnion_testkit::run_python;

use crate::fixture::{Fixture, Outcome};

const WEIGHTED: &str = "weighted.vmfb --device=cpu --input=4xf32 --parameters=model=w.safetensors \
    --parameters=b.safetensors";

#[test]
fn no_output_replaces_the_module_or_the_weights_under_any_name() {
    let fixture = Fixture::new();
    symlink("weighted.vmfb", fixture.path("symbolic")).unwrap();
    fs::hard_link(fixture.path("w.safetensors"), fixture.path("hard")).unwrap();
    let before = fixture.files();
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
            fixture
                .trunnion(&format!("{command} {WEIGHTED} {flag}{file}"))
                .assert_exit(1, &[file, role]);
        }
    }
    let mut from_stdin = fixture.command("run - --function=bytes --output=@values.vmfb");
    from_stdin.stdin(File::open(fixture.path("values.vmfb")).unwrap());
    Outcome::of(&mut from_stdin).assert_exit(1, &["module file"]);
    assert!(fixture.files() == before);
}

#[test]
fn no_output_replaces_an_earlier_one() {
    let fixture = Fixture::new();
    let pair = |flags| fixture.run(&format!("--function=pair --input=1xi32 --input=f32 {flags}"));
    for flags in [
        "--output=@out --output= --trace=./out",
        "--output=@out --output=@./out",
        "--output=+out --output=@out",
    ] {
        pair(flags).assert_exit(1, &["would replace what an earlier --output writes"]);
    }
    pair("--output=@/dev/null --output=@/dev/null").quiet_stdout();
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
    let fixture = Fixture::new();
    for name in ["m.onnx", "m.data"] {
        fs::copy(model.path().join(name), fixture.path(name)).unwrap();
    }
    fs::hard_link(fixture.path("m.onnx"), fixture.path("hard")).unwrap();
    let before = fixture.files();
    for (flags, phrase) in [
        ("-o hard", "would replace its source"),
        ("-o m.data", "would replace m.data"),
        ("-o w.safetensors -- --iree-parameter-import=model=w.safetensors", "would replace w."),
    ] {
        fixture.trunnion(&format!("compile m.onnx {flags}")).assert_exit(1, &[phrase]);
    }
    assert!(fixture.files() == before);
}
