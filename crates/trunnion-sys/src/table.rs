//! Fills a table of function pointers from a library.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::fmt;
use std::ptr::NonNull;

use libloading::Library;
use libloading::os::unix;

/// The address of a function.
pub type Symbol = NonNull<c_void>;

/// Why a vendor's library cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// It could not be opened, for the reason that the system's loader gives.
    Library(String),
    /// It lacks this function.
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

/// Opens a library for the rest of the process, as vendors' libraries start threads that would
/// outlive their code, and gives the way to its symbols.
///
/// # Safety
///
/// The library's initialisers run, and must be sound.
pub(crate) unsafe fn open(
    name: &str,
) -> Result<impl Fn(&str) -> Option<Symbol> + use<>, LoadError> {
    // SAFETY: the caller vouches for the library.
    let library = unsafe { Library::new(name) }.map_err(|error| {
        LoadError::Library(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    })?;
    let library: &Library = Box::leak(Box::new(library));
    Ok(move |name: &str| {
        // SAFETY: any symbol can be read as an address.
        unsafe { library.get::<*mut c_void>(name) }.ok().and_then(|symbol| NonNull::new(*symbol))
    })
}

/// Whether the process has a library of this name already.
pub(crate) fn is_loaded(name: &str) -> bool {
    const RTLD_NOLOAD: c_int = 4;
    // SAFETY: nothing is loaded, so no initialiser runs.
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
            /// Each symbol is the function of that name, and stays loaded.
            pub(super) unsafe fn fill(
                find: impl Fn(&str) -> Option<$crate::Symbol>,
            ) -> Result<Self, $crate::LoadError> {
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        let name = stringify!($name);
                        let symbol = find(name).ok_or($crate::LoadError::Symbol(name))?;
                        // SAFETY: the signature is the header's for this name.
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
        // SAFETY: there is no such library.
        let error = unsafe { open("libtrunnion-absent.so") }.err().unwrap();
        assert!(error.to_string().starts_with("libtrunnion-absent.so: "), "{error}");
    }

    #[test]
    fn a_library_without_the_functions_is_an_error_that_names_one() {
        // SAFETY: the C library is loaded already.
        let find = unsafe { open("libc.so.6") }.unwrap();
        assert!(find("malloc").is_some());
        // SAFETY: none of the symbols is found.
        let error = unsafe { crate::cuda::Api::from_symbols(find) }.unwrap_err();
        assert!(matches!(error, LoadError::Symbol(name) if name.starts_with("cu")), "{error}");
    }
}
