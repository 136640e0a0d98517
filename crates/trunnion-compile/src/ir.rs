//! Parses the structure of MLIR that is printed in its generic form, which has one operation on
//! each line. Types and attributes are kept as text.

use std::fmt::Write;
use std::ops::Range;

use crate::Result;
use crate::error::error;

/// An operation, with the operations in its regions.
#[derive(Debug, Default)]
pub(crate) struct Operation<'a> {
    /// For example `util.func`.
    pub name: &'a str,
    /// The name that the operation's results share, such as `%3`. Empty if it has no results.
    pub result: &'a str,
    /// Each operand's name, such as `%3` or `%3#1`.
    pub operands: Vec<&'a str>,
    /// The labels of the blocks that the operation may branch to.
    pub successors: Vec<&'a str>,
    /// The blocks of all the operation's regions, in order.
    pub blocks: Vec<Block<'a>>,
    /// The text from the end of the successor list to the end of the operation's first line.
    head: &'a str,
    /// The text after the operation's regions.
    tail: &'a str,
    /// The byte range of `tail` in the module's text.
    pub tail_span: Range<usize>,
    /// The byte range of the operation's first line, with its line break.
    pub line_span: Range<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Block<'a> {
    pub label: &'a str,
    pub arguments: Vec<&'a str>,
    pub operations: Vec<Operation<'a>>,
}

impl<'a> Operation<'a> {
    /// Parses the `builtin.module` that a tool printed.
    pub fn parse_module(text: &'a str) -> Result<Self> {
        let mut open: Vec<Self> = Vec::new();
        let mut end = 0;
        for whole_line in text.split_inclusive('\n') {
            end += whole_line.len();
            let line = whole_line.trim();
            let finished = if let Some(tail) = line.strip_prefix("})") {
                let tail_end = end - (whole_line.len() - whole_line.trim_end().len());
                let tail_span = tail_end - tail.len()..tail_end;
                open.pop().map(|operation| Self { tail, tail_span, ..operation })
            } else if line.starts_with(['%', '"']) {
                let operation = Self::parse_first_line(line)
                    .ok_or_else(|| error!(Failed, "the compiler printed unexpected MLIR"))?;
                let operation = Self { line_span: end - whole_line.len()..end, ..operation };
                if line.ends_with("({") {
                    open.push(operation);
                    continue;
                }
                Some(operation)
            } else {
                if let Some(parent) = open.last_mut().filter(|_| line.starts_with(['^', '}'])) {
                    parent.begin_block(line);
                }
                None
            };
            match (finished, open.last_mut()) {
                (Some(operation), Some(parent)) => parent.push(operation),
                (Some(module), None) => return Ok(module),
                (None, _) => {}
            }
        }
        Err(error!(Failed, "the compiler printed no complete MLIR module"))
    }

    fn parse_first_line(line: &'a str) -> Option<Self> {
        let (results, rest) = line.split_once('"')?;
        let (name, rest) = rest.split_once("\"(")?;
        let (operands, rest) = rest.split_once(')')?;
        let (successors, head) = match rest.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => ("", rest),
        };
        Some(Self {
            name,
            result: results.split([':', ' ']).next()?,
            operands: split_list(operands),
            successors: split_list(successors),
            head,
            ..Self::default()
        })
    }

    /// Starts the block that a label such as `^bb1(%a: i32):` or the divider `}, {` introduces.
    fn begin_block(&mut self, line: &'a str) {
        let label_end = line.find(['(', ':']).unwrap_or(0);
        let (label, rest) = line.split_at(label_end);
        let arguments = enclosed(rest).map(split_list).unwrap_or_default();
        let arguments = arguments.iter().filter_map(|it| it.split(':').next()).collect();
        self.blocks.push(Block { label, arguments, operations: Vec::new() });
    }

    fn push(&mut self, operation: Self) {
        match self.blocks.last_mut() {
            Some(block) => block.operations.push(operation),
            None => self.blocks.push(Block { operations: vec![operation], ..Block::default() }),
        }
    }

    /// Returns the operations directly inside this operation.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.blocks.iter().flat_map(|block| &block.operations)
    }

    /// Returns this operation and every operation nested in it, at any depth.
    pub fn descendants(&self) -> Vec<&Self> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(operation) = all.get(next).copied() {
            all.extend(operation.children());
            next += 1;
        }
        all
    }

    /// The arguments of the first block.
    pub fn arguments(&self) -> &[&'a str] {
        self.blocks.first().map_or(&[], |block| &block.arguments)
    }

    /// The text of each property and attribute, such as `sym_name = "main"` or `consume`.
    fn attributes(&self) -> Vec<&'a str> {
        let mut entries = Vec::new();
        let mut rest = self.head.trim_start();
        if let Some(properties) = enclosed(rest).filter(|_| rest.starts_with("<{")) {
            entries.extend(enclosed(properties).map(split_list).unwrap_or_default());
            rest = rest[properties.len() + 2..].trim_start();
        }
        entries.extend(leading_dictionary(rest).0);
        entries.extend(self.trailing_attributes().0);
        entries
    }

    /// The attributes that follow the regions, and the rest of their line.
    pub fn trailing_attributes(&self) -> (Vec<&'a str>, &'a str) {
        leading_dictionary(self.tail)
    }

    /// Returns the value of a property or an attribute. A unit attribute has an empty value.
    pub fn attribute(&self, name: &str) -> Option<&'a str> {
        entry(self.attributes(), name)
    }

    /// The numbers of an attribute such as `array<i32: 1, 2>` or `[1 : i32, 2 : i32]`.
    pub fn numbers(&self, name: &str) -> Option<Vec<usize>> {
        let text = self.attribute(name)?;
        let list = match text.strip_prefix("array<i32:") {
            Some(rest) => rest.strip_suffix('>')?,
            None => enclosed(text)?,
        };
        split_list(list).iter().map(|item| item.split(' ').next()?.parse().ok()).collect()
    }

    /// The text inside the `loc(...)` that ends an operation without regions.
    pub fn location(&self) -> Option<&'a str> {
        let opens = structure(self.head).filter(|&(_, byte, depth)| byte == b'(' && depth == 1);
        let (start, ..) = opens.last()?;
        enclosed(&self.head[start..]).filter(|_| self.head[..start].ends_with(" loc"))
    }

    /// The name that a function or a global defines.
    pub fn symbol(&self) -> Option<String> {
        self.attribute("sym_name").map(unquote)
    }

    /// Returns the type of the only result of an operation that has no regions.
    pub fn result_type(&self) -> Option<&'a str> {
        let result = self.head.split_once(") -> ")?.1;
        Some(result.split_once(" loc(").map_or(result, |(kind, _)| kind))
    }

    /// Returns a function's parameter types and result types.
    pub fn function_type(&self) -> Option<(Vec<&'a str>, Vec<&'a str>)> {
        signature(self.attribute("function_type")?)
    }
}

/// Returns the entries of the dictionary that `text` starts with, if any, and the remaining text.
fn leading_dictionary(text: &str) -> (Vec<&str>, &str) {
    let trimmed = text.trim_start();
    match enclosed(trimmed).filter(|_| trimmed.starts_with('{')) {
        Some(entries) => (split_list(entries), &trimmed[entries.len() + 2..]),
        None => (Vec::new(), text),
    }
}

/// Splits `(a, b) -> (c, d)` or `(a, b) -> c` into its two lists.
pub(crate) fn signature(text: &str) -> Option<(Vec<&str>, Vec<&str>)> {
    let inputs = enclosed(text)?;
    let outputs = text[inputs.len() + 2..].strip_prefix(" -> ")?;
    let outputs = if outputs.starts_with('(') { enclosed(outputs)? } else { outputs };
    Some((split_list(inputs), split_list(outputs)))
}

/// Returns the value of `name` among entries such as `name = value`.
pub(crate) fn entry<'a>(entries: Vec<&'a str>, name: &str) -> Option<&'a str> {
    entries.into_iter().find_map(|entry| match entry.strip_prefix(name)? {
        "" => Some(""),
        rest => rest.strip_prefix(" = "),
    })
}

/// Yields each byte that is outside string literals, with its offset and the bracket depth after
/// the byte.
fn structure(text: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let mut depth = 0usize;
    let mut in_string = false;
    let mut previous = 0;
    text.bytes().enumerate().filter_map(move |(offset, byte)| {
        let before = std::mem::replace(&mut previous, byte);
        if in_string {
            in_string = byte != b'"' || before == b'\\';
            // An escaped backslash does not escape the next byte.
            previous = if before == b'\\' { 0 } else { byte };
            return None;
        }
        match byte {
            b'"' => in_string = true,
            b'(' | b'[' | b'{' | b'<' => depth += 1,
            b'>' if before == b'-' => {}
            b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((offset, byte, depth))
    })
}

/// Returns the text between the bracket that `text` starts with and its matching bracket.
pub(crate) fn enclosed(text: &str) -> Option<&str> {
    if !text.starts_with(['(', '[', '{', '<']) {
        return None;
    }
    let (end, ..) = structure(text).find(|&(.., depth)| depth == 0)?;
    Some(&text[1..end])
}

/// Splits at the commas that are outside brackets and string literals.
pub(crate) fn split_list(text: &str) -> Vec<&str> {
    let commas = structure(text).filter(|&(_, byte, depth)| byte == b',' && depth == 0);
    let mut start = 0;
    let items = commas.map(|(offset, ..)| offset).chain([text.len()]).map(|end| {
        let item = text[start..end].trim();
        start = end + 1;
        item
    });
    items.filter(|item| !item.is_empty()).collect()
}

/// Returns the value of the string literal that `text` starts with. Other text is returned
/// unchanged.
pub(crate) fn unquote(text: &str) -> String {
    let Some(literal) = text.strip_prefix('"') else { return text.into() };
    let mut value = Vec::new();
    let mut bytes = literal.bytes();
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
        if byte != b'\\' {
            value.push(byte);
            continue;
        }
        value.extend(bytes.next().and_then(|escaped| match (escaped, digit(escaped)) {
            (_, Some(high)) => Some((high * 16 + digit(bytes.next()?)?) as u8),
            (b'n', _) => Some(b'\n'),
            (b't', _) => Some(b'\t'),
            _ => Some(escaped),
        }));
    }
    String::from_utf8_lossy(&value).into_owned()
}

/// Returns an MLIR string literal with the value `text`.
pub(crate) fn quote(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            literal.push(byte.into());
        } else {
            // Writing to a string cannot fail.
            let _ = write!(literal, "\\{byte:02X}");
        }
    }
    literal + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_string_literal() {
        for text in ["", "a\"b\\", "\\\"), {é\n"] {
            let list = format!("{}, next", quote(text));
            assert_eq!(
                split_list(&list).into_iter().map(unquote).collect::<Vec<_>>(),
                [text, "next"]
            );
        }
        assert_eq!(split_list(r#""a\\", "b\", c""#).len(), 2);
    }

    #[test]
    fn operations_nest_and_keep_their_attributes() {
        let text = r#"#loc = loc("a")
            "builtin.module"() ({
              "util.func"() <{function_type = (i1) -> tensor<2xf32>, sym_name = "f, \22"}> ({
              ^bb0(%arg0: i1 loc("%x: ), ")):
                %0:2 = "a.b"(%arg0, %1#1)[^bb1] <{sizes = array<i32: 1, 2>}> {unit} : () -> ()
              ^bb1:  // pred: ^bb0
                "util.return"() : () -> ()
              }) {late = [3 : i32]} : () -> ()
            }) : () -> ()"#;
        let module = Operation::parse_module(text).unwrap();
        assert_eq!(&text[module.tail_span.clone()], " : () -> ()");
        let [_, function, branch, _] = module.descendants()[..] else { panic!("{module:?}") };
        assert_eq!(function.symbol().unwrap(), "f, \"");
        assert_eq!(function.function_type().unwrap(), (vec!["i1"], vec!["tensor<2xf32>"]));
        assert_eq!((function.arguments(), function.blocks[1].label), (&["%arg0"][..], "^bb1"));
        assert_eq!(function.numbers("late").unwrap(), [3]);
        assert_eq!((branch.result, &branch.operands[..]), ("%0", &["%arg0", "%1#1"][..]));
        assert_eq!(branch.numbers("sizes").unwrap(), [1, 2]);
        assert_eq!((branch.attribute("unit"), branch.attribute("un")), (Some(""), None));
    }
}
