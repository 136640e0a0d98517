//! A stand-in for AMD's kernel driver and its GPUs. Preloaded into a process, it lets the real ROCr
//! and HIP run there. `docs/testing-amd.md` says how to use it, and which rules it enforces.
//!
//! | module | stands in for |
//! | --- | --- |
//! | `preload` | `/dev/kfd`, the render nodes, libdrm and the topology's files |
//! | `kfd` | the driver's ioctls and events |
//! | `memory` | page tables, VRAM and caches |
//! | `processor` | the packet processor, on a thread of its own |

/// Says something on stderr, in one write.
macro_rules! say {
    ($($message:tt)*) => {{
        let line = format!("amd-sim: {}\n", format_args!($($message)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

/// Ends the process for a mistake that a chip would not report, or for what is not simulated.
macro_rules! fatal {
    ($($message:tt)*) => {{
        say!("fatal: {}", format_args!($($message)*));
        std::process::abort()
    }};
}

mod clock;
mod kfd;
mod machine;
mod memory;
mod preload;
mod processor;
mod settings;
mod topology;
