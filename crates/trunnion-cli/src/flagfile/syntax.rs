//! The syntax of a flagfile: text with one flag on each line.

use std::borrow::Cow;

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag<'a> {
    /// The line number, from 1.
    pub line: usize,
    /// The text before the first `=`, including the dashes.
    pub name: &'a str,
    /// The text after the first `=`, without enclosing quotes.
    pub value: Option<&'a str>,
}

/// Decodes a file as UTF-8, or as UTF-16 if it starts with that encoding's byte order mark.
///
/// If the file is not valid text, returns the number of the first invalid line. NUL is invalid too:
/// no argument can contain it, and it is how UTF-16 without a byte order mark looks in UTF-8.
pub fn decode(contents: &[u8]) -> Result<Cow<'_, str>, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(contents);
    let is_invalid = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    let invalid_line = lines(&text).position(|line| line.contains(is_invalid));
    invalid_line.map_or(Ok(text), |index| Err(index + 1))
}

/// Returns the flags of a decoded file, in order.
pub fn flags(text: &str) -> impl Iterator<Item = Flag<'_>> {
    let is_flag =
        |text: &str| !(text.is_empty() || text.starts_with('#') || text.starts_with("//"));
    let numbered = (1..).zip(lines(text).map(trim));
    numbered.filter(move |(_, text)| is_flag(text)).map(|(line, text)| match text.split_once('=') {
        Some((name, value)) => Flag { line, name: trim(name), value: Some(unquote(trim(value))) },
        None => Flag { line, name: text, value: None },
    })
}

/// A line ends with LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// Trims whitespace and invisible characters: byte order marks, zero-width spaces and DOS's
/// end-of-file mark.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}')
    })
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}
