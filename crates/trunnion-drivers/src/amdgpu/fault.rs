//! Handles the process-wide GPU faults for which HSA would otherwise abort.
//!
//! After such a fault, the kernel-mode driver permanently stops the process's queues on that GPU,
//! and HSA reports no further fault on any GPU. The first fault therefore loses every device, and
//! no device can be opened again.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use trunnion_hal::{Result, error};
use trunnion_sys::hsa::*;

/// How long the other GPUs may take to finish their work after a fault. There must be a limit,
/// because HSA would not report a second fault.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

struct Fault {
    description: String,
    gpu: hsa_agent_t,
    time: Instant,
}

static FIRST_FAULT: OnceLock<Fault> = OnceLock::new();
static HANDLER_GUARDS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn check_process() -> Result<()> {
    FIRST_FAULT.get().map_or(Ok(()), |Fault { description, .. }| {
        Err(error!(DeviceLost, "{description}; AMD's GPUs work again only in a new process"))
    })
}

/// Like [`check_process`], but ignores another GPU's fault for as long as `gpu` may still finish
/// its work.
pub(super) fn check_gpu(gpu: hsa_agent_t) -> Result<()> {
    let may_drain =
        |fault: &Fault| fault.gpu.handle != gpu.handle && fault.time.elapsed() < DRAIN_TIMEOUT;
    if FIRST_FAULT.get().is_none_or(may_drain) { Ok(()) } else { check_process() }
}

/// Marks this driver as responsible for faults. While no guard exists, a fault belongs to another
/// user of HSA in the process, and the handler leaves it unhandled.
pub(super) struct HandlerGuard(());

impl HandlerGuard {
    pub(super) fn new() -> Self {
        HANDLER_GUARDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for HandlerGuard {
    fn drop(&mut self) {
        HANDLER_GUARDS.fetch_sub(1, SeqCst);
    }
}

/// # Safety
///
/// `event` must point to a valid event, whose type identifies the active field of its union.
pub(super) unsafe extern "C" fn on_event(
    event: *const hsa_amd_event_t,
    _: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller guarantees that `event` is valid.
    let hsa_amd_event_t { event_type, __bindgen_anon_1: details } = unsafe { &*event };
    // SAFETY: each arm reads the field that the event's type says is active.
    let (gpu, description) = unsafe {
        match *event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
                (details.memory_fault.agent, describe(&details.memory_fault))
            }
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => {
                let description = "a GPU was reset, after a hang or a memory error";
                (details.hw_exception.agent, description.into())
            }
            _ => return HSA_STATUS_ERROR,
        }
    };
    FIRST_FAULT.get_or_init(|| Fault { description, gpu, time: Instant::now() });
    if HANDLER_GUARDS.load(SeqCst) > 0 { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
}

fn describe(fault: &hsa_amd_gpu_memory_fault_info_t) -> String {
    let reasons = [
        (HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT, ", where nothing is mapped"),
        (HSA_AMD_MEMORY_FAULT_READ_ONLY, ", which is read-only"),
        (HSA_AMD_MEMORY_FAULT_NX, ", which holds no code"),
        (HSA_AMD_MEMORY_FAULT_HOST_ONLY, ", which only the host may use"),
        (HSA_AMD_MEMORY_FAULT_DRAMECC | HSA_AMD_MEMORY_FAULT_SRAMECC, ", from an ECC error"),
        (HSA_AMD_MEMORY_FAULT_HANG, ", in recovering from a hang"),
    ];
    let reason = reasons.iter().find(|(bits, _)| fault.fault_reason_mask & bits != 0);
    format!(
        "a GPU had a memory fault at {:#x}{}",
        fault.virtual_address,
        reason.map_or("", |r| r.1)
    )
}
