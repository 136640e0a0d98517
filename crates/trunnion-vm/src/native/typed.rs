//! Wraps a typed Rust function as a [`NativeFunction`], deriving the calling convention from its
//! parameter and result types.

use std::sync::Arc;

use super::{Argument, Arguments, Call, NativeFunction, NativeResult, Returned};
use crate::Result;

/// A Rust function that [`FunctionTable::define`](crate::FunctionTable::define) accepts.
///
/// The `Types` parameter exists only to keep the implementations for different arities from
/// overlapping.
#[diagnostic::on_unimplemented(
    note = "the function must take `&{S}` followed by `Argument`s, and return a `NativeResult` \
            of a type that implements `Returned`",
    note = "a closure must state the type of each parameter"
)]
pub trait TypedFunction<S, Types> {
    /// Binds the function's first parameter to `state`.
    fn bind(self, state: Arc<S>) -> NativeFunction;
}

fn convention<A: Argument, R: Returned>() -> String {
    let letters = |describe: fn(&mut String)| {
        let mut letters = String::new();
        describe(&mut letters);
        if letters.is_empty() { "v".into() } else { letters }
    };
    format!("0{}_{}", letters(A::describe), letters(R::describe))
}

macro_rules! arity {
    ($($T:ident $value:ident)*) => {
        #[allow(unused_variables, reason = "the empty tuple reads nothing")]
        impl<$($T: Argument),*> Argument for ($($T,)*) {
            type Borrowed<'a> = ($($T::Borrowed<'a>,)*);

            const MIN_REGISTERS: usize = 0 $(+ $T::MIN_REGISTERS)*;

            #[allow(clippy::ptr_arg, reason = "the empty tuple appends nothing")]
            fn describe(convention: &mut String) {
                $($T::describe(convention);)*
            }

            #[inline(always)]
            fn read<'a>(arguments: &mut Arguments<'a>) -> Result<Self::Borrowed<'a>> {
                arguments.check_remaining(Self::MIN_REGISTERS)?;
                Ok(($($T::read(arguments)?,)*))
            }
        }

        #[allow(unused_variables, reason = "the empty tuple writes nothing")]
        impl<$($T: Returned),*> Returned for ($($T,)*) {
            fn describe(convention: &mut String) {
                $($T::describe(convention);)*
            }

            #[inline(always)]
            fn write(self, call: &mut Call<'_>) -> Result<()> {
                let ($($value,)*) = self;
                $($value.write(call)?;)*
                Ok(())
            }
        }

        // The first `Fn` bound lets the compiler infer the argument types. The second lets the
        // arguments borrow from the caller's registers.
        impl<S, F, R, $($T),*> TypedFunction<S, (R, $($T,)*)> for F
        where
            F: Fn(&S, $($T),*) -> NativeResult<R>,
            F: for<'a> Fn(&S, $($T::Borrowed<'a>),*) -> NativeResult<R>,
            F: Send + Sync + 'static,
            S: Send + Sync + 'static,
            R: Returned,
            $($T: Argument,)*
        {
            fn bind(self, state: Arc<S>) -> NativeFunction {
                // Calling `self` directly would be ambiguous between the two `Fn` bounds. Passing
                // it through this function selects the second.
                #[inline(always)]
                fn apply<S, R, $($T),*>(
                    function: impl Fn(&S, $($T),*) -> R,
                    state: &S,
                    ($($value,)*): ($($T,)*),
                ) -> R {
                    function(state, $($value),*)
                }
                NativeFunction::new(&convention::<($($T,)*), R>(), move |call| {
                    let result = apply(&self, &*state, call.arguments().read::<($($T,)*)>()?)?;
                    Ok(call.push(result)?)
                })
            }
        }
    };
}

macro_rules! every_arity {
    () => { arity!(); };
    ($T:ident $value:ident $($rest:ident)*) => {
        arity!($T $value $($rest)*);
        every_arity!($($rest)*);
    };
}

every_arity!(A a B b C c D d E e G g H h I i J j K k L l M m N n O o);
