//! The sysfs files in which the kernel driver describes the machine. CPU nodes come first.

use std::fmt::Write;
use std::path::PathBuf;

use crate::chip::Chip;
use crate::settings::SETTINGS;

pub const ROOT: &str = "/sys/devices/virtual/kfd/kfd/topology/";
pub const FIRST_RENDER_MINOR: usize = 128;

const FIRST_GPU_ID: u32 = 4242;

/// The count is small because ROCr and HIP size the grids of their copy kernels by it, and every
/// wave must be interpreted.
const COMPUTE_UNITS: usize = 8;

pub fn gpu_id(gpu: usize) -> u32 {
    FIRST_GPU_ID + gpu as u32
}

pub fn gpu_with_id(id: u32) -> Option<usize> {
    (0..SETTINGS.gpus.len()).find(|&gpu| gpu_id(gpu) == id)
}

fn nodes() -> usize {
    SETTINGS.cpus + SETTINGS.gpus.len()
}

/// Creates a directory with an entry for each node. ROCr only counts the entries.
pub fn nodes_directory() -> PathBuf {
    let directory = SETTINGS.home.join(format!("nodes-{}", nodes()));
    for node in 0..nodes() {
        std::fs::create_dir_all(directory.join(node.to_string()))
            .unwrap_or_else(|error| fatal!("cannot create {}: {error}", directory.display()));
    }
    directory
}

/// Returns the text of the file at `path` under [`ROOT`].
pub fn file(path: &str) -> Option<String> {
    let (node, path): (usize, _) = match path.split('/').collect::<Vec<_>>()[..] {
        ["generation_id"] => return Some("1\n".into()),
        ["system_properties"] => return Some(table(&[("platform_id", 0)])),
        ["nodes", node, ref rest @ ..] => {
            (node.parse().ok().filter(|&n| n < nodes())?, rest.to_vec())
        }
        _ => return None,
    };
    let gpu = node.checked_sub(SETTINGS.cpus);
    Some(match (&path[..], gpu) {
        (["gpu_id"], _) => format!("{}\n", gpu.map_or(0, gpu_id)),
        (["properties"], None) => cpu_properties(node),
        (["properties"], Some(gpu)) => gpu_properties(node, gpu),
        (["mem_banks", "0", "properties"], None) => memory_bank(0, 16 << 30),
        (["mem_banks", "0", "properties"], Some(gpu)) => {
            // Heap type 1 is VRAM that the host can map, and type 2 is VRAM that it cannot.
            memory_bank(if Chip::of(gpu).has_large_bar() { 1 } else { 2 }, SETTINGS.vram as usize)
        }
        (["caches", level, "properties"], _) => cache(gpu, level.parse().ok()?),
        ([kind @ ("io_links" | "p2p_links"), index, "properties"], _) => {
            let (to, weight) =
                *links(node, *kind == "io_links").get(index.parse::<usize>().ok()?)?;
            let between_cpus = node.max(to) < SETTINGS.cpus;
            table(&[
                ("type", if between_cpus { 1 } else { 2 }),
                ("node_from", node),
                ("node_to", to),
                ("weight", weight),
                ("min_bandwidth", 312),
                ("max_bandwidth", 32_000),
                ("flags", 1),
            ])
        }
        _ => return None,
    })
}

/// Returns the nodes to which `node` has a direct link, or else an indirect one, with their
/// distances. If the indirect links were not listed, ROCr would assume that GPUs with a large BAR
/// are peers.
fn links(node: usize, are_direct: bool) -> Vec<(usize, usize)> {
    const CPU_TO_CPU: usize = 32;
    const CPU_TO_GPU: usize = 20;
    let cpus = SETTINGS.cpus;
    let link = |to: usize| match (node.min(to), node.max(to)) {
        (low, high) if low == high => None,
        (_, high) if high < cpus => Some((true, CPU_TO_CPU)),
        (low, _) if low >= cpus => SETTINGS.has_peers.then_some((false, 2 * CPU_TO_GPU)),
        // A link from a CPU to a GPU tells ROCr that the host can map all of the GPU's VRAM.
        (_, gpu) if node < cpus && !Chip::of(gpu - cpus).has_large_bar() => None,
        (cpu, gpu) if (gpu - cpus) % cpus == cpu => Some((true, CPU_TO_GPU)),
        _ => Some((false, CPU_TO_CPU + CPU_TO_GPU)),
    };
    let wanted = |to| link(to).filter(|&(is_direct, _)| is_direct == are_direct);
    (0..nodes()).filter_map(|to| Some((to, wanted(to)?.1))).collect()
}

fn cpu_properties(node: usize) -> String {
    table(&[
        ("cpu_cores_count", std::thread::available_parallelism().map_or(1, usize::from)),
        ("mem_banks_count", 1),
        ("caches_count", 1),
        ("io_links_count", links(node, true).len()),
        ("p2p_links_count", links(node, false).len()),
        ("max_engine_clk_ccompute", 3000),
    ])
}

fn first_simd(gpu: usize) -> usize {
    0x8000_1000 + 0x1000 * gpu
}

fn gpu_properties(node: usize, gpu: usize) -> String {
    const WATCH_POINTS: usize = 0x280;
    const AQL_DOORBELLS: usize = 2 << 12;
    const SRAM_ECC: usize = 1 << 26;
    /// With this capability, queue errors reach ROCr as they do on current systems.
    const DEBUG_FIRMWARE: usize = 1 << 29;
    let chip = Chip::of(gpu);
    let sram_ecc = if chip.has_sram_ecc { SRAM_ECC } else { 0 };
    table(&[
        ("simd_count", COMPUTE_UNITS * chip.simds_per_compute_unit),
        ("mem_banks_count", 1),
        ("caches_count", 2),
        ("io_links_count", links(node, true).len()),
        ("p2p_links_count", links(node, false).len()),
        ("simd_id_base", first_simd(gpu)),
        ("max_waves_per_simd", chip.waves_per_simd),
        ("lds_size_in_kb", 64),
        ("num_gws", 64),
        ("wave_front_size", chip.lanes),
        ("array_count", 2),
        ("simd_arrays_per_engine", chip.arrays_per_engine),
        ("cu_per_simd_array", COMPUTE_UNITS / 2),
        ("simd_per_cu", chip.simds_per_compute_unit),
        ("max_slots_scratch_cu", 32),
        ("gfx_target_version", chip.target_version),
        ("vendor_id", 0x1002),
        ("device_id", chip.pci_device),
        ("location_id", (3 + gpu) << 8),
        ("drm_render_minor", FIRST_RENDER_MINOR + gpu),
        // ROCr needs SDMA engines to exist, even though `HSA_ENABLE_SDMA=0` disables them.
        ("num_sdma_engines", 2),
        ("num_sdma_queues_per_engine", 6),
        ("num_cp_queues", 8),
        ("max_engine_clk_fcompute", 2000),
        ("fw_version", chip.firmware_version),
        ("capability", WATCH_POINTS | AQL_DOORBELLS | DEBUG_FIRMWARE | sram_ecc),
        ("sdma_fw_version", 20),
        ("unique_id", 0x51_0000 + gpu),
        ("num_xcc", 1),
    ])
}

fn memory_bank(kind: usize, bytes: usize) -> String {
    table(&[("heap_type", kind), ("size_in_bytes", bytes), ("width", 384), ("mem_clk_max", 1249)])
}

fn cache(gpu: Option<usize>, index: usize) -> String {
    table(&[
        ("processor_id_low", gpu.map_or(0, first_simd)),
        ("level", index + 1),
        ("size", if index == 0 { 32 } else { 4096 }),
        ("cache_line_size", 128),
        ("type", if gpu.is_some() { 9 } else { 5 }),
    ])
}

fn table(rows: &[(&str, usize)]) -> String {
    rows.iter().fold(String::new(), |mut text, (name, value)| {
        let _ = writeln!(text, "{name} {value}");
        text
    })
}
