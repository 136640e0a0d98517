//! Writes to stdout and stderr. `println!` would panic on a closed pipe or a full disk.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use tracing_subscriber::filter::LevelFilter;
pub use trunnion_formats::escaped;

/// Buffered stdout, whose error messages name stdout as the file that failed.
pub struct Stdout(BufWriter<StdoutLock<'static>>);

impl Stdout {
    pub fn new() -> Self {
        Self(BufWriter::new(io::stdout().lock()))
    }

    pub fn add_context(cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("cannot write to stdout: {cause}"))
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(Self::add_context)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(Self::add_context)
    }
}

/// Writes a line to stderr, escaping characters that could control the terminal.
pub fn eprint_line(message: impl Display) {
    // There is nowhere left to report that stderr failed.
    let _ = writeln!(io::stderr(), "{}", escaped(message));
}

/// Sends the library's diagnostics to stderr, if `--verbose` was given at least once.
pub fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr);
    // Reporting a failed write to stderr would panic.
    subscriber.log_internal_errors(false).without_time().init();
}

/// Shortens `text` to `width` characters, ending in `...`, if it is longer than that.
pub fn truncate(text: &str, width: usize) -> String {
    match text.chars().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(3)).chain("...".chars()).collect(),
        None => text.into(),
    }
}

/// Formats a count with its noun: `1 input`, `2 inputs`.
pub fn pluralize(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
