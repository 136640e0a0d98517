//! Tests of the simulated driver under the real loader: what it runs, and which mistakes it
//! catches. The rewrite of shaders into kernels is also tested here, because those tests need a
//! driver that runs kernels.

mod behaviour;
mod fixture;
mod intel;
mod rewritten;
mod rules;
mod shaders;
mod suite;

use std::process::ExitCode;

use trunnion_testkit::level_zero::{is_current, is_simulated};

fn main() -> ExitCode {
    let mut suite = suite::Suite::default();
    behaviour::register(&mut suite);
    rules::register(&mut suite);
    // These tests do not depend on the simulated driver's version, so they run for only one
    // version.
    if is_current() || !is_simulated() {
        rewritten::register(&mut suite);
        intel::register(&mut suite);
    }
    suite.run()
}
