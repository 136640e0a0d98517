//! Rejects an output path that would destroy a module, weights, a source file or another output of
//! the same command.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use trunnion::Compiler;
use trunnion_formats::stream::{self, Expected};

use crate::flags::{BenchFlags, Command};
use crate::load::weights_files;
use crate::outputs;
use crate::staging;

/// Returns the device and inode numbers, which are the same for all links to one file.
pub fn file_id(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn is_same_regular_file(a: &Path, b: &Path) -> bool {
    let of = |path| fs::metadata(path).ok().filter(Metadata::is_file).map(|file| file_id(&file));
    of(a).is_some_and(|a| Some(a) == of(b))
}

/// Checks the files that `run` or `bench` would write.
pub fn check(command: &Command) -> Result<()> {
    let Some(call) = command.call() else { return Ok(()) };
    let report = match command {
        Command::Bench(BenchFlags { benchmark: Some(flags), .. }) => flags.benchmark_out.as_deref(),
        _ => None,
    };
    let results = call.output.iter().map(|spec| ("--output", outputs::file_of(spec)));
    let reports = [("--trace", call.trace.as_deref()), ("--benchmark_out", report)]
        .map(|(flag, path)| (flag, path.map(|path| (path, false))));
    let mut written = Vec::new();
    let mut flags_by_file = HashMap::new();
    for (flag, file) in results.chain(reports) {
        let Some((path, appends)) = file else { continue };
        written.push((flag, path));
        if !staging::is_direct(path)
            && let Ok(real) = staging::real_path(path)
            && let Some(earlier) = flags_by_file.insert(real, flag)
        {
            ensure!(
                appends,
                "{flag} would replace what an earlier {earlier} writes to {}; name another file, or \
                 append a result with --output=+FILE",
                path.display()
            );
        }
    }

    let modules = call.modules.paths().map(|path| {
        ("module", if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path })
    });
    let weights = weights_files(&call.model);
    let weights = weights.iter().map(|path| ("weights", path.as_path()));
    for (role, needed) in modules.chain(weights) {
        for (flag, path) in &written {
            ensure!(
                !is_same_regular_file(path, needed),
                "{flag} would write to {}, which is this run's {role} file {}; name another file",
                path.display(),
                needed.display()
            );
        }
    }
    Ok(())
}

/// Checks that the module that `compile` writes would replace neither its source, nor the source's
/// weights, nor the separate `weights`.
pub fn check_compiled(
    output: &Path,
    source: &Path,
    weights: Option<&Path>,
    compiler: &Compiler,
) -> Result<()> {
    ensure!(
        !is_same_regular_file(output, source),
        "the module would replace its source; name another file with -o"
    );
    if let Some(weights) = weights {
        let written = if output.as_os_str() == "-" { Path::new("/dev/stdout") } else { output };
        let real = |path| staging::real_path(path).ok();
        let has_same_name = real(weights).is_some_and(|weights| Some(weights) == real(written));
        ensure!(
            !has_same_name && !is_same_regular_file(weights, written),
            "the weights and the module would both go to {}; name another file with --weights",
            weights.display()
        );
    }
    // Replacing an earlier module is the usual case, and does not justify scanning a large source.
    if output.is_file()
        && !is_module(output)
        && let Some(needed) = compiler.find_input(source, output)?
    {
        bail!(
            "the module would replace {}, which the compiler reads; name another file with -o",
            needed.display()
        );
    }
    Ok(())
}

fn is_module(path: &Path) -> bool {
    let head = fs::File::open(path)
        .and_then(|file| stream::read(file.take(stream::HEAD_LEN as u64), Expected::Module));
    head.is_ok_and(|head| Expected::Module.matches(&head))
}
