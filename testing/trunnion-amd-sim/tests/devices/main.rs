//! Tests of the simulated GPU itself, through the real ROCr and HIP and none of trunnion's drivers.
//! `cargo xtask test amdgpu` and `cargo xtask test hip` run these tests on each architecture.

mod bar;
mod fences;
mod gfx1201;
mod hsa;
mod instructions;
mod iree_runtime;
mod machine;
mod packets;
mod scratch;
mod suite;

fn main() -> std::process::ExitCode {
    let mut suite = suite::Suite::default();
    bar::register(&mut suite);
    fences::register(&mut suite);
    gfx1201::register(&mut suite);
    instructions::register(&mut suite);
    machine::register(&mut suite);
    packets::register(&mut suite);
    scratch::register(&mut suite);
    iree_runtime::register(&mut suite);
    suite.run()
}
