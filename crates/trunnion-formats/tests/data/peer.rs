//! Runs `iree-run-module` on a function that returns its argument.

use std::process::Command;

use trunnion_formats::Array;
use trunnion_testkit::{Target, TempDir, compile, temp_dir, tool};

const IDENTITY: &str = "util.func public @identity(%x: !hal.buffer_view) -> !hal.buffer_view {
  util.return %x : !hal.buffer_view
}";

/// The tool, and the folder that it runs in.
pub fn identity() -> (Command, TempDir) {
    let (mut command, folder) = (tool("iree-run-module"), temp_dir());
    let module = compile(IDENTITY, Target::Vm, &[]);
    command.arg(format!("--module={}", module.display())).current_dir(&folder);
    command.args(["--function=identity", "--device=local-sync"]);
    (command, folder)
}

/// Saves the array's bytes, and gives the flag's value that loads them.
pub fn raw_value(array: &Array, folder: &TempDir) -> String {
    std::fs::write(folder.path().join("input.bin"), array.data()).unwrap();
    format!("{}=@input.bin", array.tensor_type())
}
