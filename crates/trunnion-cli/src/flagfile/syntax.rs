//! Files of flags, one on each line, as any editor saves them.

/// A line that is neither blank nor a comment. Its parts need not be UTF-8, as a path need not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flag {
    /// Its line, from 1.
    pub line: usize,
    /// What comes before the first `=`, dashes and all.
    pub name: Vec<u8>,
    /// What comes after it, without quotes.
    pub value: Option<Vec<u8>>,
}

/// Hands each flag of a file to `take` in order, until that fails.
pub fn read<E>(contents: &[u8], mut take: impl FnMut(Flag) -> Result<(), E>) -> Result<(), E> {
    let converted = from_utf16(contents);
    for (line, text) in (1..).zip(lines(converted.as_deref().unwrap_or(contents)).map(trim)) {
        if !(text.is_empty() || text.starts_with(b"#") || text.starts_with(b"//")) {
            let mut parts = text.splitn(2, |&byte| byte == b'=').map(trim);
            let name = parts.next().unwrap_or_default().into();
            take(Flag { line, name, value: parts.next().map(|value| unquote(value).into()) })?;
        }
    }
    Ok(())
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

/// Some editors curl the quotes that are typed.
fn unquote(value: &[u8]) -> &[u8] {
    let pairs = [("\"", "\""), ("'", "'"), ("\u{201C}", "\u{201D}"), ("\u{2018}", "\u{2019}")];
    let inside = |(open, close): (&str, &str)| {
        value.strip_prefix(open.as_bytes())?.strip_suffix(close.as_bytes())
    };
    pairs.into_iter().find_map(inside).unwrap_or(value)
}
