//! The test driver under the real loader: what it runs, and what it catches. The rewrite of
//! shaders is tested here too, as it needs a driver that runs kernels.

mod behaviour;
mod intel;
mod rewritten;
mod rig;
mod rules;
mod shaders;
mod suite;

use std::process::ExitCode;

use trunnion_testkit::level_zero::{is_current, is_simulated};

fn main() -> ExitCode {
    let mut suite = suite::Suite::default();
    behaviour::register(&mut suite);
    rules::register(&mut suite);
    // These do not depend on the version of the test driver, so one run of them is enough.
    if is_current() || !is_simulated() {
        rewritten::register(&mut suite);
        intel::register(&mut suite);
    }
    suite.run()
}
