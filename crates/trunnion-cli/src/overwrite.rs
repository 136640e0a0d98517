//! Rejects an output path that would destroy a module, weights, a source file or another output of
//! the same command.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use trunnion_formats::stream::{self, Expected};

use crate::flags::{BenchFlags, Command};
use crate::load::split_scope;
use crate::outputs;
use crate::staging;
use crate::values::as_path;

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
    let weights = call.model.parameters.iter().map(|spec| ("weights", split_scope(spec).1));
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

/// Checks that `compile` would replace neither its source nor the source's weights.
pub fn check_compiled(output: &Path, source: &Path, compiler_flags: &[String]) -> Result<()> {
    ensure!(
        !is_same_regular_file(output, source),
        "the module would replace its source; name another file with -o"
    );
    // Replacing an earlier module is the usual case, and does not justify scanning a large source.
    if !output.is_file() || is_module(output) {
        return Ok(());
    }
    // A flag may name an input file, as in `--iree-parameter-import=model=weights.irpa`.
    let in_flags = compiler_flags
        .iter()
        .flat_map(|flag| flag.match_indices('=').map(|(at, _)| PathBuf::from(&flag[at + 1..])));
    for needed in in_flags.chain(external_data(source)?) {
        ensure!(
            !is_same_regular_file(output, &needed),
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

/// Returns the external data files of an ONNX model, by scanning for their `location` entries.
fn external_data(source: &Path) -> Result<Vec<PathBuf>> {
    /// How protobuf encodes the key of a tensor's `location` entry, and the tag of its value.
    const KEY: &[u8] = b"\x0a\x08location\x12";
    if !source.is_file() {
        return Ok(Vec::new());
    }
    let model = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    let value_at = |at: usize| match model.get(at..)? {
        // The length is a varint. Two bytes are enough for the length of any path.
        [len @ ..0x80, rest @ ..] => rest.get(..usize::from(*len)),
        [low, high, rest @ ..] => rest.get(..usize::from(low & 0x7F) | usize::from(*high) << 7),
        _ => None,
    };
    let keys = model.windows(KEY.len()).enumerate().filter(|(_, window)| *window == KEY);
    let directory = source.parent().unwrap_or(source);
    let locations = keys.filter_map(|(at, _)| value_at(at + KEY.len()));
    Ok(locations.map(|location| directory.join(as_path(location))).collect())
}
