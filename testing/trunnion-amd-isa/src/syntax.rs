//! Parses an instruction's disassembly into its mnemonic, operands and modifiers.

use crate::wave::{ACCUMULATORS, EXEC, M0, SCC, SINK, TRAP_TEMPORARIES, VCC, ZERO};
use crate::{Arch, FaultResult, PRIVATE_APERTURE, SHARED_APERTURE, unsupported};

/// Where an operand's value is: in a register, or encoded in the instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    Vector(usize),
    Scalar(u8),
    /// An inline constant, already 64 bits wide.
    Integer(i64),
    /// The 32 bits that follow the instruction. The operand's type determines how they widen.
    Literal(u32),
    Float(f64),
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub location: Location,
    /// The number of registers that the operand spans.
    pub count: usize,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
    /// The operand is the upper 16 bits of its register.
    pub high: bool,
}

impl Operand {
    pub fn at(location: Location, count: usize) -> Self {
        Self { location, count, negate: false, absolute: false, sign_extend: false, high: false }
    }

    pub fn vector(&self) -> FaultResult<usize> {
        match self.location {
            Location::Vector(first) => Ok(first),
            _ => unsupported("an operand that is not a vector register"),
        }
    }

    pub fn scalar(&self) -> FaultResult<u8> {
        match self.location {
            Location::Scalar(first) => Ok(first),
            _ => unsupported("an operand that is not a scalar register"),
        }
    }

    pub fn scalar_destination(&self) -> FaultResult<u8> {
        self.scalar().map(|first| if first == ZERO { SINK } else { first })
    }

    pub fn integer(&self) -> FaultResult<i64> {
        match self.location {
            Location::Integer(value) => Ok(value),
            Location::Literal(value) => Ok(value.into()),
            _ => unsupported("an operand that is not an integer"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let inside = |start, end| Self::parse(text.strip_prefix(start)?.strip_suffix(end)?);
        if let Some(location) = number(text) {
            Some(Self::at(location, 1))
        } else if let Some(literal) = inside("lit(", ")") {
            Some(literal)
        } else if let Some(inner) = inside("-", "").or_else(|| inside("neg(", ")")) {
            Some(Self { negate: true, ..inner })
        } else if let Some(inner) = inside("|", "|") {
            Some(Self { absolute: true, ..inner })
        } else if let Some(inner) = inside("sext(", ")") {
            Some(Self { sign_extend: true, ..inner })
        } else if let Some(inner) = inside("", ".h") {
            Some(Self { high: true, ..inner })
        } else {
            let text = text.strip_suffix(".l").unwrap_or(text);
            named_operand(text)
                .or_else(|| numbered_register(text))
                .map(|(location, count)| Self::at(location, count))
        }
    }
}

fn number(text: &str) -> Option<Location> {
    if !text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit()) {
        None
    } else if let Some(digits) = text.strip_prefix("0x") {
        u32::from_str_radix(digits, 16).ok().map(Location::Literal)
    } else if text.contains('.') {
        text.parse().ok().map(Location::Float)
    } else {
        integer(text).map(Location::Integer)
    }
}

pub fn integer(text: &str) -> Option<i64> {
    match text.split_once("0x") {
        Some((sign, digits)) => i64::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None => text.parse().ok(),
    }
}

fn named_operand(text: &str) -> Option<(Location, usize)> {
    Some(match text {
        "vcc" => (Location::Scalar(VCC), 2),
        "vcc_lo" => (Location::Scalar(VCC), 1),
        "vcc_hi" => (Location::Scalar(VCC + 1), 1),
        "exec" => (Location::Scalar(EXEC), 2),
        "exec_lo" => (Location::Scalar(EXEC), 1),
        "exec_hi" => (Location::Scalar(EXEC + 1), 1),
        "m0" => (Location::Scalar(M0), 1),
        "null" => (Location::Scalar(ZERO), 1),
        "src_scc" => (Location::Scalar(SCC), 1),
        "src_shared_base" => (Location::Integer(SHARED_APERTURE as i64), 1),
        "src_private_base" => (Location::Integer(PRIVATE_APERTURE as i64), 1),
        "off" => (Location::Off, 0),
        _ => return None,
    })
}

/// Parses a register or a range of registers, such as `v3` or `s[4:7]`.
fn numbered_register(text: &str) -> Option<(Location, usize)> {
    let (file, range) = text.split_at(text.find(|c: char| !c.is_ascii_lowercase())?);
    let range = range.trim_matches(['[', ']']);
    let (first, last) = range.split_once(':').unwrap_or((range, range));
    let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
    let location = match file {
        "v" => Location::Vector(first.into()),
        "a" => Location::Vector(ACCUMULATORS + usize::from(first)),
        "s" => Location::Scalar(first),
        "ttmp" => Location::Scalar(TRAP_TEMPORARIES + first),
        _ => return None,
    };
    Some((location, usize::from(last - first) + 1))
}

/// The widest scope of HSA's memory model in which an access or a fence is coherent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Workgroup,
    Agent,
    System,
}

/// What decoding depends on besides the instruction's text.
#[derive(Clone, Copy)]
pub struct DecodeContext {
    pub arch: Arch,
    /// The wave size.
    pub lanes: usize,
    /// The address of the next instruction.
    pub next_pc: u64,
}

/// A parsed instruction. A decoder takes the modifiers that it implements, and
/// [`Statement::finish`] rejects any that remain.
pub struct Statement<'a> {
    pub context: DecodeContext,
    /// The mnemonic, without the parts that do not affect the operation: encodings such as `e64`,
    /// and the `nc` (no carry) and `num` (prefers a number to a NaN) that older mnemonics imply.
    pub name: String,
    pub operands: Vec<Operand>,
    /// Names and values: `offset:8`, `hwreg(...)`, or `glc` with no value.
    modifiers: Vec<(&'a str, &'a str)>,
}

impl<'a> Statement<'a> {
    pub fn parse(text: &'a str, context: DecodeContext) -> Self {
        let mut words = words(text);
        let mnemonic = words.next().unwrap_or_default().split('_');
        const IGNORED: [&str; 7] = ["e32", "e64", "dpp", "sdwa", "dual", "nc", "num"];
        let name = mnemonic.filter(|part| !IGNORED.contains(part)).collect::<Vec<_>>().join("_");
        let mut statement = Self { context, name, operands: Vec::new(), modifiers: Vec::new() };
        for word in words {
            match (Operand::parse(word), word.find([':', '('])) {
                (Some(operand), _) => statement.operands.push(operand),
                (None, Some(end)) => {
                    statement.modifiers.push((&word[..end], word[end..].trim_start_matches(':')));
                }
                (None, None) => statement.modifiers.push((word, "")),
            }
        }
        statement
    }

    pub fn expect_operands<const N: usize>(&self) -> FaultResult<[Operand; N]> {
        self.operands[..].try_into().or_else(|_| unsupported("this number of operands"))
    }

    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|&(known, _)| known == name)?;
        Some(self.modifiers.remove(index).1)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    pub fn number(&mut self, name: &str) -> FaultResult<Option<i64>> {
        Ok(self.list(name)?.and_then(|list| list.first().copied()))
    }

    pub fn list(&mut self, name: &str) -> FaultResult<Option<Vec<i64>>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match items(value).map(integer).collect() {
            None => unsupported(format!("the modifier {name}:{value}")),
            list => Ok(list),
        }
    }

    /// Takes a modifier that lists one bit for each operand, and returns the bits as a mask.
    pub fn bits(&mut self, name: &str) -> FaultResult<Option<u8>> {
        let fold = |list: Vec<i64>| list.iter().rfold(0, |mask, &bit| mask << 1 | bit as u8);
        Ok(self.list(name)?.map(fold))
    }

    /// Takes gfx1201's `scope` modifier. The default is the compute unit.
    pub fn scope(&mut self) -> FaultResult<Scope> {
        match self.take("scope") {
            None | Some("SCOPE_SE") => Ok(Scope::Workgroup),
            Some("SCOPE_DEV") => Ok(Scope::Agent),
            Some("SCOPE_SYS") => Ok(Scope::System),
            Some(other) => unsupported(format!("the scope {other}")),
        }
    }

    pub fn unknown<T>(&self) -> FaultResult<T> {
        unsupported(format!("the opcode {}", self.name))
    }

    pub fn finish(self) -> FaultResult {
        match self.modifiers.first() {
            Some((name, _)) => unsupported(format!("the modifier or operand {name}")),
            None => Ok(()),
        }
    }
}

/// Splits `(a, b)` or `[a,b]` into its items.
pub fn items(value: &str) -> impl Iterator<Item = &str> {
    value.trim_matches(['(', ')', '[', ']']).split(',').map(str::trim)
}

/// Splits at the spaces and commas that are outside all brackets.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let separates = move |c| {
        depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        depth == 0 && matches!(c, ' ' | ',' | '\t')
    };
    text.split(separates).filter(|word| !word.is_empty())
}
