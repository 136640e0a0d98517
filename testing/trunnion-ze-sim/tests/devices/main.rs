//! The test driver under the real loader: what it runs, and what it catches.

mod behaviour;
mod rig;
mod rules;
mod suite;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut suite = suite::Suite::default();
    behaviour::register(&mut suite);
    rules::register(&mut suite);
    suite.run()
}
