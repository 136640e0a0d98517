//! User kernels: code that does not come from IREE's compiler.

mod kernels;
mod launches;
mod loading;

use trunnion_hal::{
    Argument, Binding, DeviceClass, Executable, Image, Kernel, Recorder, Result, args,
};

use crate::fixture::*;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    loading::register(suite);
    launches::register(suite);
    suite.add(the_documented_capabilities_are_the_devices);
}

fn the_documented_capabilities_are_the_devices(fixture: &Fixture) {
    let is_complete = match fixture.name {
        "hip" | "amdgpu" => std::env::var_os("TRUNNION_AMD_SIM_HOME").is_some(),
        "level-zero" => trunnion_testkit::level_zero::is_current(),
        // The simulator presents the restricted variant of lavapipe as a discrete GPU.
        _ => fixture.info().class == DeviceClass::Software,
    };
    crate::capability_table::check(fixture, &load(fixture), is_complete);
}

fn try_load(fixture: &Fixture, images: impl IntoIterator<Item = Image>) -> Result<Executable> {
    // SAFETY: every image is built from the suite's sources, so its code is trusted.
    unsafe { fixture.load_any(images) }
}

fn load(fixture: &Fixture) -> Executable {
    try_load(fixture, kernels::images()).unwrap()
}

/// Returns the named kernel, with a workgroup size of `threads` along x.
fn sized_kernel(executable: &Executable, name: &str, threads: u32) -> Kernel {
    executable.kernel(name).unwrap().with_workgroup_size([threads, 1, 1]).unwrap()
}

fn try_launch(
    recorder: &mut Recorder,
    kernel: &Kernel,
    groups: u32,
    arguments: &[Argument],
) -> Result<()> {
    // SAFETY: each test binds buffers that cover its grid, and puts barriers between dependent
    // work.
    unsafe { recorder.launch(kernel, [groups, 1, 1], arguments) }
}

/// Records a launch that applies [`stepped`] to each word of a row.
fn advance<'a>(
    recorder: &mut Recorder,
    executable: &Executable,
    row: impl Into<Binding<'a>>,
    addend: u32,
) {
    let kernel = sized_kernel(executable, "advance", ROW_WORDS as u32 / 2);
    try_launch(recorder, &kernel, 2, args![addend, row.into()]).unwrap();
}
