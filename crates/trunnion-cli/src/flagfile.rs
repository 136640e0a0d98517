//! Replaces each `--flagfile` with the flags in its file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};

use crate::console::clipped;
use crate::values::split_at_equals;

const MAX_NESTING: usize = 32;

/// A flagfile that could be read, but is used wrongly.
#[derive(Debug)]
pub struct Malformed(String);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Malformed {}

/// `arguments` start with the program's name, and then that of a subcommand of `cli`.
pub fn expand(
    mut arguments: impl Iterator<Item = OsString>,
    cli: &clap::Command,
) -> Result<Vec<OsString>> {
    let expanded: Vec<_> = arguments.by_ref().take(2).collect();
    let Some(command) = expanded.get(1).and_then(|name| cli.find_subcommand(name)) else {
        return Ok(expanded.into_iter().chain(arguments).collect());
    };
    let mut expander = Expander { command, expanded, open: Vec::new() };
    while let Some(argument) = arguments.next() {
        match split_at_equals(argument.as_bytes()) {
            (b"--flagfile", Some(path)) => expander.include(path)?,
            (b"--flagfile", None) => {
                expander.include(arguments.next().unwrap_or_default().as_bytes())?;
            }
            (b"--", None) => expander.expanded.extend([argument].into_iter().chain(&mut arguments)),
            _ => expander.expanded.push(argument),
        }
    }
    Ok(expander.expanded)
}

struct Expander<'a> {
    command: &'a clap::Command,
    expanded: Vec<OsString>,
    /// The device and inode of each file that is being included.
    open: Vec<(u64, u64)>,
}

impl Expander<'_> {
    fn include(&mut self, path: &[u8]) -> Result<()> {
        ensure!(!path.is_empty(), Malformed("--flagfile needs a file: --flagfile=FILE".into()));
        let path = Path::new(OsStr::from_bytes(path));
        let name = path.display();
        let (identity, contents) =
            read(path).with_context(|| format!("cannot read the flagfile {name}"))?;
        ensure!(
            !self.open.contains(&identity),
            Malformed(format!("the flagfile {name} includes itself; remove this line"))
        );
        ensure!(
            self.open.len() < MAX_NESTING,
            Malformed(format!("flagfiles are nested more than {MAX_NESTING} deep"))
        );
        self.open.push(identity);
        for (number, line) in (1..).zip(lines(&from_utf16(&contents).unwrap_or(contents))) {
            self.take_line(trim(line)).with_context(|| format!("{name}:{number}"))?;
        }
        self.open.pop();
        Ok(())
    }

    fn take_line(&mut self, line: &[u8]) -> Result<()> {
        if line.is_empty() || line.starts_with(b"#") || line.starts_with(b"//") {
            return Ok(());
        }
        let (flag, value) = split_at_equals(line);
        let (flag, value) = (trim(flag), value.map(trim).map(unquote));
        if flag == b"--flagfile" {
            return self.include(value.unwrap_or_default());
        }
        let mut known = self.command.get_arguments().filter_map(clap::Arg::get_long);
        ensure!(
            known.any(|name| flag.strip_prefix(b"--") == Some(name.as_bytes())),
            Malformed(format!(
                "{:?} is not a flag of `trunnion {}`; write one --flag=value on each line, and \
                 see --help for the flags",
                clipped(&String::from_utf8_lossy(flag), 60),
                self.command.get_name()
            ))
        );
        let argument = value.map_or_else(|| flag.to_vec(), |value| [flag, value].join(&b'='));
        self.expanded.push(OsString::from_vec(argument));
        Ok(())
    }
}

fn read(path: &Path) -> io::Result<((u64, u64), Vec<u8>)> {
    let mut file = File::open(path)?;
    let (metadata, mut contents) = (file.metadata()?, Vec::new());
    file.read_to_end(&mut contents)?;
    Ok(((metadata.dev(), metadata.ino()), contents))
}

/// The text as UTF-8, if it is UTF-16. Any other stays as it is, since a path may hold any bytes.
fn from_utf16(contents: &[u8]) -> Option<Vec<u8>> {
    let unit = match contents {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units: Vec<_> = contents.as_chunks().0.iter().copied().map(unit).collect();
    Some(String::from_utf16_lossy(&units).into_bytes())
}

/// A line ends with LF, CRLF or CR.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
}

/// Also removes what editors add unseen: byte order marks, zero-width spaces and DOS's end of file.
fn trim(text: &[u8]) -> &[u8] {
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}');
    str::from_utf8(text).map_or(text.trim_ascii(), |text| text.trim_matches(is_blank).as_bytes())
}

fn unquote(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => value,
    }
}
