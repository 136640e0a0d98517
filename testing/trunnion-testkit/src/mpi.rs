//! Starts ranks on this machine with Open MPI, which is installed in the cache.

use std::env;
use std::process::Command;

use crate::own_process::IN_CHILD;
use crate::{conda, debian, or_panic, stdout_of};

const PACKAGES: &[&str] = &[
    "libevent-core-2.1-7",
    "libevent-pthreads-2.1-7",
    "libhwloc15",
    "libmunge2",
    "libopenmpi3",
    "libpmix2",
    "libudev1",
    "openmpi-bin",
    "openmpi-common",
];

/// A function that sums two floats over all ranks.
pub const ALL_REDUCE: &str = "
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %world = flow.channel.default : !flow.channel
      %empty = flow.tensor.empty : tensor<2xf32>
      %sum = flow.collective.all_reduce sum, f32, %empty, %x, %world
          : (tensor<2xf32>, tensor<2xf32>, !flow.channel) -> tensor<2xf32>
      return %sum : tensor<2xf32>
    }";

/// Returns the code block in `language` of `docs/multi-device.md`.
#[track_caller]
pub fn documented(language: &str) -> String {
    let page = std::fs::read_to_string("../../docs/multi-device.md").expect("the page");
    let (_, rest) = page.split_once(&format!("```{language}\n")).expect("a block in the language");
    rest.split("```").next().unwrap_or(rest).into()
}

/// Returns the `mpirun` of Debian's packages, or of conda-forge's where `apt` cannot get those.
fn mpirun() -> Result<Command, String> {
    let Ok(root) = debian("bookworm", PACKAGES) else {
        let prefix = conda(&["openmpi=4.1.6=hc5af2df_101"])?;
        let mut mpirun = Command::new(prefix.join("bin/mpirun"));
        mpirun.env("LD_LIBRARY_PATH", prefix.join("lib"));
        return Ok(mpirun);
    };
    let prefix = root.join("usr");
    let libraries = prefix.join("lib/x86_64-linux-gnu");
    let mut mpirun = Command::new(prefix.join("bin/mpirun.openmpi"));
    // The packages expect to be installed in `/usr`.
    mpirun.envs([
        ("LD_LIBRARY_PATH", &libraries),
        ("OPAL_PREFIX", &prefix),
        ("OPAL_LIBDIR", &libraries.join("openmpi/lib")),
        ("OMPI_MCA_mca_base_component_path", &libraries.join("openmpi/lib/openmpi3")),
        ("PMIX_INSTALL_PREFIX", &libraries.join("pmix2")),
        ("PMIX_MCA_mca_base_component_path", &libraries.join("pmix2/lib/pmix")),
    ]);
    Ok(mpirun)
}

/// Returns a command that runs `ranks` copies of `program`, which communicate through shared
/// memory. Arguments that are added later go to the program.
#[track_caller]
pub fn launch(ranks: u32, program: &Command) -> Command {
    let mut mpirun = or_panic(mpirun());
    let parameters = [
        ("plm", "isolated"),
        ("pml", "ob1"),
        ("btl", "self,vader"),
        // Containers often forbid reading another process's memory.
        ("btl_vader_single_copy_mechanism", "none"),
        ("oob_tcp_if_include", "lo"),
        // The plugins for networks lack their libraries.
        ("mca_base_component_show_load_errors", "0"),
        ("odls_base_sigkill_timeout", "0"),
    ];
    mpirun.envs(parameters.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
    mpirun.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(directory) = program.get_current_dir() {
        mpirun.current_dir(directory);
    }
    mpirun.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--timeout",
        "240",
    ]);
    mpirun.args(["-n", &ranks.to_string()]).arg(program.get_program()).args(program.get_args());
    mpirun
}

/// Runs `body` in each of `ranks` processes, as [`in_own_process`](crate::in_own_process) does in
/// one.
#[track_caller]
pub fn on_ranks(test: &str, ranks: u32, body: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return body();
    }
    let mut child = Command::new(env::current_exe().expect("the test program's path"));
    child.env(IN_CHILD, "1").args(["--exact", test, "--test-threads=1"]);
    let report = stdout_of(&mut launch(ranks, &child));
    assert!(report.contains("running 1 test"), "the test did not run:\n{report}");
}
