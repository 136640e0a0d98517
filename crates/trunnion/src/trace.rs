//! Recording where the time goes.

use std::fmt;

use crate::{Device, Profile, Result};

/// Records, on one clock, what some devices do and what the host does with them: calls, submissions
/// and waits, allocations and frees, and each dispatch with its time on the device.
///
/// Clones share it. It stops when it is [finished](Self::finish), or when the last is dropped.
///
/// To time each dispatch slows the work, most of all where dispatches are short. A device that no
/// trace watches pays nothing for this.
///
/// ```
/// use trunnion::{Model, Module, Tensor, Trace};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// # let module = unsafe { Module::open("models/digits/digits.vmfb") }?;
/// # let model = Model::builder(module).build()?;
/// # let image = Tensor::from_npy(model.device(), std::fs::read("models/digits/seven.npy")?)?;
/// # let mut file = Vec::new();
/// let trace = Trace::new();
/// trace.watch(model.device())?;
/// model.function("main")?.call(&[image])?;
/// let profile = trace.finish();
///
/// for kernel in profile.kernels() {
///     println!("{:?} in {}", kernel.total, kernel.name);
/// }
/// profile.write_json(&mut file)?; // For https://ui.perfetto.dev.
/// # assert_eq!(profile.calls().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Trace(trunnion_hal::Trace);

impl Trace {
    /// A trace that watches no device yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records a device from now on, whichever thread uses it. It can be in one trace at a time.
    ///
    /// A model's calls are recorded with its [first device](crate::Model::device). To record its
    /// load too, use [`ModelBuilder::trace`](crate::ModelBuilder::trace).
    pub fn watch(&self, device: &Device) -> Result<()> {
        self.0.watch(&device.0)
    }

    /// Stops, waits for the work that it has timed, and gives what it recorded.
    pub fn finish(self) -> Profile {
        self.0.finish()
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
