//! Links the command with `layout.ld`, unless the linker cannot read that, as gold and mold cannot.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let script = env::var("CARGO_MANIFEST_DIR").map(|folder| format!("-T{folder}/layout.ld"));
    if let Some(script) = script.ok().filter(|script| links_with(script) == Some(true)) {
        println!("cargo::rustc-link-arg-bins={script}");
    }
}

/// Tries an empty program, with the linker and the flags that the command will get.
fn links_with(argument: &str) -> Option<bool> {
    let (folder, flags) = (env::var_os("OUT_DIR")?, env::var("CARGO_ENCODED_RUSTFLAGS").ok()?);
    let source = Path::new(&folder).join("empty.rs");
    fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(source).arg("--out-dir").arg(folder).arg("--target").arg(env::var_os("TARGET")?);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(flags.split('\x1f').filter(|flag| !flag.is_empty()));
    Some(rustc.arg(format!("-Clink-arg={argument}")).output().ok()?.status.success())
}
