//! Runs `iree-run-module` on a function that returns its argument.

use std::process::Command;

use trunnion_formats::Array;
use trunnion_testkit::{Target, TempDir, compile, temp_dir, tool};

const IDENTITY: &str = "util.func public @identity(%x: !hal.buffer_view) -> !hal.buffer_view {
  util.return %x : !hal.buffer_view
}";

/// Returns the command, and the temporary directory that it runs in.
pub fn identity() -> (Command, TempDir) {
    let mut command = tool("iree-run-module");
    let directory = temp_dir();
    let module = compile(IDENTITY, Target::Vm, &[]);
    command.arg(format!("--module={}", module.display())).current_dir(&directory);
    command.args(["--function=identity", "--device=local-sync"]);
    (command, directory)
}

/// Saves the array's bytes to a file, and returns the `--input` value that loads them.
pub fn raw_value(array: &Array, directory: &TempDir) -> String {
    std::fs::write(directory.path().join("input.bin"), array.data()).unwrap();
    format!("{}=@input.bin", array.tensor_type())
}
