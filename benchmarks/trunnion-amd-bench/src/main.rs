//! Measures the host's CPU time for one replay of the workload `chain`, with trunnion and with
//! IREE's `hip` driver, on the simulated AMD GPU. `cargo xtask bench amdgpu` starts this program.
//!
//! Each runtime runs in a child process, in which `probe.rs` does the measuring. After that
//! comparison, `rebinding.rs` times trunnion's submissions alone.

mod rebinding;
mod subjects;

use std::env;
use std::process::Command;

use trunnion_testkit::{Target, amd, stdout_of, tool, workload};

const CHAIN_LEN: u32 = 200;

/// Enough calls for the queue's doorbell to pass the end of the probe's measuring window.
const CALLS: u32 = 560;
const ROUNDS: usize = 3;

const TUNED: &[&str] = &["--hip_async_allocations=false", "--device_allocator=caching"];
const IREE_FLAGS: [&[&str]; 4] = [
    &[],
    TUNED,
    &[TUNED[0], TUNED[1], "--hip_use_streams=false"],
    &[TUNED[0], TUNED[1], "--hip_allow_inline_execution=true"],
];

/// The cost of one call, averaged over one child process.
struct Run {
    /// The CPU time of the main thread, of HSA's event thread, and of all other threads.
    micros: [f64; 3],
    /// Heap allocations, which only trunnion's runs count.
    allocations: Option<f64>,
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("replay") => subjects::replay(),
        Some("call") => subjects::call(),
        Some("rebinding") => rebinding::report(),
        _ => {
            compare();
            rebinding::report();
        }
    }
}

fn compare() {
    let trunnion = |subject| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg(subject);
        command
    };
    let mut rows = vec![
        ("trunnion, the replay alone".to_owned(), trunnion("replay")),
        ("trunnion, the model's call".to_owned(), trunnion("call")),
    ];
    let chain = workload("chain", Target::for_device("hip"));
    for flags in IREE_FLAGS {
        let iree = |name| {
            let mut command = tool(name);
            command.arg(format!("--flagfile={}", chain.flagfile.display()));
            command.arg("--device=hip").args(flags);
            command
        };
        stdout_of(iree("iree-run-module").args(&chain.check_flags));
        let mut command = iree("iree-benchmark-module");
        command.arg(format!("--benchmark_min_time={CALLS}x"));
        rows.push((format!("IREE hip {}", flags.join(" ")), command));
    }

    let mut runs: Vec<Vec<Run>> = rows.iter().map(|_| Vec::new()).collect();
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        for (row, (runs, (_, command))) in runs.iter_mut().zip(&mut rows).enumerate() {
            // Each of trunnion's calls also dispatches the kernel that patches its arguments.
            runs.push(measure(command, CHAIN_LEN + u32::from(row < 2)));
        }
    }
    // IREE's main thread and event thread also spin outside HSA's waits, where the probe cannot
    // subtract the time. So only IREE's other threads count, which launch and complete its work.
    // For trunnion, which has the first two rows, all threads count.
    let counted = |row, run: &Run| if row < 2 { run.micros.iter().sum() } else { run.micros[2] };
    println!("chain of {CHAIN_LEN} on a simulated {}: CPU µs for each call", amd::chip());
    println!("  counted     main   events   others  allocations");
    let mut medians = Vec::new();
    for (row, ((name, _), runs)) in rows.iter().zip(&mut runs).enumerate() {
        runs.sort_by(|a, b| counted(row, a).total_cmp(&counted(row, b)));
        let run @ Run { micros: [main, events, others], allocations } = &runs[ROUNDS / 2];
        let time = counted(row, run);
        let allocations = allocations.map_or("-".into(), |n| n.to_string());
        println!("{time:9.1}{main:9.1}{events:9.1}{others:9.1}{allocations:>13}  {name}");
        medians.push(time);
    }

    let best = medians[2..].iter().copied().fold(f64::INFINITY, f64::min);
    let [replay, call] = [0, 1].map(|row| best / medians[row]);
    println!("IREE's fastest takes {replay:.0}x the replay's time, and {call:.0}x the call's");
}

fn measure(command: &mut Command, dispatches_per_call: u32) -> Run {
    let probe = env::current_exe().unwrap().with_file_name("libtrunnion_amd_probe.so");
    // The probe is also preloaded, because HSA unloads its tools while their hooks are in use.
    let preload = format!("{}:{}", env::var("LD_PRELOAD").unwrap_or_default(), probe.display());
    let output = stdout_of(command.env("HSA_TOOLS_LIB", probe).env("LD_PRELOAD", preload));
    let numbers = |label: &str| -> Option<Vec<f64>> {
        let line = output.lines().find_map(|line| line.strip_prefix(label))?;
        line.split(' ').map(|number| number.parse().ok()).collect()
    };
    let Some(&[dispatches, main, events, others]) = numbers("probe: ").as_deref() else {
        panic!("the probe did not report on {command:?}:\n{output}");
    };
    let calls = dispatches / f64::from(dispatches_per_call);
    Run {
        micros: [main, events, others].map(|nanos| nanos / 1e3 / calls),
        allocations: numbers("allocations: ").map(|numbers| numbers[0]),
    }
}
