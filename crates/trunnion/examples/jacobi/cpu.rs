//! The kernels of `kernels.cu`, in Rust. One call does the work of a whole workgroup.

use std::cell::Cell;
use std::ops::Range;

use trunnion::{CpuKernel, Image, Workgroup};

use super::solver::Problem;

pub fn image() -> Image {
    Image::from([
        CpuKernel::new("sweep", sweep),
        CpuKernel::new("differ", differ),
        CpuKernel::new("reduce", reduce),
    ])
}

/// Returns the global x indices of the workgroup's threads, limited to those below `count`.
fn threads(group: &Workgroup, count: u32) -> Range<usize> {
    let first = group.id[0] * group.size[0];
    first as usize..count.min(first + group.size[0]) as usize
}

fn sweep(group: &Workgroup, problem: Problem, from: &[f32], to: &[Cell<f32>]) {
    let side = problem.side as usize;
    let first = (1 + group.id[1] as usize) * side + 1;
    for at in threads(group, problem.side - 2).map(|column| first + column) {
        let around = (from[at - 1] + from[at + 1]) + (from[at - side] + from[at + side]);
        to[at].set(0.25 * (around + problem.source));
    }
}

fn differ(group: &Workgroup, a: &[f32], b: &[f32], count: u32, partial: &[Cell<f32>]) {
    let differences = threads(group, count).map(|at| (a[at] - b[at]).abs());
    partial[group.id[0] as usize].set(differences.fold(0.0, f32::max));
}

fn reduce(_: &Workgroup, partial: &[f32], count: u32, result: &[Cell<f32>]) {
    result[0].set(partial[..count as usize].iter().copied().fold(0.0, f32::max));
}
