//! Functions written in Rust that bytecode imports.

mod call;
mod typed;

use std::sync::Arc;

pub use call::{Argument, Arguments, Call, Returned, Variadic};
pub use typed::TypedFunction;

/// Any error of a native function. [`Error::downcast_ref`](crate::Error::downcast_ref) finds it.
pub type NativeError = Box<dyn std::error::Error + Send + Sync>;

/// What a native function returns.
pub type NativeResult<T = ()> = Result<T, NativeError>;

/// A module whose functions are written in Rust. [`FunctionTable`] is the usual one.
pub trait NativeModule {
    /// The prefix of its functions' names in imports, such as `hal`.
    fn name(&self) -> &str;

    /// The version, which must be at least what each importer asks for.
    fn version(&self) -> u32;

    /// Every form of the function called `name`. An import gets the one with its signature.
    fn lookup(&self, name: &str) -> Vec<NativeFunction>;
}

type Body = dyn Fn(&mut Call<'_>) -> NativeResult + Send + Sync;

/// A function that bytecode can call.
#[derive(Clone)]
pub struct NativeFunction {
    convention: Arc<str>,
    body: Arc<Body>,
}

impl NativeFunction {
    /// A function that reads and writes the values of a convention, such as `0irCID_r`, itself.
    pub fn new(
        convention: &str,
        body: impl Fn(&mut Call<'_>) -> NativeResult + Send + Sync + 'static,
    ) -> Self {
        Self { convention: convention.into(), body: Arc::new(body) }
    }

    /// The types of its arguments and results, which parse as a [`Signature`](crate::Signature).
    pub fn convention(&self) -> &str {
        &self.convention
    }

    #[inline]
    pub(crate) fn call(&self, call: &mut Call<'_>) -> NativeResult {
        (self.body)(call)?;
        Ok(call.finish()?)
    }
}

/// A [`NativeModule`] made of plain Rust functions that share a state.
///
/// Each takes `&S` and then up to 14 [`Argument`]s, and gives a [`NativeResult`] of something
/// [`Returned`]. Its calling convention follows from those types.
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
    /// A module with no functions yet.
    pub fn new(name: &'static str, version: u32, state: Arc<S>) -> Self {
        Self { name, version, state, functions: Vec::new() }
    }

    /// Adds a function. A name may be defined again with other types, and then has both forms.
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
        let forms = self.functions.iter().filter(|(defined, _)| *defined == name);
        forms.map(|(_, function)| function.clone()).collect()
    }
}
