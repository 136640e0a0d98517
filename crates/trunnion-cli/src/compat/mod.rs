//! Lets scripts written for `iree-run-module`, `iree-benchmark-module` or `iree-check-module` run
//! unchanged.

pub mod benchmark;
pub mod listing;
pub mod machine;
pub mod unsupported_flags;

use std::ffi::OsString;
use std::path::Path;

/// If the binary was invoked under the name of one of IREE's tools, for example through a link,
/// inserts the subcommand that replaces that tool.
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
