//! Splits PTX text into kernels and statements, keeping each token's position.

use std::collections::HashMap;
use std::ops::Range;

use trunnion_formats::nvidia::ptx::Tokens;

/// A token, and the offset of the byte after it.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) end: usize,
}

impl Token<'_> {
    pub(super) fn range(self) -> Range<usize> {
        self.end - self.text.len()..self.end
    }
}

pub(super) fn tokenize(text: &[u8]) -> Vec<Token<'_>> {
    let mut tokens = Tokens::new(text);
    let next = || tokens.next().map(|it| Token { text: it, end: text.len() - tokens.remaining() });
    std::iter::from_fn(next).collect()
}

pub(super) fn has(statement: &[Token], text: &str) -> bool {
    statement.iter().any(|token| token.text == text)
}

/// A kernel that has a body.
pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    pub(super) parameters: Vec<&'a [Token<'a>]>,
    /// The offset after the brace that opens the body.
    pub(super) body_start: usize,
    pub(super) body: Body<'a>,
}

#[derive(Default)]
pub(super) struct Body<'a> {
    /// The instructions and declarations, without their labels, guards and semicolons.
    pub(super) statements: Vec<&'a [Token<'a>]>,
    /// The end offset of each leading statement, up to the first label, nested block, or guard of
    /// anything but a prefetch.
    pub(super) straight_line: Vec<usize>,
    /// For each backward branch, the indices of the statements from its label to the branch.
    pub(super) loops: Vec<Range<usize>>,
}

/// Returns the kernels that have a body, or `None` if the text cannot be parsed.
pub(super) fn entries<'a>(text: &[u8], mut tokens: &'a [Token<'a>]) -> Option<Vec<Entry<'a>>> {
    let mut entries = Vec::new();
    while take_until(&mut tokens, &[".entry"]).is_some() {
        let name = tokens.split_off_first()?.text;
        let mut parameters = Vec::new();
        if tokens.first()?.text == "(" {
            let (list, _) = take_until(&mut tokens, &[")"])?;
            parameters.extend(list[1..].split(|it| it.text == ",").filter(|it| !it.is_empty()));
        }
        let (_, opening) = take_until(&mut tokens, &["{", ";"])?;
        if opening.text == "{" {
            entries.push(Entry {
                name,
                parameters,
                body_start: opening.end,
                body: body(text, &mut tokens)?,
            });
        }
    }
    Some(entries)
}

/// Parses a kernel's body, and consumes its closing brace.
fn body<'a>(text: &[u8], tokens: &mut &'a [Token<'a>]) -> Option<Body<'a>> {
    let mut body = Body::default();
    let mut labels = HashMap::new();
    let mut depth = 1_usize;
    let mut is_straight = true;
    while depth > 0 {
        let [first, rest @ ..] = *tokens else { return None };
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
            // `.loc` is the only directive that ends at a newline instead of a semicolon.
            (".loc", _) => {
                let on_line = |pair: &&[Token]| !text[pair[0].end..pair[1].end].contains(&b'\n');
                let len = 1 + tokens.windows(2).take_while(on_line).count();
                tokens[..len].iter().all(|it| it.text != ";").then_some(len)?
            }
            _ => {
                let (statement, semicolon) = take_until(tokens, &[";"])?;
                if !statement.is_empty() {
                    body.statements.push(statement);
                    body.straight_line.extend(is_straight.then_some(semicolon.end));
                }
                if let [Token { text: "bra", .. }, .., target] = statement {
                    let end = body.statements.len();
                    body.loops.extend(labels.get(target.text).map(|&start| start..end));
                }
                0
            }
        };
        let guards_prefetch =
            first.text == "@" && tokens.get(skipped).is_some_and(|it| it.text == "prefetch");
        is_straight &= skipped == 0 || first.text == ".loc" || guards_prefetch;
        *tokens = tokens.get(skipped..)?;
    }
    Some(body)
}

/// Consumes `tokens` through the first of `delimiters`. Returns the tokens before that delimiter,
/// and the delimiter.
fn take_until<'a>(
    tokens: &mut &'a [Token<'a>],
    delimiters: &[&str],
) -> Option<(&'a [Token<'a>], Token<'a>)> {
    let at = tokens.iter().position(|token| delimiters.contains(&token.text))?;
    let before = &tokens[..at];
    let delimiter = tokens[at];
    *tokens = &tokens[at + 1..];
    Some((before, delimiter))
}
