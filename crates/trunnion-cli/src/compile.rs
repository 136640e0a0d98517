//! `trunnion compile`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use trunnion::{Compiled, Compiler, Device, Kernels, Precision};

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
    /// A processor that need not be present: cpu, cpu:x86-64-v3, cuda:sm_90, hip:gfx942,
    /// amdgpu:gfx942, vulkan, level-zero and so on
    #[arg(long, value_name = "NAME", conflicts_with = "device")]
    target: Option<String>,
    /// Fix the shape of an ONNX model's input, as in input_ids=1x128. Repeat for each input
    #[arg(long, value_name = "NAME=SHAPE", value_parser = named_shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// Save an ONNX model's weights in this .safetensors file, and not in the module
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Who generates an ONNX model's kernels: trunnion or iree
    #[arg(long, value_name = "NAME", default_value = "trunnion")]
    kernels: Kernels,
    /// The precision in which tensor cores may multiply an ONNX model's f32 values: model, tf32 or
    /// f16
    #[arg(long, value_name = "NAME", default_value = "model")]
    precision: Precision,
    #[command(flatten)]
    pub log: LogFlags,
    /// Extra flags for iree-compile. Each overrides trunnion's default flag of the same name
    #[arg(last = true)]
    flags: Vec<String>,
}

/// Parses `NAME=1x128`. The name may contain `=`, and a scalar has nothing after the last one.
fn named_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const EXPECTED: &str = "expected an input's name and its sizes, as in input_ids=1x128";
    let (name, shape) = text.rsplit_once('=').ok_or(EXPECTED)?;
    let sizes = shape.split('x').filter(|_| !shape.is_empty()).map(str::parse);
    Ok((name.into(), sizes.collect::<Result<_, _>>().map_err(|_| EXPECTED)?))
}

impl CompileFlags {
    fn compiler(&self) -> Result<Compiler> {
        let mut compiler =
            Compiler::new().flags(&self.flags).kernels(self.kernels).precision(self.precision);
        compiler = self.target.iter().fold(compiler, Compiler::target);
        compiler = self.weights.iter().fold(compiler, Compiler::weights);
        for (name, shape) in &self.shape {
            compiler = compiler.shape(name, shape);
        }
        if let Some(name) = &self.device {
            compiler = compiler.device(&Device::open(name)?);
        }
        Ok(compiler)
    }
}

pub fn compile(flags: &CompileFlags, out: &mut dyn Write) -> Result<()> {
    let output = flags.output.clone().unwrap_or_else(|| flags.source.with_extension("vmfb"));
    let module_file = Some(output.as_path()).filter(|path| path.as_os_str() != "-");
    let weights_file = flags.weights.as_deref();
    ensure!(
        weights_file.is_none_or(|path| path.as_os_str() != "-"),
        "--weights needs a file; only the module can go to stdout"
    );
    let compiler = flags.compiler()?;
    overwrite::check_compiled(&output, &flags.source, weights_file, &compiler)?;
    eprint_line(format_args!("compiling with {}", compiler.all_flags()?.join(" ")));
    // Detect an unwritable destination before the slow compilation. This creates no file, so an
    // interrupted compilation leaves nothing behind.
    for path in module_file.into_iter().chain(weights_file) {
        Staging::default().open(path, false).with_context(|| cannot_write(path))?;
    }

    let Compiled { module, weights, warnings, .. } = defer_termination(|is_requested| {
        compiler.cancel_flag(is_requested).show_progress(true).compile_in_memory(&flags.source)
    })?;
    for warning in warnings {
        eprint_line(format_args!("warning: {warning}"));
    }
    // The module and its weights must match, so either both files are replaced or neither is.
    let mut staging = Staging::default();
    let mut stage = |path: &Path, contents: Vec<u8>| {
        staging
            .open(path, false)
            .and_then(|mut file| file.push(&[contents.into()]))
            .with_context(|| cannot_write(path))
    };
    if let Some((path, weights)) = weights_file.zip(weights) {
        stage(path, weights)?;
    }
    match module_file {
        Some(path) => stage(path, module)?,
        None => out.write_all(&module).and_then(|()| out.flush())?,
    }
    staging.commit()
}
