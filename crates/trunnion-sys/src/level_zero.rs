//! The Level Zero API, called through the Level Zero loader.
//!
//! Functions added after API 1.3 are optional. If an old loader lacks one, a fallback behaves as a
//! new loader does with an old driver: `zeDriverGetDefaultContext` returns null, and the others
//! return `ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`.

#[allow(missing_docs, nonstandard_style, clippy::undocumented_unsafe_blocks)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, table};

/// Builds the function table, using the given fallback for each listed function that is absent.
macro_rules! fill_with_fallbacks {
    ($find:ident, $($name:ident = $fallback:expr),* $(,)?) => {{
        let is_optional = |name: &str| [$(stringify!($name)),*].contains(&name);
        let placeholder = |name: &str| $find("zeInit").filter(|_| is_optional(name));
        // SAFETY: the caller of `from_symbols` guarantees that each symbol from `find` is the named
        // function. An absent optional function gets the address of `zeInit` as a placeholder,
        // which is overwritten below before it can be called.
        let mut api = unsafe { Api::fill(|name| $find(name).or_else(|| placeholder(name))) }?;
        $(if $find(stringify!($name)).is_none() {
            api.$name = $fallback;
        })*
        Ok(api)
    }};
}

/// A function that reports an unsupported feature. It has one parameter, of any type, for each
/// identifier.
macro_rules! unsupported {
    ($($type:ident)*) => {{
        extern "C" fn unsupported<$($type),*>($(_: $type),*) -> ze_result_t {
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
        }
        unsupported
    }};
}

extern "C" fn no_default_context(_: ze_driver_handle_t) -> ze_context_handle_t {
    std::ptr::null_mut()
}

impl Api {
    /// Loads the Level Zero loader, which finds the installed drivers.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: `libze_loader.so.1` is the Level Zero loader, so its initializers are sound and
        // its symbols are the functions of their names. `open` never unloads it.
        unsafe { Self::from_symbols(table::open("libze_loader.so.1")?) }
    }

    /// Builds the function table, calling `find` to look up each name.
    ///
    /// # Safety
    ///
    /// Each symbol that `find` returns must have the signature and behaviour of Level Zero's
    /// function of that name, and must stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        fill_with_fallbacks!(
            find,
            zeInitDrivers = unsupported!(A B C),
            zeDriverGetDefaultContext = no_default_context,
            zeCommandListHostSynchronize = unsupported!(A B),
            zeCommandListImmediateAppendCommandListsExp = unsupported!(A B C D E F),
            zeCommandListGetNextCommandIdExp = unsupported!(A B C),
            zeCommandListUpdateMutableCommandsExp = unsupported!(A B),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    extern "C" fn succeeds(_: ze_command_list_handle_t, _: u64) -> ze_result_t {
        ZE_RESULT_SUCCESS
    }

    fn without(absent: &[&str]) -> Result<Api, LoadError> {
        let symbol = Symbol::new(succeeds as *mut _);
        // SAFETY: every symbol is `succeeds`, and the test calls it only as
        // `zeCommandListHostSynchronize`, which has the same signature.
        unsafe { Api::from_symbols(|name| symbol.filter(|_| !absent.contains(&name))) }
    }

    #[test]
    fn only_a_newer_function_may_be_absent() {
        assert_eq!(without(&["zeMemFree"]).unwrap_err(), LoadError::Symbol("zeMemFree"));
        let new = without(&[]).unwrap();
        let old = without(&["zeCommandListHostSynchronize", "zeDriverGetDefaultContext"]).unwrap();
        // SAFETY: the functions called are `succeeds` and two fallbacks, which ignore their
        // arguments.
        unsafe {
            assert_eq!((new.zeCommandListHostSynchronize)(null_mut(), 0), ZE_RESULT_SUCCESS);
            let result = (old.zeCommandListHostSynchronize)(null_mut(), 0);
            assert_eq!(result, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
            assert!((old.zeDriverGetDefaultContext)(null_mut()).is_null());
        }
    }
}
