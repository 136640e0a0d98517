//! IREE's executables for the CPU: ELF files that hold a library of kernels.

mod elf;
mod library;

pub use elf::{Access, FindSymbol, PAGE_LEN, SharedObject};
pub use library::{Export, LIBRARY_VERSION, Library, MAX_BINDINGS, QUERY_SYMBOL};
