//! The environment's variables, read when the process first looks for a GPU.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use trunnion_amd_isa::Chip;

pub const MOST_NODES: usize = 8;

pub struct Settings {
    /// The folder with the libraries that `cargo xtask env` gathered.
    pub home: PathBuf,
    pub gpus: Vec<Chip>,
    pub cpus: usize,
    /// Whether the GPUs can reach each other's memory.
    pub has_peers: bool,
    /// Of each GPU, in bytes.
    pub vram: u64,
    pub seed: u64,
    pub logs: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let chips: Option<String> = variable("SIM_GPUS").or_else(|| variable("CHIP"));
    let chip = |name: &str| {
        let chip = Chip::named(name.trim());
        chip.unwrap_or_else(|| fatal!("there is no chip {name:?}; there are gfx1100 and gfx942"))
    };
    let settings = Settings {
        home: variable("SIM_HOME").unwrap_or_else(|| {
            fatal!("TRUNNION_AMD_SIM_HOME is not set: use `cargo xtask env amdgpu`")
        }),
        gpus: match chips.as_deref().unwrap_or("gfx1100") {
            "none" => Vec::new(),
            list => list.split(',').map(chip).collect(),
        },
        cpus: variable("SIM_CPUS").unwrap_or(1),
        has_peers: variable("SIM_PEERS").unwrap_or(0u8) != 0,
        vram: u64::from(variable("SIM_VRAM_MIB").unwrap_or(8192u32)) << 20,
        seed: variable("SIM_SEED").unwrap_or(0),
        logs: variable("SIM_LOG").unwrap_or(0u8) != 0,
    };
    if settings.gpus.len() > MOST_NODES || !(1..=MOST_NODES).contains(&settings.cpus) {
        fatal!("there can be 1 to {MOST_NODES} CPU nodes, and up to {MOST_NODES} GPUs");
    }
    settings
});

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text =
        std::env::var(format!("TRUNNION_AMD_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| fatal!("TRUNNION_AMD_{name} is {text:?}: give a number")))
}
