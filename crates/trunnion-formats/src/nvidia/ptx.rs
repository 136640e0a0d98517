//! The header of PTX text, and which of NVIDIA's chips can run what it is for.

use std::fmt;

use crate::{Error, Result};

/// A generation of NVIDIA's chips, or the ones that some code is for, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// The major number of the compute capability.
    pub major: u32,
    /// The minor number.
    pub minor: u32,
    reach: Reach,
}

/// Which other chips run code for an architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    AllLater,
    LaterOfSameMajor,
    None,
}

const SUFFIXES: [(&str, Reach); 3] =
    [("a", Reach::None), ("f", Reach::LaterOfSameMajor), ("", Reach::AllLater)];

impl Architecture {
    /// The chips of a compute capability.
    pub fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, reach: Reach::AllLater }
    }

    /// As with the suffix `a`.
    pub(super) fn exactly(self) -> Self {
        Self { reach: Reach::None, ..self }
    }

    /// As with the suffix `f`.
    pub(super) fn and_family(self) -> Self {
        Self { reach: Reach::LaterOfSameMajor, ..self }
    }

    /// Reads a name such as `sm_80`, `sm_100f` or `compute_90a`.
    pub fn parse(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (digits, reach) = (SUFFIXES.iter())
            .find_map(|&(suffix, reach)| Some((rest.strip_suffix(suffix)?, reach)))?;
        let number: u32 = digits.parse().ok()?;
        Some(Self { major: number / 10, minor: number % 10, reach })
    }

    /// Whether a chip of this generation runs PTX for `target`.
    pub fn runs(self, target: Self) -> bool {
        match target.reach {
            Reach::AllLater => (self.major, self.minor) >= (target.major, target.minor),
            Reach::LaterOfSameMajor => self.major == target.major && self.minor >= target.minor,
            Reach::None => (self.major, self.minor) == (target.major, target.minor),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = SUFFIXES.iter().find(|(_, reach)| *reach == self.reach).map_or("", |s| s.0);
        write!(f, "sm_{}{}{suffix}", self.major, self.minor)
    }
}

/// The two directives that PTX starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The major and minor version of the language.
    pub version: (u32, u32),
    /// What the code is for.
    pub target: Architecture,
}

impl Header {
    /// Reads the start of PTX text.
    pub fn read(text: &[u8]) -> Result<Self> {
        let mut words = Tokens::new(text);
        let version = (words.next() == Some(".version"))
            .then(|| words.next()?.split_once('.'))
            .flatten()
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| Error::new("not PTX: it does not start with a .version, such as 7.6"))?;
        // Options such as `debug` may stand beside the architecture.
        let target = (words.next() == Some(".target"))
            .then(|| words.take_while(|word| !word.starts_with('.')).find_map(Architecture::parse))
            .flatten()
            .ok_or_else(|| Error::new("the PTX names no .target, such as sm_80"))?;
        Ok(Self { version, target })
    }
}

/// The directives, names, numbers and marks of PTX. A string counts as one quotation mark.
pub struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self(text)
    }

    /// How many bytes follow the last token.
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
                    let goes_on =
                        |&&byte: &&u8| in_name(byte) || (byte == b'.' && first.is_ascii_digit());
                    1 + rest.iter().take_while(goes_on).count()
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
    fn text_without_a_header_is_refused() {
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
    fn a_suffix_narrows_the_chips_that_run_a_target() {
        let chips = [(7, 5), (8, 0), (9, 0), (10, 0), (10, 3), (12, 0)];
        for (target, expected) in [
            ("sm_80", [false, true, true, true, true, true]),
            ("sm_86", [false, false, true, true, true, true]),
            ("sm_90a", [false, false, true, false, false, false]),
            ("sm_100f", [false, false, false, true, true, false]),
            ("sm_120", [false, false, false, false, false, true]),
        ] {
            let parsed = Architecture::parse(target).unwrap();
            let runs = chips.map(|(major, minor)| Architecture::new(major, minor).runs(parsed));
            assert_eq!((runs, &*parsed.to_string()), (expected, target));
        }
    }
}
