//! Ignores or rejects the flags of IREE's tools that trunnion has no equivalent for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

use crate::console::eprint_line;
use crate::flags::UsageError;
use crate::values::split_at_equals;

/// The subcommands that replace one of IREE's tools.
const COMMANDS: [&str; 3] = ["run", "bench", "check"];

/// Flags that only tune IREE's runtime or its diagnostics. They never change a result, so they are
/// ignored.
const TUNING: &[&str] = &[
    "benchmark_color",
    "benchmark_counters_tabular",
    "benchmark_enable_random_interleaving",
    "cuda_allow_inline_execution",
    "cuda_async_allocations",
    "cuda_default_index_from_mpi",
    "cuda_tracing",
    "cuda_use_streams",
    "device_allocator",
    "device_capture_file",
    "device_capture_label",
    "device_lead_allocator",
    "device_profiling_counter",
    "device_profiling_filter_command_buffer",
    "device_profiling_filter_command_index",
    "device_profiling_filter_function",
    "device_profiling_filter_physical_device",
    "device_profiling_filter_queue",
    "device_profiling_flush_interval_ms",
    "device_replay_file_policy",
    "device_replay_file_validation",
    "hip_allow_inline_execution",
    "hip_async_allocations",
    "hip_async_caching",
    "hip_tracing",
    "hip_use_streams",
    "task_abort_on_failure",
    "task_topology_distribution",
    "task_topology_favor",
    "task_topology_mode",
    "task_topology_nodes",
    "task_topology_performance_level",
    "task_topology_snapshot",
    "task_worker_local_memory",
    "task_worker_spin_us",
    "task_worker_stack_size",
    "v",
    "vulkan_buffer_device_addresses",
    "vulkan_cached_bda_replay_instances",
    "vulkan_cached_bda_replay_publication_bytes",
    "vulkan_debug_utils",
    "vulkan_debug_verbosity",
    "vulkan_dedicated_compute_queue",
    "vulkan_dispatch_abi",
    "vulkan_retained_cached_bda_replay_instances",
    "vulkan_sparse_binding",
    "vulkan_sparse_residency",
    "vulkan_tracing",
];

const USE_TRACE: &str = "IREE's profiles cannot be written; use --trace=FILE";
const USE_SEARCH_PATH: &str = "add the library's directory to LD_LIBRARY_PATH";

/// Flags whose effect a script may depend on, so that ignoring them would be wrong. Each comes with
/// the advice for its error message.
const REJECTED: &[(&str, &str)] = &[
    ("agents_md", "see --help"),
    ("device_capture_tool", "start trunnion from the capturing tool"),
    ("device_profiling_mode", USE_TRACE),
    ("device_profiling_output", USE_TRACE),
    ("device_replay_output", "IREE's replay files cannot be written"),
    ("dump_task_topologies", "`trunnion devices` shows the threads"),
    ("executable_plugin", "link the plugin's functions into the module when it is compiled"),
    ("hip_dylib_path", USE_SEARCH_PATH),
    ("instrument_file", "the data of --iree-hal-instrument-dispatches cannot be saved"),
    ("trace_execution", "the VM's instructions cannot be traced; --trace=FILE shows the calls"),
    ("vulkan_libvulkan_search_path", USE_SEARCH_PATH),
    ("vulkan_robust_buffer_access", "kernels do not check bounds on any device"),
    ("vulkan_validation_layers", "set VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation"),
];

/// Whether `name`, without its dashes, is a flag that IREE's tools have and trunnion lacks.
pub fn contains(name: &str) -> bool {
    TUNING.contains(&name) || REJECTED.iter().any(|&(rejected, _)| rejected == name)
}

/// Removes the unsupported flags from `arguments`. Tuning flags are listed in a note on stderr. Any
/// other unsupported flag is an error, unless its value turns it off.
pub fn remove(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    if !arguments.get(1).is_some_and(|name| COMMANDS.iter().any(|command| name == command)) {
        return Ok(arguments);
    }
    let mut kept = Vec::new();
    let mut ignored = Vec::new();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let (flag, value) = split_at_equals(argument.as_bytes());
        let name = flag.strip_prefix(b"--").and_then(|name| str::from_utf8(name).ok());
        match name.map(|name| (name, REJECTED.iter().find(|&&(rejected, _)| rejected == name))) {
            Some(("", _)) => kept.extend([argument].into_iter().chain(&mut arguments)),
            Some((_, Some(_))) if matches!(value, Some(b"" | b"\"\"" | b"false" | b"0")) => {}
            Some((name, Some((_, advice)))) => {
                bail!(UsageError(format!("--{name} is not supported: {advice}")))
            }
            Some((name, None)) if TUNING.contains(&name) => ignored.push(format!("--{name}")),
            _ => kept.push(argument),
        }
    }
    ignored.sort_unstable();
    ignored.dedup();
    if !ignored.is_empty() {
        eprint_line(format_args!(
            "note: ignoring flags that only tune IREE's runtime: {}",
            ignored.join(", ")
        ));
    }
    Ok(kept)
}
