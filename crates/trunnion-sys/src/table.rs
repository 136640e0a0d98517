//! Fills a table of function pointers from a library.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::fmt;
use std::path::Path;
use std::ptr::NonNull;

use libloading::Library;
use libloading::os::unix;

/// The address of a function.
pub type Symbol = NonNull<c_void>;

/// Why a vendor's library cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// The library could not be opened. Holds the dynamic loader's message.
    Library(String),
    /// The library lacks the function of this name.
    Symbol(&'static str),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(reason) => f.write_str(reason),
            Self::Symbol(name) => write!(f, "the library has no function {name}"),
        }
    }
}

impl Error for LoadError {}

/// Opens a library, and returns a function that looks up its symbols. The library is never
/// unloaded, because vendors' libraries start threads that would outlive their code.
///
/// # Safety
///
/// The library's initializers must be sound to run.
pub(crate) unsafe fn open(
    name: &str,
) -> Result<impl Fn(&str) -> Option<Symbol> + use<>, LoadError> {
    // SAFETY: the caller guarantees that the library's initializers are sound.
    let library = unsafe { Library::new(name) }.map_err(library_error)?;
    let library: &Library = Box::leak(Box::new(library));
    Ok(move |name: &str| find(library, name))
}

/// Looks up a symbol of a library by its name.
pub(crate) type Find<'a> = &'a dyn Fn(&str) -> Option<Symbol>;

/// Opens a library, and returns what `fill` makes of its symbols. If `fill` fails, the library is
/// unloaded, so that it cannot satisfy another library's dependency on its name. Otherwise it is
/// never unloaded.
///
/// # Safety
///
/// The library's initializers and finalizers must be sound to run.
pub(crate) unsafe fn open_if_fit<T>(
    path: &Path,
    fill: impl Fn(Find<'_>) -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    // With lazy binding, a function that is missing from one of the library's dependencies would
    // end the process at its first call.
    // SAFETY: the caller guarantees that the library's initializers and finalizers are sound.
    let library = unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL) };
    let library = Library::from(library.map_err(library_error)?);
    let table = fill(&|name| find(&library, name))?;
    std::mem::forget(library);
    Ok(table)
}

fn find(library: &Library, name: &str) -> Option<Symbol> {
    // SAFETY: the symbol is only read as an untyped address, which is valid for any symbol.
    unsafe { library.get::<*mut c_void>(name) }.ok().and_then(|symbol| NonNull::new(*symbol))
}

fn library_error(error: libloading::Error) -> LoadError {
    LoadError::Library(error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

/// Returns whether the process has already loaded a library of this name.
pub(crate) fn is_loaded(name: &str) -> bool {
    const RTLD_NOLOAD: c_int = 4;
    // SAFETY: with `RTLD_NOLOAD` no library is loaded, so no initializer runs.
    unsafe { unix::Library::open(Some(name), unix::RTLD_LAZY | RTLD_NOLOAD) }.is_ok()
}

/// Turns the declarations of an `extern` block into the fields of a struct `Api`.
macro_rules! table {
    ($(pub fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        /// The vendor's functions.
        #[derive(Clone, Copy, Debug)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            ///
            /// Each symbol that `find` returns must be the function of that name, and must stay
            /// loaded.
            pub(super) unsafe fn fill(
                find: impl Fn(&str) -> Option<$crate::Symbol>,
            ) -> Result<Self, $crate::LoadError> {
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        let name = stringify!($name);
                        let symbol = find(name).ok_or($crate::LoadError::Symbol(name))?;
                        // SAFETY: the caller guarantees that `symbol` is the function of this name,
                        // and `Function` is its signature in the vendor's header.
                        unsafe { std::mem::transmute::<$crate::Symbol, Function>(symbol) }
                    },)*
                })
            }
        }
    };
}
pub(crate) use table;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_names_it() {
        // SAFETY: no library of this name exists, so no initializer runs.
        let error = unsafe { open("libtrunnion-absent.so") }.err().unwrap();
        assert!(error.to_string().starts_with("libtrunnion-absent.so: "), "{error}");
    }

    #[test]
    fn a_library_without_the_functions_is_an_error_that_names_one() {
        // SAFETY: the C library is already loaded, so no initializer runs.
        let find = unsafe { open("libc.so.6") }.unwrap();
        assert!(find("malloc").is_some());
        // SAFETY: the C library has none of CUDA's symbols, so `find` returns none of them.
        let error = unsafe { crate::cuda::Api::from_symbols(find) }.unwrap_err();
        assert!(matches!(error, LoadError::Symbol(name) if name.starts_with("cu")), "{error}");
    }
}
