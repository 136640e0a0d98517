//! Follows `docs/tutorial.md`: runs its commands, and then its Rust program.

include!("program.rs");

/// Prints onnxruntime's similarity of the tutorial's sentences. The ids are those of the model's
/// own `tokenizer.json`.
const REFERENCE: &str = "
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession('minilm/onnx/model.onnx')
def embed(*ids):
    ids = np.array([ids])
    feed = {'input_ids': ids, 'attention_mask': 0 * ids + 1, 'token_type_ids': 0 * ids}
    vector = session.run(None, feed)[0][0].mean(0)
    return vector / np.linalg.norm(vector)
first = embed(101, 1037, 4937, 18996, 2015, 2006, 1996, 10682, 102)
print(first @ embed(101, 1996, 18401, 2003, 5777, 102))
";

#[test]
fn the_tutorial_leads_to_onnxruntimes_result() {
    use std::path::Path;
    use std::process::Command;

    use trunnion_testkit::{python, rust_blocks, stdout_of, temp_dir};

    let page = fs::read_to_string("../../docs/tutorial.md").unwrap();
    assert!(rust_blocks(&page).map(|(_, code)| code).eq([include_str!("program.rs")]));

    let directory = temp_dir();
    env::set_current_dir(&directory).unwrap();
    let interpreter = python();
    let programs = [env!("CARGO_BIN_EXE_trunnion").as_ref(), interpreter.get_program()];
    let path = env::join_paths(programs.map(|it| Path::new(it).parent().unwrap())).unwrap();
    let is_step = |line: &&str| line.starts_with("hf ") || line.starts_with("trunnion ");
    for line in page.lines().filter(is_step) {
        let mut shell = Command::new("/bin/sh");
        stdout_of(shell.args(["-c", line]).env("PATH", &path).env("TRUNNION_CACHE_DIR", "cache"));
    }

    let expected: f32 = stdout_of(python().args(["-c", REFERENCE])).trim().parse().unwrap();
    let actual = similarity("A cat naps on the sofa", "The kitten is sleeping").unwrap();
    assert!((actual - expected).abs() < 1e-4, "{actual} and {expected}");
    assert!(page.contains(&format!("prints {actual:.2}")), "{actual}");
}
