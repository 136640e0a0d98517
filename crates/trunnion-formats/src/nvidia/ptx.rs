//! PTX's header and tokens, and which NVIDIA architectures can run a given target.

use std::fmt;

use crate::{Error, Result};

/// An NVIDIA GPU's architecture, or the target of some code, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// The major number of the compute capability.
    pub major: u32,
    /// The minor number of the compute capability.
    pub minor: u32,
    compatibility: Compatibility,
}

/// Which other architectures can run code for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Compatibility {
    AllLater,
    LaterOfSameMajor,
    None,
}

const SUFFIXES: [(&str, Compatibility); 3] = [
    ("a", Compatibility::None),
    ("f", Compatibility::LaterOfSameMajor),
    ("", Compatibility::AllLater),
];

impl Architecture {
    /// Creates the architecture of a compute capability, with no suffix.
    pub fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, compatibility: Compatibility::AllLater }
    }

    /// Adds the suffix `a`: the code runs only on this architecture.
    pub(super) fn exactly(self) -> Self {
        Self { compatibility: Compatibility::None, ..self }
    }

    /// Adds the suffix `f`: the code also runs on later architectures with the same major number.
    pub(super) fn and_family(self) -> Self {
        Self { compatibility: Compatibility::LaterOfSameMajor, ..self }
    }

    /// Parses a name such as `sm_80`, `sm_100f` or `compute_90a`.
    pub fn parse(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (digits, compatibility) = (SUFFIXES.iter()).find_map(|&(suffix, compatibility)| {
            Some((rest.strip_suffix(suffix)?, compatibility))
        })?;
        let number: u32 = digits.parse().ok()?;
        Some(Self { major: number / 10, minor: number % 10, compatibility })
    }

    /// Returns whether a GPU of this architecture can run PTX for `target`.
    pub fn runs(self, target: Self) -> bool {
        match target.compatibility {
            Compatibility::AllLater => (self.major, self.minor) >= (target.major, target.minor),
            Compatibility::LaterOfSameMajor => {
                self.major == target.major && self.minor >= target.minor
            }
            Compatibility::None => (self.major, self.minor) == (target.major, target.minor),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = SUFFIXES
            .iter()
            .find(|(_, compatibility)| *compatibility == self.compatibility)
            .map_or("", |s| s.0);
        write!(f, "sm_{}{}{suffix}", self.major, self.minor)
    }
}

/// The two directives that PTX starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The PTX ISA version, as major and minor.
    pub version: (u32, u32),
    /// The architecture that the code targets.
    pub target: Architecture,
}

impl Header {
    /// Parses the header at the start of PTX text.
    pub fn read(text: &[u8]) -> Result<Self> {
        let mut tokens = Tokens::new(text);
        let version = (tokens.next() == Some(".version"))
            .then(|| tokens.next()?.split_once('.'))
            .flatten()
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| {
                Error::new("not PTX: the text does not start with a .version, such as 7.6")
            })?;
        // Options such as `debug` may be listed with the architecture.
        let target = (tokens.next() == Some(".target"))
            .then(|| tokens.take_while(|word| !word.starts_with('.')).find_map(Architecture::parse))
            .flatten()
            .ok_or_else(|| Error::new("the PTX names no .target, such as sm_80"))?;
        Ok(Self { version, target })
    }
}

/// A tokenizer for PTX. It yields directives, names, numbers and punctuation, and skips comments. A
/// string literal is yielded as a single `"`.
pub struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    /// Starts at the beginning of `text`.
    pub fn new(text: &'a [u8]) -> Self {
        Self(text)
    }

    /// Returns how many bytes follow the last token that was yielded.
    pub fn remaining(&self) -> usize {
        self.0.len()
    }

    fn skip_past(&mut self, from: usize, end: &[u8]) {
        let found = self.0[from..].windows(end.len()).position(|window| window == end);
        self.0 = found.map_or(&[], |at| &self.0[from + at + end.len()..]);
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_$%".contains(&byte);
        loop {
            self.0 = self.0.trim_ascii_start();
            let len = match *self.0 {
                [] => return None,
                [b'/', b'/', ..] => {
                    self.skip_past(2, b"\n");
                    continue;
                }
                [b'/', b'*', ..] => {
                    self.skip_past(2, b"*/");
                    continue;
                }
                [b'"', ..] => {
                    self.skip_past(1, b"\"");
                    return Some("\"");
                }
                [first, ref rest @ ..] if in_name(first) || first == b'.' => {
                    let continues =
                        |&&byte: &&u8| in_name(byte) || (byte == b'.' && first.is_ascii_digit());
                    1 + rest.iter().take_while(continues).count()
                }
                _ => 1,
            };
            let token;
            (token, self.0) = self.0.split_at(len);
            return Some(str::from_utf8(token).unwrap_or("?"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_past_comments_and_options() {
        for text in [
            "//\n// .target sm_20\n\n.version 8.4\n.target sm_90a\n.address_size 64\n",
            "/* .version 1.0 */.version\t8.4// why\r\n.target debug,sm_90a",
        ] {
            let header = Header::read(text.as_bytes()).unwrap();
            assert_eq!((header.version, &*header.target.to_string()), ((8, 4), "sm_90a"));
        }
    }

    #[test]
    fn text_without_a_header_is_rejected() {
        for text in [
            &b""[..],
            b"\x7fELF\xff",
            b"/* .version 7.6 .target sm_80",
            b".version 7\n.target sm_80",
            b".version 7.6\n.address_size 64",
            b".version 7.6\n.target debug\n.entry sm_80",
            b".version 7.6\n.target sm_",
        ] {
            assert!(Header::read(text).is_err(), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_suffix_limits_the_gpus_that_run_a_target() {
        let gpus = [(7, 5), (8, 0), (9, 0), (10, 0), (10, 3), (12, 0)];
        for (target, expected) in [
            ("sm_80", [false, true, true, true, true, true]),
            ("sm_86", [false, false, true, true, true, true]),
            ("sm_90a", [false, false, true, false, false, false]),
            ("sm_100f", [false, false, false, true, true, false]),
            ("sm_120", [false, false, false, false, false, true]),
        ] {
            let parsed = Architecture::parse(target).unwrap();
            let runs = gpus.map(|(major, minor)| Architecture::new(major, minor).runs(parsed));
            assert_eq!((runs, &*parsed.to_string()), (expected, target));
        }
    }
}
