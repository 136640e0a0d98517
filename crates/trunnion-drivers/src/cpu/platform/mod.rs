//! The code that depends on the operating system or the processor.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the `cpu` feature needs Linux on x86-64");

mod affinity;
mod linux;
mod recovery_point;
mod signals;
mod stores;
mod timer;
mod x86_64;

pub(super) use affinity::{current_core, move_to_free_core};
pub(super) use linux::{BufferPages, Pages, find_in_c_library, memory_len};
pub(super) use recovery_point::RecoveryPoint;
pub(super) use signals::{
    Context, Fault, HandlerLocal, Signal, catch_faults, exit_with_message, program_counter,
};
pub(super) use timer::Timer;
pub(super) use x86_64::{FORMATS, FlushDenormals, has_feature, processor_data, processor_name};
