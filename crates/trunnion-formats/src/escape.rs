//! Makes text from a file safe to print.

use std::fmt::{self, Display, Write};

/// Displays `text`, escaping every character that could control a terminal, or hide or reorder
/// other characters.
///
/// Lines after the first are indented, so that a name from a file cannot imitate a separate
/// message. Escaping is idempotent, and does not allocate.
pub fn escaped(text: impl Display) -> impl Display {
    fmt::from_fn(move |out| write!(Escaper { out, starts_line: false }, "{text}"))
}

struct Escaper<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    starts_line: bool,
}

impl Write for Escaper<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.starts_line && character != ' ' {
                self.out.write_str("  ")?;
            }
            self.starts_line = character == '\n';
            match character {
                '\n' | '\t' => self.out.write_char(character)?,
                _ if is_hidden(character) => character.escape_default().fmt(self.out)?,
                _ => self.out.write_char(character)?,
            }
        }
        Ok(())
    }
}

/// Matches control codes, and Unicode's line separators, direction marks and zero-width spaces.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61C}'
                | '\u{200B}'
                | '\u{200E}'..='\u{200F}'
                | '\u{2028}'..='\u{202E}'
                | '\u{2060}'..='\u{2069}'
                | '\u{FEFF}'
        )
}

#[test]
fn only_hidden_characters_are_escaped_and_only_once() {
    for (text, expected) in [
        ("\"caf\u{e9}\" C:\\a\t\u{4e2d}", "\"caf\u{e9}\" C:\\a\t\u{4e2d}"),
        ("\x1b[2J\r\0\u{9b}\u{202E}", r"\u{1b}[2J\r\u{0}\u{9b}\u{202e}"),
        ("a\nerror: b\n  c", "a\n  error: b\n  c"),
    ] {
        assert_eq!(escaped(text).to_string(), expected);
        assert_eq!(escaped(expected).to_string(), expected);
    }
}
