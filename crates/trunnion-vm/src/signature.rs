//! Function signatures, and the calling convention strings in which modules store them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// The type of a register, an argument or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// A 32-bit integer, or a narrower one.
    I32,
    /// A 64-bit integer.
    I64,
    /// A 32-bit float.
    F32,
    /// A 64-bit float.
    F64,
    /// A reference to an object, or null.
    Ref,
}

impl ValueType {
    fn from_letter(letter: char) -> Option<Self> {
        Some(match letter {
            'i' => Self::I32,
            'I' => Self::I64,
            'f' => Self::F32,
            'F' => Self::F64,
            'r' => Self::Ref,
            _ => return None,
        })
    }

    /// The number of 32-bit numeric registers that a value of this type occupies.
    pub(crate) fn words(self) -> usize {
        match self {
            Self::Ref => 0,
            Self::I32 | Self::F32 => 1,
            Self::I64 | Self::F64 => 2,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Ref => "ref",
        })
    }
}

/// One parameter of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// A single value.
    One(ValueType),
    /// Any number of repeats of a group of values. Only native functions can be variadic.
    Variadic(Vec<ValueType>),
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(value) => value.fmt(f),
            Self::Variadic(group) if group.len() == 1 => {
                write!(f, "[{}...]", comma_separated(group))
            }
            Self::Variadic(group) => write!(f, "[({})...]", comma_separated(group)),
        }
    }
}

/// The types of a function's arguments and results.
///
/// A signature is parsed from a calling convention string such as `0irCID_r`, which is displayed as
/// `(i32, ref, [i64...]) -> (ref)`. In the string, `0` is the version and `_` separates the
/// arguments from the results. `i`, `I`, `f`, `F` and `r` are i32, i64, f32, f64 and a reference,
/// `v` is void, and `C` and `D` enclose a variadic group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    parameters: Vec<Parameter>,
    results: Vec<ValueType>,
}

impl Signature {
    /// The function's parameters.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The types of the function's results.
    pub fn results(&self) -> &[ValueType] {
        &self.results
    }

    fn parse(convention: &str) -> Option<Self> {
        let letters = if convention.is_empty() { "" } else { convention.strip_prefix('0')? };
        let (mut inputs, outputs) = letters.split_once('_').unwrap_or((letters, ""));
        let mut parameters = Vec::new();
        while let Some((before, rest)) = inputs.split_once('C') {
            let (group, after) = rest.split_once('D')?;
            parameters.extend(types(before)?.into_iter().map(Parameter::One));
            parameters.push(Parameter::Variadic(types(group).filter(|group| !group.is_empty())?));
            inputs = after;
        }
        parameters.extend(types(inputs)?.into_iter().map(Parameter::One));
        Some(Self { parameters, results: types(outputs)? })
    }
}

fn types(letters: &str) -> Option<Vec<ValueType>> {
    letters.chars().filter(|&letter| letter != 'v').map(ValueType::from_letter).collect()
}

/// Formats `items` as a comma-separated list.
pub(crate) fn comma_separated(items: impl IntoIterator<Item: fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl FromStr for Signature {
    type Err = Error;

    fn from_str(convention: &str) -> Result<Self> {
        Self::parse(convention)
            .ok_or_else(|| error!("{convention:?} is not a calling convention such as `0irCID_r`"))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}) -> ({})", comma_separated(&self.parameters), comma_separated(&self.results))
    }
}
