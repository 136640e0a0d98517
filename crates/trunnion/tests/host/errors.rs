//! Errors keep their causes.

use std::error::Error as _;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use trunnion::{Error, Module, Parameters};

#[test]
fn an_io_error_is_the_source_and_survives_context() {
    let error = Parameters::read("no such file").unwrap_err().context("a test");
    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::NotFound);
    assert_eq!(error.vendor_status(), None);
}

#[test]
fn a_parsers_error_is_the_source() {
    let weights = Parameters::from_bytes(&b"not a file of weights"[..]).unwrap_err();
    assert!(weights.source().unwrap().is::<trunnion_formats::Error>());
    // SAFETY: the bytes contain no code.
    let module = unsafe { Module::from_slice(b"not a module") }.unwrap_err();
    assert!(module.source().unwrap().is::<trunnion_vm::Error>());
}

#[test]
fn an_error_can_cross_threads_and_panics() {
    fn assert_traits<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    assert_traits::<Error>();
}
