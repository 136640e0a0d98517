//! All that depends on the operating system or the processor.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the `cpu` feature needs Linux on x86-64");

mod affinity;
mod landing;
mod linux;
mod signals;
mod stores;
mod timer;
mod x86_64;

pub(super) use affinity::{current_core, move_off};
pub(super) use landing::Landing;
pub(super) use linux::{BufferPages, Pages, find_in_c_library, memory_len};
pub(super) use signals::{
    Context, Fault, HandlerLocal, Signal, catch_faults, exit_saying, program_counter,
};
pub(super) use timer::Timer;
pub(super) use x86_64::{FORMATS, FlushDenormals, has_feature, processor_data, processor_name};
