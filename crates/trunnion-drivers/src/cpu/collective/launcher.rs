//! Learns from the environment which launcher started this process.

use std::env;

use trunnion_hal::{Result, ensure};

const MPIRUN_COUNT: &str = "OMPI_COMM_WORLD_SIZE";

/// Whether Open MPI's `mpirun`, or another launcher that Open MPI supports, started this process.
pub(super) fn is_open_mpi() -> bool {
    [MPIRUN_COUNT, "PMIX_RANK"].into_iter().any(|name| number(name).is_some())
}

/// Fails if a launcher started processes that are not the `count` ranks which were found.
/// Each process would otherwise compute a result from only a part of the data.
pub(super) fn check_count(count: u32) -> Result<()> {
    let by_mpirun = number(MPIRUN_COUNT);
    let started = by_mpirun.unwrap_or(count);
    ensure!(
        started == count,
        Unavailable,
        "mpirun started {started} ranks, but Open MPI's library found {count}; use the mpirun that \
         belongs to the library"
    );
    // `mpirun` itself may run under another launcher, whose count is then one of machines.
    let is_alone = count == 1 && by_mpirun.is_none();
    let launchers = [
        ("WORLD_SIZE", "torchrun", number("RANK").is_some()),
        ("PMI_SIZE", "the launcher of MPICH or Intel MPI", is_alone),
        ("SLURM_STEP_NUM_TASKS", "srun without PMIx", is_alone),
    ];
    for (variable, launcher, applies) in launchers {
        let Some(started) = number(variable).filter(|_| applies) else { continue };
        ensure!(
            started == count,
            Unsupported,
            "{variable} is {started}, as {launcher} sets it, but collectives on the CPU get their \
             ranks only from Open MPI, which has {count}; start the program with Open MPI's mpirun"
        );
    }
    Ok(())
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.trim().parse().ok()
}
