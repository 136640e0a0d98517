//! An instruction's text, taken apart.

use crate::wave::{ACCUMULATORS, EXEC, M0, SCC, SINK, TRAP_TEMPORARIES, VCC, ZERO};
use crate::{Chip, Outcome, PRIVATE_APERTURE, SHARED_APERTURE, unsupported};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Vector(usize),
    Scalar(u8),
    /// An inline constant, already 64 bits wide.
    Integer(i64),
    /// 32 bits that follow the instruction. How they widen depends on the operand's type.
    Literal(u32),
    Float(f64),
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub place: Place,
    /// How many registers it spans.
    pub count: usize,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
    /// It is the upper 16 bits of its register.
    pub high: bool,
}

impl Operand {
    pub fn at(place: Place, count: usize) -> Self {
        Self { place, count, negate: false, absolute: false, sign_extend: false, high: false }
    }

    pub fn vector(&self) -> Outcome<usize> {
        match self.place {
            Place::Vector(first) => Ok(first),
            _ => unsupported("an operand that is no vector register"),
        }
    }

    pub fn scalar(&self) -> Outcome<u8> {
        match self.place {
            Place::Scalar(first) => Ok(first),
            _ => unsupported("an operand that is no scalar register"),
        }
    }

    pub fn scalar_destination(&self) -> Outcome<u8> {
        self.scalar().map(|first| if first == ZERO { SINK } else { first })
    }

    pub fn integer(&self) -> Outcome<i64> {
        match self.place {
            Place::Integer(value) => Ok(value),
            Place::Literal(value) => Ok(value.into()),
            _ => unsupported("an operand that is no integer"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let inside = |start, end| Self::parse(text.strip_prefix(start)?.strip_suffix(end)?);
        if let Some(place) = number(text) {
            Some(Self::at(place, 1))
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
            named(text).or_else(|| numbered(text)).map(|(place, count)| Self::at(place, count))
        }
    }
}

fn number(text: &str) -> Option<Place> {
    if !text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit()) {
        None
    } else if let Some(digits) = text.strip_prefix("0x") {
        u32::from_str_radix(digits, 16).ok().map(Place::Literal)
    } else if text.contains('.') {
        text.parse().ok().map(Place::Float)
    } else {
        integer(text).map(Place::Integer)
    }
}

pub fn integer(text: &str) -> Option<i64> {
    match text.split_once("0x") {
        Some((sign, digits)) => i64::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None => text.parse().ok(),
    }
}

fn named(text: &str) -> Option<(Place, usize)> {
    Some(match text {
        "vcc" => (Place::Scalar(VCC), 2),
        "vcc_lo" => (Place::Scalar(VCC), 1),
        "vcc_hi" => (Place::Scalar(VCC + 1), 1),
        "exec" => (Place::Scalar(EXEC), 2),
        "exec_lo" => (Place::Scalar(EXEC), 1),
        "exec_hi" => (Place::Scalar(EXEC + 1), 1),
        "m0" => (Place::Scalar(M0), 1),
        "null" => (Place::Scalar(ZERO), 1),
        "src_scc" => (Place::Scalar(SCC), 1),
        "src_shared_base" => (Place::Integer(SHARED_APERTURE as i64), 1),
        "src_private_base" => (Place::Integer(PRIVATE_APERTURE as i64), 1),
        "off" => (Place::Off, 0),
        _ => return None,
    })
}

/// `v3`, `s[4:7]` and the like.
fn numbered(text: &str) -> Option<(Place, usize)> {
    let (file, range) = text.split_at(text.find(|c: char| !c.is_ascii_lowercase())?);
    let range = range.trim_matches(['[', ']']);
    let (first, last) = range.split_once(':').unwrap_or((range, range));
    let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
    let place = match file {
        "v" => Place::Vector(first.into()),
        "a" => Place::Vector(ACCUMULATORS + usize::from(first)),
        "s" => Place::Scalar(first),
        "ttmp" => Place::Scalar(TRAP_TEMPORARIES + first),
        _ => return None,
    };
    Some((place, usize::from(last - first) + 1))
}

/// Where an instruction is, and what runs it.
#[derive(Clone, Copy)]
pub struct Site {
    pub chip: Chip,
    pub lanes: usize,
    /// The address of the next instruction.
    pub next: u64,
}

/// A decoder takes the modifiers that it knows, and [`Statement::finish`] refuses any that are left.
pub struct Statement<'a> {
    pub site: Site,
    /// The mnemonic, without what only names its encoding.
    pub name: String,
    pub operands: Vec<Operand>,
    /// Names and values: `offset:8`, `hwreg(...)`, or `glc` with no value.
    modifiers: Vec<(&'a str, &'a str)>,
}

impl<'a> Statement<'a> {
    pub fn parse(text: &'a str, site: Site) -> Self {
        let mut words = words(text);
        let mnemonic = words.next().unwrap_or_default().split('_');
        let is_encoding = |part: &&str| ["e32", "e64", "dpp", "sdwa", "dual", "nc"].contains(part);
        let name = mnemonic.filter(|part| !is_encoding(part)).collect::<Vec<_>>().join("_");
        let mut statement = Self { site, name, operands: Vec::new(), modifiers: Vec::new() };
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

    pub fn exactly<const N: usize>(&self) -> Outcome<[Operand; N]> {
        self.operands[..].try_into().or_else(|_| unsupported("this number of operands"))
    }

    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|&(known, _)| known == name)?;
        Some(self.modifiers.remove(index).1)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    pub fn number(&mut self, name: &str) -> Outcome<Option<i64>> {
        Ok(self.list(name)?.and_then(|list| list.first().copied()))
    }

    pub fn list(&mut self, name: &str) -> Outcome<Option<Vec<i64>>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match items(value).map(integer).collect() {
            None => unsupported(format!("the modifier {name}:{value}")),
            list => Ok(list),
        }
    }

    /// A list of bits, one for each operand, as a mask.
    pub fn bits(&mut self, name: &str) -> Outcome<Option<u8>> {
        let fold = |list: Vec<i64>| list.iter().rfold(0, |mask, &bit| mask << 1 | bit as u8);
        Ok(self.list(name)?.map(fold))
    }

    pub fn unknown<T>(&self) -> Outcome<T> {
        unsupported(format!("the opcode {}", self.name))
    }

    pub fn finish(self) -> Outcome {
        match self.modifiers.first() {
            Some((name, _)) => unsupported(format!("the modifier or operand {name}")),
            None => Ok(()),
        }
    }
}

/// The parts of `(a, b)` or `[a,b]`.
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
