//! `trunnion compile`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use trunnion::{Compiler, Device};

use crate::console::eprint_line;
use crate::flags::LogFlags;
use crate::interrupt::defer_termination;
use crate::overwrite;
use crate::staging::{Staging, cannot_write};

#[derive(Args)]
pub struct CompileFlags {
    /// An .onnx file, or any file that iree-compile accepts
    source: PathBuf,
    /// Where to save the module, or - for stdout [default: the source's path, ending in .vmfb]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A device name from `trunnion devices`, or cpu [default: the best available device]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    #[command(flatten)]
    pub log: LogFlags,
    /// Extra flags for iree-compile. Each overrides trunnion's default flag of the same name
    #[arg(last = true)]
    flags: Vec<String>,
}

pub fn compile(flags: &CompileFlags, out: &mut dyn Write) -> Result<()> {
    let output = flags.output.clone().unwrap_or_else(|| flags.source.with_extension("vmfb"));
    overwrite::check_compiled(&output, &flags.source, &flags.flags)?;
    let mut compiler = Compiler::new().flags(&flags.flags);
    if let Some(name) = &flags.device {
        compiler = compiler.device(&Device::open(name)?);
    }
    eprint_line(format_args!("compiling with {}", compiler.all_flags()?.join(" ")));
    if output.as_os_str() == "-" {
        return Ok(out.write_all(&run(compiler, &flags.source)?)?);
    }
    // Detect an unwritable destination before the slow compilation. This creates no file, so an
    // interrupted compilation leaves nothing behind.
    Staging::default().open(&output, false).with_context(|| cannot_write(&output))?;
    let module = run(compiler, &flags.source)?;
    let mut staging = Staging::default();
    staging
        .open(&output, false)
        .and_then(|mut file| file.write_all(&module))
        .with_context(|| cannot_write(&output))?;
    staging.commit()
}

fn run(compiler: Compiler, source: &Path) -> Result<Vec<u8>> {
    Ok(defer_termination(|is_requested| compiler.cancel_flag(is_requested).compile(source))?)
}
