//! Parses the kernels and variables that PTX declares. Kernel bodies are left to NVIDIA's driver.

use std::iter::Peekable;

use super::ptx::{Header, Tokens};
use crate::kernel::{Declaration, Library, Parameter, ParameterKind};
use crate::{Error, Result};

type Stream<'a> = Peekable<Tokens<'a>>;

pub(super) fn read(text: &[u8]) -> Result<Library<'_>> {
    // NVIDIA's driver stops at the first NUL, so this parser must too.
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    Header::read(text)?;
    let mut tokens = Tokens::new(text).peekable();
    let mut kernels = Vec::new();
    let mut globals = Vec::new();
    let mut depth = 0_usize;
    let mut is_extern = false;
    while let Some(token) = tokens.next() {
        match token {
            "{" | "(" => depth += 1,
            "}" | ")" => depth = depth.saturating_sub(1),
            ".entry" if depth == 0 => {
                let name = tokens.next().unwrap_or_default();
                let kernel = kernel(name, &mut tokens);
                kernels.extend(kernel.map_err(|e| e.within(format_args!("kernel {name:?}")))?);
            }
            ".global" | ".const" if depth == 0 && !is_extern => {
                let is_name =
                    |token: &str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
                let before_value = |token: &&str| !["=", ";", "["].contains(token);
                let head = std::iter::from_fn(|| tokens.next_if(before_value));
                globals.extend(head.filter(|token| is_name(token)).map(String::from));
            }
            _ => {}
        }
        is_extern = token == ".extern";
    }
    if depth > 0 {
        return Err(Error::new("the PTX is cut short: a bracket is never closed"));
    }
    Ok(Library { code: text.into(), kernels, globals })
}

/// Parses a kernel up to its body. Returns `None` for a forward declaration, which has no body.
fn kernel(name: &str, tokens: &mut Stream<'_>) -> Result<Option<Declaration>> {
    let mut parameters = Vec::<Parameter>::new();
    let mut workgroup_size = None;
    if tokens.next_if_eq(&"(").is_some() {
        while tokens.next_if_eq(&")").is_none() {
            let end = parameters.last().map_or(0, |last| last.offset + last.len);
            let index = parameters.len();
            let next = parameter(tokens, end);
            parameters.push(next.map_err(|e| e.within(format_args!("parameter {index}")))?);
            tokens.next_if_eq(&",");
        }
    }
    while tokens.peek() != Some(&"{") {
        match next(tokens)? {
            ";" => return Ok(None),
            ".pragma" => while next(tokens)? != ";" {},
            ".reqntid" => {
                for threads in workgroup_size.insert([1; 3]) {
                    *threads = number(tokens)?;
                    if tokens.next_if_eq(&",").is_none() {
                        break;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(Some(Declaration {
        name: name.into(),
        parameters,
        workgroup_size,
        max_threads: None,
        shared_memory: None,
    }))
}

/// Parses a parameter such as `.param .align 8 .b8 name[16]` or `.param .u64 .ptr .global .align 4
/// name`. `after` is the offset at which the previous parameter ends.
fn parameter(tokens: &mut Stream<'_>, after: usize) -> Result<Parameter> {
    let mut element = None;
    let mut count = 1_u32;
    let mut alignment = None;
    let mut is_pointer = false;
    let mut is_global = true;
    let too_large = || Error::new("the array is too large");
    while let Some(token) = tokens.next_if(|token| token.starts_with('.')) {
        match token {
            ".param" | ".global" => {}
            ".ptr" => is_pointer = true,
            ".const" | ".local" | ".shared" => is_global = false,
            ".align" => alignment = Some(number(tokens)? as usize),
            ".v2" => count = 2,
            ".v4" => count = 4,
            _ => element = Some(element_type(token)?),
        }
    }
    let (mut kind, element_len) = element.ok_or_else(|| Error::new("the type is missing"))?;
    let natural = (element_len * count) as usize;
    next(tokens)?;
    while tokens.next_if_eq(&"[").is_some() {
        count = count.checked_mul(number(tokens)?).ok_or_else(too_large)?;
        next(tokens)?;
    }
    let len = count.checked_mul(element_len).ok_or_else(too_large)? as usize;
    let alignment = alignment.unwrap_or(if is_pointer { 1 } else { natural });
    if !alignment.is_power_of_two() {
        return Err(Error::new(format!("alignment {alignment} is not a power of two")));
    }
    if is_pointer && is_global && len == Parameter::ADDRESS_LEN {
        kind = ParameterKind::Buffer { alignment, is_written: false };
    } else if count > 1 {
        kind = ParameterKind::Unknown;
    }
    let offset = after.next_multiple_of(if is_pointer { natural } else { alignment });
    Ok(Parameter { kind, offset, len })
}

fn element_type(name: &str) -> Result<(ParameterKind, u32)> {
    use ParameterKind::{Float, Integer, Unknown};
    Ok(match name {
        ".b8" => (Unknown, 1),
        ".b16" | ".f16" | ".bf16" => (Unknown, 2),
        ".b32" | ".f16x2" | ".bf16x2" => (Unknown, 4),
        // Compilers also declare pointers with these types.
        ".b64" | ".u64" | ".s64" => (Unknown, 8),
        ".b128" => (Unknown, 16),
        ".u8" | ".s8" => (Integer, 1),
        ".u16" | ".s16" => (Integer, 2),
        ".u32" | ".s32" => (Integer, 4),
        ".f32" => (Float, 4),
        ".f64" => (Float, 8),
        _ => return Err(Error::new(format!("arguments of type {name} are not supported"))),
    })
}

fn next<'a>(tokens: &mut Stream<'a>) -> Result<&'a str> {
    tokens.next().ok_or_else(|| Error::new("the PTX is cut short"))
}

fn number(tokens: &mut Stream<'_>) -> Result<u32> {
    let token = next(tokens)?;
    let (digits, radix) = match token.trim_end_matches('U').split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (token.trim_end_matches('U'), if token.starts_with('0') { 8 } else { 10 }),
    };
    u32::from_str_radix(digits, radix)
        .map_err(|_| Error::new(format!("expected a number, and found {token:?}")))
}
