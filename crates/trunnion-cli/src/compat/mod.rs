//! What lets a script for `iree-run-module` or `iree-benchmark-module` run unchanged.

pub mod benchmark;
pub mod foreign;
pub mod listing;
pub mod machine;

use std::ffi::OsString;
use std::path::Path;

/// Under the name of one of IREE's tools, as through a link, the arguments are those of that tool.
pub fn with_subcommand(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let program = arguments.next().unwrap_or_default();
    let implied: &[&str] = match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some("iree-run-module") => &["run"],
        Some("iree-benchmark-module") => &["bench", "--benchmark_format=console"],
        Some("iree-check-module") => &["check"],
        _ => &[],
    };
    [program].into_iter().chain(implied.iter().map(Into::into)).chain(arguments).collect()
}
