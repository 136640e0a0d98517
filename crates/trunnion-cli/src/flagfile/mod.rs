//! Replaces each `--flagfile` with the flags in its file.

mod syntax;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::compat::unsupported_flags;
use crate::console::truncate;
use crate::flags::UsageError;
use crate::values::{as_path, split_at_equals};
use syntax::Flag;

const MAX_NESTING: usize = 32;
/// Limits on all flagfiles combined. The nesting limit is not enough: files that each include the
/// next one twice expand exponentially.
const MAX_FILES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

/// Expands every flagfile. `arguments` start with the program's name and a subcommand of `cli`.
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
    /// The device and inode of each file on the include stack, to detect cycles.
    open: Vec<(u64, u64)>,
    /// How many files and bytes have been read so far.
    files: usize,
    bytes: usize,
}

impl Expander<'_> {
    fn include(&mut self, path: &[u8]) -> Result<()> {
        ensure!(!path.is_empty(), UsageError("--flagfile needs a file: --flagfile=FILE".into()));
        let path = as_path(path);
        let name = path.display();
        let (file_id, contents) =
            read(path).with_context(|| format!("cannot read the flagfile {name}"))?;
        ensure!(
            !self.open.contains(&file_id),
            UsageError(format!("the flagfile {name} includes itself; remove this line"))
        );
        ensure!(
            self.open.len() < MAX_NESTING,
            UsageError(format!("flagfiles are nested more than {MAX_NESTING} deep"))
        );
        self.files += 1;
        self.bytes += contents.len();
        ensure!(
            self.files <= MAX_FILES && self.bytes <= MAX_BYTES,
            UsageError(format!(
                "reading {name} exceeds the flagfile limit of {MAX_FILES} files and {} MiB; pass a \
                 large tensor as @FILE.npy",
                MAX_BYTES >> 20
            ))
        );
        self.open.push(file_id);
        let text = syntax::decode(&contents).map_err(|line| {
            UsageError(format!(
                "{name}:{line}: the flagfile is not valid text; save it as UTF-8, or as UTF-16 \
                 with a byte order mark"
            ))
        })?;
        for flag in syntax::flags(&text) {
            self.add_flag(flag).with_context(|| format!("{name}:{}", flag.line))?;
        }
        self.open.pop();
        Ok(())
    }

    fn add_flag(&mut self, Flag { name, value, .. }: Flag<'_>) -> Result<()> {
        if name == "--flagfile" {
            return self.include(value.unwrap_or_default().as_bytes());
        }
        ensure!(
            name.strip_prefix("--")
                .is_some_and(|name| self.has_flag(name) || unsupported_flags::contains(name)),
            UsageError(format!(
                "{:?} is not a flag of `trunnion {}`; write one --flag=value on each line, and \
                 see --help for the flags",
                truncate(name, 60),
                self.command.get_name()
            ))
        );
        self.expanded
            .push(value.map_or_else(|| name.into(), |value| format!("{name}={value}").into()));
        Ok(())
    }

    fn has_flag(&self, name: &str) -> bool {
        self.command.get_arguments().any(|flag| {
            flag.get_long() == Some(name)
                || flag.get_all_aliases().is_some_and(|a| a.contains(&name))
        })
    }
}

/// Returns a file's id and contents. Reading stops one byte past [`MAX_BYTES`], because a device
/// such as `/dev/zero` never ends.
fn read(path: &Path) -> io::Result<((u64, u64), Vec<u8>)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut contents = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut contents)?;
    Ok(((metadata.dev(), metadata.ino()), contents))
}
