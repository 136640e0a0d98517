//! The kernels of PTX text, statement by statement, with where each word lies.

use std::collections::HashMap;
use std::ops::Range;

use trunnion_formats::nvidia::ptx::Tokens;

/// A token, and the offset of the byte after it.
#[derive(Clone, Copy)]
pub(super) struct Word<'a> {
    pub(super) text: &'a str,
    pub(super) end: usize,
}

impl Word<'_> {
    pub(super) fn range(self) -> Range<usize> {
        self.end - self.text.len()..self.end
    }
}

pub(super) fn words(text: &[u8]) -> Vec<Word<'_>> {
    let mut tokens = Tokens::new(text);
    let next = || tokens.next().map(|it| Word { text: it, end: text.len() - tokens.remaining() });
    std::iter::from_fn(next).collect()
}

pub(super) fn has(statement: &[Word], text: &str) -> bool {
    statement.iter().any(|word| word.text == text)
}

/// A kernel that has a body.
pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    pub(super) parameters: Vec<&'a [Word<'a>]>,
    /// The offset after the brace that opens the body.
    pub(super) opening: usize,
    pub(super) body: Body<'a>,
}

#[derive(Default)]
pub(super) struct Body<'a> {
    /// The instructions and declarations, without their labels, guards and semicolons.
    pub(super) statements: Vec<&'a [Word<'a>]>,
    /// The offset after each of the statements that come before any label, guard or inner block.
    pub(super) straight: Vec<usize>,
    /// The statements from a label to each branch that goes back to it.
    pub(super) loops: Vec<Range<usize>>,
}

/// Gives `None` for text that is not laid out as we expect.
pub(super) fn entries<'a>(text: &[u8], mut words: &'a [Word<'a>]) -> Option<Vec<Entry<'a>>> {
    let mut entries = Vec::new();
    while take_until(&mut words, &[".entry"]).is_some() {
        let name = words.split_off_first()?.text;
        let mut parameters = Vec::new();
        if words.first()?.text == "(" {
            let (list, _) = take_until(&mut words, &[")"])?;
            parameters.extend(list[1..].split(|it| it.text == ",").filter(|it| !it.is_empty()));
        }
        let (_, opening) = take_until(&mut words, &["{", ";"])?;
        if opening.text == "{" {
            entries.push(Entry {
                name,
                parameters,
                opening: opening.end,
                body: body(text, &mut words)?,
            });
        }
    }
    Some(entries)
}

/// Reads up to the brace that closes a body.
fn body<'a>(text: &[u8], words: &mut &'a [Word<'a>]) -> Option<Body<'a>> {
    let (mut body, mut labels) = (Body::default(), HashMap::new());
    let (mut depth, mut is_straight) = (1_usize, true);
    while depth > 0 {
        let [first, rest @ ..] = *words else { return None };
        let skipped = match (first.text, rest.first().map(|it| it.text)) {
            ("{", _) => {
                depth += 1;
                1
            }
            ("}", _) => {
                depth -= 1;
                1
            }
            ("@", Some("!")) => 3,
            ("@", _) => 2,
            (label, Some(":")) => {
                labels.insert(label, body.statements.len());
                2
            }
            // The one directive that ends with its line.
            (".loc", _) => {
                let on_line = |pair: &&[Word]| !text[pair[0].end..pair[1].end].contains(&b'\n');
                let len = 1 + words.windows(2).take_while(on_line).count();
                words[..len].iter().all(|it| it.text != ";").then_some(len)?
            }
            _ => {
                let (statement, semicolon) = take_until(words, &[";"])?;
                if !statement.is_empty() {
                    body.statements.push(statement);
                    body.straight.extend(is_straight.then_some(semicolon.end));
                }
                if let [Word { text: "bra", .. }, .., target] = statement {
                    let end = body.statements.len();
                    body.loops.extend(labels.get(target.text).map(|&start| start..end));
                }
                0
            }
        };
        is_straight &= skipped == 0 || first.text == ".loc";
        *words = words.get(skipped..)?;
    }
    Some(body)
}

/// Takes the words before the first of `marks`, and that mark.
fn take_until<'a>(
    words: &mut &'a [Word<'a>],
    marks: &[&str],
) -> Option<(&'a [Word<'a>], Word<'a>)> {
    let at = words.iter().position(|word| marks.contains(&word.text))?;
    let (before, mark) = (&words[..at], words[at]);
    *words = &words[at + 1..];
    Some((before, mark))
}
