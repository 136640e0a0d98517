//! Runs, times and inspects models compiled by IREE.

fn main() {}
