//! Faults that HSA reports to the whole process, and for which it would otherwise abort.
//!
//! After one, the kernel stops the process's queues on that GPU for good, and HSA reports no other,
//! on any GPU. So the first loses every device, and none opens again.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use trunnion_hal::{Result, error};
use trunnion_sys::hsa::*;

static FIRST: OnceLock<String> = OnceLock::new();
static WATCHES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn check_process() -> Result<()> {
    FIRST.get().map_or(Ok(()), |fault| {
        Err(error!(DeviceLost, "{fault}; AMD's GPUs work again only in a new process"))
    })
}

/// While there is none, a fault is that of another user of HSA, and we leave it alone.
pub(super) struct Watch(());

impl Watch {
    pub(super) fn new() -> Self {
        WATCHES.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHES.fetch_sub(1, SeqCst);
    }
}

/// # Safety
///
/// The event is valid, and its type says which of its union's fields is.
pub(super) unsafe extern "C" fn on_event(
    event: *const hsa_amd_event_t,
    _: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller promises it.
    let hsa_amd_event_t { event_type, __bindgen_anon_1: details } = unsafe { &*event };
    let fault = match *event_type {
        // SAFETY: as above.
        HSA_AMD_GPU_MEMORY_FAULT_EVENT => describe(unsafe { &details.memory_fault }),
        HSA_AMD_GPU_HW_EXCEPTION_EVENT => "a GPU was reset, after a hang or a memory error".into(),
        _ => return HSA_STATUS_ERROR,
    };
    FIRST.get_or_init(|| fault);
    if WATCHES.load(SeqCst) > 0 { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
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
