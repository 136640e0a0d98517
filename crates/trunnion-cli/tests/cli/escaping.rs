//! Names that come from a file cannot control the terminal or forge a line of the CLI's output.

use std::fs;

use trunnion_testkit::{Target, compile};

use crate::file_variants::fixture_with;
use crate::fixture::Outcome;

/// A terminal escape code, a right-to-left override and a line break, in Rust and in MLIR syntax.
const NASTY: &str = "\x1b[2J\u{202E}\nforged";
const IN_MLIR: &str = r"\1B[2J\E2\80\AE\0Aforged";

const NAMED: &str = r#"
module @"mNASTY" {
  util.global private @w = #flow.parameter.named<"sNASTY"::"wNASTY"> : tensor<4xf32>
  util.func public @"fNASTY"(%x: tensor<4xf32> {iree.abi.name = "xNASTY"}) -> tensor<4xf32> {
    %w = util.global.load @w : tensor<4xf32>
    %product = arith.mulf %x, %w : tensor<4xf32>
    util.return %product : tensor<4xf32>
  }
}"#;

const FAILING: &str = r#"
util.func public @"fNASTY"(%status: i32) {
  util.status.check_ok %status, "NASTY" loc("NASTY":1:1)
  util.return
}"#;

const IMPORTING: &str = r#"
util.func private @"mNASTY.gNASTY"()
util.func public @main() {
  util.call @"mNASTY.gNASTY"() : () -> ()
  util.return
}"#;

#[test]
fn wherever_a_name_is_printed_it_is_escaped() {
    let fixture = fixture_with(
        r"
        import numpy as np, safetensors.numpy, zipfile
        nasty = '\x1b[2J\u202e\nforged'
        safetensors.numpy.save_file({'w' + nasty: np.ones(4, 'f4')}, 'right')
        safetensors.numpy.save_file({'w' + nasty: np.ones(1, 'f4')}, 'short')
        safetensors.numpy.save_file({nasty: np.ones(1)}, 'other')
        with zipfile.ZipFile('member.npz', 'w') as archive:
            archive.writestr(nasty, 'no array')
        np.save('record.npy', np.zeros(1, [(nasty, 'f4')]))
        ",
    );
    for (name, source) in [("named", NAMED), ("failing", FAILING), ("importing", IMPORTING)] {
        let module = compile(&source.replace("NASTY", IN_MLIR), Target::Cpu, &[]);
        fs::copy(module, fixture.path(name)).unwrap();
    }
    let weighted = "named --device=cpu --parameters=sNASTY=right";
    for line in [
        "inspect named --all",
        "run named --function=other",
        "run named --input=4xf32",
        "run named --input=4xf32 --parameters=sNASTY=other",
        "run named --input=4xf32 --parameters=sNASTY=short",
        &format!("run {weighted} --input=4xf32"),
        &format!("run {weighted} --input=5xf32"),
        &format!("run {weighted} --input=@member.npz"),
        &format!("bench {weighted} --input=4xf32 --time=0.001"),
        &format!("bench {weighted} --input=4xf32 --benchmark_dry_run"),
        "run failing --input=3",
        "check failing",
        "run importing",
        "run NASTY.vmfb",
    ] {
        let mut command = fixture.command("");
        command.args(line.split(' ').map(|word| word.replace("NASTY", NASTY)));
        let Outcome { stdout, stderr, .. } = Outcome::of(&mut command);
        let printed = stdout + &stderr;
        let is_raw = printed.contains(['\x1b', '\u{202E}']) || printed.contains("\nforged");
        assert!(printed.contains("[2J") && !is_raw, "{line}: {printed:?}");
    }

    // SAFETY: this test compiled the module, and does not modify the file while it is mapped.
    let module = unsafe { trunnion::Module::open(fixture.path("failing")) }.unwrap();
    let function = trunnion::Model::builder(module).build().unwrap().only_function().unwrap();
    let error = function.call_values(&[3.into()]).unwrap_err();
    assert!(!format!("{error} {error:?}").contains(['\x1b', '\u{202E}']), "{error}");
}
