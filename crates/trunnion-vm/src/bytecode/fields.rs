//! The types of the fields of ops: how each is decoded, verified and fetched.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::translate::Decoder;
use super::{CallSite, RegisterList, as_import};
use crate::error::{Result, ensure, error};
use crate::registers::Registers;
use crate::{Buffer, List, Ref, ValueType};

/// An input of an op. A field of type `bool`, `Ref`, `Buffer`, `List` or a number is encoded as a
/// register that holds such a value.
pub(super) trait Field {
    /// The form in which a verified op stores the field.
    type Decoded: Copy;
    /// The value that the op's expression receives at run time.
    type Fetched<'a>;

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self::Decoded>;
    fn fetch<'a>(decoded: Self::Decoded, from: &'a Registers<'_>) -> Result<Self::Fetched<'a>>;
}

/// The result of an op.
pub(super) trait Output {
    /// The type of the result register, or `None` if the op has no result.
    const TYPE: Option<ValueType>;

    fn store(self, register: u16, registers: &mut Registers<'_>);
}

macro_rules! register_field {
    ($type:ty, $bank:ident, $fetched:ty, |$from:ident, $register:ident| $fetch:expr) => {
        impl Field for $type {
            type Decoded = u16;
            type Fetched<'a> = $fetched;

            fn decode(decoder: &mut Decoder<'_>) -> Result<u16> {
                decoder.register(ValueType::$bank)
            }

            #[inline]
            fn fetch<'a>($register: u16, $from: &'a Registers<'_>) -> Result<Self::Fetched<'a>> {
                Ok($fetch)
            }
        }
    };
}

macro_rules! output {
    ($type:ty, $bank:ident, |$value:ident| $set:ident($stored:expr)) => {
        impl Output for $type {
            const TYPE: Option<ValueType> = Some(ValueType::$bank);

            #[inline]
            fn store(self, register: u16, registers: &mut Registers<'_>) {
                let $value = self;
                registers.$set(register, $stored);
            }
        }
    };
}

/// Implements [`Field`] and [`Output`] for numbers. A narrow integer is read from the low bits of
/// its register, and is sign- or zero-extended according to its type when stored.
macro_rules! numbers {
    ($($type:ty: $bank:ident $wide:ty),*) => {$(
        register_field!($type, $bank, Self, |from, register| from.get::<$wide>(register) as Self);
        output!($type, $bank, |number| set(number as $wide));
    )*};
}

numbers!(i8: I32 i32, i16: I32 i32, i32: I32 i32, i64: I64 i64, f32: F32 f32);
numbers!(u8: I32 u32, u16: I32 u32, u32: I32 u32, u64: I64 u64, f64: F64 f64);

register_field!(bool, I32, Self, |from, register| from.get::<u32>(register) != 0);
register_field!(Ref, Ref, Option<&'a Self>, |from, register| from.get_ref(register));
register_field!(Buffer, Ref, &'a Self, |from, register| Ref::require(from.get_ref(register))?);
register_field!(List, Ref, &'a Self, |from, register| Ref::require(from.get_ref(register))?);

output!(bool, I32, |flag| set(u32::from(flag)));
output!(Option<Ref>, Ref, |reference| set_ref(reference));
output!(Buffer, Ref, |buffer| set_ref(Some(Ref::new(buffer))));
output!(List, Ref, |list| set_ref(Some(Ref::new(list))));

impl Output for () {
    const TYPE: Option<ValueType> = None;

    #[inline]
    fn store(self, _: u16, _: &mut Registers<'_>) {}
}

/// Defines immediate fields, whose values are fixed by decoding and passed to the op's expression
/// unchanged.
macro_rules! immediates {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$T:ident: $bound:ident>)? -> $decoded:ty = |$decoder:ident| $decode:expr;
    )*) => {$(
        $(#[$doc])*
        pub(super) struct $name$(<$T>(PhantomData<$T>))?;

        impl$(<$T: $bound>)? Field for $name$(<$T>)? {
            type Decoded = $decoded;
            type Fetched<'a> = $decoded;

            fn decode($decoder: &mut Decoder<'_>) -> Result<$decoded> {
                $decode
            }

            #[inline]
            fn fetch(decoded: $decoded, _: &Registers<'_>) -> Result<$decoded> {
                Ok(decoded)
            }
        }
    )*};
}

/// The edges of a branch table. `default` is the index of the default edge, and the next `cases`
/// edges belong to the cases.
#[derive(Clone, Copy)]
pub(super) struct JumpTable {
    pub(super) default: u32,
    pub(super) cases: u32,
}

immediates! {
    /// A number encoded in the instruction.
    Literal<T: Pod> -> T = |d| d.read();

    /// A reference register that the op may move out of, with [`Registers::take_ref`].
    Movable -> u16 = |d| d.register(ValueType::Ref);

    /// The byte offset of a numeric global.
    Global<T: Pod> -> u32 = |d| {
        let offset: u32 = d.read()?;
        let len = d.module.file.global_bytes;
        let fits = offset as usize + size_of::<T>() <= len;
        ensure!(fits, "an op uses a global at byte {offset}, but the globals have {len} bytes");
        Ok(offset)
    };

    /// The ordinal of a global that holds a reference.
    GlobalRef -> u32 = |d| d.ordinal("global", d.module.file.global_refs);

    /// The ordinal of a segment of constant data.
    Segment -> u32 = |d| d.ordinal("constant", d.module.rodata.len());

    /// The ordinal of a type.
    Type -> u32 = |d| d.ordinal("type", d.module.types.len());

    /// The ordinal of an import.
    Import -> u32 = |d| {
        let callee = d.read()?;
        let import = as_import(callee).filter(|&import| import < d.module.import_signatures.len());
        Ok(import.ok_or_else(|| error!("function {callee:#x} is not an import"))? as u32)
    };

    /// Any number of registers of one type.
    RegistersOf<T: Output> -> RegisterList = |d| {
        let registers = d.read_list()?;
        let types: Vec<_> = registers.iter().filter_map(|_| T::TYPE).collect();
        d.check_all(&registers, &types)?;
        d.store_list(&registers)
    };

    /// The registers that the function returns.
    Results -> RegisterList = |d| {
        let registers = d.read_list()?;
        d.check_all(&registers, &d.function.results)?;
        d.store_list(&registers)
    };

    /// A string, stored as its index in the function's `messages`.
    Message -> u32 = |d| {
        let message = String::from_utf8_lossy(d.read_string()?);
        d.function.messages.push(message.into_owned());
        Ok(d.function.messages.len() as u32 - 1)
    };

    /// A label and values for a debugger. The VM has no debugger, so the only effect is to release
    /// the references that are marked as moved.
    DebugEvent -> () = |d| {
        d.read_string()?;
        let registers = d.read_list()?;
        registers.iter().try_for_each(|&register| d.check_any(register).map(drop))?;
        d.release_after(&registers, &[])
    };

    /// A branch target, stored as the index of its edge.
    Target -> u32 = |d| d.branch();

    /// A branch table: a default target followed by a target for each case.
    Targets -> JumpTable = |d| {
        let default = d.branch()?;
        let cases = d.read::<u16>()?.into();
        (0..cases).try_for_each(|_| d.branch().map(drop))?;
        Ok(JumpTable { default, cases })
    };

    /// A callee, operands and results.
    PlainSite -> CallSite = |d| d.call(false, false);

    /// A call that also encodes a repeat count for each parameter.
    VariadicSite -> CallSite = |d| d.call(true, false);

    /// A call that ends its block, and names the block that receives its results.
    YieldableSite -> CallSite = |d| d.call(false, true);

    /// A call that is both variadic and yieldable.
    VariadicYieldableSite -> CallSite = |d| d.call(true, true);
}
