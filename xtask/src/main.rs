//! Builds, tests and benchmarks trunnion.

fn main() {}
