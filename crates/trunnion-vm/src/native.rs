//! Functions written in Rust that bytecode imports.

mod call;
mod typed;

use std::sync::Arc;

pub use call::{Argument, Arguments, Call, Returned, Variadic};
pub use typed::TypedFunction;

/// The error type of native functions. The VM's caller can recover the original error with
/// [`Error::downcast_ref`](crate::Error::downcast_ref).
pub type NativeError = Box<dyn std::error::Error + Send + Sync>;

/// What a native function returns.
pub type NativeResult<T = ()> = Result<T, NativeError>;

/// A module whose functions are written in Rust. [`FunctionTable`] is the usual implementation.
pub trait NativeModule {
    /// The module's name, such as `hal`, which is the prefix under which its functions are
    /// imported.
    fn name(&self) -> &str;

    /// The module's version, which must be at least the minimum that each importer requires.
    fn version(&self) -> u32;

    /// Returns every overload of the function `name`. The linker chooses the overload whose
    /// signature matches the import.
    fn lookup(&self, name: &str) -> Vec<NativeFunction>;
}

type Body = dyn Fn(&mut Call<'_>) -> NativeResult + Send + Sync;

/// A Rust function that bytecode can call.
#[derive(Clone)]
pub struct NativeFunction {
    convention: Arc<str>,
    body: Arc<Body>,
}

impl NativeFunction {
    /// Creates a function from a calling convention, such as `0irCID_r`, and an untyped `body`. The
    /// body must read the arguments and push the results that the convention lists.
    pub fn new(
        convention: &str,
        body: impl Fn(&mut Call<'_>) -> NativeResult + Send + Sync + 'static,
    ) -> Self {
        Self { convention: convention.into(), body: Arc::new(body) }
    }

    /// The calling convention string, which parses as a [`Signature`](crate::Signature).
    pub fn convention(&self) -> &str {
        &self.convention
    }

    #[inline]
    pub(crate) fn call(&self, call: &mut Call<'_>) -> NativeResult {
        (self.body)(call)?;
        Ok(call.finish()?)
    }
}

/// A [`NativeModule`] made of plain Rust functions that share a state of type `S`.
///
/// Each function takes `&S` followed by up to 14 [`Argument`]s, and returns a [`NativeResult`] of a
/// type that implements [`Returned`]. The calling convention is derived from those types.
///
/// ```
/// use trunnion_vm::{Buffer, FunctionTable, NativeModule, NativeResult, Variadic};
///
/// struct Scale(i64);
///
/// fn sum(scale: &Scale, terms: Variadic<'_, (i64, &Buffer)>) -> NativeResult<i64> {
///     let mut total = 0;
///     for term in terms {
///         let (weight, buffer) = term?;
///         total += weight * buffer.len() as i64;
///     }
///     Ok(scale.0 * total)
/// }
///
/// let mut table = FunctionTable::new("sizes", 1, Scale(8).into());
/// table.define("sum", sum).define("scale", |scale: &Scale| Ok(scale.0));
/// assert_eq!(table.lookup("sum")[0].convention(), "0CIrD_I");
/// ```
pub struct FunctionTable<S> {
    name: &'static str,
    version: u32,
    state: Arc<S>,
    functions: Vec<(&'static str, NativeFunction)>,
}

impl<S> FunctionTable<S> {
    /// Creates a module with no functions.
    pub fn new(name: &'static str, version: u32, state: Arc<S>) -> Self {
        Self { name, version, state, functions: Vec::new() }
    }

    /// Adds a function. Defining a name again with different types adds an overload.
    pub fn define<Types>(
        &mut self,
        name: &'static str,
        function: impl TypedFunction<S, Types>,
    ) -> &mut Self {
        self.functions.push((name, function.bind(self.state.clone())));
        self
    }
}

impl<S> NativeModule for FunctionTable<S> {
    fn name(&self) -> &str {
        self.name
    }

    fn version(&self) -> u32 {
        self.version
    }

    fn lookup(&self, name: &str) -> Vec<NativeFunction> {
        let overloads = self.functions.iter().filter(|(defined, _)| *defined == name);
        overloads.map(|(_, function)| function.clone()).collect()
    }
}
