//! Reports which dispatch caused a CPU fault, and recovers from the fault where that is safe.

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

/// Makes a kernel fault on the CPU end the process with status 1, after printing the dispatch's
/// name and source line to stderr. No destructor runs.
///
/// This installs a handler for `SIGSEGV`, `SIGBUS`, `SIGILL` and `SIGFPE`, which trunnion otherwise
/// never does. A signal that does not come from a kernel is forwarded to the previous handler. To
/// keep the process running, call [`recover_from_kernel_faults`] instead.
pub fn exit_on_kernel_fault() -> Result<()> {
    ensure!(running::start_tracking(), Failed, "the process has no thread-local key left");
    platform::catch_faults(on_signal)
}

/// Makes a faulting read, division or trap in a compiled CPU kernel fail the call that ran it, with
/// an error that names the dispatch. The device stays usable, and so does the model unless the
/// function modifies the model's state. If the work was submitted asynchronously, as by
/// `Function::enqueue` or `Device::submit`, the error is [`DeviceLost`](ErrorKind::DeviceLost).
///
/// A kernel with a faulting write may already have overwritten any memory, and a Rust function
/// cannot be abandoned safely. Those faults end the process, as with [`exit_on_kernel_fault`],
/// which installs the same handlers. Call this again after other code has installed its own
/// handler.
pub fn recover_from_kernel_faults() -> Result<()> {
    IS_RECOVERING.store(true, Relaxed);
    exit_on_kernel_fault()
}

/// Returns whether the signal was handled. This runs in a signal handler, so it must neither
/// allocate nor lock.
fn on_signal(signal: Signal<'_>) -> bool {
    let handled = running::inspect(|running| {
        let Some(dispatch) = running.dispatch.get() else { return false };
        let is_compiled = running.recovery_point.is_in_kernel();
        let Some(fault) = signal.fault() else {
            // A handler that was installed later, such as Python's `faulthandler`, caught the
            // kernel's fault, reinstalled our handler and raised the signal. When that handler
            // returns, the kernel faults again and reaches our handler directly.
            return is_compiled && signal.is_raised();
        };
        let is_write = signal.may_have_corrupted_memory();
        if is_write || !is_compiled || !IS_RECOVERING.load(Relaxed) {
            let report = Report { dispatch, fault, is_write };
            platform::exit_with_message(|out| writeln!(out, "error: {report}"));
        }
        running.fault.set(Some(fault));
        // SAFETY: the fault occurred in this thread's compiled kernel, or in a lock-free function
        // that the kernel called, such as `memcpy` or `exp`.
        unsafe { running.recovery_point.abandon(signal.context) };
        true
    });
    handled.unwrap_or(false)
}

/// Returns the error for a kernel that was abandoned after a fault, and fails the call that owns
/// `token`. Asynchronous work has no call to report to, so its fault loses the device.
#[cold]
pub(super) fn fault_error(dispatch: &Dispatch, fault: Fault, token: Option<&Token>) -> Error {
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
        if let Some(location) = kernel.location() {
            write!(out, " at {}:{}", escaped(&location.file), location.line)?;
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
                "the kernel divided an integer by zero, or the smallest integer by -1. Check the inputs",
            ),
            Fault::Instruction => out.write_str(
                "the kernel executed a trap, or an instruction that this processor lacks. If the \
                 module was compiled for another processor, compile it on this machine with \
                 --iree-llvmcpu-target-cpu=host",
            ),
        }
    }
}
