//! Moves values between a caller's registers and a native function.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::{Error, Result, error};
use crate::registers::{self, Registers, WORD, ref_index};
use crate::{Object, Ref};

#[cold]
fn broke_convention() -> Error {
    error!("the native function does not follow its own calling convention")
}

#[inline(always)]
fn next(registers: &mut &[u16]) -> Result<u16> {
    registers.split_off_first().copied().ok_or_else(broke_convention)
}

/// A call of a native function, in progress: read the arguments, and then push each result.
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

    /// A cursor at the first argument. A result may overwrite an argument, so read them first.
    #[inline(always)]
    pub fn arguments(&self) -> Arguments<'_> {
        Arguments { words: self.registers.words, refs: self.registers.refs, left: self.operands }
    }

    /// Gives the next result, or several as a tuple.
    #[inline(always)]
    pub fn push(&mut self, result: impl Returned) -> Result<()> {
        result.write(self)
    }

    #[inline(always)]
    fn push_number<T: Pod>(&mut self, number: T) -> Result<()> {
        let at = WORD * usize::from(next(&mut self.results)?);
        registers::write(self.registers.words, at, number).ok_or_else(broke_convention)
    }

    #[inline(always)]
    fn push_ref(&mut self, reference: Option<Ref>) -> Result<()> {
        let index = ref_index(next(&mut self.results)?);
        Ref::store(self.registers.refs.get_mut(index).ok_or_else(broke_convention)?, reference);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn finish(&self) -> Result<()> {
        if self.results.is_empty() { Ok(()) } else { Err(broke_convention()) }
    }
}

/// A cursor over the arguments of a [`Call`], which stay in the caller's registers.
#[derive(Clone)]
pub struct Arguments<'a> {
    words: &'a [u8],
    refs: &'a [Option<Ref>],
    left: &'a [u16],
}

impl<'a> Arguments<'a> {
    /// Reads the next argument, or several as a tuple.
    #[inline(always)]
    pub fn read<T: Argument>(&mut self) -> Result<T::Borrowed<'a>> {
        T::read(self)
    }

    #[inline(always)]
    pub(super) fn expect(&self, registers: usize) -> Result<()> {
        if self.left.len() >= registers { Ok(()) } else { Err(broke_convention()) }
    }

    #[inline(always)]
    fn number<T: Pod>(&mut self) -> Result<T> {
        let at = WORD * usize::from(next(&mut self.left)?);
        registers::read(self.words, at).ok_or_else(broke_convention)
    }

    #[inline(always)]
    fn reference(&mut self) -> Result<Option<&'a Ref>> {
        let index = ref_index(next(&mut self.left)?);
        self.refs.get(index).map(Option::as_ref).ok_or_else(broke_convention)
    }
}

/// A type that a native function can take.
///
/// These are the numbers; `&T` and `Arc<T>` for an [`Object`], in an `Option` if null is allowed;
/// `Option<&Ref>` for any reference; [`Variadic`]; and tuples. Implement it for a struct to name a
/// group of arguments that several functions take.
pub trait Argument {
    /// This type, borrowing from the caller's registers for `'a`.
    type Borrowed<'a>;

    /// Appends the type's letters to a calling convention.
    fn describe(convention: &mut String);

    /// How many registers it is sure to take. One check of that stands for a check of each.
    const LEAST_REGISTERS: usize = 1;

    /// Reads the values that [`Self::describe`] names.
    fn read<'a>(arguments: &mut Arguments<'a>) -> Result<Self::Borrowed<'a>>;
}

/// A type that a native function can give.
///
/// These are the numbers and `bool`; [`Ref`] and `Arc<T>`, in an `Option` for null; and tuples.
pub trait Returned {
    /// Appends the type's letters to a calling convention.
    fn describe(convention: &mut String);

    /// Pushes the values that [`Self::describe`] names.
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

/// Any number of arguments of type `T`, which may be a tuple. Each is read as it is reached.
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
        let len = next(&mut arguments.left)?.into();
        let registers = usize::from(next(&mut arguments.left)?);
        let left = arguments.left.split_off(..registers).ok_or_else(broke_convention)?;
        Ok(Variadic { items: Arguments { left, ..*arguments }, len, item: PhantomData })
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
