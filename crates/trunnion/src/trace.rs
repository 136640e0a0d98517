//! Timeline tracing of devices and of the host calls that use them.

use std::fmt;

use crate::{Device, Profile, Result};

/// Records host and device activity on one timeline: calls, submissions, waits, allocations, frees,
/// and each dispatch with its duration on the device.
///
/// Clones refer to the same trace. Recording stops when [`finish`](Self::finish) is called, or when
/// the last clone is dropped.
///
/// Timing each dispatch slows the work down, especially if dispatches are short. A device that no
/// trace watches has no such overhead.
///
/// # Examples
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
    /// Creates a trace that watches no device yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts recording every thread's use of `device`. Only one trace can watch a device at a
    /// time.
    ///
    /// A model's calls are recorded with its [first device](crate::Model::device). To record the
    /// loading of a model too, use [`ModelBuilder::trace`](crate::ModelBuilder::trace).
    pub fn watch(&self, device: &Device) -> Result<()> {
        self.0.watch(&device.0)
    }

    /// Stops recording, waits for the work that is being timed, and returns the recorded events.
    pub fn finish(self) -> Profile {
        self.0.finish()
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
