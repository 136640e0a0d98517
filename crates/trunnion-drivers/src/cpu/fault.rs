//! Names the dispatch in which a kernel faults, and recovers from the fault where that is safe.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use trunnion_formats::escaped;
use trunnion_hal::backend::Dispatch;
use trunnion_hal::cancel::Token;
use trunnion_hal::{Error, ErrorKind, Result, ensure};

use super::platform::{self, Fault, Signal};
use super::running;

static IS_RECOVERING: AtomicBool = AtomicBool::new(false);

/// From now on, a kernel that faults on the CPU ends the process with status 1, and with a message on
/// stderr that names its dispatch and its source line. No destructor is run.
///
/// This installs a handler for `SIGSEGV`, `SIGBUS`, `SIGILL` and `SIGFPE`, which trunnion never does
/// unasked. A signal that is not a kernel's fault goes to the handler that was there before. To keep
/// the process running, call [`recover_from_kernel_faults`] instead.
pub fn exit_on_kernel_fault() -> Result<()> {
    ensure!(running::start_tracking(), Failed, "the process has no thread-local key left");
    platform::catch_faults(on_signal)
}

/// From now on, a compiled kernel's faulting read, division or trap on the CPU fails its call, with
/// an error that names the dispatch. The device and the model stay usable, unless the function
/// changes the model's state. If the work was only queued, as by `Function::enqueue` or
/// `Device::submit`, the error is [`DeviceLost`](ErrorKind::DeviceLost).
///
/// A kernel with a faulting write may already have overwritten any memory, and a Rust function
/// cannot be abandoned safely. Those faults end the process, as after [`exit_on_kernel_fault`], which
/// installs the same handlers. Call this again after other code has installed a handler of its own.
pub fn recover_from_kernel_faults() -> Result<()> {
    IS_RECOVERING.store(true, Relaxed);
    exit_on_kernel_fault()
}

/// Runs in a signal handler, so it neither allocates nor locks.
fn on_signal(signal: Signal<'_>) -> bool {
    let handled = running::inspect(|running| {
        let Some(dispatch) = running.dispatch.get() else { return false };
        let is_compiled = running.landing.is_in_kernel();
        let Some(fault) = signal.fault() else {
            // A later handler, such as Python's `faulthandler`, caught the kernel's fault, put ours
            // back and raised the signal. After it returns, the kernel faults again, into ours.
            return is_compiled && signal.is_raised();
        };
        let is_write = signal.may_have_corrupted_memory();
        if is_write || !is_compiled || !IS_RECOVERING.load(Relaxed) {
            let report = Report { dispatch, fault, is_write };
            platform::exit_saying(|out| writeln!(out, "error: {report}"));
        }
        running.fault.set(Some(fault));
        // SAFETY: the kernel faulted, or a function such as `memcpy` or `exp` that it called.
        unsafe { running.landing.abandon(signal.context) };
        true
    });
    handled.unwrap_or(false)
}

/// The error for a kernel that was abandoned. It fails the call that the token stands for. Work that
/// no call waits for has nobody else to report to, so its fault loses the device.
#[cold]
pub(super) fn recovered(dispatch: &Dispatch, fault: Fault, token: Option<&Token>) -> Error {
    let report = Report { dispatch, fault, is_write: false };
    let error = Error::new(ErrorKind::Failed, &report);
    if token.is_some_and(|token| token.fail(error.clone())) {
        error
    } else {
        Error::new(ErrorKind::DeviceLost, report)
    }
}

struct Report<'a> {
    dispatch: &'a Dispatch,
    fault: Fault,
    is_write: bool,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernel = self.dispatch.kernel();
        write!(out, "dispatch {:?}", kernel.name)?;
        if let Some(place) = kernel.location() {
            write!(out, " at {}:{}", escaped(&place.file), place.line)?;
        }
        out.write_str(" faulted on the CPU: ")?;
        let access = if self.is_write { "wrote to" } else { "read" };
        match self.fault {
            Fault::Access => write!(
                out,
                "the kernel {access} memory outside its buffers. Check that each index in the \
                 inputs, such as a token id, is in range",
            ),
            Fault::Mapping => write!(
                out,
                "the kernel {access} a mapped file past its end. Check that each index in the \
                 inputs is in range, and that no mapped module or weights file has been truncated",
            ),
            Fault::Arithmetic => out.write_str(
                "the kernel divided an integer by zero, or the least integer by -1. Check the inputs",
            ),
            Fault::Instruction => out.write_str(
                "the kernel met a trap, or an instruction that this processor lacks. If the module \
                 was compiled for another, compile it with --iree-llvmcpu-target-cpu=host here",
            ),
        }
    }
}
