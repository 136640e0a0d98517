//! Names the dispatch in which a kernel faults.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::ptr;

use trunnion_formats::escaped;
use trunnion_hal::Result;
use trunnion_hal::backend::Dispatch;

use super::platform::{self, Fault};

thread_local! {
    /// With no destructor and a constant start, so that a signal handler may read it.
    static RUNNING: Cell<*const Dispatch> = const { Cell::new(ptr::null()) };
}

/// While it lives, a fault on this thread is blamed on a dispatch.
pub(super) struct Running<'a>(PhantomData<(&'a Dispatch, *const ())>);

impl<'a> Running<'a> {
    #[inline]
    pub(super) fn enter(dispatch: &'a Dispatch) -> Self {
        RUNNING.set(dispatch);
        Self(PhantomData)
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        RUNNING.set(ptr::null());
    }
}

/// From now on, a kernel that faults on the CPU ends the process with status 1, and with a message on
/// stderr that names its dispatch and its source line.
///
/// Compiled kernels check no bounds, so an index that is out of range, such as a token id, can make
/// one fault. It may have overwritten any memory by then, so the process cannot go on, and no
/// destructor is run.
///
/// This installs a handler for `SIGSEGV`, `SIGBUS`, `SIGILL` and `SIGFPE`, which trunnion does at no
/// other time. A signal that is not a kernel's fault goes to the handler that was there before.
/// Calling this again does nothing.
pub fn exit_on_kernel_fault() -> Result<()> {
    platform::catch_faults(report)
}

/// Runs in a signal handler, so it neither allocates nor locks.
fn report(fault: Fault) {
    // SAFETY: a `Running` borrows the dispatch for as long as the pointer is set.
    if let Some(dispatch) = unsafe { RUNNING.get().as_ref() } {
        platform::exit_saying(|out| describe(dispatch, fault, out));
    }
}

fn describe(dispatch: &Dispatch, fault: Fault, out: &mut dyn Write) -> fmt::Result {
    let kernel = dispatch.kernel();
    write!(out, "error: dispatch {:?}", kernel.name)?;
    if let Some(place) = kernel.location() {
        write!(out, " at {}:{}", escaped(&place.file), place.line)?;
    }
    out.write_str(" faulted on the CPU: ")?;
    match fault {
        Fault::Access => out.write_str(
            "it used memory that is not its own. Kernels check no bounds, so see that each index \
             in the inputs, such as a token id, is in range",
        ),
        Fault::Mapping => out.write_str(
            "it used a mapped file past its end. See that each index in the inputs is in range, \
             and that the module and its weights are not written to while they are in use",
        ),
        Fault::Arithmetic => out.write_str(
            "it divided an integer by zero, or the least integer by -1. See that no input does so",
        ),
        Fault::Instruction => out.write_str(
            "it met a trap, or an instruction that this processor lacks. If it was compiled for \
             another, compile it with --iree-llvmcpu-target-cpu=host here",
        ),
    }?;
    out.write_char('\n')
}
