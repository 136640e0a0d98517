//! The kinds of field that ops are made of.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::translate::Decoder;
use super::{CallSite, RegisterList, as_import};
use crate::error::{Result, ensure, error};
use crate::registers::Registers;
use crate::{Buffer, List, Ref, ValueType};

/// An input of an op. A number, `bool`, `Ref`, `Buffer` or `List` is a register that holds one.
pub(super) trait Field {
    /// What a verified op keeps.
    type Decoded: Copy;
    /// What the op's expression sees.
    type Fetched<'a>;

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self::Decoded>;
    fn fetch<'a>(decoded: Self::Decoded, from: &'a Registers<'_>) -> Result<Self::Fetched<'a>>;
}

/// The result of an op.
pub(super) trait Output {
    /// The type of its register, if it has one.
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

/// A narrow integer is the low part of its register, and is extended by its own signedness.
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

/// Defines fields that are known once decoded, and that the op's expression sees as they are.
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

/// The index of an edge, and how many of those that follow it are the cases of its table.
#[derive(Clone, Copy)]
pub(super) struct JumpTable {
    pub(super) default: u32,
    pub(super) cases: u32,
}

immediates! {
    /// A number in the code itself.
    Literal<T: Pod> -> T = |d| d.read();

    /// A reference register that the op may empty, with [`Registers::take_ref`].
    Movable -> u16 = |d| d.register(ValueType::Ref);

    /// The offset of a numeric global.
    Global<T: Pod> -> u32 = |d| {
        let offset: u32 = d.read()?;
        let len = d.module.file.global_bytes;
        let fits = offset as usize + size_of::<T>() <= len;
        ensure!(fits, "it names a global at byte {offset}, and the globals have {len} bytes");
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
    Several<T: Output> -> RegisterList = |d| {
        let registers = d.read_list()?;
        let types: Vec<_> = registers.iter().filter_map(|_| T::TYPE).collect();
        d.check_all(&registers, &types)?;
        d.keep(&registers)
    };

    /// The registers that the function returns.
    Results -> RegisterList = |d| {
        let registers = d.read_list()?;
        d.check_all(&registers, &d.function.results)?;
        d.keep(&registers)
    };

    /// The index of a string among the function's messages.
    Message -> u32 = |d| {
        let message = String::from_utf8_lossy(d.read_string()?);
        d.function.messages.push(message.into_owned());
        Ok(d.function.messages.len() as u32 - 1)
    };

    /// A label and values for a debugger. Without one, all that they do is end lifetimes.
    DebugEvent -> () = |d| {
        d.read_string()?;
        let registers = d.read_list()?;
        registers.iter().try_for_each(|&register| d.check_any(register).map(drop))?;
        d.release_after(&registers, &[])
    };

    /// The index of an edge.
    Target -> u32 = |d| d.branch();

    /// A default edge, and then one for each case.
    Targets -> JumpTable = |d| {
        let default = d.branch()?;
        let cases = d.read::<u16>()?.into();
        (0..cases).try_for_each(|_| d.branch().map(drop))?;
        Ok(JumpTable { default, cases })
    };

    /// A callee, operands and results.
    PlainSite -> CallSite = |d| d.call(false, false);

    /// A call with a number of repeats for each parameter.
    VariadicSite -> CallSite = |d| d.call(true, false);

    /// A call that ends its block, and names the block that gets its results.
    YieldableSite -> CallSite = |d| d.call(false, true);

    /// A call that is both variadic and yieldable.
    VariadicYieldableSite -> CallSite = |d| d.call(true, true);
}
