//! A simulator of AMD's kernel driver (KFD) and its GPUs. Preloaded into a process, it lets the
//! real ROCr and HIP run without a GPU. `docs/testing-amd.md` describes its use and the rules that
//! it enforces.
//!
//! | module | simulates |
//! | --- | --- |
//! | `preload` | `/dev/kfd`, the render nodes, libdrm and the topology's files |
//! | `topology`, `chip` | the machine, as the driver describes it |
//! | `kfd` | the driver's ioctls and events |
//! | `memory` | page tables, VRAM, the BAR and caches |
//! | `processor` | the packet processor, on a thread of its own |

/// Prints a line to stderr. A single write keeps lines from different threads apart.
macro_rules! log {
    ($($message:tt)*) => {{
        let line = format!("amd-sim: {}\n", format_args!($($message)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

/// Aborts the process, for a mistake that hardware would not report or a feature that is not
/// simulated.
macro_rules! fatal {
    ($($message:tt)*) => {{
        log!("fatal: {}", format_args!($($message)*));
        std::process::abort()
    }};
}

mod chip;
mod clock;
mod kfd;
mod machine;
mod memory;
mod preload;
mod processor;
mod settings;
mod topology;
