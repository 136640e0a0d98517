//! `trunnion compile`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use trunnion::{Compiler, Device};

use crate::console::tell;
use crate::flags::LogFlags;
use crate::interrupt::defer_termination;
use crate::overwrite;
use crate::staging::Staging;

#[derive(Args)]
pub struct CompileFlags {
    /// A .onnx file, or one that iree-compile reads
    source: PathBuf,
    /// Where to save the module, or - for stdout [default: the source, ending in .vmfb]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// As `trunnion devices` names it, or cpu [default: the best that is present]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    #[command(flatten)]
    pub log: LogFlags,
    /// More flags for iree-compile. One replaces our own of the same name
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
    tell(format_args!("compiling with {}", compiler.all_flags()?.join(" ")));
    if output.as_os_str() == "-" {
        return Ok(out.write_all(&run(compiler, &flags.source)?)?);
    }
    let failed = || format!("cannot write {}", output.display());
    // A place that cannot be written is found out before the long wait, which leaves no draft if it
    // is interrupted.
    Staging::default().open(&output, false).with_context(failed)?;
    let (module, mut staging) = (run(compiler, &flags.source)?, Staging::default());
    staging
        .open(&output, false)
        .and_then(|mut file| file.write_all(&module))
        .with_context(failed)?;
    staging.commit()
}

fn run(compiler: Compiler, source: &Path) -> Result<Vec<u8>> {
    Ok(defer_termination(|is_requested| compiler.cancel_flag(is_requested).compile(source))?)
}
