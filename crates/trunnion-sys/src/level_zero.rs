//! Level Zero, through its loader.
//!
//! The functions that came after API 1.3 are optional. Where an old loader lacks one, it answers
//! as a new loader does for an old driver: `zeDriverGetDefaultContext` gives null, and the others
//! `ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`.

#[allow(missing_docs, nonstandard_style, clippy::undocumented_unsafe_blocks)]
mod generated;

pub use generated::*;

use crate::{LoadError, Symbol, table};

/// Fills a table in which each of the named functions, if absent, is its stand-in.
macro_rules! with_stand_ins {
    ($find:ident, $($name:ident = $stand_in:expr),* $(,)?) => {{
        let is_optional = |name: &str| [$(stringify!($name)),*].contains(&name);
        let any_symbol = |name: &str| $find("zeInit").filter(|_| is_optional(name));
        // SAFETY: the caller vouches for what is found, and the rest is replaced before any call.
        let mut api = unsafe { Api::fill(|name| $find(name).or_else(|| any_symbol(name))) }?;
        $(if $find(stringify!($name)).is_none() {
            api.$name = $stand_in;
        })*
        Ok(api)
    }};
}

/// A function with as many parameters as are named, of any types.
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
    /// Loads the loader, which finds the installed drivers.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: the system's library of this name is the loader, and `open` never unloads it.
        unsafe { Self::from_symbols(table::open("libze_loader.so.1")?) }
    }

    /// Fills the table with what `find` gives for each name.
    ///
    /// # Safety
    ///
    /// Each symbol must behave as Level Zero's function of that name, and stay loaded.
    pub unsafe fn from_symbols(find: impl Fn(&str) -> Option<Symbol>) -> Result<Self, LoadError> {
        with_stand_ins!(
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
        // SAFETY: of the functions that are present, the tests call only the one of this type.
        unsafe { Api::from_symbols(|name| symbol.filter(|_| !absent.contains(&name))) }
    }

    #[test]
    fn only_a_newer_function_may_be_absent() {
        assert_eq!(without(&["zeMemFree"]).unwrap_err(), LoadError::Symbol("zeMemFree"));
        let new = without(&[]).unwrap();
        let old = without(&["zeCommandListHostSynchronize", "zeDriverGetDefaultContext"]).unwrap();
        // SAFETY: none of these reads its arguments.
        unsafe {
            assert_eq!((new.zeCommandListHostSynchronize)(null_mut(), 0), ZE_RESULT_SUCCESS);
            let result = (old.zeCommandListHostSynchronize)(null_mut(), 0);
            assert_eq!(result, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
            assert!((old.zeDriverGetDefaultContext)(null_mut()).is_null());
        }
    }
}
