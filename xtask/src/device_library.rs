//! Builds the AMD drivers' built-in kernels. The resulting code objects are checked in.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use trunnion_testkit::{conda, temp_dir};

use crate::{Result, root, run};

const COMPILER: [&str; 2] = trunnion_testkit::amd::CLANG;
const DIRECTORY: &str = "crates/trunnion-drivers/src/amd_kernels";

/// ROCm 6 loads only code for the GPU's exact architecture. The generic targets cover later members
/// of a family.
const ARCHITECTURES: &str = "
    gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx942 gfx950
    gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036
    gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201
    gfx9-generic gfx9-4-generic gfx10-3-generic gfx11-generic gfx12-generic";

const COMPILE: &str = "--target=amdgcn-amd-amdhsa -nogpulib -ffreestanding -fno-ident \
    -fvisibility=hidden -O2 -Wall -Wextra -Werror -c kernels.c";

const LINK: &str = "-shared --no-undefined";

pub fn build() -> Result {
    let tools = conda(&COMPILER)?.join("bin");
    let scratch = temp_dir();
    let [unlinked, linked] = ["kernels.o", "kernels.so"].map(|name| scratch.path().join(name));
    let directory = root().join(DIRECTORY);
    let objects = directory.join("objects");
    if objects.exists() {
        fs::remove_dir_all(&objects)?;
    }
    fs::create_dir(&objects)?;

    let mut table = format!(
        "// Made by `cargo xtask device-library` with {}.\n\n\
         pub(crate) const OBJECTS: &[(&str, &[u8])] = &[\n",
        COMPILER[0]
    );
    for architecture in ARCHITECTURES.split_whitespace() {
        let version = if architecture.ends_with("generic") { 6 } else { 5 };
        let mut compile = Command::new(tools.join("clang-22"));
        compile.current_dir(&directory).args(COMPILE.split_whitespace());
        compile.args([format!("-mcpu={architecture}"), format!("-mcode-object-version={version}")]);
        run(compile.arg("-o").arg(&unlinked))?;
        let mut link = Command::new(tools.join("ld.lld"));
        link.args(LINK.split_whitespace()).arg(&unlinked);
        run(link.arg("-o").arg(&linked))?;
        // `fs::copy` would keep the executable permission that the linker sets.
        fs::write(objects.join(format!("{architecture}.hsaco")), fs::read(&linked)?)?;
        writeln!(table, "    (\"{architecture}\", include_bytes!(\"{architecture}.hsaco\")),")?;
    }
    Ok(fs::write(objects.join("mod.rs"), table + "];\n")?)
}
