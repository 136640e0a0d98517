//! Users' own kernels.

mod kernels;
mod launches;
mod loading;

use trunnion_hal::{Argument, Binding, Executable, Image, Kernel, Recorder, Result, args};

use crate::rig::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    loading::register(suite);
    launches::register(suite);
}

fn try_load(rig: &Rig, images: impl IntoIterator<Item = Image>) -> Result<Executable> {
    // SAFETY: the only code in any image is the suite's own.
    unsafe { rig.load_any(images) }
}

fn load(rig: &Rig) -> Executable {
    try_load(rig, kernels::images()).unwrap()
}

/// A kernel with workgroups of so many threads along x.
fn sized(executable: &Executable, name: &str, threads: u32) -> Kernel {
    executable.kernel(name).unwrap().with_workgroup_size([threads, 1, 1]).unwrap()
}

fn try_launch(to: &mut Recorder, kernel: &Kernel, groups: u32, with: &[Argument]) -> Result<()> {
    // SAFETY: each trial binds what its grid needs, and puts barriers between dependent work.
    unsafe { to.launch(kernel, [groups, 1, 1], with) }
}

/// Records [`stepped`] for each word of a row.
fn advance<'a>(to: &mut Recorder, of: &Executable, row: impl Into<Binding<'a>>, addend: u32) {
    let kernel = sized(of, "advance", ROW_WORDS as u32 / 2);
    try_launch(to, &kernel, 2, args![addend, row.into()]).unwrap();
}
