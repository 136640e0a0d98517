//! Replaces each `--flagfile` with the flags in its file.

mod syntax;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::compat::foreign::is_foreign;
use crate::console::clipped;
use crate::flags::Misuse;
use crate::values::{as_path, split_at_equals};
use syntax::Flag;

const MAX_NESTING: usize = 32;
/// These two are for all the flagfiles together: a few that each name the next twice would unfold
/// without end.
const MAX_FILES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

/// `arguments` start with the program's name, and then that of a subcommand of `cli`.
pub fn expand(arguments: Vec<OsString>, cli: &clap::Command) -> Result<Vec<OsString>> {
    let Some(command) = arguments.get(1).and_then(|name| cli.find_subcommand(name)) else {
        return Ok(arguments);
    };
    let mut arguments = arguments.into_iter();
    let expanded = arguments.by_ref().take(2).collect();
    let mut expander = Expander { command, expanded, open: Vec::new(), files: 0, bytes: 0 };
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
    /// How much has been read.
    files: usize,
    bytes: usize,
}

impl Expander<'_> {
    fn include(&mut self, path: &[u8]) -> Result<()> {
        ensure!(!path.is_empty(), Misuse("--flagfile needs a file: --flagfile=FILE".into()));
        let (path, name) = (as_path(path), as_path(path).display());
        let (identity, contents) =
            read(path).with_context(|| format!("cannot read the flagfile {name}"))?;
        ensure!(
            !self.open.contains(&identity),
            Misuse(format!("the flagfile {name} includes itself; remove this line"))
        );
        ensure!(
            self.open.len() < MAX_NESTING,
            Misuse(format!("flagfiles are nested more than {MAX_NESTING} deep"))
        );
        (self.files, self.bytes) = (self.files + 1, self.bytes + contents.len());
        ensure!(
            self.files <= MAX_FILES && self.bytes <= MAX_BYTES,
            Misuse(format!(
                "with {name}, the flagfiles are past their limit of {MAX_FILES} files and {} MiB; \
                 give a large tensor as @FILE.npy",
                MAX_BYTES >> 20
            ))
        );
        self.open.push(identity);
        let text = syntax::decode(&contents).map_err(|line| {
            Misuse(format!(
                "{name}:{line}: the flagfile is not valid text; save it as UTF-8, or as UTF-16 \
                 with a byte order mark"
            ))
        })?;
        for flag in syntax::flags(&text) {
            self.take(flag).with_context(|| format!("{name}:{}", flag.line))?;
        }
        self.open.pop();
        Ok(())
    }

    fn take(&mut self, Flag { name, value, .. }: Flag<'_>) -> Result<()> {
        if name == "--flagfile" {
            return self.include(value.unwrap_or_default().as_bytes());
        }
        ensure!(
            name.strip_prefix("--").is_some_and(|name| self.knows(name) || is_foreign(name)),
            Misuse(format!(
                "{:?} is not a flag of `trunnion {}`; write one --flag=value on each line, and \
                 see --help for the flags",
                clipped(name, 60),
                self.command.get_name()
            ))
        );
        self.expanded
            .push(value.map_or_else(|| name.into(), |value| format!("{name}={value}").into()));
        Ok(())
    }

    fn knows(&self, name: &str) -> bool {
        self.command.get_arguments().any(|flag| {
            flag.get_long() == Some(name)
                || flag.get_all_aliases().is_some_and(|a| a.contains(&name))
        })
    }
}

/// Stops just past the limit, as a device may have no end.
fn read(path: &Path) -> io::Result<((u64, u64), Vec<u8>)> {
    let file = File::open(path)?;
    let (metadata, mut contents) = (file.metadata()?, Vec::new());
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut contents)?;
    Ok(((metadata.dev(), metadata.ino()), contents))
}
