//! `trunnion compile`.

use std::path::Path;

use trunnion_testkit::{python, run_python};

use crate::fixture::{Fixture, Outcome};

const NEGATE: &str = "
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.negf %x : tensor<2xf32>
  return %y : tensor<2xf32>
}";

const MAKE_ONNX: &str = r#"
    import onnx
    text = '<ir_version: 7, opset_import: ["" : 11]> main (float[2] x) => (float[2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), 'm.onnx')
"#;

pub fn compile(fixture: &Fixture, flags: &str) -> Outcome {
    let tools = Path::new(python().get_program()).parent().unwrap().to_owned();
    Outcome::of(fixture.command(&format!("compile {flags}")).env("PATH", tools))
}

fn assert_negates(fixture: &Fixture, module: &str) {
    let line = format!("run {module} --input=2xf32=1 -2 --expected_output=2xf32=-1 2");
    fixture.trunnion(&line).assert_exit(0, &[]);
}

#[test]
fn an_onnx_model_is_compiled_for_the_best_device_beside_its_source() {
    let fixture = Fixture::new();
    fixture.write("m.onnx", std::fs::read(run_python(MAKE_ONNX).path().join("m.onnx")).unwrap());
    compile(&fixture, "m.onnx").assert_exit(0, &["compiling with --iree-hal-target-device="]);
    assert_negates(&fixture, "m.vmfb");
}

#[test]
fn a_user_flag_overrides_the_default_of_the_same_name() {
    let fixture = Fixture::new();
    fixture.write("m.mlir", NEGATE);
    let flags = "m.mlir -o any.vmfb --device=cpu -- --iree-llvmcpu-target-cpu=x86-64-v2";
    assert!(!compile(&fixture, flags).assert_exit(0, &[]).stderr.contains("=host"));
    assert!(fixture.trunnion("inspect any.vmfb").quiet_stdout().contains("x86-64-v2"));
    assert_negates(&fixture, "any.vmfb");
}

#[test]
fn a_failure_says_why_and_changes_no_file() {
    let fixture = Fixture::new();
    fixture.write("values.mlir", "func.func @main() { return %absent }");
    fixture.write("damaged.onnx", "no model");
    fixture.write("m.onnx", std::fs::read(run_python(MAKE_ONNX).path().join("m.onnx")).unwrap());
    let before = fixture.files();
    for (flags, phrase) in [
        ("values.mlir", "values.mlir:1:"),
        ("damaged.onnx", "is not an ONNX model"),
        ("absent.mlir", "cannot compile absent.mlir"),
        ("values.vmfb", "would replace its source"),
        ("values.mlir -o absent/m.vmfb", "cannot write absent/m.vmfb"),
        ("values.mlir --device=cdua", "no driver is named"),
    ] {
        compile(&fixture, flags).assert_exit(1, &[phrase]);
    }
    for source in ["values.mlir", "m.onnx"] {
        Outcome::of(fixture.command(&format!("compile {source}")).env("PATH", "/absent"))
            .assert_exit(1, &["is not on PATH", "pip install 'iree-base-compiler==3.14.0'"]);
    }
    assert!(fixture.files() == before);
}
