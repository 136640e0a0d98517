//! Modules with collectives, under each kind of launcher.

use std::fs;
use std::process::Command;

use trunnion_testkit::{Target, compile, mpi};

use crate::fixture::{Fixture, Outcome};

const RUN: &str = "run sum.vmfb --device=cpu --input=2xf32=1,2";

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("sum.vmfb", fs::read(compile(mpi::ALL_REDUCE, Target::Cpu, &[])).unwrap());
    fixture
}

/// Runs `RUN` with `flags` as rank 0, and `other` as rank 1.
fn with_other_rank(fixture: &Fixture, flags: &str, other: &Command) -> Command {
    let mut job = mpi::launch(1, &fixture.command(&format!("{RUN} {flags}")));
    job.args([":", "-n", "1"]).arg(other.get_program()).args(other.get_args());
    job
}

#[test]
fn inspect_shows_that_a_module_uses_collectives() {
    let fixture = fixture();
    let shows = |module: &str| {
        fixture.trunnion(&format!("inspect {module}")).quiet_stdout().contains("uses collectives")
    };
    assert_eq!([shows("sum.vmfb"), shows("values.vmfb")], [true, false]);
}

#[test]
fn the_launcher_sets_the_ranks() {
    let fixture = fixture();
    assert!(fixture.trunnion(RUN).quiet_stdout().contains("2xf32=1 2\n"));
    let other = fixture.command("run sum.vmfb --device=local-sync --input=2xf32=10,20");
    let printed = Outcome::of(&mut with_other_rank(&fixture, "", &other)).quiet_stdout();
    assert_eq!(printed.matches("2xf32=11 22").count(), 2, "{printed}");
}

#[test]
fn another_launchers_processes_are_not_run_as_single_ranks() {
    let fixture = fixture();
    for (variable, launcher) in
        [("WORLD_SIZE", "torchrun"), ("PMI_SIZE", "MPICH"), ("SLURM_STEP_NUM_TASKS", "srun")]
    {
        let run = |count| Outcome::of(fixture.command(RUN).env("RANK", "0").env(variable, count));
        run("2").assert_exit(1, &[variable, launcher, "mpirun"]);
        run("1").quiet_stdout();
    }
}

/// A library from another Open MPI than `mpirun`'s may start each process as a job of its own.
#[test]
fn the_library_must_find_the_ranks_that_mpirun_started() {
    let fixture = fixture();
    let mut run = fixture.command_for(Command::new("env"), "OMPI_COMM_WORLD_SIZE=2");
    run.arg(fixture.command("").get_program()).args(RUN.split(' '));
    Outcome::of(&mut mpi::launch(1, &run)).assert_exit(1, &["started 2 ranks", "found 1"]);
}

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let fixture = fixture();
    // The empty file hides any Open MPI that the machine has.
    fixture.write("libmpi.so.40", "");
    let mut run = fixture.command(RUN);
    run.env("OMPI_COMM_WORLD_SIZE", "2").env("LD_LIBRARY_PATH", fixture.path(""));
    Outcome::of(&mut run).assert_exit(1, &["libmpi.so.40", "install Open MPI"]);
}

#[test]
fn a_rank_that_never_joins_is_an_error() {
    let fixture = fixture();
    let mut job =
        with_other_rank(&fixture, "--collective_timeout=0.5", Command::new("sleep").arg("600"));
    Outcome::of(&mut job)
        .assert_exit(1, &["cannot initialise MPI", "did not respond within 500ms"]);
}

#[test]
fn a_rank_that_dies_is_an_error_even_if_the_launcher_keeps_the_job() {
    let fixture = fixture();
    // The other rank connects, and exits with an error because its result is not the expected one.
    let source = "
        func.func @main() -> i32 {
          %world = flow.channel.default : !flow.channel
          %rank = flow.channel.rank %world : index
          %number = arith.index_cast %rank : index to i32
          return %number : i32
        }";
    fixture.write("rank.vmfb", fs::read(compile(source, Target::Cpu, &[])).unwrap());
    let other = fixture.command("run rank.vmfb --device=cpu --expected_output=i32=7");
    let mut job = with_other_rank(&fixture, "", &other);
    job.env("OMPI_MCA_orte_enable_recovery", "1").env("TRUNNION_COLLECTIVE_TIMEOUT", "5");
    let outcome = Outcome::of(&mut job);
    let expected = "all-reduce (sum) failed: another rank did not respond within 5s";
    assert!(outcome.stderr.contains(expected), "{outcome:#?}");
}

#[test]
fn an_invalid_timeout_is_rejected() {
    let fixture = fixture();
    for text in ["0", "-1", "inf", "5s"] {
        let flag = format!("{RUN} --collective_timeout={text}");
        fixture.trunnion(&flag).assert_exit(2, &["positive number of seconds"]);
        let mut run = fixture.command(RUN);
        run.env("TRUNNION_COLLECTIVE_TIMEOUT", text);
        Outcome::of(&mut run).assert_exit(1, &["TRUNNION_COLLECTIVE_TIMEOUT"]);
    }
}
