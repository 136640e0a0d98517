//! The arguments of a user kernel, and their validation against the kernel's parameters.

use std::any::TypeId;
use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::backend::{Parameter, ParameterKind};
use crate::{Binding, Buffer, Result, Span, ensure};

pub(super) type Value = SmallVec<[u8; 16]>;

/// One argument of a [`launch`](crate::Recorder::launch), which [`args!`](crate::args) converts
/// from a [`Buffer`], [`Span`] or [`Binding`], or from a number or a struct that is [`Pod`].
#[derive(Clone, Debug)]
pub struct Argument<'a>(pub(super) ArgValue<'a>);

#[derive(Clone, Debug)]
pub(super) enum ArgValue<'a> {
    Buffer(Binding<'a>),
    Null,
    Value(Value, ParameterKind),
}

/// The arguments of a [`launch`](crate::Recorder::launch), in the kernel's order:
/// `args![2.0f32, x.at_least(4 * n), &y, n as u32]`.
#[macro_export]
macro_rules! args {
    ($($argument:expr),* $(,)?) => {
        &[$($crate::Argument::from($argument)),*]
    };
}

impl Argument<'_> {
    /// A null pointer, in place of a buffer that the kernel does not use.
    pub const NULL: Self = Self(ArgValue::Null);

    /// Creates a value argument whose type is known only at run time.
    pub fn from_bytes(value: &[u8]) -> Self {
        Self(ArgValue::Value(Value::from_slice(value), ParameterKind::Value))
    }

    fn as_parameter(&self) -> Parameter {
        let (kind, len) = match &self.0 {
            ArgValue::Value(value, kind) => (*kind, value.len()),
            _ => (ParameterKind::BUFFER, Parameter::ADDRESS_LEN),
        };
        Parameter { kind, offset: 0, len }
    }
}

impl<T: Pod> From<T> for Argument<'_> {
    fn from(value: T) -> Self {
        Self(ArgValue::Value(Value::from_slice(bytemuck::bytes_of(&value)), kind_of::<T>()))
    }
}

impl<'a> From<Binding<'a>> for Argument<'a> {
    fn from(binding: Binding<'a>) -> Self {
        Self(ArgValue::Buffer(binding))
    }
}

impl<'a> From<Span<'a>> for Argument<'a> {
    fn from(span: Span<'a>) -> Self {
        Binding::from(span).into()
    }
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Binding::from(buffer).into()
    }
}

pub(crate) fn kind_of<T: Pod>() -> ParameterKind {
    macro_rules! is_among {
        ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
    }
    if is_among!(f32, f64) {
        ParameterKind::Float
    } else if is_among!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize) {
        ParameterKind::Integer
    } else {
        ParameterKind::Value
    }
}

/// Rejects arguments whose number, kind or size is known not to match the parameters.
pub(super) fn check_types(parameters: &[Parameter], arguments: &[Argument<'_>]) -> Result<()> {
    use ParameterKind::{Buffer, Float, Integer, Unknown};
    let missing = parameters.get(arguments.len()..).unwrap_or_default();
    let may_be_scratch = (1..=2).contains(&missing.len())
        && (missing.iter()).all(|p| matches!((p.kind, p.len), (Buffer { .. } | Unknown, 8)));
    let hint = "; a kernel from Triton ends with scratch buffers, which can be Argument::NULL if \
                its metadata gives them no size";
    ensure!(
        arguments.len() == parameters.len(),
        InvalidArgument,
        "the kernel takes {} arguments ({}), and was given {}{}",
        parameters.len(),
        ParameterList(parameters),
        arguments.len(),
        if may_be_scratch { hint } else { "" }
    );
    for (index, (wanted, argument)) in parameters.iter().zip(arguments).enumerate() {
        let given = argument.as_parameter();
        let kinds_agree = match (wanted.kind, given.kind) {
            (Unknown, _) | (Buffer { .. }, Buffer { .. }) => true,
            (Buffer { .. }, _) | (_, Buffer { .. }) | (Integer, Float) | (Float, Integer) => false,
            _ => true,
        };
        ensure!(
            kinds_agree && wanted.len == given.len,
            InvalidArgument,
            "argument {index} has the type \"{given}\", but the kernel takes \"{wanted}\"; \
             its parameters are ({})",
            ParameterList(parameters)
        );
    }
    Ok(())
}

struct ParameterList<'a>(&'a [Parameter]);

impl fmt::Display for ParameterList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, parameter) in self.0.iter().enumerate() {
            write!(f, "{}{parameter}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}
