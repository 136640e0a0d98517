//! The options of `trunnion compile` for ONNX models, and the profiles of its modules.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;
use trunnion_testkit::{python, run_python, stdout_of};

use crate::compile::compile;
use crate::fixture::{Files, Fixture, files_in};

/// Two layers of one shape, and onnxruntime's results for two sets of weights.
const MAKE_MODEL: &str = r#"
    import numpy as np, onnx, onnxruntime
    from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    floats = lambda *shape: random.standard_normal(shape).astype('f4')
    x = floats(3, 8)
    np.save('x.npy', x)
    nodes = [
        make_node('MatMul', ['x', 'layer.0/w'], ['a'], 'first "\x1b[2J'),
        make_node('LogSoftmax', ['a'], ['b']),
        make_node('MatMul', ['b', 'layer.1/w'], ['c'], 'second'),
        make_node('LogSoftmax', ['c'], ['d']),
        make_node('Add', ['d', 'a=b:0'], ['y']),
    ]
    ports = [make_tensor_value_info(name, 1, ['batch', 8]) for name in ['x', 'a=b:0', 'y']]
    for name in ['other', 'own']:
        weights = {'layer.0/w': floats(8, 8), 'layer.1/w': floats(8, 8)}
        tensors = [onnx.numpy_helper.from_array(data, key) for key, data in weights.items()]
        graph = make_graph(nodes, 'main', ports[:2], ports[2:], tensors)
        model = make_model(graph, ir_version=8, opset_imports=[make_opsetid('', 17)])
        session = onnxruntime.InferenceSession(model.SerializeToString())
        np.save(f'{name}.npy', session.run(None, {'x': x, 'a=b:0': x})[0])
        save_file(weights, f'{name}.safetensors')
    onnx.save(model, 'm.onnx', save_as_external_data=True, location='m.data', size_threshold=0)
"#;

const CALL: &str = "m.vmfb --device=local-sync --input=@x.npy --input=@x.npy";

fn with_model() -> Fixture {
    static FILES: LazyLock<Files> = LazyLock::new(|| files_in(run_python(MAKE_MODEL).path()));
    let fixture = Fixture::new();
    FILES.iter().for_each(|(name, contents)| fixture.write(name, contents));
    fixture
}

/// Compiles the model, and asserts that the compiler has no warning.
#[track_caller]
fn compile_model(fixture: &Fixture, flags: &str) {
    let outcome = compile(fixture, &format!("m.onnx {flags}")).assert_exit(0, &[]);
    assert!(!outcome.stderr.contains("warning"), "{outcome:#?}");
}

#[test]
fn a_target_need_not_be_present() {
    let fixture = with_model();
    for (flags, description) in [
        ("--target=cpu:x86-64-v4", "x86-64-v4"),
        ("--target=cuda:sm_90 --precision=tf32", "cuda"),
        ("--target=hip:gfx942", "gfx942"),
        ("--target=vulkan", "vulkan"),
    ] {
        compile_model(&fixture, flags);
        let printed = fixture.trunnion("inspect m.vmfb").quiet_stdout();
        assert!(printed.contains(description), "{printed}");
    }
}

#[test]
fn a_shape_fixes_its_named_dimensions_in_every_input() {
    let fixture = with_model();
    compile_model(&fixture, "--target=cpu:x86-64-v2 --shape=a=b:0=3x8");
    let printed = fixture.trunnion("inspect m.vmfb").quiet_stdout();
    assert!(printed.contains("main(3x8xf32, 3x8xf32) -> 3x8xf32"), "{printed}");
    fixture.trunnion(&format!("run {CALL} --expected_output=@own.npy")).assert_exit(0, &[]);
}

#[test]
fn separate_weights_keep_their_names_and_can_be_swapped() {
    const COMPARE: &str = "import numpy as np; from safetensors.numpy import load_file; \
        np.testing.assert_equal(load_file('m.safetensors'), load_file('own.safetensors'))";
    let fixture = with_model();
    compile_model(&fixture, "--target=cpu --weights=m.safetensors");
    stdout_of(python().args(["-c", COMPARE]).current_dir(fixture.path(".")));
    for (weights, expected, status) in [("m", "own", 0), ("other", "other", 0), ("other", "own", 1)]
    {
        let flags = format!("--parameters=model={weights}.safetensors");
        let line = format!("run {CALL} {flags} --expected_output=@{expected}.npy");
        fixture.trunnion(&line).assert_exit(status, &[]);
    }
    fixture.trunnion(&format!("run {CALL}")).assert_exit(1, &["--parameters=model=m.safetensors"]);
}

#[test]
fn a_bad_option_says_why_and_changes_no_file() {
    let fixture = with_model();
    fixture.write("m.mlir", "func.func @main() { return }");
    fs::hard_link(fixture.path("m.data"), fixture.path("hard")).unwrap();
    let before = fixture.files();
    for (flags, status, phrase) in [
        ("--target=cpu --device=cpu", 2, "cannot be used with"),
        ("--target=tpu", 1, "\"tpu\" is not a target"),
        ("--target=cuda:90", 1, "looks like cuda:sm_90"),
        ("--target=cpu:x86_64", 1, "looks like cpu, cpu:x86-64"),
        ("--target=cpu:zen9 --weights=own.safetensors", 1, "not know the target's CPU; it knows"),
        ("--target=hip:gfx9999", 1, "does not know the AMD GPU 'gfx9999'"),
        ("--target=cuda:sm_7 --kernels=iree", 1, "does not know the target's GPU"),
        ("--kernels=fast", 2, "trunnion or iree"),
        ("--precision=f8", 2, "model, tf32 or f16"),
        ("--shape=3x8", 2, "as in input_ids=1x128"),
        ("--shape=x=3x8x", 2, "as in input_ids=1x128"),
        ("--shape=x=-1x8", 2, "as in input_ids=1x128"),
        ("--shape=y=3x8", 1, "its inputs are [\"x\", \"a=b:0\"]"),
        ("--shape=x=8", 1, "[8] does not match the model's [batch, 8]"),
        ("--shape=x=3x9", 1, "[3, 9] does not match the model's [batch, 8]"),
        ("--shape=x=3x8 --shape=x=4x8", 1, "given twice"),
        ("--shape=x=9223372036854775807x8", 1, "more than 2^48 elements"),
        ("--weights=m.onnx", 1, "the weights would replace m.onnx"),
        ("--weights=hard", 1, "the weights would replace m.data"),
        ("--weights=./m.vmfb", 1, "would both go to"),
        ("--weights=absent/w", 1, "cannot write absent/w"),
        ("--weights=-", 1, "--weights needs a file"),
        ("-o /dev/full --weights=own.safetensors --kernels=iree", 1, "cannot write /dev/full"),
    ] {
        compile(&fixture, &format!("m.onnx {flags}")).assert_exit(status, &[phrase]);
    }
    compile(&fixture, "m.mlir --weights=w.safetensors").assert_exit(1, &["need an ONNX model"]);
    assert!(fixture.files() == before);
}

#[test]
fn a_profile_names_each_kernels_nodes_and_its_generator() {
    let fixture = with_model();
    let first = r#"MatMul node "first \"\u{1b}[2J""#;
    for kernels in ["trunnion", "iree"] {
        // IREE's compiler would copy small embedded weights into the kernels, which then differ.
        // With AVX-512, the two layers get different kernels too.
        compile_model(&fixture, &format!("--target=cpu:x86-64-v3 --kernels={kernels} --weights=w"));
        let line = format!("bench {CALL} --parameters=model=w --time=0.01 --profile");
        let bench = |flags| fixture.trunnion(&format!("{line}{flags}")).quiet_stdout();
        let report: Value = serde_json::from_str(&bench(" --json")).unwrap();
        let rows = report["profile"]["kernels"].as_array().unwrap();
        assert!(rows.iter().all(|row| row["node"].is_string()), "{report}");
        let row = rows.iter().find(|row| row["node"] == first).expect(kernels);
        assert!(
            row["by"] == kernels && row["node_count"] == 2 && row["dispatches"] == 2.0,
            "{row}"
        );

        let table = bench("");
        let line = table.lines().find(|line| line.ends_with(&format!("({first} and 1 more)")));
        assert!(line.is_some_and(|line| line.contains(kernels)), "{table}");
    }
}
