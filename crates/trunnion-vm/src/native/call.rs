//! Moves values between a caller's registers and a native function.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::{Error, Result, error};
use crate::registers::{self, Registers, WORD, ref_index};
use crate::{Object, Ref};

#[cold]
fn convention_violation() -> Error {
    error!("the native function does not follow its own calling convention")
}

#[inline(always)]
fn next(registers: &mut &[u16]) -> Result<u16> {
    registers.split_off_first().copied().ok_or_else(convention_violation)
}

/// A call of a native function in progress. The function reads its arguments, and then pushes each
/// result.
pub struct Call<'a> {
    registers: Registers<'a>,
    operands: &'a [u16],
    results: &'a [u16],
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(registers: Registers<'a>, operands: &'a [u16], results: &'a [u16]) -> Self {
        Self { registers, operands, results }
    }

    /// Returns a cursor at the first argument. A result may reuse an argument's register, so read
    /// all arguments before pushing a result.
    #[inline(always)]
    pub fn arguments(&self) -> Arguments<'_> {
        Arguments {
            words: self.registers.words,
            refs: self.registers.refs,
            remaining: self.operands,
        }
    }

    /// Writes the next result, or several results if `result` is a tuple.
    #[inline(always)]
    pub fn push(&mut self, result: impl Returned) -> Result<()> {
        result.write(self)
    }

    #[inline(always)]
    fn push_number<T: Pod>(&mut self, number: T) -> Result<()> {
        let at = WORD * usize::from(next(&mut self.results)?);
        registers::write(self.registers.words, at, number).ok_or_else(convention_violation)
    }

    #[inline(always)]
    fn push_ref(&mut self, reference: Option<Ref>) -> Result<()> {
        let index = ref_index(next(&mut self.results)?);
        Ref::store(self.registers.refs.get_mut(index).ok_or_else(convention_violation)?, reference);
        Ok(())
    }

    /// Fails unless the function has pushed all of its results.
    #[inline(always)]
    pub(crate) fn finish(&self) -> Result<()> {
        if self.results.is_empty() { Ok(()) } else { Err(convention_violation()) }
    }
}

/// A cursor over the arguments of a [`Call`]. It reads them in place, from the caller's registers.
#[derive(Clone)]
pub struct Arguments<'a> {
    words: &'a [u8],
    refs: &'a [Option<Ref>],
    remaining: &'a [u16],
}

impl<'a> Arguments<'a> {
    /// Reads the next argument, or several arguments if `T` is a tuple.
    #[inline(always)]
    pub fn read<T: Argument>(&mut self) -> Result<T::Borrowed<'a>> {
        T::read(self)
    }

    #[inline(always)]
    pub(super) fn check_remaining(&self, registers: usize) -> Result<()> {
        if self.remaining.len() >= registers { Ok(()) } else { Err(convention_violation()) }
    }

    #[inline(always)]
    fn number<T: Pod>(&mut self) -> Result<T> {
        let at = WORD * usize::from(next(&mut self.remaining)?);
        registers::read(self.words, at).ok_or_else(convention_violation)
    }

    #[inline(always)]
    fn reference(&mut self) -> Result<Option<&'a Ref>> {
        let index = ref_index(next(&mut self.remaining)?);
        self.refs.get(index).map(Option::as_ref).ok_or_else(convention_violation)
    }
}

/// A type that a native function can take as an argument.
///
/// The trait is implemented for numbers; `&T` and `Arc<T>` for an [`Object`], in an `Option` if
/// null is allowed; `Option<&Ref>` for any reference; [`Variadic`]; and tuples. Implement it for a
/// struct to name a group of arguments that several functions take.
pub trait Argument {
    /// This type, borrowing from the caller's registers for `'a`.
    type Borrowed<'a>;

    /// Appends the type's letters to a calling convention.
    fn describe(convention: &mut String);

    /// The minimum number of registers that the type occupies. A tuple checks the total up front,
    /// so that the optimizer can remove the bounds check of each element.
    const MIN_REGISTERS: usize = 1;

    /// Reads the values that [`Self::describe`] lists.
    fn read<'a>(arguments: &mut Arguments<'a>) -> Result<Self::Borrowed<'a>>;
}

/// A type that a native function can return.
///
/// The trait is implemented for numbers and `bool`; [`Ref`] and `Arc<T>`, in an `Option` if the
/// result may be null; and tuples.
pub trait Returned {
    /// Appends the type's letters to a calling convention.
    fn describe(convention: &mut String);

    /// Pushes the values that [`Self::describe`] lists.
    fn write(self, call: &mut Call<'_>) -> Result<()>;
}

macro_rules! argument {
    ($(<$object:ident>)? $letter:literal, $type:ty, $borrowed:ty, |$from:ident| $read:expr) => {
        impl$(<$object: Object>)? Argument for $type {
            type Borrowed<'a> = $borrowed;

            fn describe(convention: &mut String) {
                convention.push($letter);
            }

            #[inline(always)]
            fn read<'a>($from: &mut Arguments<'a>) -> Result<Self::Borrowed<'a>> {
                $read
            }
        }
    };
}

macro_rules! returned {
    ($(<$object:ident>)? $letter:literal, $type:ty, |$value:ident, $call:ident| $write:expr) => {
        impl$(<$object: Object>)? Returned for $type {
            fn describe(convention: &mut String) {
                convention.push($letter);
            }

            #[inline(always)]
            fn write(self, $call: &mut Call<'_>) -> Result<()> {
                let $value = self;
                $write
            }
        }
    };
}

macro_rules! numbers {
    ($($letter:literal $type:ty),*) => {$(
        argument!($letter, $type, Self, |from| from.number());
        returned!($letter, $type, |number, call| call.push_number(number));
    )*};
}

numbers!('i' i32, 'i' u32, 'I' i64, 'I' u64, 'f' f32, 'F' f64);

argument!('r', Option<&Ref>, Option<&'a Ref>, |from| from.reference());
argument!(<T> 'r', &T, &'a T, |from| Ref::require(from.reference()?));
argument!(<T> 'r', Option<&T>, Option<&'a T>, |from| {
    from.reference()?.map(|present| Ref::require(Some(present))).transpose()
});
argument!(<T> 'r', Arc<T>, Self, |from| match from.reference()? {
    Some(present) => present.clone().downcast(),
    None => Err(crate::value::wrong_type(T::TYPE_NAME, "null")),
});
argument!(<T> 'r', Option<Arc<T>>, Self, |from| {
    from.reference()?.cloned().map(Ref::downcast).transpose()
});

returned!('i', bool, |flag, call| call.push_number(i32::from(flag)));
returned!('r', Ref, |object, call| call.push_ref(Some(object)));
returned!('r', Option<Ref>, |object, call| call.push_ref(object));
returned!(<T> 'r', Arc<T>, |object, call| call.push_ref(Some(object.into())));
returned!(<T> 'r', Option<Arc<T>>, |object, call| call.push_ref(object.map(Ref::from)));

/// An iterator over a variable number of arguments of type `T`, which may be a tuple. Each item is
/// read and type-checked lazily.
pub struct Variadic<'a, T> {
    items: Arguments<'a>,
    len: usize,
    item: PhantomData<fn() -> T>,
}

impl<T: Argument> Argument for Variadic<'_, T> {
    type Borrowed<'a> = Variadic<'a, T>;

    fn describe(convention: &mut String) {
        convention.push('C');
        T::describe(convention);
        convention.push('D');
    }

    #[inline(always)]
    fn read<'a>(arguments: &mut Arguments<'a>) -> Result<Variadic<'a, T>> {
        let len = next(&mut arguments.remaining)?.into();
        let registers = usize::from(next(&mut arguments.remaining)?);
        let remaining =
            arguments.remaining.split_off(..registers).ok_or_else(convention_violation)?;
        Ok(Variadic { items: Arguments { remaining, ..*arguments }, len, item: PhantomData })
    }
}

impl<T> Clone for Variadic<'_, T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), ..*self }
    }
}

impl<'a, T: Argument> Iterator for Variadic<'a, T> {
    type Item = Result<T::Borrowed<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        Some(T::read(&mut self.items))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<T: Argument> ExactSizeIterator for Variadic<'_, T> {}
