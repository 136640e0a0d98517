//! Settings from environment variables, read when the process first looks for a GPU.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use trunnion_amd_isa::Arch;

pub const MAX_NODES: usize = 8;

pub struct Settings {
    /// The directory with the libraries that `cargo xtask env` gathered.
    pub home: PathBuf,
    pub gpus: Vec<Arch>,
    pub cpus: usize,
    /// Whether the GPUs can map each other's VRAM.
    pub has_peers: bool,
    /// Whether the host can map all of VRAM, or `None` to let each GPU's architecture decide.
    pub has_large_bar: Option<bool>,
    /// The VRAM of each GPU, in bytes.
    pub vram: u64,
    pub seed: u64,
    pub logs: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let architectures: Option<String> = variable("SIM_GPUS").or_else(|| variable("CHIP"));
    let arch = |name: &str| {
        let arch = Arch::from_name(name.trim());
        arch.unwrap_or_else(|| {
            fatal!("unknown architecture {name:?}; use gfx1100, gfx1201 or gfx942")
        })
    };
    let settings = Settings {
        home: variable("SIM_HOME").unwrap_or_else(|| {
            fatal!("TRUNNION_AMD_SIM_HOME is not set: use `cargo xtask env amdgpu`")
        }),
        gpus: match architectures.as_deref().unwrap_or("gfx1100") {
            "none" => Vec::new(),
            list => list.split(',').map(arch).collect(),
        },
        cpus: variable("SIM_CPUS").unwrap_or(1),
        has_peers: variable("SIM_PEERS").unwrap_or(0u8) != 0,
        has_large_bar: variable("SIM_LARGE_BAR").map(|value: u8| value != 0),
        vram: u64::from(variable("SIM_VRAM_MIB").unwrap_or(8192u32)) << 20,
        seed: variable("SIM_SEED").unwrap_or(0),
        logs: variable("SIM_LOG").unwrap_or(0u8) != 0,
    };
    if settings.gpus.len() > MAX_NODES || !(1..=MAX_NODES).contains(&settings.cpus) {
        fatal!("there can be 1 to {MAX_NODES} CPU nodes, and up to {MAX_NODES} GPUs");
    }
    settings
});

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text =
        std::env::var(format!("TRUNNION_AMD_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| fatal!("TRUNNION_AMD_{name} must be a number: {text:?}")))
}
