//! The handle to an open device.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::backend::{Backend, Introspection};
use crate::engine::OpenEngine;
use crate::memory::import_all;
use crate::{
    BindingTable, Buffer, CommandBuffer, Completion, DeviceInfo, DispatchTime, ErrorKind,
    Executable, Image, Location, MemoryKind, Queue, Recorder, Result, Statistics, Timepoint,
    ensure,
};

/// An open device. Clones share it, and it closes, idle, with the last thing made from it.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<OpenEngine>);

impl Device {
    /// Puts the HAL on top of a driver's device.
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self(Arc::new(OpenEngine::new(backend)))
    }

    /// The device and its limits.
    pub fn info(&self) -> &DeviceInfo {
        self.0.backend.info()
    }

    /// Whether it can load executables of a format, as the compiler names it.
    pub fn supports_format(&self, format: &str) -> bool {
        self.0.backend.supports_format(format)
    }

    /// Whether its processor has a feature, as LLVM names it, or `None` if that cannot be told.
    pub fn has_feature(&self, name: &str) -> Option<bool> {
        self.0.backend.target_queries()?.has_feature(name)
    }

    /// The driver's answer to a compiled module's query.
    pub fn query(&self, category: &str, key: &str) -> Option<i64> {
        self.0.backend.target_queries()?.query(category, key)
    }

    /// Whether a buffer was made by this device.
    #[inline]
    pub fn owns(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.0, buffer.engine())
    }

    /// A buffer of `len` bytes, whose contents are unspecified.
    pub fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Buffer> {
        Buffer::allocate(&self.0, kind, len)
    }

    /// As [`allocate`](Self::allocate), at a multiple of `alignment`, which is a power of two.
    pub fn allocate_aligned(
        &self,
        kind: MemoryKind,
        len: usize,
        alignment: usize,
    ) -> Result<Buffer> {
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "an alignment must be a power of two, which {alignment} is not"
        );
        Buffer::allocate_aligned(&self.0, kind, len, alignment)
    }

    /// The live buffer that holds the byte at `address`, if this device allocated one there.
    pub fn locate(&self, address: u64) -> Option<Location> {
        self.0.pools.locate(address)
    }

    /// A buffer in device memory that holds a copy of `data`.
    pub fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(MemoryKind::Device, data.len())?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// A read-only buffer of `bytes`: used in place where the device and their alignment allow, and
    /// copied where not.
    pub fn import(&self, bytes: &Bytes) -> Result<Buffer> {
        let mut imported =
            import_all(self, std::slice::from_ref(bytes), <[u8]>::copy_from_slice, drop)?;
        Ok(imported.swap_remove(0))
    }

    /// Whether the device can run `image`, judged without loading it. Fails if the image is
    /// damaged.
    pub fn can_run(&self, image: &Image) -> Result<bool> {
        match Executable::check(&self.0, image) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::debug!("{} cannot run an image: {error}", self.0.name());
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Loads an image, or finds the same one in the cache.
    ///
    /// # Safety
    ///
    /// Loading may run the image's code, so the caller vouches for it, as for a library.
    pub unsafe fn load(&self, image: impl Into<Image>) -> Result<Executable> {
        // SAFETY: the caller's promise is the same.
        unsafe { Executable::load(&self.0, &image.into()) }
    }

    /// Loads the first of some images that the device can run, or says why none will do. An image
    /// that is damaged is not passed over.
    ///
    /// # Safety
    ///
    /// As for [`load`](Self::load), for each.
    pub unsafe fn load_any(&self, images: impl IntoIterator<Item = Image>) -> Result<Executable> {
        // SAFETY: the caller's promise is the same.
        unsafe { Executable::load_any(&self.0, images.into_iter()) }
    }

    /// Starts a command buffer that can be submitted any number of times.
    pub fn record(&self) -> Recorder {
        Recorder::new(self.0.clone(), true)
    }

    /// Starts a command buffer for one submission, which is cheaper to prepare.
    pub fn record_once(&self) -> Recorder {
        Recorder::new(self.0.clone(), false)
    }

    /// Starts a command buffer after all the work that has been issued, with `bindings` in its slots.
    pub fn submit(
        &self,
        commands: &CommandBuffer,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Completion> {
        let ticket = commands.issue(&self.0, |_, slot| bindings.binding(slot))?;
        Ok(Completion::new(&self.0, ticket))
    }

    /// As [`submit`](Self::submit), and waits to tell when each dispatch ran. A driver that cannot
    /// time them fails with [`Unsupported`](crate::ErrorKind::Unsupported), and runs nothing.
    pub fn profile(
        &self,
        commands: &CommandBuffer,
        bindings: &(impl BindingTable + ?Sized),
    ) -> Result<Vec<DispatchTime>> {
        commands.profile(&self.0, bindings)
    }

    /// Begins an operation that starts once all of `waits` are reached, and then reaches `signals`.
    pub fn queue<'a>(&'a self, waits: &'a [Timepoint], signals: &'a [Timepoint]) -> Queue<'a> {
        Queue::new(&self.0, waits, signals)
    }

    /// Waits for all the work that has been issued. Work that still waits for a semaphore has not.
    pub fn wait_idle(&self) -> Result<()> {
        self.0.wait_idle()?;
        self.0.check_alive()
    }

    /// Waits until the device is idle, and gives the pools' unused memory back to the vendor.
    pub fn trim(&self) -> Result<()> {
        self.0.pools.trim(&self.0)
    }

    /// Releases the pools' unused memory without waiting for the device, as when a model is dropped.
    pub fn release_idle_memory(&self) {
        self.0.pools.drain(&self.0);
    }

    /// As [`wait_idle`](Self::wait_idle), and also waits for a thread that is issuing work.
    pub fn wait_until_free(&self) -> Result<()> {
        drop(self.0.turn()?);
        self.wait_idle()
    }

    /// Fails in a forked child if the device is a GPU that the parent opened.
    #[inline]
    pub fn check_not_inherited(&self) -> Result<()> {
        self.0.ledger.check_not_inherited()
    }

    /// Whether all issued work has completed, or never will. Does not wait.
    pub fn is_idle(&self) -> bool {
        self.0.is_idle()
    }

    /// What the device has done and what it holds.
    pub fn statistics(&self) -> Statistics {
        let mut statistics = Statistics {
            submissions: self.0.issued(),
            executables_loaded: self.0.executables.loads(),
            ..Statistics::default()
        };
        self.0.pools.count(&mut statistics);
        if let Some(driver) = self.introspection() {
            driver.count_graphs(&mut statistics);
        }
        statistics
    }

    /// Returns the name and value of each counter that is specific to the device's driver.
    pub fn driver_counters(&self) -> Vec<(&'static str, u64)> {
        self.introspection().map_or_else(Vec::new, Introspection::driver_counters)
    }

    /// A forked child must not call into the driver of a GPU that it inherited.
    fn introspection(&self) -> Option<&dyn Introspection> {
        self.0.backend.introspection().filter(|_| !self.0.ledger.is_inherited())
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.name()).finish()
    }
}
